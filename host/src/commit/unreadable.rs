//! The halt at a batch that cannot be read.

use super::edit::Edit;
use super::halt::Halt;
use super::ledger::{Nonce, Write};
use super::machine::Machine;
use super::messages::{Reading, Step};

impl Machine {
    pub(super) fn note_unreadable(&mut self, reading: Reading, halt: Halt) {
        let assignments = &self.assignments;
        self.unreadable.push((reading, halt));
        self.unreadable.retain(|(reading, halt)| {
            let assignment = halt.ranges.first().and_then(|range| assignments.get(&range.partition));
            assignment.is_some_and(|assignment| assignment.is_reading(*reading))
        });
    }

    /// Waits until all before the batch is settled, or the rewind that skips the batch would skip that too.
    pub(super) fn unreadable_write(&self, stamp: Nonce) -> Option<(Write, Step)> {
        let (id, halt) = self.unreadable.iter().filter(|_| !self.is_stopped()).find_map(|(reading, halt)| {
            let range = halt.ranges.first()?;
            let (assignment, row) = (self.assignments.get(&range.partition)?, self.view.row(&range.partition)?);
            let is_due = assignment.is_reading(*reading) && row.next == range.start && row.pending.is_none();
            is_due.then_some((&range.partition, halt))
        })?;
        let mut edit = Edit::new(&self.view, stamp);
        edit.require_partition(id);
        edit.pipeline().halt = Some(halt.clone());
        Some((edit.finish(), Step::Halt))
    }
}
