//! Runs a plugin natively, for `cargo test`. `penstock plugin test` runs it in the real sandbox.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::columns::{Column, ColumnData, Type};
use crate::record::{Chunk, Slices};
use crate::{Level, Plugin, run};

thread_local! {
    static LOOKUPS: RefCell<BTreeMap<String, Vec<u8>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Gives [`lookup`](crate::lookup) an answer, on this thread.
pub fn provide(name: &str, bytes: impl Into<Vec<u8>>) {
    LOOKUPS.with_borrow_mut(|lookups| lookups.insert(name.to_owned(), bytes.into()));
}

pub(crate) fn lookup(name: &str) -> Result<Vec<u8>, String> {
    LOOKUPS.with_borrow(|lookups| lookups.get(name).cloned()).ok_or_else(|| format!("there is no `{name}`"))
}

pub(crate) fn log(level: Level, message: &str) {
    eprintln!("{level:?}: {message}");
}

/// A record of partition 0 of the topic `test`. Its offset is its index.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp: Option<i64>,
}

impl Message {
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// For each table, each row's record, and the columns.
    pub tables: Vec<(Vec<u32>, Vec<ColumnData>)>,
    pub rejections: Vec<(u32, String)>,
    pub counters: Vec<(String, u64)>,
}

/// Runs one chunk. Each table is a name, and columns such as `id UInt64, tags Array(String)`.
pub fn run<P: Plugin>(config: &str, tables: &[(&str, &str)], messages: &[Message]) -> Result<Outcome, String> {
    let tables = tables.iter().map(|(name, list)| Ok(((*name).to_owned(), columns(list)?)));
    let setup = run::Setup { config: config.to_owned(), tables: tables.collect::<Result<_, String>>()? };
    let (plugin, mut out) = run::start::<P>(setup)?;
    let needs = plugin.needs();
    let mut chunk = Chunk {
        topic: "test".to_owned(),
        offsets: (0..messages.len() as i64).collect(),
        timestamps: messages.iter().map(|message| message.timestamp.unwrap_or(-1)).collect(),
        values: slices(messages.iter().map(|message| message.value.as_deref())),
        ..Chunk::default()
    };
    if needs.keys {
        chunk.keys = slices(messages.iter().map(|message| message.key.as_deref()));
    }
    if needs.headers {
        let headers = || messages.iter().flat_map(|message| &message.headers);
        chunk.header_names = slices(headers().map(|(name, _)| Some(name.as_bytes())));
        chunk.header_values = slices(headers().map(|(_, value)| value.as_deref()));
        chunk.header_offsets.push(0);
        for (index, message) in messages.iter().enumerate() {
            chunk.header_offsets.push(chunk.header_offsets[index] + message.headers.len() as u32);
        }
    }
    let rejections = run::transform(plugin, &chunk, &mut out);
    let tables = out.tables.into_iter().map(|table| table.rows.finish()).collect();
    Ok(Outcome { tables, rejections, counters: out.counters })
}

fn columns(list: &str) -> Result<Vec<Column>, String> {
    let Type::Tuple(fields) = format!("Tuple({list})").parse::<Type>().map_err(|error| error.to_string())? else {
        return Err(format!("`{list}` is not a list of columns"));
    };
    let named = fields.into_iter().map(|field| Some(Column { name: field.name?, ty: field.ty, has_default: false }));
    named.collect::<Option<_>>().ok_or_else(|| format!("a column in `{list}` has no name"))
}

fn slices<'a>(items: impl Iterator<Item = Option<&'a [u8]>>) -> Slices {
    let mut slices = Slices { offsets: vec![0], ..Slices::default() };
    for (index, item) in items.enumerate() {
        slices.validity.resize(index / 8 + 1, 0);
        slices.validity[index / 8] |= u8::from(item.is_some()) << (index % 8);
        slices.data.extend_from_slice(item.unwrap_or_default());
        slices.offsets.push(slices.data.len() as u32);
    }
    slices
}
