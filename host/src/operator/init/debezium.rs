//! A table for Debezium's change events.

use penstock_columns::Type;
use serde_json::Value;

use super::format::{Format, is_most};
use super::infer::Fields;
use super::{declared, types};
use crate::kafka::Chunk;
use crate::schema::Column;

const ENVELOPE: [&str; 3] = ["after", "source", "op"];

pub fn is_envelope(ty: &Type) -> bool {
    ENVELOPE.iter().all(|name| types::field(ty, name).is_some())
}

pub fn columns(envelopes: &[Type]) -> Vec<Column> {
    types::columns(&Vec::from_iter(envelopes.iter().filter_map(|envelope| types::field(envelope, "after"))))
}

/// The source's present rows if it has a key, or else its history.
pub fn format(name: &'static str, mut columns: Vec<Column>, key: Vec<String>) -> Format {
    let has_column = |name: &String| columns.iter().any(|it| it.name == *name && !it.type_name.contains("Nullable"));
    if key.is_empty() || !key.iter().all(has_column) {
        columns.push(Column::new("_op", "LowCardinality(String)"));
        return Format::new(name, "debezium", Value::Null, columns);
    }
    columns.extend([Column::new("_version", "UInt64"), Column::new("_is_deleted", "UInt8")]);
    let engine = "ReplacingMergeTree(_version, _is_deleted)".into();
    Format { engine, order: key, ..Format::new(name, "debezium", Value::Null, columns) }
}

/// The schema is null if the message has none.
fn schema_and_payload(message: &[u8]) -> Option<(Value, Value)> {
    let mut json: Value = serde_json::from_slice(&penstock_formats::message::bare(message).ok()?).ok()?;
    let is_envelope = json.get("schema").is_some() && json.get("payload").is_some();
    Some(if is_envelope { (json["schema"].take(), json["payload"].take()) } else { (Value::Null, json) })
}

/// The names of the key's fields.
pub fn json_keys(chunks: &[Chunk]) -> Vec<String> {
    let mut records = chunks.iter().flat_map(|chunk| chunk.records.iter());
    let key = records.find_map(|record| penstock_formats::message::bare(record.key?).ok());
    let Some(key) = key.as_deref().and_then(|key| penstock_columns::json::Json::parse(key).ok()) else {
        return Vec::new();
    };
    let payload = key.get("schema").and(key.get("payload")).unwrap_or(key);
    payload.members().map(|(name, _)| name.into_owned()).collect()
}

/// `None` unless most of the values are change events in JSON.
pub fn in_json(chunks: &[Chunk], values: &[&[u8]]) -> Option<Format> {
    let (mut events, mut envelopes, mut fields) = (0, Vec::new(), Fields::default());
    for (schema, event) in values.iter().filter_map(|value| schema_and_payload(value)) {
        if ENVELOPE.iter().all(|name| event.get(name).is_some()) {
            events += 1;
            // A delete may have nothing but the key.
            event["after"].as_object().into_iter().for_each(|row| fields.see(row));
            let envelope = declared::connect(&schema);
            if is_envelope(&envelope) && !envelopes.contains(&envelope) {
                envelopes.insert(0, envelope);
            }
        }
    }
    let columns = if envelopes.is_empty() { fields.columns() } else { columns(&envelopes) };
    is_most(events, values.len()).then(|| format("Debezium's change events in JSON", columns, json_keys(chunks)))
}
