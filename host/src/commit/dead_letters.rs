//! What differs for the ledger of dead-letter replays.
//!
//! It has one partition, whose offsets count the replays' blocks. A block's notes name its dead letters. They are
//! marked as replayed after it has landed and before it is settled, and the next block's are chosen only after that,
//! so each is loaded once.

use super::ledger::Snapshot;
use super::messages::Step;

/// Where the blocks' records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordSource {
    Topics,
    DeadLetters,
}

impl RecordSource {
    /// Why no count by offsets can show what landed, or what was lost.
    pub(super) fn why_uncountable(self) -> Option<String> {
        (self == Self::DeadLetters).then(|| "the block replays dead letters, which are no range of offsets".into())
    }

    /// The notes that name the dead letters to mark as replayed, before a write of this step may be sent.
    pub fn to_mark_before(self, step: Step, view: &Snapshot) -> Option<String> {
        let settles = self == Self::DeadLetters && matches!(step, Step::Settle | Step::SettleAndPrepare);
        let stamped = view.partitions.values().next().filter(|_| settles)?;
        stamped.row.pending.as_ref()?.plan.as_ref()?.notes.clone()
    }
}
