//! Finds a message's schema, in a Confluent-compatible registry or in the pipeline's files.

use penstock_sdk::columns::TableBuilder;
use penstock_sdk::columns::stored::uuid_text;
use penstock_sdk::json::Json;
use penstock_sdk::{Record, serde_json};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::connect::Envelopes;
use crate::datum::{self, Datum, Visit};
use crate::mapping::ColumnPath;
use crate::source::{Context, Source};
use crate::text::without_bom;
use crate::{Reason, message};

/// A schema with all that it refers to.
pub const MAX_DOCUMENTS: usize = 100;

/// In a subject's name, as a part of a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub const VALUE_HEADER: &str = "__value_schema_id";
pub const KEY_HEADER: &str = "__key_schema_id";

/// As [`penstock_sdk::lookup`].
pub type Lookup<'f> = dyn FnMut(&str) -> Result<Vec<u8>, String> + 'f;

/// A parsed schema. A root is one of its types that a whole message may have.
pub trait Format: Sized {
    /// The registry's `schemaType`.
    const KIND: &str;
    /// How a root's fields reach one table's columns.
    type Plan;

    /// Each document comes after those that it refers to.
    fn parse(documents: &[String]) -> Result<Self, String>;

    /// From entries of the pipeline's `files`. `message` names the root.
    fn from_files(
        names: &[String],
        message: Option<&str>,
        is_framed: bool,
        lookup: &mut Lookup,
    ) -> Result<Self, String>;

    /// Reads what says which root a message has, and leaves its `body` at the root's own bytes.
    fn root(&self, frame: &mut Frame) -> Result<usize, Reason>;

    fn name(&self, root: usize) -> &str;

    fn visit(&self, root: usize, body: &[u8], visit: &mut Visit) -> Result<(), Reason>;

    fn plan(&self, root: usize, paths: &[ColumnPath]) -> Result<Self::Plan, Reason>;

    /// Fills the open row. Returns how many fields fill no column.
    fn fill(&self, plan: &mut Self::Plan, body: &[u8], rows: &mut TableBuilder) -> Result<u32, Reason>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    Number(u32),
    Guid([u8; 16]),
}

pub struct Frame<'a> {
    /// `None` if the message has no framing.
    pub id: Option<Id>,
    /// What follows the id, if that is in a header.
    pub header: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn bare(body: &'a [u8]) -> Self {
        Self { id: None, header: None, body }
    }

    /// With the id from the header, or else from the start of the message.
    #[inline(always)]
    pub fn open(message: &'a [u8], header: Option<&'a [u8]>) -> Self {
        match (header.and_then(split_id), message) {
            (Some((id, rest)), _) => Self { id: Some(id), header: Some(rest), body: message },
            (None, [0, ..]) if let Some((id, body)) = split_id(message) => Self { id: Some(id), header: None, body },
            _ => Self::bare(message),
        }
    }
}

#[inline(always)]
fn split_id(bytes: &[u8]) -> Option<(Id, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (Id::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(id, rest)| (Id::Guid(*id), rest)),
        _ => None,
    }
}

impl Id {
    fn path(self) -> String {
        match self {
            Self::Number(number) => format!("schemas/ids/{number}"),
            Self::Guid(bytes) => format!("schemas/guids/{}", uuid_text(bytes)),
        }
    }
}

#[derive(Deserialize)]
struct Reply {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub struct Fetched {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub kind: String,
    /// As [`Format::parse`] takes them.
    pub documents: Vec<String>,
}

pub fn fetch(id: Id, lookup: &mut Lookup) -> Result<Fetched, String> {
    let mut documents = Vec::new();
    let kind = fetch_with_references(id.path(), lookup, &mut Vec::new(), &mut documents)?;
    Ok(Fetched { kind, documents })
}

fn fetch_with_references(
    path: String,
    lookup: &mut Lookup,
    seen: &mut Vec<String>,
    documents: &mut Vec<String>,
) -> Result<String, String> {
    if seen.len() == MAX_DOCUMENTS {
        return Err(format!("the schema has {MAX_DOCUMENTS} references or more"));
    }
    let reply: Reply = serde_json::from_slice(&lookup(&format!("registry:{path}"))?)
        .map_err(|error| format!("the registry's {path} is not a schema: {error}"))?;
    seen.push(path);
    let kind = reply.kind.unwrap_or_else(|| "AVRO".to_owned());
    for Reference { subject, version } in reply.references.into_iter().flatten().filter(|_| kind != "JSON") {
        let version = if version < 0 { "latest".to_owned() } else { version.to_string() };
        let path = format!("subjects/{}/versions/{version}", utf8_percent_encode(&subject, ESCAPED));
        if !seen.contains(&path) {
            fetch_with_references(path, lookup, seen, documents)?;
        }
    }
    documents.push(reply.schema);
    Ok(kind)
}

pub(crate) fn file(name: &str, lookup: &mut Lookup) -> Result<String, String> {
    let bytes = lookup(&format!("file:{name}"))?;
    let text = without_bom(&bytes).ok().and_then(|text| str::from_utf8(text).ok());
    text.map(str::to_owned).ok_or_else(|| format!("the file `{name}` is not text"))
}

/// The writers' schemas met in this chunk.
pub struct Schemas<F> {
    /// In order of id, each with its position in `found`.
    ids: Vec<(Id, usize)>,
    /// `None` for a JSON Schema.
    found: Vec<Result<Option<F>, Reason>>,
    envelopes: Envelopes,
}

impl<F> Default for Schemas<F> {
    fn default() -> Self {
        Self { ids: Vec::new(), found: Vec::new(), envelopes: Envelopes::default() }
    }
}

impl<F: Format> Schemas<F> {
    /// The schema and a number for it, from 0 up. `None` if the message is JSON.
    #[inline(always)]
    pub fn get(&mut self, id: Id) -> Result<Option<(usize, &F)>, Reason> {
        let index = match self.ids.binary_search_by_key(&id, |(id, _)| *id) {
            Ok(position) => self.ids[position].1,
            Err(position) => self.add(id, position),
        };
        Ok(self.found[index].as_ref().map_err(Reason::clone)?.as_ref().map(|schema| (index, schema)))
    }

    #[cold]
    fn add(&mut self, id: Id, position: usize) -> usize {
        let schema = fetch(id, &mut penstock_sdk::lookup).and_then(|Fetched { kind, documents }| match kind.as_str() {
            "JSON" => Ok(None),
            kind if kind == F::KIND => F::parse(&documents).map(Some).map_err(|why| format!("{}: {why}", id.path())),
            kind => Err(format!("{} is {kind:.20}; try the plugin `{:.20}`", id.path(), kind.to_lowercase())),
        });
        self.ids.insert(position, (id, self.found.len()));
        self.found.push(schema.map_err(Reason::new));
        self.found.len() - 1
    }

    /// Visits a message that is framed or is JSON, and says whether a schema gives its types.
    pub fn visit(
        &mut self,
        message: &[u8],
        header: Option<&[u8]>,
        visit: &mut dyn FnMut(&dyn Datum, bool) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let mut frame = Frame::open(message, header);
        if let Some(id) = frame.id
            && let Some((_, schema)) = self.get(id)?
        {
            let root = schema.root(&mut frame)?;
            return schema.visit(root, frame.body, &mut |datum| visit(datum, true));
        }
        let text = message::bare(frame.body)?;
        let payload = self.envelopes.read(&text)?;
        visit(&payload, payload.has_schema)
    }

    /// Visits the record's key, if it has one.
    pub fn visit_key(
        &mut self,
        record: &Record,
        visit: &mut dyn FnMut(&dyn Datum, bool) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let visited = record.key().map_or(Ok(()), |key| self.visit(key, record.header(KEY_HEADER), visit));
        visited.map_err(|error| Reason::new(format!("the key: {error}")))
    }
}

/// What a record has besides its value. A key is framed as `F`, or is JSON.
impl<F: Format> Schemas<F> {
    pub fn text(&mut self, source: &Source, record: &Record) -> Result<Option<String>, Reason> {
        let mut text = None;
        match source {
            Source::Key(path) if !path.0.is_empty() => {
                self.visit_key(record, &mut |key, _| datum::text_at(key, &path.0).map(|found| text = found))?;
            }
            _ => text = source.text(&Context { record, key: None }, Json::NULL).map(Into::into),
        }
        Ok(text)
    }

    pub fn fill(
        &mut self,
        source: &Source,
        record: &Record,
        rows: &mut TableBuilder,
        column: usize,
    ) -> Result<(), Reason> {
        match source {
            Source::Key(path) if !path.0.is_empty() => {
                self.visit_key(record, &mut |key, _| datum::set(key, &path.0, rows, column))
            }
            _ => source.fill(&Context { record, key: None }, rows, column),
        }
    }
}
