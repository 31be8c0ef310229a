//! Waits that grow with each failure.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    /// For a server that is down or busy.
    pub const OUTAGE: Self = Self::new(Duration::from_millis(40), Duration::from_secs(3));

    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// How long to wait after one more failure. It is spread at random, so that rivals fall out of step.
    pub fn fail(&mut self, random: &mut fastrand::Rng) -> Duration {
        let wait = self.first.saturating_mul(1 << self.failures.min(20)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        wait.mul_f64(0.5 + random.f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
