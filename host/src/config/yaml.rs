//! serde-saphyr's reading of a file, with each scalar's text and line, so that a password `0x1F` is not the number 31.

use std::collections::HashMap;
use std::path::Path;
use std::{fmt, iter};

use serde::de::{self, Deserialize, Deserializer};
use serde_json::{Number, Value};
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Spanned};

use super::error::{Location, Problem};
use super::text_file;

const MAX_FILE_MIB: u64 = 4;

pub(super) struct Node {
    pub location: Location,
    pub kind: Kind,
}

pub(super) enum Kind {
    Null,
    /// `is_typed` if YAML takes it for a number or a boolean.
    Scalar {
        text: String,
        is_typed: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub(super) struct Entry {
    pub key: String,
    pub location: Location,
    pub value: Node,
}

pub(super) fn read(path: &Path) -> Result<Node, Problem> {
    let text =
        text_file::read(path, MAX_FILE_MIB).map_err(|cause| Problem::new(format!("cannot read the file: {cause}")))?;
    let options = serde_saphyr::options! {
        // Its own error would not name the first line.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        ignore_binary_tag_for_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        reject_unsupported_tags: true,
        with_snippet: false,
        // Many pipelines may share one anchor. Its other limits bound what aliases expand to.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let documents = serde_saphyr::from_str_multiple_with_options::<Spanned<Parsed>, Vec<_>>(&text, options);
    let mut documents = documents.map_err(|error| explain(&text, &error))?.into_iter();
    match (documents.next(), documents.next()) {
        (None, _) => Ok(Node { location: Location { line: 1, column: 1 }, kind: Kind::Null }),
        (Some(only), None) => Node::new(only, &text),
        (_, Some(second)) => {
            Err(Problem::new("a second document starts here; remove the `---`").at(second.defined.into()))
        }
    }
}

impl From<serde_saphyr::Location> for Location {
    fn from(location: serde_saphyr::Location) -> Self {
        Self { line: location.line() as usize, column: location.column() as usize }
    }
}

/// In words of our own, as some of the library's quote a value, which may be a password.
fn explain(text: &str, error: &Error) -> Problem {
    let location = error.location().map_or(Location { line: 1, column: 1 }, Location::from);
    let message = match error.original_error() {
        Error::ExternalMessage { msg, .. } => &format!("not valid YAML ({msg}); {}", syntax_hint(text, location)),
        Error::UnknownAnchor { .. } => "this alias has no anchor; a value that starts with `*` needs quotes",
        Error::UnsupportedTag { .. } => "a value that starts with `!` needs quotes",
        Error::RecursiveReferencesRequireWeakTypes { .. } => "an alias cannot be inside its anchor",
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` takes a map, or a list of maps",
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            "the file is nested too deeply, or its aliases expand too far"
        }
        Error::Unexpected { .. } | Error::NullIntoString { .. } => {
            "a key must be text; quote a value that starts with `{`"
        }
        _ => &format!("not valid YAML; {}", syntax_hint(text, location)),
    };
    Problem::new(message).at(location)
}

fn syntax_hint(text: &str, location: Location) -> &'static str {
    let line = text.lines().nth(location.line.saturating_sub(1)).unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    if indent.contains(|blank| blank != ' ') {
        "indent with plain spaces"
    } else if text.lines().take(location.line).any(|line| line.contains(":\u{a0}") || line.contains("-\u{a0}")) {
        "replace the no-break spaces on or above this line with plain ones"
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if line.split_once("${").is_some_and(|(before, _)| before.contains(['[', '{'])) {
        "inside [ ] or { }, put a variable in quotes"
    } else {
        "check the indentation, put a space after each key's colon, and quote values that hold punctuation"
    }
}

/// A value as the library gives it.
enum Parsed {
    Null,
    Text(String),
    /// A number or a boolean, whose text only the file has.
    Typed,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! typed {
    ($($visit:ident($type:ty)),*) => {
        $(fn $visit<E>(self, _: $type) -> Result<Parsed, E> { Ok(Parsed::Typed) })*
    };
}

impl<'de> de::Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    typed!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64));

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}

impl Node {
    fn new(Spanned { value, defined, .. }: Spanned<Parsed>, file: &str) -> Result<Self, Problem> {
        let kind = match value {
            Parsed::Null => Kind::Null,
            Parsed::Text(text) => Kind::Scalar { text, is_typed: false },
            Parsed::Typed => {
                let bytes = defined.span().byte_offset().zip(defined.span().byte_len());
                let text = bytes.and_then(|(start, length)| file.get(start as usize..(start + length) as usize));
                let text = text.ok_or_else(|| Problem::new("put this value in quotes").at(defined.into()))?;
                Kind::Scalar { text: text.to_owned(), is_typed: true }
            }
            Parsed::List(items) => {
                Kind::List(items.into_iter().map(|item| Self::new(item, file)).collect::<Result<_, _>>()?)
            }
            Parsed::Map(entries) => {
                let mut lines = HashMap::new();
                let entries = entries.into_iter().map(|(Spanned { value: key, defined, .. }, value)| {
                    let location = Location::from(defined);
                    if key.starts_with('\u{a0}') {
                        Err(Problem::new("this line is indented with no-break spaces; use plain ones").at(location))
                    } else if let Some(line) = lines.insert(key.clone(), location.line) {
                        Err(Problem::new(format!("`{key}` is already set on line {line}; keep one")).at(location))
                    } else {
                        Ok(Entry { key, location, value: Self::new(value, file)? })
                    }
                });
                Kind::Map(entries.collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { location: defined.into(), kind })
    }

    /// A problem at the deepest of these nested keys that the file has.
    pub fn blame(&self, keys: &[&str], message: impl Into<String>) -> Problem {
        let Some((key, rest)) = keys.split_first() else { return Problem::new(message) };
        let entries = if let Kind::Map(entries) = &self.kind { entries.as_slice() } else { &[] };
        match entries.iter().find(|entry| entry.key == *key) {
            Some(entry) => entry.value.blame(rest, message).at(entry.location).under(key),
            None => keys.iter().rfold(Problem::new(message), |problem, key| problem.under(key)),
        }
    }

    /// Unquoted scalars become numbers and booleans only where JSON spells them so: `no` and `007` stay text.
    pub fn to_json(&self, text_of: &impl Fn(&str) -> Result<String, String>) -> Result<Value, Problem> {
        Ok(match &self.kind {
            Kind::Null => Value::Null,
            Kind::Scalar { text, is_typed } => match literal(text).filter(|_| *is_typed) {
                Some(value) => value,
                None => Value::String(text_of(text).map_err(|message| Problem::new(message).at(self.location))?),
            },
            Kind::List(items) => items.iter().map(|item| item.to_json(text_of)).collect::<Result<_, _>>()?,
            Kind::Map(entries) => entries
                .iter()
                .map(|Entry { key, value, .. }| {
                    Ok((key, value.to_json(text_of).map_err(|problem| problem.under(key))?))
                })
                .collect::<Result<_, Problem>>()?,
        })
    }
}

/// A boolean or a number. An integer too long for 64 bits is neither, as it would lose digits.
pub(super) fn literal(text: &str) -> Option<Value> {
    match text {
        "true" | "True" | "TRUE" => Some(Value::Bool(true)),
        "false" | "False" | "FALSE" => Some(Value::Bool(false)),
        _ => text.parse().ok().filter(|n: &Number| !n.is_f64() || text.contains(['.', 'e', 'E'])).map(Value::Number),
    }
}
