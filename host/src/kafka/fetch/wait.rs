//! How long a broker may take over a fetch.
//!
//! Short waits keep a pipeline prompt. But before Kafka 3.8, a broker abandons a read from tiered storage when the wait
//! is over, and answers with nothing. So the wait grows while a partition gets none of the records that its log has.

use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_secs(30);
const GROWTH: u32 = 4;
/// For connecting, and for the way to the broker and back.
const SLACK: Duration = Duration::from_secs(1);

pub struct FetchWait {
    usual: Duration,
    current: Duration,
    raised_at: Instant,
}

impl FetchWait {
    pub fn new(usual: Duration) -> Self {
        Self { usual, current: usual, raised_at: Instant::now() }
    }

    /// `None` while it is the usual one.
    pub fn raised(&self) -> Option<Duration> {
        (self.current != self.usual).then_some(self.current)
    }

    /// Whether a whole fetch with the present wait has been made since then.
    pub fn has_run_out(&self, since: Instant) -> bool {
        since.max(self.raised_at).elapsed() > self.current * 3 / 2 + SLACK
    }

    pub fn raise(&mut self) {
        self.current = (self.current.max(SLACK / 10) * GROWTH).min(LONGEST).max(self.usual);
        self.raised_at = Instant::now();
    }

    pub fn restore(&mut self) {
        self.current = self.usual;
    }
}
