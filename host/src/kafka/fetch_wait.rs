//! How long a broker may take over a fetch.
//!
//! Short waits keep a pipeline prompt. But before Kafka 3.8, a broker abandons a read from tiered storage when the wait
//! is over, and answers with nothing. So the wait grows while a partition gets none of the records that its log has.

use std::time::{Duration, Instant};

use super::ffi::fetch::{Setting, Stream};

const LONGEST: Duration = Duration::from_secs(30);
const GROWTH: u32 = 4;
/// For connecting, and for the way to the broker and back.
const SLACK: Duration = Duration::from_secs(1);

pub struct FetchWait {
    usual: Duration,
    usual_min_bytes: u64,
    current: Duration,
    raised_at: Instant,
}

impl FetchWait {
    pub fn new(stream: &Stream) -> Self {
        let usual = Duration::from_millis(stream.get(Setting::WaitMs));
        Self { usual, usual_min_bytes: stream.get(Setting::MinBytes), current: usual, raised_at: Instant::now() }
    }

    /// Whether a whole fetch with the present wait has been made since then.
    pub fn has_run_out(&self, since: Instant) -> bool {
        since.max(self.raised_at).elapsed() > self.current * 3 / 2 + SLACK
    }

    pub fn raise(&mut self, stream: &Stream) {
        self.current = (self.current.max(SLACK / 10) * GROWTH).min(LONGEST).max(self.usual);
        self.raised_at = Instant::now();
        // Or a few new records of another partition would be held back for the whole wait.
        stream.set(Setting::MinBytes, 1);
        stream.set(Setting::WaitMs, self.current.as_millis() as u64);
        stream.client().allow_for_fetches_of(self.current);
    }

    pub fn restore(&mut self, stream: &Stream) {
        if self.current != self.usual {
            self.current = self.usual;
            stream.set(Setting::WaitMs, self.usual.as_millis() as u64);
            stream.set(Setting::MinBytes, self.usual_min_bytes);
        }
    }
}
