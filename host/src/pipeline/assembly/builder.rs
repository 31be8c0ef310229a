//! Transforms chunks in parallel, and gathers them into blocks. The memory budget bounds all its queues.
//!
//! A replay cuts a range into chunks from its start, so a chunk that was cut short must be the last of its range.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::commit::{MAX_BLOCK_PARTITIONS, PartitionId, Reading};
use crate::kafka::{Chunk, Read};
use crate::pipeline::transform::{TransformedChunk, Version};
use crate::pipeline::{Activity, Context};

/// The most of the budget that a block takes, so that one can fill while another is sent, and chunks still have room.
const BLOCK_PERCENT: u64 = 40;

/// The chunks of one block, all of one version.
pub type BlockChunks = BTreeMap<PartitionId, Vec<TransformedChunk>>;

pub struct BlockBuilder {
    context: Context,
    readings: BTreeMap<PartitionId, OpenReading>,
    transforms: FuturesOrdered<BoxFuture<'static, Queued>>,
    open: BlockChunks,
    open_rows: u64,
    open_bytes: u64,
    closed: VecDeque<BlockChunks>,
}

/// One reading of one partition.
struct OpenReading {
    reading: Reading,
    version: Arc<Version>,
    is_at_end: bool,
    until: Option<i64>,
    newest_timestamp: Option<i64>,
    /// Cancels the reading's transforms when it is dropped.
    ended: DropGuard,
}

enum Queued {
    Chunk(Box<TransformedChunk>),
    Cancelled,
    Close,
}

impl BlockBuilder {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            readings: BTreeMap::new(),
            transforms: FuturesOrdered::new(),
            open: BlockChunks::new(),
            open_rows: 0,
            open_bytes: 0,
            closed: VecDeque::new(),
        }
    }

    pub fn start(&mut self, read: &Read, newest_timestamp: Option<i64>, version: Arc<Version>) {
        let Read { reading, from, until, .. } = *read;
        self.stop(&read.partition);
        let ended = CancellationToken::new().drop_guard();
        let is_at_end = until.is_some_and(|until| from >= until);
        self.readings.insert(
            read.partition.clone(),
            OpenReading { reading, version, is_at_end, until, newest_timestamp, ended },
        );
    }

    /// Drops all that was read of the partition.
    pub fn stop(&mut self, id: &PartitionId) {
        self.readings.remove(id);
        for chunk in self.open.remove(id).into_iter().flatten() {
            self.open_rows -= chunk.columns.rows();
            self.open_bytes -= chunk.bytes();
        }
        self.closed.retain_mut(|chunks| {
            chunks.remove(id);
            !chunks.is_empty()
        });
    }

    pub fn is_reading(&self, id: &PartitionId, reading: Reading) -> bool {
        self.readings.get(id).is_some_and(|current| current.reading == reading)
    }

    pub fn has_started(&self, id: &PartitionId) -> bool {
        self.readings.contains_key(id)
    }

    pub fn push(&mut self, reading: Reading, chunk: Chunk) {
        let Some(current) = self.readings.get_mut(&chunk.range.partition).filter(|current| current.reading == reading)
        else {
            return;
        };
        current.is_at_end = current.until.is_some_and(|until| chunk.range.end >= until);
        let (version, ended, context) = (current.version.clone(), current.ended.token().clone(), self.context.clone());
        let newest_before = current.newest_timestamp;
        current.newest_timestamp = newest_before.max(chunk.records.timestamps.iter().copied().max());
        let transform = async move {
            let chunk = ended.run_until_cancelled(version.transform(&context, reading, chunk, newest_before)).await;
            chunk.map_or(Queued::Cancelled, |chunk| Queued::Chunk(Box::new(chunk)))
        };
        self.transforms.push_back(transform.boxed());
        if current.is_at_end && self.is_at_end() {
            self.close_after_these();
        }
    }

    /// Whether every reading has reached its end, so that no more records will come.
    pub fn is_at_end(&self) -> bool {
        !self.readings.is_empty() && self.readings.values().all(|current| current.is_at_end)
    }

    /// Ends the open block once the chunks pushed so far are in it.
    pub fn close_after_these(&mut self) {
        self.transforms.push_back(std::future::ready(Queued::Close).boxed());
    }

    /// Takes in the next transformed chunk. Never returns while there is none, and can be cancelled.
    pub async fn advance(&mut self) {
        match self.transforms.next().await {
            Some(Queued::Chunk(chunk)) if self.is_reading(&chunk.range.partition, chunk.reading) => self.add(*chunk),
            Some(Queued::Close) => self.close(),
            Some(Queued::Chunk(_) | Queued::Cancelled) => self.context.faults.clear(Activity::Transform),
            None => std::future::pending().await,
        }
    }

    /// A block's most rows and bytes.
    fn limits(&self, version: &Version) -> (u64, u64) {
        let options = version.pipeline.block;
        (options.max_rows, options.max_bytes.min(self.context.budget.limit() / 100 * BLOCK_PERCENT))
    }

    /// It leaves room for the chunks that a flush would add.
    pub fn is_nearly_full(&self, version: &Version) -> bool {
        let (max_rows, max_bytes) = self.limits(version);
        self.open_rows > max_rows / 4 * 3 || self.open_bytes > max_bytes / 4 * 3
    }

    fn add(&mut self, chunk: TransformedChunk) {
        let (max_rows, max_bytes) = self.limits(&chunk.version);
        let follows = match self.open.get(&chunk.range.partition).and_then(|chunks| chunks.last()) {
            Some(last) => last.full,
            None => self.open.len() < MAX_BLOCK_PARTITIONS,
        };
        let same_version =
            self.open.values().next().is_none_or(|chunks| Arc::ptr_eq(&chunks[0].version, &chunk.version));
        let (rows, bytes) = (chunk.columns.rows(), chunk.bytes());
        let fits = self.open_rows + rows <= max_rows && self.open_bytes + bytes <= max_bytes;
        if !(follows && same_version && fits) {
            self.close();
        }
        self.open_rows += rows;
        self.open_bytes += bytes;
        self.open.entry(chunk.range.partition.clone()).or_default().push(chunk);
        if self.open_rows >= max_rows || self.open_bytes >= max_bytes {
            self.close();
        }
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push_back(std::mem::take(&mut self.open));
            (self.open_rows, self.open_bytes) = (0, 0);
        }
    }

    pub fn take_block(&mut self) -> Option<BlockChunks> {
        self.closed.pop_front()
    }

    pub fn has_block(&self) -> bool {
        !self.closed.is_empty()
    }

    pub fn is_transforming(&self) -> bool {
        !self.transforms.is_empty()
    }
}
