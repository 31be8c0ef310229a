//! How long a pipeline that is told to stop goes on delivering what it has read.

use std::time::{Duration, Instant};

use tracing::warn;

/// No block is begun after the first, and none is waited for after the second. Kubernetes waits 30 s by default.
const NEW_BLOCKS_LIMIT: Duration = Duration::from_secs(5);
const LIMIT: Duration = Duration::from_secs(20);

pub struct Shutdown {
    pub began: Instant,
    /// The consumer has handed over its last chunks.
    pub is_flushed: bool,
}

impl Shutdown {
    pub fn may_begin_block(&self) -> bool {
        self.began.elapsed() < NEW_BLOCKS_LIMIT
    }

    /// `is_idle` is about the blocks that were begun, and `has_records` about what is read but in none of them.
    pub fn is_over(&self, is_idle: bool, has_records: bool) -> bool {
        if self.began.elapsed() > LIMIT {
            warn!("stopping before all blocks are settled; the next owner finishes them");
            return true;
        }
        is_idle && ((self.is_flushed && !has_records) || !self.may_begin_block())
    }
}
