//! What Debezium writes for a large value that an update left alone, and PostgreSQL did not log.

use penstock_formats::Reason;
use penstock_formats::datum::{self, Datum, Form};
use penstock_formats::source::text_of;
use penstock_sdk::Value;

const TEXT: &str = "__debezium_unavailable_value";

const SPELLINGS: [&str; 5] = [
    TEXT,
    // Of bytes, as base64 and as hexadecimal.
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    // In a `uuid[]`: the version 3 UUID of the text.
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    // Of an `hstore` that is written as JSON.
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

pub fn refusal() -> Reason {
    Reason::new("PostgreSQL left out this large, unchanged value. Set the table's REPLICA IDENTITY to FULL")
}

/// Fails if the field that a path in the row starts with is a placeholder, or with no steps if any field is.
pub fn refuse_in(row: &dyn Datum, path: &[String]) -> Result<(), Reason> {
    let refuse = |name: &dyn std::fmt::Display, field: &dyn Datum| match is_placeholder(field)? {
        true => Err(Reason::new(format!("field `{name}`: {}", refusal()))),
        false => Ok(()),
    };
    match path.first() {
        Some(name) => datum::at(row, &path[..1], &mut |field| refuse(name, field)),
        None => row.each(&mut |name, field| refuse(&name, field)),
    }
}

/// As [`refuse_in`], for a path in the envelope.
pub fn refuse_in_event(envelope: &dyn Datum, path: &[String]) -> Result<(), Reason> {
    let leads_to = |image: &&str| path.first().is_none_or(|first| first.eq_ignore_ascii_case(image));
    ["before", "after"].into_iter().filter(leads_to).try_for_each(|image| {
        datum::at(envelope, &[image.into()], &mut |row| refuse_in(row, path.get(1..).unwrap_or_default()))
    })
}

/// Of a whole field. An array or a map has it as its one item, and an array of numbers has the text's bytes.
pub fn is_placeholder(field: &dyn Datum) -> Result<bool, Reason> {
    if let Some(value) = field.form()?.value() {
        return Ok(is_spelling(value));
    }
    let (mut codes, mut has_codes, mut has_spelling) = (TEXT.bytes(), true, false);
    field.each(&mut |_, item| {
        let form = item.form()?;
        has_spelling |= form.value().is_some_and(is_spelling);
        has_codes = has_codes && codes.next().is_some_and(|code| number(&form) == Some(code.into()));
        Ok(())
    })?;
    Ok(has_spelling || (has_codes && codes.next().is_none()))
}

fn is_spelling(value: Value<'_>) -> bool {
    let is_it = |text: &[u8]| SPELLINGS.iter().any(|spelling| spelling.as_bytes() == text);
    match value {
        Value::Text(text) => is_it(text.as_bytes()),
        Value::Bytes(bytes) => is_it(bytes),
        Value::Json([b'"', b'{', ..]) => text_of(value).is_some_and(|text| is_it(text.as_bytes())),
        Value::Json([b'"', text @ .., b'"']) => is_it(text),
        _ => false,
    }
}

/// Whatever it counts.
pub fn number(form: &Form) -> Option<f64> {
    match form.value()? {
        Value::Date(count) | Value::Time(count, _) | Value::Timestamp(count, _) | Value::LocalTimestamp(count, _) => {
            Some(count as f64)
        }
        value => text_of(value)?.parse().ok(),
    }
}
