//! What a consumer is asked to read, and what it reports.

use super::chunker::{Chunk, ChunkRule};
use crate::commit::{PartitionId, Range, Reading};

pub enum ConsumerCommand {
    /// Replaces any earlier reading of the partition. Ignored for a partition that is no longer assigned.
    Start(Read, ChunkRule),
    Stop(PartitionId),
    /// Cuts all open chunks short, after advancing over trailing markers and aborted records.
    Flush,
    /// With this mark. Failures are retried for a while, as long as the partition is assigned.
    Commit(Vec<(PartitionId, i64)>, String),
}

#[derive(Clone, Debug)]
pub struct Read {
    pub partition: PartitionId,
    pub reading: Reading,
    pub from: i64,
    /// That of the chunk which ended at `from`. With it, a log that has diverged below `from` is noticed.
    pub leader_epoch: Option<i32>,
    pub until: Option<i64>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are chunks")]
pub enum ConsumerEvent {
    /// Empty when a rebalance gives nothing. Nothing is fetched until it is asked for.
    Assigned(Vec<PartitionId>),
    /// Or lost. Reading them has stopped.
    Revoked(Vec<PartitionId>),
    /// One reading's chunks are contiguous from `from`. On reaching `until`, the open chunk is flushed.
    Chunk(Reading, Chunk),
    /// Follows the short chunks of a flush.
    Flushed,
    /// Reading has stopped.
    OutOfRange(PartitionId, Reading),
    /// Reading has stopped: records from this offset on are not those that were read.
    Truncated(PartitionId, Reading, i64),
    /// Reading has stopped. Follows the last chunk before that batch.
    Unreadable(Unreadable),
    /// High watermarks, about once a second.
    LogEnds(Vec<(PartitionId, i64)>),
    /// Sent when it begins or changes.
    Problem(String),
    Recovered,
    /// This consumer is finished. Another may join.
    Failed(String),
}

#[derive(Debug)]
pub struct Unreadable {
    pub reading: Reading,
    /// Starts where the reading's last chunk ended, and holds no record that can be read.
    pub range: Range,
    pub cause: String,
}
