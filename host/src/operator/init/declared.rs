//! Column types from a schema: Avro's, Protobuf's or Kafka Connect's.
//!
//! On the way, a record is a named tuple, and `Nullable` may wrap anything.

use std::cell::Cell;

use penstock_columns::{Field, Type};
use penstock_formats::avro::{self, Leaf, Node};
use penstock_formats::logical::{Count, DECIMAL, VARIABLE_SCALE_DECIMAL};
use penstock_formats::protobuf::{self, Known, Presence, Ty};
use serde_json::Value;

use crate::schema::Column;

/// Deeper values, and so recursive ones, are kept as JSON text.
const MAX_DEPTH: usize = 6;
const MAX_TYPES: usize = 5000;
/// For numbers that each have their own scale.
const ANY_DECIMAL: Type = Type::Decimal { precision: 76, scale: 30 };

fn optional(ty: Type) -> Type {
    if matches!(ty, Type::Nullable(_)) { ty } else { Type::Nullable(ty.into()) }
}

fn record(fields: impl IntoIterator<Item = (String, Type)>) -> Type {
    Type::Tuple(fields.into_iter().map(|(name, ty)| Field { name: Some(name), ty }).collect())
}

fn symbol() -> Type {
    Type::LowCardinality(Type::String.into())
}

fn instant(precision: u8) -> Type {
    Type::DateTime64 { precision, zone: Some("UTC".into()) }
}

fn counted(count: Count) -> Type {
    match count {
        Count::Date => Type::Date32,
        Count::Time(unit) => Type::Time64 { precision: unit.digits() },
        Count::Timestamp(unit) | Count::LocalTimestamp(unit) => instant(unit.digits()),
    }
}

fn decimal(precision: i64, scale: i64) -> Type {
    match (precision.max(scale), scale) {
        (precision @ 1..=76, 0..) => Type::Decimal { precision: precision as u8, scale: scale as u8 },
        _ => Type::String,
    }
}

/// Bounds the work, as a small schema can describe a huge type.
#[derive(Default)]
pub struct Walk {
    types: Cell<usize>,
}

impl Walk {
    fn is_spent(&self, depth: usize) -> bool {
        self.types.set(self.types.get() + 1);
        depth > MAX_DEPTH || self.types.get() > MAX_TYPES
    }

    pub fn avro(&self, schema: &avro::Schema, node: usize, depth: usize) -> Type {
        let inner = |node: usize| self.avro(schema, node, depth + 1);
        match &schema.nodes[node] {
            Node::Leaf(leaf) => avro_leaf(*leaf),
            Node::Enum(_) => symbol(),
            Node::Union(branches) => {
                let is_null = |node: &&usize| matches!(schema.nodes[**node], Node::Leaf(Leaf::Null));
                let ty = match Vec::from_iter(branches.iter().filter(|node| !is_null(node))).as_slice() {
                    [only] => self.avro(schema, **only, depth),
                    _ => Type::String,
                };
                if branches.iter().any(|node| is_null(&node)) { optional(ty) } else { ty }
            }
            _ if self.is_spent(depth) => Type::String,
            Node::Record(fields) => record(fields.iter().map(|(name, node)| (name.clone(), inner(*node)))),
            Node::Array(item) => Type::Array(inner(*item).into()),
            Node::Map(value) => Type::Map(Type::String.into(), inner(*value).into()),
        }
    }

    pub fn protobuf(&self, schema: &protobuf::Schema, ty: Ty, depth: usize) -> Type {
        let message = match ty {
            Ty::Double => return Type::Float64,
            Ty::Float => return Type::Float32,
            Ty::Int32 | Ty::SInt32 => return Type::Int(32),
            Ty::Int64 | Ty::SInt64 => return Type::Int(64),
            Ty::UInt32 => return Type::UInt(32),
            Ty::UInt64 => return Type::UInt(64),
            Ty::Bool => return Type::Bool,
            Ty::String | Ty::Bytes => return Type::String,
            Ty::Enum(_) => return symbol(),
            Ty::Message(index) => &schema.messages[index],
        };
        let field = |field: &protobuf::Field| {
            let inner = |ty| self.protobuf(schema, ty, depth + 1);
            match (field.presence, field.ty) {
                (Presence::Map, Ty::Message(entry)) => {
                    let parts = &schema.messages[entry].fields;
                    Type::Map(inner(parts[0].ty).into(), inner(parts[1].ty).into())
                }
                (Presence::Repeated, ty) => Type::Array(inner(ty).into()),
                (Presence::Explicit, ty) | (_, ty @ Ty::Message(_)) => optional(inner(ty)),
                (_, ty) => inner(ty),
            }
        };
        match message.known {
            Some(Known::Timestamp) => instant(9),
            Some(Known::Duration) => decimal(21, 9),
            Some(Known::Date) => Type::Date32,
            Some(Known::TimeOfDay) => Type::Time64 { precision: 9 },
            Some(Known::Decimal) => ANY_DECIMAL,
            Some(Known::Choice) => Type::Dynamic(None),
            _ if self.is_spent(depth) => Type::String,
            Some(Known::Wrapper) if message.name == "google.protobuf.Struct" => Type::Json(None),
            Some(Known::Wrapper) => field(&message.fields[0]),
            None => record(message.fields.iter().map(|it| (it.name.clone(), field(it)))),
        }
    }
}

fn avro_leaf(leaf: Leaf) -> Type {
    match leaf {
        Leaf::Null => optional(Type::String),
        Leaf::Boolean => Type::Bool,
        Leaf::Int => Type::Int(32),
        Leaf::Long => Type::Int(64),
        Leaf::Float => Type::Float32,
        Leaf::Double => Type::Float64,
        Leaf::Bytes(Some(size @ 1..=256)) => Type::FixedString(size as usize),
        Leaf::String | Leaf::Bytes(_) => Type::String,
        Leaf::Count(count) => counted(count),
        Leaf::Decimal { precision, scale, .. } => decimal(precision.into(), scale.into()),
        Leaf::BigDecimal | Leaf::VariableScaleDecimal => ANY_DECIMAL,
        Leaf::Uuid | Leaf::FixedUuid => Type::Uuid,
        Leaf::ZonedTimestamp => instant(6),
        Leaf::Duration => record(avro::DURATION_FIELDS.map(|name| (name.to_owned(), Type::UInt(32)))),
    }
}

pub fn connect(schema: &Value) -> Type {
    let parameter = |name: &str| schema["parameters"][name].as_str().and_then(|number| number.parse().ok());
    let ty = match (schema["name"].as_str().unwrap_or_default(), schema["type"].as_str().unwrap_or_default()) {
        (DECIMAL, _) => decimal(parameter("connect.decimal.precision").unwrap_or(38), parameter("scale").unwrap_or(0)),
        (VARIABLE_SCALE_DECIMAL, _) => ANY_DECIMAL,
        ("io.debezium.time.ZonedTimestamp", _) => instant(6),
        ("io.debezium.data.Uuid", _) => Type::Uuid,
        ("io.debezium.data.Enum", _) => symbol(),
        (name, _) if let Some(count) = Count::of_connect(name) => counted(count),
        (_, "int8") => Type::Int(8),
        (_, "int16") => Type::Int(16),
        (_, "int32") => Type::Int(32),
        (_, "int64") => Type::Int(64),
        (_, "float") => Type::Float32,
        (_, "double") => Type::Float64,
        (_, "boolean") => Type::Bool,
        (_, "array") => Type::Array(connect(&schema["items"]).into()),
        (_, "map") => Type::Map(connect(&schema["keys"]).into(), connect(&schema["values"]).into()),
        (_, "struct") => {
            let fields = schema["fields"].as_array().into_iter().flatten();
            record(fields.filter_map(|field| Some((field["field"].as_str()?.to_owned(), connect(field)))))
        }
        _ => Type::String,
    };
    if schema["optional"] == true { optional(ty) } else { ty }
}

/// None unless it is a record.
pub fn fields(ty: &Type) -> &[Field] {
    match ty {
        Type::Nullable(inner) => fields(inner),
        Type::Tuple(fields) => fields,
        _ => &[],
    }
}

pub fn field<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    fields(ty).iter().find(|field| field.name.as_deref() == Some(name)).map(|field| &field.ty)
}

/// For all of the records, the newest first. A field that some of them lack is optional.
pub fn columns(records: &[&Type]) -> Vec<Column> {
    let mut columns = Vec::new();
    for Field { name, ty } in records.iter().flat_map(|record| fields(record)) {
        let name = name.as_deref().unwrap_or_default();
        add_columns(name, ty, records.iter().any(|record| field(record, name).is_none()), &mut columns);
    }
    columns
}

fn add_columns(name: &str, ty: &Type, is_optional: bool, columns: &mut Vec<Column>) {
    if can_flatten(ty) {
        for field in fields(ty) {
            let name = format!("{name}.{}", field.name.as_deref().unwrap_or_default());
            add_columns(&name, &field.ty, is_optional || matches!(ty, Type::Nullable(_)), columns);
        }
    } else if !name.is_empty() && columns.iter().all(|column| column.name != name) {
        let ty = if is_optional { optional(ty.clone()) } else { ty.clone() };
        columns.push(Column::new(name, &storable(&ty).to_string()));
    }
}

/// ClickHouse takes arrays whose names share a prefix for one `Nested`, and wants them equally long.
fn can_flatten(ty: &Type) -> bool {
    let fits = |ty: &Type| !matches!(storable(ty), Type::Array(_) | Type::Tuple(_)) || can_flatten(ty);
    !fields(ty).is_empty() && fields(ty).iter().all(|field| fits(&field.ty))
}

/// With `Nullable` only where ClickHouse has it.
fn storable(ty: &Type) -> Type {
    match ty {
        Type::Nullable(inner) => match storable(inner) {
            Type::LowCardinality(inner) => Type::LowCardinality(optional(*inner).into()),
            ty @ (Type::Array(_) | Type::Map(..) | Type::Tuple(_) | Type::Json(_) | Type::Dynamic(_)) => ty,
            ty => optional(ty),
        },
        Type::Array(item) => Type::Array(storable(item).into()),
        Type::Map(key, value) => {
            let key = if let Type::Nullable(key) = &**key { key } else { key };
            Type::Map(storable(key).into(), storable(value).into())
        }
        Type::Tuple(fields) if fields.is_empty() => Type::String,
        Type::Tuple(fields) => {
            Type::Tuple(fields.iter().map(|it| Field { name: it.name.clone(), ty: storable(&it.ty) }).collect())
        }
        ty => ty.clone(),
    }
}
