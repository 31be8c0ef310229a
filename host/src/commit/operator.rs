//! The changes that an operator makes to the ledger, while hosts may be running.

use super::edit::Edit;
use super::fingerprint::may_be_same_topic;
use super::ledger::{Course, Epoch, PartitionId, PendingBlock};
use super::rejections::Tally;
use super::start::Position;

/// What to make of a pending block that has no proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// Risks loss.
    Landed,
    /// Risks duplicates.
    Replay,
}

impl Edit<'_> {
    /// Ends a pause or a halt. A halt whose cause remains comes back.
    pub fn resume(&mut self) {
        let pipeline = self.pipeline();
        pipeline.paused = false;
        pipeline.halt = None;
        pipeline.rejections = Tally::default();
    }

    /// Decides each insert of the block that is not known to have landed, and ends the halt.
    pub fn resolve(&mut self, mut block: PendingBlock, resolution: Resolution) {
        for target in block.plan.targets.iter_mut().filter(|target| target.course != Course::Landed) {
            match resolution {
                Resolution::Landed => target.course = Course::Landed,
                Resolution::Replay => target.replay = true,
            }
        }
        // A host that holds the ticket takes its own copy of the plan to be current.
        block.ticket = self.stamp;
        self.rewrite(&block);
        self.pipeline().halt = None;
    }

    /// Moves `next` forward within a repair, which goes on from there. Returns false, and changes nothing, if it cannot.
    #[must_use]
    pub fn skip_in_repair(&mut self, id: &PartitionId, to: i64) -> bool {
        let row = self.view.row(id).filter(|row| row.pending.is_none());
        let can_skip = row.is_some_and(|row| (row.next..row.settled_end()).contains(&to));
        if can_skip {
            let row = self.partition(id);
            (row.next, row.leader_epoch, row.at_risk) = (to, None, None);
        }
        can_skip
    }

    /// Moves `next`. Returns false, and changes nothing, if a block is pending in the partition.
    #[must_use]
    pub fn rewind(&mut self, id: &PartitionId, to: Position, topic_id: &str) -> bool {
        if self.view.row(id).is_some_and(|row| row.pending.is_some()) {
            return false;
        }
        self.pipeline().rewinds = self.view.pipeline.as_ref().map_or(0, |pipeline| pipeline.row.rewinds) + 1;
        let nonce = self.stamp;
        let row = self.partition(id);
        // The owner must claim again, which it cannot do without reading the new count of rewinds for its tokens.
        row.epoch = Epoch { count: row.epoch.count + 1, nonce };
        row.loaded_before = row.loaded_before.max(Some(row.settled_end()));
        row.repair = None;
        // A repair must not load what a move forward skips.
        let is_back = may_be_same_topic(&row.topic_id, topic_id) && to.offset <= row.next;
        row.at_risk = row.at_risk.take().filter(|at_risk| is_back && at_risk.from < to.offset);
        row.at_risk.iter_mut().for_each(|at_risk| at_risk.checkpoint = None);
        self.move_next(id, to, topic_id);
        true
    }
}
