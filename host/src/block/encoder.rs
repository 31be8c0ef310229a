//! Makes a piece of each chunk's output, and a block of the pieces.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::ArrayRef;
use penstock_columns::Type;

use super::built::{Block, Origins};
use super::columns::{BodyColumns, Given, SentColumn};
use super::host_columns::HostColumn;
use super::{Body, Recipe, arrow, dead_letter_table, dead_letters, native};
use crate::columns::{ChunkRows, Rows, Values, blank, fixed, least_bytes};
use crate::commit::PartitionId;
use crate::config::WireFormat;
use crate::kafka::Chunk;
use crate::resources::{Budget, Lease};
use crate::schema::Table;

const ARROW_FITS: &str = "a block's arrays have one type, and stay under 2 GiB";

pub struct Encoder {
    /// The pipeline's tables, and then the dead letters.
    targets: Vec<Target>,
    pipeline: String,
    plugin: String,
}

struct Target {
    name: String,
    columns: Arc<BodyColumns>,
    /// For each column; `None` for those that the plugin fills.
    host_columns: Vec<Option<HostColumn>>,
    /// For each column, what a row without a value adds to a block.
    blank_bytes: Vec<usize>,
}

/// One chunk's rows in all tables. It shares its arrays with the plugin's output.
#[derive(Debug)]
pub struct Piece {
    partition: PartitionId,
    /// One for each target.
    shares: Vec<Share>,
    bytes: u64,
    first_reason: Option<String>,
    lease: Lease,
}

#[derive(Debug, Default)]
struct Share {
    /// That of each row's record.
    offsets: Vec<i64>,
    /// One for each of the table's columns, unless there are no rows.
    columns: Vec<Option<Values>>,
}

impl Piece {
    /// In the pipeline's own tables.
    pub fn rows(&self) -> u64 {
        self.shares.iter().map(|share| share.offsets.len() as u64).sum::<u64>() - self.rejected()
    }

    /// About what it adds to a block.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn rejected(&self) -> u64 {
        self.shares.last().map_or(0, |dead_letters| dead_letters.offsets.len() as u64)
    }

    pub fn first_reason(&self) -> Option<&str> {
        self.first_reason.as_deref()
    }
}

impl Encoder {
    pub fn new(recipe: &Recipe) -> Result<Self, String> {
        let dead_letters = dead_letter_table(recipe.dead_letters.clone());
        let mut targets: Vec<Target> = Vec::new();
        for table in recipe.tables.iter().chain([&dead_letters]) {
            let target = Target::new(table, recipe.wire)?;
            if targets.iter().any(|other| other.name == target.name) {
                return Err(format!("the pipeline would write to {} twice", target.name));
            }
            targets.push(target);
        }
        Ok(Self { targets, pipeline: recipe.pipeline.clone(), plugin: recipe.plugin.clone() })
    }

    /// Each body's name and table, with the dead letters last.
    pub fn tables(&self) -> impl Iterator<Item = (&str, &Table)> {
        self.targets.iter().map(|target| (target.name.as_str(), &target.columns.table))
    }

    /// Adds host columns and dead letters. A record that does not fit a host column is rejected here.
    pub fn piece(&self, chunk: &Chunk, output: &ChunkRows, budget: &Budget) -> Piece {
        let mut output = Cow::Borrowed(output);
        // Each further round has fewer rows; the second finds no misfit, as the first found them all.
        let mut shares = loop {
            let mut misfits = Vec::new();
            let tables = self.targets.iter().zip(&output.tables);
            let shares: Vec<_> = tables.map(|(target, rows)| target.share(chunk, rows, &mut misfits)).collect();
            if misfits.is_empty() {
                break shares;
            }
            output.to_mut().reject(&misfits);
        };
        shares.resize_with(self.targets.len(), Share::default);
        if !output.rejections.is_empty() {
            let rows = dead_letters::rows(&self.pipeline, &self.plugin, chunk, &output.rejections);
            shares[self.targets.len() - 1] = Share { offsets: offsets(chunk, &rows), columns: rows.columns };
        }

        let (mut held, mut blanks) = (0, 0);
        for (share, target) in shares.iter().zip(&self.targets) {
            held += size_of_val(share.offsets.as_slice());
            for (values, blank_bytes) in share.columns.iter().zip(&target.blank_bytes) {
                match values {
                    Some(values) => held += values.array.get_buffer_memory_size(),
                    None => blanks += blank_bytes * share.offsets.len(),
                }
            }
        }
        Piece {
            partition: chunk.range.partition.clone(),
            shares,
            bytes: (held + blanks) as u64,
            first_reason: output.rejections.first().map(|(_, reason)| reason.clone()),
            lease: budget.lease(held as u64),
        }
    }

    /// The pieces come in order of topic, partition and offset. Their arrays are freed column by column.
    pub fn block(&self, pieces: Vec<Piece>, budget: &Budget) -> Block {
        let mut lease = budget.lease(0);
        let mut shares: Vec<Vec<(PartitionId, Share)>> = self.targets.iter().map(|_| Vec::new()).collect();
        for piece in pieces {
            lease.merge(piece.lease);
            for (all, share) in shares.iter_mut().zip(piece.shares).filter(|(_, share)| !share.offsets.is_empty()) {
                all.push((piece.partition.clone(), share));
            }
        }
        let filled = self.targets.iter().zip(shares).filter(|(_, shares)| !shares.is_empty());
        Block::new(filled.map(|(target, shares)| target.body(shares)).collect(), lease)
    }
}

impl Target {
    fn new(table: &Table, format: WireFormat) -> Result<Self, String> {
        let columns = Arc::new(BodyColumns::new(table, format)?);
        let host_column = |column| HostColumn::new(table, column);
        Ok(Self {
            name: table.name.to_string(),
            host_columns: table.columns.iter().map(host_column).collect::<Result<_, _>>()?,
            blank_bytes: columns.types.iter().map(|ty| least_bytes(&ty.layout())).collect(),
            columns,
        })
    }

    fn share(&self, chunk: &Chunk, rows: &Rows, misfits: &mut Vec<(u32, String)>) -> Share {
        if rows.records.is_empty() {
            return Share::default();
        }
        let mut from_plugin = rows.columns.iter();
        let column = |host_column: &Option<HostColumn>| match host_column {
            Some(host_column) => host_column.fill(chunk, &rows.records, misfits),
            None => from_plugin.next().cloned().flatten(),
        };
        Share { offsets: offsets(chunk, rows), columns: self.host_columns.iter().map(column).collect() }
    }

    fn body(&self, mut shares: Vec<(PartitionId, Share)>) -> (Body, Origins) {
        let rows: usize = shares.iter().map(|(_, share)| share.offsets.len()).sum();
        let mut given: Vec<_> = (0..self.host_columns.len()).map(|column| given(&shares, column)).collect();
        let sent = self.columns.select(&mut given);
        let mut take = |sent: &SentColumn| take_column(&mut shares, sent, &self.columns.types[sent.column].plain());
        let bytes = match self.columns.format {
            WireFormat::Native => native::write(&sent, rows, take),
            WireFormat::Arrow => {
                let arrays = sent.iter().map(|sent| arrow::column(&sent.ty, &take(sent))).collect::<Result<_, _>>();
                vec![arrays.and_then(|arrays| arrow::write(&sent, arrays)).expect(ARROW_FITS)]
            }
        };
        let trimmed = |mut part: Vec<u8>| {
            part.shrink_to_fit();
            part.into()
        };

        let body = Body {
            name: self.name.clone(),
            table: self.columns.table.clone(),
            rows: rows as u64,
            bytes: bytes.into_iter().map(trimmed).collect(),
            columns: self.columns.clone(),
            given,
            sent,
        };
        let origins: Origins = shares.into_iter().map(|(partition, share)| (partition, share.offsets)).collect();
        (body, origins)
    }
}

fn offsets(chunk: &Chunk, rows: &Rows) -> Vec<i64> {
    rows.records.iter().map(|record| chunk.records.offsets[*record as usize]).collect()
}

fn given(shares: &[(PartitionId, Share)], column: usize) -> Given {
    let (mut rows, mut present) = (0, 0);
    for (_, share) in shares {
        rows += share.offsets.len();
        if let Some(values) = &share.columns[column] {
            present += values.present.as_ref().map_or(share.offsets.len(), |bits| bits.count_set_bits());
        }
    }
    match present {
        0 => Given::Never,
        _ if present == rows => Given::Always,
        _ => Given::Sometimes,
    }
}

/// Flags are sent before their values, which this takes out of the shares.
fn take_column(shares: &mut [(PartitionId, Share)], sent: &SentColumn, ty: &Type) -> Vec<ArrayRef> {
    let take = |(_, share): &mut (PartitionId, Share)| {
        let (slot, rows) = (&mut share.columns[sent.column], share.offsets.len());
        if !sent.is_flags {
            return slot.take().map_or_else(|| blank(ty, rows), |values| values.array);
        }
        let flags = match slot.as_ref().and_then(|values| values.present.as_ref()) {
            Some(bits) => bits.iter().map(u8::from).collect(),
            None => vec![u8::from(slot.is_some()); rows],
        };
        fixed(1, flags, None)
    };
    shares.iter_mut().map(take).collect()
}
