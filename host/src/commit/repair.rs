//! Reads offsets again whose rows ClickHouse may have lost. Their blocks insert only what a count shows missing.

use super::edit::{Edit, MAX_ROWS_PER_WRITE};
use super::ledger::{Nonce, PartitionId, Write};
use super::machine::Machine;
use super::messages::Step;

/// How far a partition may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadLimit {
    Nowhere,
    /// To the end of its repair.
    Until(i64),
    Unbounded,
}

impl Machine {
    /// A block is a repair in all its partitions or in none, so while a host repairs, it reads nothing else.
    pub(super) fn read_limits(&self) -> impl Fn(&PartitionId) -> ReadLimit + use<> {
        let needy = self.own_rows().filter(|(_, row)| self.view.needs_repair(row));
        let ends: Vec<_> = needy.map(|(id, row)| (id.clone(), row.repair.map(|repair| repair.end))).collect();
        move |id| match ends.binary_search_by(|(other, _)| other.cmp(id)) {
            Ok(index) => ends[index].1.map_or(ReadLimit::Nowhere, ReadLimit::Until),
            Err(_) if ends.is_empty() => ReadLimit::Unbounded,
            Err(_) => ReadLimit::Nowhere,
        }
    }

    pub(super) fn repair_write(&self, stamp: Nonce) -> Option<(Write, Step)> {
        let mut edit = Edit::new(&self.view, stamp);
        let is_still = |id| self.in_flight.values().all(|in_flight| !in_flight.covers(id));
        let due =
            self.own_rows().filter(|&(id, row)| self.view.awaits_repair(row) && row.pending.is_none() && is_still(id));
        for (id, _) in due.take(MAX_ROWS_PER_WRITE) {
            edit.partition(id).begin_repair(self.storage()?);
        }
        (edit.rows() > 0).then(|| (edit.finish(), Step::Repair))
    }
}
