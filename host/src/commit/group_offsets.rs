//! The halts that the consumer group's offsets call for, outside a claim.

use std::collections::BTreeMap;

use super::edit::Edit;
use super::evidence::{AT_LEAST_ONCE_MARK, GroupOffset, LogFacts, ledger_mark};
use super::halt::{Halt, HaltKind};
use super::ledger::{PartitionId, Range, Snapshot};

impl Snapshot {
    /// The metadata that this ledger commits with the group's offsets.
    pub fn mark(&self) -> Option<String> {
        self.pipeline.as_ref().map(|pipeline| ledger_mark(&pipeline.row.ledger_id))
    }

    /// An offset that another ledger committed.
    pub fn foreign_offset(&self, committed: &BTreeMap<PartitionId, GroupOffset>) -> Option<Range> {
        let own = self.mark();
        let is_foreign = |mark: &str| mark != AT_LEAST_ONCE_MARK && Some(mark) != own.as_deref();
        let (partition, committed) =
            committed.iter().find(|(_, committed)| committed.mark().is_some_and(is_foreign))?;
        Some(Range { partition: partition.clone(), start: committed.offset, end: committed.offset })
    }
}

impl Edit<'_> {
    /// Two ledgers that start at once on one group would each load half of the partitions. The view must be older
    /// than `committed`: the write requires it, so a rewind that marks the offsets anew is not undone.
    pub fn halt_on_foreign_offsets(&mut self, committed: &BTreeMap<PartitionId, GroupOffset>) {
        if let Some(range) = self.view.foreign_offset(committed).filter(|_| self.view.pipeline.is_some()) {
            let cause = "a host with another ledger is in this `group`";
            self.pipeline().halt = Some(Halt::new(HaltKind::ForeignOffsets, cause, &[range]));
        }
    }
}

/// Why a pipeline with `delivery: at-least-once` cannot read the partition from this offset.
pub fn halt_without_ledger(partition: &PartitionId, from: i64, facts: &LogFacts) -> Option<Halt> {
    let halt = |kind, cause, start, end| Halt::new(kind, cause, &[Range { partition: partition.clone(), start, end }]);
    if facts.committed.as_ref().and_then(|committed| committed.mark()).is_some_and(|mark| mark != AT_LEAST_ONCE_MARK) {
        Some(halt(HaltKind::DeliveryChanged, "the group was last run with `delivery: exactly-once`", from, from))
    } else if from < facts.log_start && facts.committed.is_none() {
        let cause = "Kafka has deleted these records, and the group has no offset to show that they were loaded";
        Some(halt(HaltKind::LogGap, cause, from, facts.log_start))
    } else if from < facts.log_start {
        Some(halt(HaltKind::LogGap, "Kafka deleted these records before they were loaded", from, facts.log_start))
    } else if from > facts.log_end {
        Some(halt(HaltKind::LogTruncated, "these records were loaded, but Kafka has lost them", facts.log_end, from))
    } else {
        None
    }
}
