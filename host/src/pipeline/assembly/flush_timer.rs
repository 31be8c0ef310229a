//! When to cut the open chunks short, which ends the open block.

use std::mem;
use std::time::{Duration, Instant};

/// With nothing arriving for this long, waiting will not make the block larger.
const QUIET: Duration = Duration::from_millis(250);
/// Records come at full rate while chunks fill up at least this often.
const FULL_RATE: Duration = Duration::from_millis(100);
/// Under a lasting backlog, quiet partitions wait this many times `max_wait`.
const BACKLOG_FACTOR: u32 = 5;
/// With a longer `max_wait`, a block that waited for the next would be pending most of the time, to save little.
const SHORT_WAIT: Duration = Duration::from_millis(300);
/// After so many flushes in a row that found records, the next is expected to.
const STEADY_FLUSHES: u32 = 3;

pub struct FlushTimer {
    asked_at: Instant,
    received_at: Instant,
    filled_at: Option<Instant>,
    unanswered: u32,
    has_settled: bool,
    has_received: bool,
    fruitful_flushes: u32,
}

#[derive(Clone, Copy, Default)]
pub struct FlushConditions {
    /// A closed block is waiting, so one more would only be smaller, not sooner.
    pub is_backed_up: bool,
    /// The memory is spent, and nothing under way will free any.
    pub is_stuck: bool,
    /// No more records will come, or are worth waiting for.
    pub is_at_end: bool,
    /// The open block will soon close by its size.
    pub is_nearly_full: bool,
}

impl FlushTimer {
    pub fn new(now: Instant) -> Self {
        let (unanswered, has_settled, has_received, fruitful_flushes) = Default::default();
        Self {
            asked_at: now,
            received_at: now,
            filled_at: None,
            unanswered,
            has_settled,
            has_received,
            fruitful_flushes,
        }
    }

    /// If so, the caller must flush.
    pub fn should_flush(&mut self, now: Instant, max_wait: Duration, conditions: FlushConditions) -> bool {
        let waited = now - self.asked_at;
        let is_due = if conditions.is_backed_up {
            self.has_settled && waited >= max_wait.saturating_mul(BACKLOG_FACTOR)
        } else {
            let is_quiet = now - self.received_at.max(self.asked_at) >= QUIET;
            // Otherwise the flush would come soon after that block, and make a small one.
            let wait = if conditions.is_nearly_full { max_wait / 2 } else { max_wait };
            waited >= wait
                || (conditions.is_at_end && is_quiet)
                || (conditions.is_stuck && (self.has_settled || is_quiet))
        };
        let should = is_due && self.unanswered == 0;
        if should {
            self.asked(now);
        }
        should
    }

    /// Returns when `max_wait` runs out. Once it has, other events say when to look again.
    pub async fn until_due(&self, max_wait: Duration) {
        match self.asked_at.checked_add(max_wait).filter(|due| *due > Instant::now()) {
            Some(due) => tokio::time::sleep_until(due.into()).await,
            None => std::future::pending().await,
        }
    }

    pub fn asked(&mut self, now: Instant) {
        self.asked_at = now;
        self.unanswered += 1;
        self.has_settled = false;
    }

    /// Returns whether that was the last flush asked for.
    pub fn flushed(&mut self) -> bool {
        self.fruitful_flushes =
            if mem::take(&mut self.has_received) { self.fruitful_flushes.saturating_add(1) } else { 0 };
        self.unanswered = self.unanswered.saturating_sub(1);
        self.unanswered == 0
    }

    pub fn forget_flushes(&mut self) {
        (self.unanswered, self.fruitful_flushes) = (0, 0);
    }

    pub fn received(&mut self, now: Instant, is_full: bool) {
        (self.received_at, self.has_received) = (now, true);
        self.filled_at = is_full.then_some(now).or(self.filled_at);
    }

    /// Whether another block is likely to close soon.
    pub fn expects_block(&self, now: Instant, max_wait: Duration) -> bool {
        let is_steady = max_wait <= SHORT_WAIT && self.fruitful_flushes >= STEADY_FLUSHES;
        is_steady || self.filled_at.is_some_and(|at| now - at < FULL_RATE)
    }

    pub fn settled(&mut self) {
        self.has_settled = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn one_flush_is_asked_for_in_each_wait() {
        let start = Instant::now();
        let mut timer = FlushTimer::new(start);
        let mut flushes = Vec::new();
        for second in 0..=12 {
            if timer.should_flush(start + SECOND * second, SECOND * 5, FlushConditions::default()) {
                flushes.push(second);
                timer.flushed();
            }
        }
        assert_eq!(flushes, [5, 10]);
    }

    #[test]
    fn a_block_that_is_nearly_full_is_flushed_in_the_second_half_of_the_wait() {
        let start = Instant::now();
        let (mut timer, conditions) =
            (FlushTimer::new(start), FlushConditions { is_nearly_full: true, ..FlushConditions::default() });
        assert_eq!(
            [1, 2].map(|second| timer.should_flush(start + SECOND * second, SECOND * 4, conditions)),
            [false, true]
        );
    }

    #[test]
    fn a_block_is_expected_while_frequent_flushes_keep_finding_records() {
        let now = Instant::now();
        let mut timer = FlushTimer::new(now);
        let expected = [true, true, true, true, false, true].map(|has_records| {
            if has_records {
                timer.received(now, false);
            }
            timer.flushed();
            assert!(!timer.expects_block(now, SECOND));
            timer.expects_block(now, SECOND / 5)
        });
        assert_eq!(expected, [false, false, true, true, false, false]);
    }

    #[test]
    fn an_outage_piles_up_no_small_blocks_and_a_backlog_starves_no_partition() {
        let start = Instant::now();
        let (mut timer, conditions) =
            (FlushTimer::new(start), FlushConditions { is_backed_up: true, ..FlushConditions::default() });
        assert!(!timer.should_flush(start + SECOND * 100, SECOND, conditions));
        timer.settled();
        assert!(timer.should_flush(start + SECOND * 100, SECOND, conditions));
    }
}
