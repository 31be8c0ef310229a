//! Notices that a stalled pipeline keeps memory which now belongs to a new one.

use std::time::{Duration, Instant};

use tracing::info;

use crate::resources::Budget;

/// How long a pipeline whose share has shrunk may take to get within it by delivering.
const SHRINK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct MemoryShare {
    /// When it was last looked at.
    limit: u64,
    shrunk_at: Option<Instant>,
}

impl MemoryShare {
    pub fn new(budget: &Budget) -> Self {
        Self { limit: budget.limit(), shrunk_at: None }
    }

    /// Whether the pipeline must drop what it has not sent.
    pub fn is_overdue(&mut self, budget: &Budget) -> bool {
        let (share, used) = (budget.limit(), budget.used());
        if share < std::mem::replace(&mut self.limit, share) {
            self.shrunk_at = Some(Instant::now());
        }
        let is_due = self.shrunk_at.take_if(|at| used <= share || at.elapsed() > SHRINK_TIMEOUT).is_some();
        if is_due && used > share {
            info!(share, used, "the pipeline's share of the memory has shrunk; reading again what it has not sent");
        }
        is_due && used > share
    }
}
