//! The type that a column is sent as.
//!
//! Native carries nearly every type as it is. Arrow carries plain numbers, strings, lists and structs, since what
//! ClickHouse makes of its richer types varies by version and is not always exact.

use penstock_columns::{Field, Layout, Type};

use crate::columns::entry_type;
use crate::config::WireFormat;

/// A type with the same arrays, which the format can carry.
pub fn wire_type(ty: &Type, format: WireFormat) -> Type {
    let native = format == WireFormat::Native;
    let boxed = |inner: &Type| Box::new(wire_type(inner, format));
    let tuple = |elements: Vec<Type>| {
        let field = |(index, ty)| Field { name: Some(format!("e{index}")), ty };
        Type::Tuple(elements.into_iter().enumerate().map(field).collect())
    };
    match ty {
        Type::LowCardinality(inner) if native && is_text(inner) => ty.clone(),
        Type::LowCardinality(inner) | Type::SimpleAggregateFunction { inner, .. } => wire_type(inner, format),
        Type::Geo(geo) => wire_type(&geo.expand(), format),
        Type::Nested(fields) => Type::Array(boxed(&Type::Tuple(fields.clone()))),
        Type::Nullable(inner) => Type::Nullable(boxed(inner)),
        Type::Array(item) => Type::Array(boxed(item)),
        Type::Map(key, value) if native => Type::Map(boxed(key), boxed(value)),
        Type::Map(key, value) => Type::Array(boxed(&entry_type(key, value))),
        Type::Tuple(fields) if native && casts_from_native(ty) => {
            let field = |field: &Field| Field { name: field.name.clone(), ty: wire_type(&field.ty, format) };
            Type::Tuple(fields.iter().map(field).collect())
        }
        Type::Tuple(fields) => tuple(fields.iter().map(|field| wire_type(&field.ty, format)).collect()),
        Type::Variant(alternatives) if is_sent_as_variant(alternatives, format) => ty.clone(),
        Type::Variant(alternatives) => {
            let lists = alternatives.iter().map(|alternative| Type::Array(boxed(alternative)));
            tuple([Type::UInt(8)].into_iter().chain(lists).collect())
        }
        Type::Json(_) | Type::Dynamic(_) => Type::String,
        _ if native => ty.clone(),
        Type::Int(..=64) | Type::UInt(..=64) | Type::Float32 | Type::Float64 | Type::String => ty.clone(),
        Type::FixedString(_) | Type::Date32 => ty.clone(),
        _ => match (ty, ty.layout()) {
            (_, Layout::Fixed(width @ 9..)) => Type::FixedString(width),
            (Type::Bool | Type::Date | Type::DateTime { .. } | Type::Ipv4 | Type::BFloat16, Layout::Fixed(width)) => {
                Type::UInt(width as u16 * 8)
            }
            (_, Layout::Fixed(width)) => Type::Int(width as u16 * 8),
            _ => ty.clone(),
        },
    }
}

fn is_text(ty: &Type) -> bool {
    matches!(ty, Type::String) || matches!(ty, Type::Nullable(inner) if **inner == Type::String)
}

/// Whether a cast alone makes a `ty` of what Native carries.
fn casts_from_native(ty: &Type) -> bool {
    match ty {
        Type::LowCardinality(inner) | Type::SimpleAggregateFunction { inner, .. } | Type::Array(inner) => {
            casts_from_native(inner)
        }
        Type::Nullable(inner) if matches!(inner.layout(), Layout::Tuple(_)) => casts_from_native(inner),
        Type::Geo(geo) => casts_from_native(&geo.expand()),
        Type::Map(key, value) => casts_from_native(key) && casts_from_native(value),
        Type::Tuple(fields) | Type::Nested(fields) => fields.iter().all(|field| casts_from_native(&field.ty)),
        _ => wire_type(ty, WireFormat::Native) == *ty,
    }
}

/// Discriminators follow the names of the alternatives, so those must not change.
pub fn is_sent_as_variant(alternatives: &[Type], format: WireFormat) -> bool {
    format == WireFormat::Native
        && alternatives.iter().all(|alternative| wire_type(alternative, format) == *alternative)
}
