//! How much to fetch at once, so that librdkafka's queue stays within its share of the budget.
//!
//! librdkafka checks its queue only before a fetch, and sizes the fetch in compressed bytes. A response can grow
//! a hundredfold when it is unpacked, and what finds no room must be fetched again. So fetches start small, and grow
//! only while the queue shows room for that. A broker always sends at least one batch, however small the limit.
//!
//! Each change takes a new client, and drops what the old one has queued. So the steps are few and large.

use std::time::{Duration, Instant};

const MIB: u64 = 1 << 20;
const SMALLEST_FETCH: u64 = 4 << 10;
const MAX_GROWTH: u64 = 16;
/// So that records which compress now well and now badly do not keep changing the size.
const REGROWTH_DELAY: Duration = Duration::from_secs(60);

/// The memory for librdkafka's queue. It comes on top of the budget.
pub fn allowance(budget: u64) -> u64 {
    (budget / 8).clamp(2 * MIB, 32 * MIB)
}

pub struct FetchSize {
    allowance: u64,
    largest: u64,
    fetch: u64,
    shrunk_at: Option<Instant>,
    /// The queue's greatest size, and how much was taken from it, since the fetch size was last judged.
    peak: u64,
    taken: u64,
}

impl FetchSize {
    pub fn new(budget: u64, largest_fetch: u64) -> Self {
        let allowance = allowance(budget);
        Self { allowance, largest: largest_fetch, fetch: SMALLEST_FETCH, shrunk_at: None, peak: 0, taken: 0 }
    }

    pub fn set_budget(&mut self, budget: u64) {
        self.allowance = allowance(budget);
    }

    pub fn fetch_bytes(&self) -> u64 {
        self.fetch.min(self.largest)
    }

    /// The queue is kept in proportion to a fetch, so that its peak shows the size of a response.
    pub fn queue_bytes(&self) -> u64 {
        MAX_GROWTH * self.fetch
    }

    /// Aborted batches are fetched but never queued, so they would not make it grow.
    pub fn widen(&mut self) {
        self.fetch = self.fetch.max(MIB.min(MAX_GROWTH * self.fetch));
    }

    /// For when a response has had no room to be unpacked.
    pub fn narrow(&mut self) {
        (self.fetch, self.shrunk_at) = ((self.fetch_bytes() / 4).max(SMALLEST_FETCH), Some(Instant::now()));
        (self.peak, self.taken) = (0, 0);
    }

    /// Notes that records with this `memory` were taken, and so much is `left` in the queue.
    /// Says whether the size has changed. `has_backlog` tells whether brokers hold much more: only a fetch that was
    /// full shows what a larger would take.
    pub fn observe(&mut self, memory: u64, left: u64, has_backlog: impl FnOnce() -> bool) -> bool {
        self.peak = self.peak.max(memory + left);
        self.taken += memory;
        // One response says too little.
        if self.taken <= 3 * self.peak {
            return false;
        }
        let (before, peak) = (self.fetch, self.peak);
        (self.peak, self.taken) = (0, 0);
        let fitting = before * (self.allowance * 3 / 4) / peak;
        let larger = fitting.min(MAX_GROWTH * before).min(self.largest);
        let may_grow = self.shrunk_at.is_none_or(|at| at.elapsed() > REGROWTH_DELAY);
        if peak > self.allowance {
            (self.fetch, self.shrunk_at) = (fitting.min(before / 2).max(SMALLEST_FETCH), Some(Instant::now()));
        } else if 2 * larger >= 3 * before && may_grow && has_backlog() {
            self.fetch = larger;
        }
        self.fetch != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::client::RECORD_OVERHEAD;

    const BUDGET: u64 = 128 * MIB;

    /// Drains 100 responses of records with these sizes, and returns the memory that each took.
    fn drain(size: &mut FetchSize, packed: u64, unpacked: u64, has_backlog: bool) -> Vec<u64> {
        let responses = (0..100).map(|_| {
            let records = (size.fetch_bytes() / packed).max(1);
            for left in (0..records).rev() {
                if size.observe(unpacked + RECORD_OVERHEAD, left * (unpacked + RECORD_OVERHEAD), || has_backlog) {
                    break;
                }
            }
            records * (unpacked + RECORD_OVERHEAD)
        });
        responses.collect()
    }

    #[test]
    fn responses_grow_to_fit_the_allowance_however_well_records_compress() {
        for (packed, unpacked) in [(350, 350), (80, 350), (3, 7), (4000, 1_000_000), (500, 1_000_000)] {
            let responses = drain(&mut FetchSize::new(BUDGET, 64 * MIB), packed, unpacked, true);
            assert!(responses.iter().all(|&memory| memory <= allowance(BUDGET)), "{packed}: {responses:?}");
            assert!(responses[99] >= allowance(BUDGET) / 2, "{packed}: {responses:?}");
        }
    }

    #[test]
    fn fetches_shrink_when_records_begin_to_compress_better() {
        let mut size = FetchSize::new(BUDGET, MIB);
        drain(&mut size, 1000, 1000, true);
        assert_eq!(size.fetch_bytes(), MIB);
        assert!(drain(&mut size, 1000, 100_000, true)[10] <= allowance(BUDGET));
    }

    #[test]
    fn the_size_changes_only_a_few_times() {
        let mut size = FetchSize::new(BUDGET, 64 * MIB);
        let mut responses = drain(&mut size, 350, 350, true);
        responses.dedup();
        assert!(responses.len() <= 4, "{responses:?}");
        drain(&mut size, 350, 3500, true);
        let shrunk = size.fetch_bytes();
        drain(&mut size, 350, 350, true);
        assert_eq!(size.fetch_bytes(), shrunk);
    }

    #[test]
    fn fetches_that_are_not_full_stay_small() {
        let mut size = FetchSize::new(BUDGET, MIB);
        drain(&mut size, 100, 100, false);
        assert_eq!(size.fetch_bytes(), SMALLEST_FETCH);
    }
}
