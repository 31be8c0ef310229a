//! Logs an outage once, not once for each retry.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::stats::lock;

const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct OutageLog {
    what: Arc<str>,
    outage: Arc<Mutex<Option<Outage>>>,
}

#[derive(Debug)]
struct Outage {
    began: Instant,
    logged: Instant,
    failures: u64,
}

impl OutageLog {
    /// `what` is the subject of a sentence: "ClickHouse", "the schema registry".
    pub fn new(what: &str) -> Self {
        Self { what: what.into(), outage: Arc::default() }
    }

    pub fn failed(&self, cause: &dyn Display) {
        let now = Instant::now();
        let mut current = lock(&self.outage);
        let Some(outage) = current.as_mut() else {
            tracing::warn!(%cause, "{} is unavailable; retrying", self.what);
            *current = Some(Outage { began: now, logged: now, failures: 1 });
            return;
        };
        outage.failures += 1;
        if now - outage.logged >= REMINDER_INTERVAL {
            outage.logged = now;
            let seconds = (now - outage.began).as_secs();
            tracing::warn!(%cause, seconds, failures = outage.failures, "{} is still unavailable", self.what);
        }
    }

    /// Says nothing unless there was an outage, so it can follow every success.
    pub fn recovered(&self) {
        if let Some(outage) = lock(&self.outage).take() {
            let seconds = outage.began.elapsed().as_secs();
            tracing::info!(seconds, failures = outage.failures, "{} is available again", self.what);
        }
    }
}
