//! Kafka Connect's envelope, `{"schema": …, "payload": …}`.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use penstock_sdk::columns::{Type, Wide};
use penstock_sdk::json::{Json, write_string};
use penstock_sdk::{Output, Unit, Value};

use crate::Fault;

/// A topic has one for its keys and one for its values, and more only around a change.
const REMEMBERED_SCHEMAS: usize = 8;

pub struct Envelopes {
    is_enabled: bool,
    /// A time that goes to one of these stays a number.
    integer_columns: Vec<String>,
    schemas: Vec<(Vec<u8>, Schema)>,
}

/// Where a payload has values that mean nothing without the schema.
enum Schema {
    Plain,
    Decimal(i32),
    VariableScaleDecimal,
    Count(fn(i64) -> Value<'static>),
    Struct(Vec<(String, Schema)>),
    Array(Box<Schema>),
    Map(Box<Schema>, Box<Schema>),
}

impl Envelopes {
    pub fn new(is_enabled: bool, out: &mut Output) -> Self {
        let mut integer_columns = Vec::new();
        for table in 0..out.table_count() {
            let rows = out.table(table);
            let is_integer =
                |(index, _): &(usize, _)| matches!(rows.builder(*index).ty(), Type::Int(_) | Type::UInt(_));
            integer_columns
                .extend(rows.columns().iter().enumerate().filter(is_integer).map(|found| found.1.name.clone()));
        }
        Self { is_enabled, integer_columns, schemas: Vec::new() }
    }

    /// The payload as plain JSON, if the message is an envelope.
    #[inline(always)]
    pub fn open<'a>(&mut self, message: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, Fault> {
        let has_other_first_key = matches!(message, [b'{', b'"', a, b, ..] if !matches!(&[*a, *b], b"sc" | b"pa"));
        if has_other_first_key || !self.is_enabled { Ok(None) } else { self.look_closer(message) }
    }

    fn look_closer<'a>(&mut self, message: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>, Fault> {
        let Some((schema, payload)) = split(message) else { return Ok(None) };
        let index = self.schemas.iter().position(|(text, _)| text == schema.bytes()).unwrap_or_else(|| {
            self.schemas.truncate(REMEMBERED_SCHEMAS - 1);
            self.schemas.insert(0, (schema.bytes().to_vec(), Schema::parse(schema, &self.integer_columns)));
            0
        });
        Ok(Some(match &self.schemas[index].1 {
            Schema::Plain => payload.bytes().into(),
            schema => {
                let mut plain = Vec::with_capacity(payload.bytes().len() * 2);
                schema.write(payload, &mut plain)?;
                plain.into()
            }
        }))
    }
}

fn split(message: &[u8]) -> Option<(Json<'_>, Json<'_>)> {
    let first_key = message.trim_ascii_start().strip_prefix(b"{")?.trim_ascii_start();
    if !first_key.starts_with(b"\"schema\"") && !first_key.starts_with(b"\"payload\"") {
        return None;
    }
    let mut members = Json::parse(message).ok()?.members();
    let (first, second, None) = (members.next()?, members.next()?, members.next()) else { return None };
    let (schema, payload) = match (&*first.0, &*second.0) {
        ("schema", "payload") => (first.1, second.1),
        ("payload", "schema") => (second.1, first.1),
        _ => return None,
    };
    (schema.is_null() || schema.members().any(|(key, _)| key == "type")).then_some((schema, payload))
}

impl Schema {
    fn parse(schema: Json, integer_columns: &[String]) -> Self {
        let inner = |key: &str| Box::new(schema.get(key).map_or(Self::Plain, |inner| Self::parse(inner, &[])));
        let text = |key: &str| schema.get(key).and_then(Json::as_str).unwrap_or_default();
        let name = text("name");
        let name = name.strip_prefix("org.apache.kafka.connect.data.").unwrap_or(&name);
        match (name, &*text("type")) {
            ("Decimal", _) => {
                let scale = schema.get("parameters").and_then(|parameters| parameters.get("scale")?.as_i64());
                scale.and_then(|scale| scale.try_into().ok()).map_or(Self::Plain, Self::Decimal)
            }
            ("io.debezium.data.VariableScaleDecimal", _) => Self::VariableScaleDecimal,
            ("Date" | "io.debezium.time.Date", _) => Self::Count(Value::Date),
            ("Time" | "io.debezium.time.Time", _) => Self::Count(|n| Value::Time(n, Unit::Millis)),
            ("io.debezium.time.MicroTime", _) => Self::Count(|n| Value::Time(n, Unit::Micros)),
            ("io.debezium.time.NanoTime", _) => Self::Count(|n| Value::Time(n, Unit::Nanos)),
            ("Timestamp", _) => Self::Count(|n| Value::Timestamp(n, Unit::Millis)),
            ("io.debezium.time.Timestamp", _) => Self::Count(|n| Value::LocalTimestamp(n, Unit::Millis)),
            ("io.debezium.time.MicroTimestamp", _) => Self::Count(|n| Value::LocalTimestamp(n, Unit::Micros)),
            ("io.debezium.time.NanoTimestamp", _) => Self::Count(|n| Value::LocalTimestamp(n, Unit::Nanos)),
            (_, "struct") => Self::parse_fields(schema.get("fields").unwrap_or(Json::NULL), integer_columns),
            (_, "array") => Self::Array(inner("items")),
            (_, "map") => Self::Map(inner("keys"), inner("values")),
            _ => Self::Plain,
        }
    }

    fn parse_fields(fields: Json, integer_columns: &[String]) -> Self {
        let field = |field: Json| {
            let name = field.get("field")?.as_str()?.into_owned();
            match Self::parse(field, &[]) {
                Self::Plain => None,
                Self::Count(_) if integer_columns.iter().any(|column| column.eq_ignore_ascii_case(&name)) => None,
                schema => Some((name, schema)),
            }
        };
        let fields: Vec<_> = fields.items().filter_map(field).collect();
        if fields.is_empty() { Self::Plain } else { Self::Struct(fields) }
    }

    fn write(&self, value: Json, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            // With `decimal.format=NUMERIC` it is a number already.
            Self::Decimal(scale) if value.as_str().is_some() => decimal(Some(value), Some(*scale))?.write_json(out),
            Self::VariableScaleDecimal if value.is_object() => {
                let scale = value.get("scale").and_then(|scale| scale.as_i64()?.try_into().ok());
                decimal(value.get("value"), scale)?.write_json(out);
            }
            Self::Count(meaning) => value.as_i64().map_or(value.into(), meaning).write_json(out),
            Self::Struct(fields) if value.is_object() => write_object(value, out, |key| {
                fields.iter().find(|(name, _)| name == key).map_or(&Self::Plain, |(_, schema)| schema)
            })?,
            Self::Map(_, values) if value.is_object() => write_object(value, out, |_| values)?,
            Self::Array(items) if value.is_array() => write_array(value, out, |_, item, out| items.write(item, out))?,
            Self::Map(keys, values) if value.items().all(Json::is_array) && value.is_array() => {
                write_array(value, out, |_, pair, out| {
                    write_array(pair, out, |place, item, out| if place == 0 { keys } else { values }.write(item, out))
                })?;
            }
            _ => out.extend_from_slice(value.bytes()),
        }
        Ok(())
    }
}

fn decimal(base64: Option<Json>, scale: Option<i32>) -> Result<Value<'static>, Fault> {
    let bytes = base64.and_then(Json::as_str).and_then(|text| STANDARD.decode(&*text).ok());
    match (bytes.filter(|bytes| !bytes.is_empty()).and_then(|bytes| Wide::from_be_bytes(&bytes)), scale) {
        (Some(unscaled), Some(scale)) => Ok(Value::Decimal { unscaled, scale }),
        _ => Err(Fault::new("a decimal in the envelope is not base64 of up to 256 bits, with a scale")),
    }
}

fn write_object<'s>(object: Json, out: &mut Vec<u8>, schema: impl Fn(&str) -> &'s Schema) -> Result<(), Fault> {
    out.push(b'{');
    for (key, value) in object.members() {
        write_string(&key, out);
        out.push(b':');
        schema(&key).write(value, out)?;
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Ok(())
}

fn write_array(
    array: Json,
    out: &mut Vec<u8>,
    write: impl Fn(usize, Json, &mut Vec<u8>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    out.push(b'[');
    for (place, item) in array.items().enumerate() {
        write(place, item, out)?;
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
    Ok(())
}
