//! Where in a record a value comes from.

use std::borrow::Cow;
use std::str::FromStr;

use penstock_sdk::columns::{Shape, TableBuilder};
use penstock_sdk::json::{Json, Path, write_string};
use penstock_sdk::{Record, Unit, Value};
use serde::Deserialize;

use crate::Reason;

/// A path in the value, unless it starts with the name of a column that the host fills.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Source {
    Value(Path),
    /// With no steps, its bytes.
    Key(Path),
    Header(String),
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
}

impl FromStr for Source {
    type Err = Reason;

    fn from_str(text: &str) -> Result<Self, Reason> {
        if let Some(name) = text.strip_prefix("_headers.") {
            return Ok(Self::Header(name.to_owned()));
        }
        let path: Path = text.parse()?;
        let first = path.0.first().filter(|_| text.starts_with('_')).map(String::as_str);
        Ok(match (first, path.0.get(1..).unwrap_or_default()) {
            (Some("_key"), rest) => Self::Key(Path(rest.to_vec())),
            (Some("_headers"), [name]) => Self::Header(name.clone()),
            (Some("_headers"), []) => Self::Headers,
            (Some("_topic"), []) => Self::Topic,
            (Some("_partition"), []) => Self::Partition,
            (Some("_offset"), []) => Self::Offset,
            (Some("_timestamp"), []) => Self::Timestamp,
            _ => Self::Value(path),
        })
    }
}

impl TryFrom<String> for Source {
    type Error = Reason;

    fn try_from(text: String) -> Result<Self, Reason> {
        text.parse()
    }
}

/// What a record has besides its value.
pub struct Context<'a> {
    pub record: &'a Record<'a>,
    /// Only if a source looks into it.
    pub key: Option<Json<'a>>,
}

impl Source {
    fn value<'a>(&self, context: &Context<'a>, object: Json<'a>) -> Option<Value<'a>> {
        let record = context.record;
        match self {
            Self::Value(path) => object.at(path).map(Value::from),
            Self::Key(path) if path.0.is_empty() => record.key().map(Value::Bytes),
            Self::Key(path) => context.key?.at(path).map(Value::from),
            Self::Header(name) => record.header(name).map(Value::Bytes),
            Self::Headers => None,
            Self::Topic => Some(record.topic().into()),
            Self::Partition => Some(record.partition().into()),
            Self::Offset => Some(record.offset().into()),
            Self::Timestamp => record.timestamp().map(|millis| Value::Timestamp(millis, Unit::Millis)),
        }
    }

    /// What filters and routes compare. `None` if it is missing or null.
    pub fn text<'a>(&self, context: &Context<'a>, object: Json<'a>) -> Option<Cow<'a, str>> {
        text_of(self.value(context, object)?)
    }

    /// For all but a path in the value, which the table's reader fills.
    pub fn fill(&self, context: &Context, rows: &mut TableBuilder, column: usize) -> Result<(), Reason> {
        if *self != Self::Headers {
            return self.value(context, Json::NULL).map_or(Ok(()), |value| rows.set(column, value));
        }
        let headers = context.record.headers();
        if rows.builder(column).shape() == Shape::Map {
            return rows.fill(column, |map| map.push_map(headers.map(|header| (header.name, header.value))));
        }
        let mut object = vec![b'{'];
        for header in headers {
            write_string(&String::from_utf8_lossy(header.name), &mut object);
            object.push(b':');
            Value::from(header.value).write_json(&mut object);
            object.push(b',');
        }
        object.pop_if(|last| *last == b',');
        object.push(b'}');
        rows.set(column, Value::Json(&object))
    }

    /// The rest of a path in the value that starts with `prefix`.
    pub fn below(&self, prefix: &Path) -> Option<Path> {
        let Self::Value(path) = self else { return None };
        path.0.strip_prefix(prefix.0.as_slice()).map(|rest| Path(rest.to_vec()))
    }
}

/// `None` for null.
pub fn text_of(value: Value<'_>) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        Value::Json(text) => Json::parse(text).ok().map(Json::to_text),
        Value::Text(text) => Some(text.into()),
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes)),
        other => Some(other.to_string().into()),
    }
}
