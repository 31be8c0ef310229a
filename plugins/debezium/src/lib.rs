//! Debezium's change events into rows. `docs/debezium.md` describes the tables and the options.

mod event;
mod identity;
mod placeholder;
mod row;
mod table;
#[cfg(test)]
mod tests;
mod version;

use penstock_formats::datum::{self, Datum};
use penstock_formats::mapping::Mapping;
use penstock_formats::registry::{Schemas, VALUE_HEADER};
use penstock_formats::source::Source;
use penstock_formats::{Reason, avro};
use penstock_sdk::{Config, Output, Plugin, Record, Result, Value};

use crate::event::{Event, Op};
use crate::identity::{Key, ReplicaIdentity};
use crate::row::{Decimals, RowOptions, Unavailable};
use crate::table::{Kind, Role, Table};
use crate::version::Images;

penstock_sdk::export!(DebeziumPlugin);

penstock_formats::settings!(Settings<penstock_formats::config::TableOptions> {
    decimals: Option<Decimals>,
    replica_identity: ReplicaIdentity,
    unavailable: Unavailable,
    version_base: u64,
    version_fields: Option<Vec<String>>,
});

pub struct DebeziumPlugin {
    values: Schemas<avro::Schema>,
    writer: Writer,
}

struct Writer {
    mapping: Mapping,
    tables: Vec<Table>,
    keys: Schemas<avro::Schema>,
    decimals: Option<Decimals>,
    replica_identity: ReplicaIdentity,
    unavailable: Unavailable,
    version_base: u64,
    images: Images,
}

/// One row to write.
struct Change<'a> {
    /// `None` for a tombstone.
    event: Option<&'a Event<'a>>,
    image: &'a dyn Datum,
    has_schema: bool,
    /// Whether the image is what the source no longer has.
    is_gone: bool,
    /// Set where the image's other fields may be made up.
    only_real: Option<&'a Key>,
}

impl Plugin for DebeziumPlugin {
    fn new(config: &Config, out: &mut Output) -> Result<Self> {
        let settings: Settings = config.parse()?;
        let mapping = Mapping::new(&settings.mapping_options(), out)?;
        let tables = mapping.tables.iter().enumerate().map(|(index, table)| Table::new(index, table, out));
        let writer = Writer {
            tables: tables.collect::<Result<_>>()?,
            mapping,
            keys: Schemas::default(),
            decimals: settings.decimals,
            replica_identity: settings.replica_identity,
            unavailable: settings.unavailable,
            version_base: settings.version_base,
            images: Images::new(settings.version_fields),
        };
        Ok(Self { values: Schemas::default(), writer })
    }

    fn transform(&mut self, record: &Record, out: &mut Output) -> Result {
        let mut is_tombstone = true;
        if let Some(value) = record.value() {
            self.values.visit(value, record.header(VALUE_HEADER), &mut |envelope, has_schema| {
                is_tombstone = envelope.form()?.is_null();
                if is_tombstone { Ok(()) } else { self.writer.event(&Event::new(envelope)?, has_schema, record, out) }
            })?;
        }
        if is_tombstone {
            out.count("tombstones", 1);
            // Compaction may have removed the delete event that came before it.
            if self.writer.tables.iter().any(|table| table.kind == Kind::Replacing) {
                self.values
                    .visit_key(record, &mut |key, has_schema| self.writer.tombstone(key, has_schema, record, out))?;
            }
        }
        Ok(())
    }

    fn finish(self, out: &mut Output) {
        out.count("unknown_fields", self.writer.tables.iter().map(|table| table.row.unknown_count).sum());
    }
}

impl Writer {
    fn event(&mut self, event: &Event, has_schema: bool, record: &Record, out: &mut Output) -> Result<(), Reason> {
        if event.op == Op::Message {
            out.count("messages", 1);
            return Ok(());
        }
        let key = self.only_real(event, record)?;
        let chosen = self.choose(event, key.as_ref(), record)?;
        out.count("filtered", chosen.is_empty().into());
        for table in chosen {
            let kind = self.tables[table].kind;
            key.as_ref().map_or(Ok(()), |key| self.tables[table].require_sorted_by(key))?;
            let only_real = key.as_ref().filter(|key| !key.is_empty() && kind != Kind::Collapsing);
            let mut write = |image: &dyn Datum, is_gone| {
                self.write(table, &Change { event: Some(event), image, has_schema, is_gone, only_real }, record, out)
            };
            match (event.op, kind) {
                (Op::Truncate, Kind::History) => write(&Value::Null, true)?,
                (Op::Truncate, _) => {
                    return Err(Reason::new("the source table was truncated, and its rows are still in ClickHouse"));
                }
                (Op::Delete, _) => event.before(&mut |image| write(image, true))?,
                (Op::Update, Kind::Collapsing) => {
                    event.before(&mut |image| write(image, true))?;
                    event.after(&mut |image| write(image, false))?;
                }
                _ => event.after(&mut |image| write(image, false))?,
            }
        }
        Ok(())
    }

    /// The key of a delete whose other fields may be made up. A table with no key logs whole rows, or no deletes.
    fn only_real(&mut self, event: &Event, record: &Record) -> Result<Option<Key>, Reason> {
        let is_whole = event.op != Op::Delete || self.replica_identity == ReplicaIdentity::Full;
        // Debezium's other connectors give a delete the whole row.
        if is_whole || record.key().is_none() || event.connector()?.is_some_and(|name| name != "postgresql") {
            return Ok(None);
        }
        let mut names = None;
        let read = self.keys.visit_key(record, &mut |key, _| Key::of(key).map(|key| names = Some(key)));
        Ok(Some(read.ok().and(names).unwrap_or_else(Key::unreadable)))
    }

    fn choose(&mut self, event: &Event, only_real: Option<&Key>, record: &Record) -> Result<Vec<usize>, Reason> {
        let mut text = |source: &Source| {
            if self.unavailable == Unavailable::Reject && event.op != Op::Delete {
                event.refuse_placeholder(source)?;
            }
            event.text(source).unwrap_or_else(|| self.keys.text(source, record))
        };
        let mut chosen = Vec::new();
        let Some(key) = only_real else { return self.mapping.choose(&mut text, &mut chosen).map(|()| chosen) };
        if key.is_empty() && !self.mapping.deciders().all(|source| key.vouches_for(source)) {
            return Err(identity::refusal("a filter or route reads the row, and this delete's key names no fields"));
        }
        // To delete a row that a table never had does no harm, but to cancel one does.
        self.mapping.choose_by(&|source| key.vouches_for(source), &mut text, &mut chosen)?;
        let is_collapsing = |table: &usize| self.tables[*table].kind == Kind::Collapsing;
        if chosen.iter().any(is_collapsing) {
            event.before(&mut |row| match key.is_all_of(row)? {
                true => Err(identity::refusal(
                    "this delete seems to have only its key, and a collapsing table needs the row",
                )),
                false => Ok(()),
            })?;
            let mut by_row = Vec::new();
            self.mapping.choose(&mut text, &mut by_row)?;
            chosen.retain(|table| !is_collapsing(table) || by_row.contains(table));
        }
        Ok(chosen)
    }

    fn tombstone(
        &mut self,
        key: &dyn Datum,
        has_schema: bool,
        record: &Record,
        out: &mut Output,
    ) -> Result<(), Reason> {
        let (mut chosen, mut is_decided) = (Vec::new(), true);
        let mut text = |source: &Source| match source {
            Source::Value(path) => datum::text_at(key, &path.0).inspect(|text| is_decided &= text.is_some()),
            other => self.keys.text(other, record),
        };
        let choice = self.mapping.choose(&mut text, &mut chosen);
        // A key alone may not say which table it is of. Then the delete event has to do.
        if !is_decided {
            return Ok(());
        }
        choice?;
        let names = Key::of(key)?;
        let finds_its_row = |table: &Table| table.kind == Kind::Replacing && table.require_sorted_by(&names).is_ok();
        chosen.retain(|table| finds_its_row(&self.tables[*table]));
        let reads_key =
            |table: &usize| self.mapping.tables[*table].others.iter().any(|it| matches!(it.1, Source::Key(_)));
        // The row of defaults would be deleted in its place.
        if names.is_empty() && !chosen.iter().all(reads_key) {
            return Err(Reason::new("it names no fields; give the key's column the source `_key`"));
        }
        let change = Change { event: None, image: key, has_schema, is_gone: true, only_real: None };
        chosen.into_iter().try_for_each(|table| self.write(table, &change, record, out))
    }

    fn write(&mut self, index: usize, change: &Change, record: &Record, out: &mut Output) -> Result<(), Reason> {
        let (table, rows) = (&mut self.tables[index], out.table(index));
        let keeps_placeholders = self.unavailable == Unavailable::Keep
            || table.kind == Kind::History
            || (table.kind == Kind::Replacing && change.is_gone);
        let Change { has_schema, only_real, .. } = *change;
        let options = RowOptions { has_schema, decimals: self.decimals, keeps_placeholders, only_real };
        table.row.fill(change.image, options, rows)?;
        for (column, role) in &table.roles {
            match role {
                Role::Version if table.kind == Kind::Collapsing => {
                    let connector = change.event.map_or(Ok(None), Event::connector)?;
                    let is_from_mysql = matches!(connector.as_deref(), Some("mysql" | "mariadb"));
                    rows.set(*column, self.images.version(change.image, is_from_mysql)?)?
                }
                Role::Version => rows.set(*column, i128::from(self.version_base) + i128::from(record.offset()) + 1)?,
                Role::IsDeleted => rows.set(*column, u8::from(change.is_gone))?,
                Role::Sign => rows.set(*column, if change.is_gone { -1 } else { 1 })?,
                Role::Op => rows.set(*column, change.event.map_or(Op::Delete, |event| event.op).letter())?,
                Role::Event(path) => {
                    let Some(Event { envelope, .. }) = change.event else { continue };
                    if !keeps_placeholders {
                        rows.fill(*column, |_| placeholder::refuse_in_event(*envelope, path))?;
                    }
                    datum::set(*envelope, path, rows, *column)?;
                }
            }
        }
        for (column, source) in &self.mapping.tables[index].others {
            self.keys.fill(source, record, rows, *column)?;
        }
        out.end_row(index)
    }
}
