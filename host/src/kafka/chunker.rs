//! The rule that cuts a partition into chunks. It looks only at the records, so a replay cuts the same chunks.

use std::mem;

use serde::{Deserialize, Serialize};

use super::records::{Header, Record, Records, Size};
use crate::commit::{PartitionId, Range};
use crate::resources::{Budget, Lease};

/// Kafka's own value for a leader epoch that is not known.
pub const UNKNOWN_EPOCH: i32 = -1;
/// See [`ChunkRule::for_columns`].
const BYTES_PER_COLUMN: usize = 2 << 10;
const MAX_WIDE_BYTES: usize = 4 << 20;
const MAX_CELLS: usize = 2 << 20;

/// A chunk is full with the record that reaches either limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkRule {
    pub max_records: u32,
    /// Of keys, values and headers.
    pub max_bytes: u32,
}

impl Default for ChunkRule {
    fn default() -> Self {
        Self { max_records: 8192, max_bytes: 1 << 20 }
    }
}

impl ChunkRule {
    /// For tables with these numbers of columns. A plugin and the host both work for each column of each chunk, so
    /// many columns get larger chunks. Each row also takes memory for the columns that it lacks.
    pub fn for_columns(columns: impl Iterator<Item = usize> + Clone) -> Self {
        let (usual, all, widest) = (Self::default(), columns.clone().sum::<usize>(), columns.max().unwrap_or(0));
        Self {
            max_records: (MAX_CELLS / widest.max(1)).clamp(1, usual.max_records as usize) as u32,
            max_bytes: (all * BYTES_PER_COLUMN).clamp(usual.max_bytes as usize, MAX_WIDE_BYTES) as u32,
        }
    }
}

#[derive(Debug)]
pub struct Chunk {
    /// Starts where the previous chunk ended. Covers gaps, markers and aborted records, and may hold no records.
    pub range: Range,
    /// That of the last offset that it covers, which may be a marker's, or [`UNKNOWN_EPOCH`]. An earlier record's
    /// would not do: that epoch may have ended inside the range, which looks like a truncation.
    pub leader_epoch: Option<i32>,
    /// Cut by the rule, not by a flush.
    pub full: bool,
    pub records: Records,
    pub lease: Lease,
}

/// Gathers one partition's records into chunks. The open chunk counts against the budget.
pub struct Chunker {
    /// What the open chunk covers so far.
    range: Range,
    rule: ChunkRule,
    leader_epoch: Option<i32>,
    records: Records,
    expected: Size,
    budget: Budget,
    lease: Lease,
}

impl Chunker {
    pub fn new(partition: PartitionId, start: i64, rule: ChunkRule, budget: Budget) -> Self {
        Self {
            range: Range { partition, start, end: start },
            rule,
            leader_epoch: None,
            records: Records::default(),
            expected: Size::default(),
            lease: budget.lease(0),
            budget,
        }
    }

    pub fn partition(&self) -> &PartitionId {
        &self.range.partition
    }

    /// The first offset that no chunk covers yet, the open one included.
    #[inline]
    pub fn position(&self) -> i64 {
        self.range.end
    }

    /// Adds a record, and returns the chunk if that filled it. A record below the position is ignored.
    #[inline]
    pub fn push<'a>(
        &mut self,
        record: Record<'_>,
        headers: impl IntoIterator<Item = Header<'a>>,
        leader_epoch: Option<i32>,
    ) -> Option<Chunk> {
        if record.offset < self.range.end {
            return None;
        }
        if self.records.is_empty() {
            // Reserved only now, so that an idle partition holds nothing.
            self.records.reserve(self.expected);
        }
        self.records.push(record, headers);
        self.range.end = record.offset.saturating_add(1);
        self.leader_epoch = leader_epoch;
        if self.records.len() >= self.rule.max_records as usize || self.records.bytes() >= self.rule.max_bytes as usize
        {
            return Some(self.cut(true));
        }
        self.lease.resize(self.records.footprint() as u64);
        None
    }

    /// Notes that there are no more records below `offset`.
    pub fn advance(&mut self, offset: i64, leader_epoch: Option<i32>) {
        if offset > self.range.end {
            (self.range.end, self.leader_epoch) = (offset, leader_epoch);
        }
    }

    /// Cuts the open chunk short, unless it covers nothing.
    pub fn flush(&mut self) -> Option<Chunk> {
        (self.range.end > self.range.start).then(|| self.cut(false))
    }

    fn cut(&mut self, full: bool) -> Chunk {
        let mut records = mem::take(&mut self.records);
        self.expected = records.size();
        records.trim();
        let mut lease = mem::replace(&mut self.lease, self.budget.lease(0));
        lease.resize(records.footprint() as u64);
        let range = self.range.clone();
        self.range.start = self.range.end;
        Chunk { range, leader_epoch: self.leader_epoch.take(), full, records, lease }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: ChunkRule = ChunkRule { max_records: 5, max_bytes: 100 };

    fn chunker(start: i64, budget: &Budget) -> Chunker {
        Chunker::new(PartitionId { topic: "events".into(), partition: 0 }, start, RULE, budget.clone())
    }

    fn push(chunker: &mut Chunker, offset: i64, bytes: usize) -> Option<Chunk> {
        let value = vec![offset as u8; bytes];
        chunker.push(Record { offset, timestamp: offset, key: None, value: Some(&value) }, [], Some(3))
    }

    fn outline(chunk: &Chunk) -> (i64, i64, usize, bool, Option<i32>) {
        (chunk.range.start, chunk.range.end, chunk.records.len(), chunk.full, chunk.leader_epoch)
    }

    #[test]
    fn only_many_columns_change_the_rule() {
        let rule = |columns: &[usize]| ChunkRule::for_columns(columns.iter().copied());
        assert_eq!([rule(&[]), rule(&[256, 256])], [ChunkRule::default(); 2]);
        assert_eq!(rule(&[8; 128]), ChunkRule { max_records: 8192, max_bytes: 2 << 20 });
        assert_eq!(rule(&[4096, 1]), ChunkRule { max_records: 512, max_bytes: 4 << 20 });
    }

    #[test]
    fn either_limit_fills_a_chunk_and_ranges_leave_no_gap() {
        let mut chunker = chunker(10, &Budget::new(0));
        let log = [(12, 1), (13, 1), (14, 1), (15, 1), (16, 1), (20, 99), (21, 1), (22, 5000)];
        let mut chunks: Vec<_> = log.iter().filter_map(|&(offset, bytes)| push(&mut chunker, offset, bytes)).collect();
        assert!(chunker.flush().is_none());
        chunker.advance(30, Some(4));
        chunks.extend(chunker.flush());
        assert_eq!(
            chunks.iter().map(outline).collect::<Vec<_>>(),
            [
                (10, 17, 5, true, Some(3)),
                (17, 22, 2, true, Some(3)),
                (22, 23, 1, true, Some(3)),
                (23, 30, 0, false, Some(4))
            ]
        );
    }

    #[test]
    fn a_replay_cuts_the_same_chunks_however_the_records_first_arrived() {
        let budget = Budget::new(0);
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let log: Vec<_> =
                (0..200).map(|offset| (offset, random.usize(..120))).filter(|&(_, bytes)| bytes < 60).collect();
            let mut live = chunker(0, &budget);
            let mut blocks = vec![Vec::new()];
            for (index, &(offset, bytes)) in log.iter().enumerate() {
                live.advance(random.i64(0..=offset), Some(3));
                if random.u8(..10) == 0 {
                    blocks.last_mut().unwrap().extend(live.flush());
                    blocks.push(Vec::new());
                }
                blocks.last_mut().unwrap().extend(push(&mut live, offset, bytes));
                let (repeated, bytes) = log[random.usize(..=index)];
                assert!(push(&mut live, repeated, bytes).is_none());
            }
            for block in blocks.iter().filter(|block| !block.is_empty()) {
                let range = block[0].range.start..block[block.len() - 1].range.end;
                let mut replay = chunker(range.start, &budget);
                let inside = log.iter().filter(|(offset, _)| range.contains(offset));
                let mut again: Vec<_> =
                    inside.filter_map(|&(offset, bytes)| push(&mut replay, offset, bytes)).collect();
                replay.advance(range.end, Some(3));
                again.extend(replay.flush());
                assert!(again.iter().map(outline).eq(block.iter().map(outline)), "seed {seed}");
                assert!(again.iter().zip(block).all(|(a, b)| a.records == b.records), "seed {seed}");
            }
        }
    }

    #[test]
    fn the_open_chunk_counts_against_the_budget_and_an_idle_chunker_does_not() {
        let budget = Budget::new(0);
        let mut chunker = chunker(0, &budget);
        push(&mut chunker, 0, 90);
        assert!(budget.used() >= 90);
        let chunk = chunker.flush().unwrap();
        assert_eq!(budget.used(), chunk.records.footprint() as u64);
        drop(chunk);
        assert_eq!(budget.used(), 0);
    }
}
