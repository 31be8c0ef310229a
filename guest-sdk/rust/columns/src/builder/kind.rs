//! What conversions need to know of a type, small enough to match on in a hot loop.

use crate::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    String,
    Int { is_signed: bool },
    Float64,
    Float32,
    BFloat16,
    Bool,
    Decimal { precision: u8, scale: u8 },
    FixedString,
    Uuid,
    Date,
    DateTime { precision: u8 },
    Time { precision: u8 },
    Enum,
    Ipv4,
    Ipv6,
    List,
    Map,
    Tuple,
    Variant,
    Dynamic,
    Json,
}

impl Kind {
    pub fn of(ty: &Type) -> Self {
        match *ty {
            Type::Int(_) => Self::Int { is_signed: true },
            Type::UInt(_) => Self::Int { is_signed: false },
            Type::Float32 => Self::Float32,
            Type::Float64 => Self::Float64,
            Type::BFloat16 => Self::BFloat16,
            Type::Bool => Self::Bool,
            Type::Decimal { precision, scale } => Self::Decimal { precision, scale },
            Type::String => Self::String,
            Type::FixedString(_) => Self::FixedString,
            Type::Uuid => Self::Uuid,
            Type::Date | Type::Date32 => Self::Date,
            Type::DateTime { .. } => Self::DateTime { precision: 0 },
            Type::DateTime64 { precision, .. } => Self::DateTime { precision },
            Type::Time => Self::Time { precision: 0 },
            Type::Time64 { precision } => Self::Time { precision },
            Type::Enum8(_) | Type::Enum16(_) => Self::Enum,
            Type::Ipv4 => Self::Ipv4,
            Type::Ipv6 => Self::Ipv6,
            Type::Array(_) | Type::Nested(_) => Self::List,
            Type::Map(..) => Self::Map,
            Type::Tuple(_) => Self::Tuple,
            Type::Variant(_) => Self::Variant,
            Type::Dynamic(_) => Self::Dynamic,
            Type::Json(_) => Self::Json,
            Type::Geo(geo) => Self::of(&geo.expand()),
            Type::Nullable(ref inner)
            | Type::LowCardinality(ref inner)
            | Type::SimpleAggregateFunction { ref inner, .. } => Self::of(inner),
        }
    }
}
