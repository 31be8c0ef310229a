//! Lets a landed block wait for the next, so that one write settles the first and prepares the second.
//!
//! The inserts' replies are held back. To the rest of the protocol they are merely slow.

use std::time::Duration;

use super::messages::BlockId;
use super::trust::Baseline;

const MAX_DELAY: Duration = Duration::from_secs(1);

/// The block, its body, and any baseline from after it landed.
type LandedInsert = (BlockId, String, Option<Box<Baseline>>);

#[derive(Default)]
pub(super) struct SettleDelay {
    pub expects_block: bool,
    held: Vec<(Duration, LandedInsert)>,
}

impl SettleDelay {
    pub fn hold(&mut self, insert: LandedInsert, now: Duration) {
        self.held.push((now, insert));
    }

    /// When to release the replies if no block comes first. `None` while there are none.
    pub fn due_at(&self) -> Option<Duration> {
        self.held.first().map(|&(since, _)| if self.expects_block { since + MAX_DELAY } else { since })
    }

    pub fn release(&mut self) -> Vec<LandedInsert> {
        self.held.drain(..).map(|(_, insert)| insert).collect()
    }
}
