//! What goes into the sandbox and comes out of it, with no trace of the runtime.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::config::PluginLimits;

/// What one instance of a plugin may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: u64,
    /// CPU time, so that a frozen or starved host blames no record.
    pub time_ms: u64,
}

impl From<PluginLimits> for Limits {
    fn from(limits: PluginLimits) -> Self {
        Self { memory_bytes: limits.memory, time_ms: limits.time.as_millis() as u64 }
    }
}

/// The bytes behind a name, or why there is no such thing.
pub type Answer = Result<Bytes, String>;

/// A lookup that has no answer for now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub String);

pub trait Lookups: Send + Sync {
    /// May block, for a bounded time.
    fn fetch(&self, name: &str) -> Result<Answer, Outage>;

    /// The answer, if no server has to be asked for it.
    fn at_hand(&self, _name: &str) -> Option<Answer> {
        None
    }
}

/// Why a chunk has no output. No record is to blame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interrupted {
    #[error(transparent)]
    Outage(#[from] Outage),
    #[error("the host could not run the plugin: {0}")]
    Shortage(String),
    /// Unlike the others, this one will not pass by waiting.
    #[error("the plugin failed on records that it handled when the block was built: {0}")]
    Diverged(String),
}

#[derive(Clone, Copy, Debug)]
pub enum Mode<'a> {
    First,
    /// Repeats a first run, given the fields of the same names from its [`Output`].
    /// Offsets that are not in the chunk are ignored, so the lists may cover its whole partition.
    Replay {
        host_rejected: &'a [(i64, String)],
        cuts: &'a [i64],
    },
}

/// All that came of one chunk.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// One for each table, in order.
    pub tables: Vec<Rows>,
    /// Every rejected record, by its index in the chunk, in order.
    pub rejections: Vec<(u32, String)>,
    /// Those of the rejections that come from a trap or a limit, by offset. A replay does not run them.
    pub host_rejected: Vec<(i64, String)>,
    /// Offsets at which a further instance took over because the whole chunk failed. A replay cuts there too.
    pub cuts: Vec<i64>,
    /// Includes what `describe` looked up, so that these alone can load the plugin and replay the chunk.
    pub lookups: BTreeMap<String, Answer>,
    pub counters: Vec<(String, u64)>,
}

/// A chunk's rows in one table.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// Each row's record, by its index in the chunk. Never decreases.
    pub records: Vec<u32>,
    /// One for each column that the plugin sees. `None` is absent in all rows.
    pub columns: Vec<Option<Values>>,
}

#[derive(Clone, Debug)]
pub struct Values {
    pub array: ArrayRef,
    /// A row whose bit is 0 gets the column's default. `None` is all ones.
    pub present: Option<BooleanBuffer>,
}
