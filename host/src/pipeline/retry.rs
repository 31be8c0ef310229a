//! The waits between tries. The commit protocol keeps its own time, so nothing that it asks for is retried here.

use std::time::{Duration, Instant};

use crate::commit::Backoff;

pub struct Retry {
    backoff: Backoff,
    deadline: Option<Instant>,
}

impl Retry {
    /// For a server that is down. The caller ends the wait by dropping its future.
    pub fn outage() -> Self {
        Self { backoff: Backoff::OUTAGE, deadline: None }
    }

    /// For a compare-and-set that is lost to running hosts.
    pub fn conflict() -> Self {
        let backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
        Self { backoff, deadline: Some(Instant::now() + Duration::from_secs(30)) }
    }

    /// For asking again until something has happened.
    pub fn every(interval: Duration, limit: Duration) -> Self {
        Self { backoff: Backoff::new(interval, interval), deadline: Instant::now().checked_add(limit) }
    }

    /// Returns false, at once, if it is time to give up.
    pub async fn wait(&mut self) -> bool {
        if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
            return false;
        }
        tokio::time::sleep(self.backoff.fail(&mut fastrand::Rng::new())).await;
        true
    }
}
