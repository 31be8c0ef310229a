//! How long a block is retried while its inserts fail with errors that are not known to pass by waiting.

use std::time::Duration;

pub const UNEXPLAINED_LIMIT: Duration = Duration::from_secs(20);
/// No more of the time between two tries counts, since an outage may have filled the rest.
const LONGEST_GAP: Duration = Duration::from_secs(4);

/// The latest tries of a block, each of which met such an error.
#[derive(Default)]
pub(super) struct Unexplained {
    /// That of the try that is under way.
    pub error: Option<String>,
    failed_at: Option<Duration>,
    lasted: Duration,
}

impl Unexplained {
    /// Ends a try. Gives the cause of a halt, if one is due.
    pub fn tried(&mut self, now: Duration) -> Option<String> {
        let Some(error) = self.error.take() else {
            *self = Self::default();
            return None;
        };
        self.lasted += now.saturating_sub(self.failed_at.replace(now).unwrap_or(now)).min(LONGEST_GAP);
        let seconds = UNEXPLAINED_LIMIT.as_secs();
        (self.lasted >= UNEXPLAINED_LIMIT).then(|| format!("for over {seconds} s, {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each try is its second, and whether it met such an error.
    fn halts(tries: impl IntoIterator<Item = (u64, bool)>) -> bool {
        let mut unexplained = Unexplained::default();
        tries.into_iter().any(|(second, has_failed)| {
            unexplained.error = has_failed.then(String::new);
            unexplained.tried(Duration::from_secs(second)).is_some()
        })
    }

    #[test]
    fn only_an_unbroken_run_of_failures_halts() {
        assert!(halts((0..=20).map(|second| (second, true))));
        assert!(!halts((0..20).map(|second| (second, true))));
        assert!(!halts((0..100).map(|second| (second, second % 15 != 0))));
        assert!(!halts([0, 1, 600, 601].map(|second| (second, true))));
    }
}
