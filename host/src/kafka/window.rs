//! How much to fetch at once, so that librdkafka's queue stays within its share of the budget.
//!
//! librdkafka checks its queue only before a fetch, and sizes the fetch in compressed bytes. A response can grow
//! a hundredfold when it is unpacked, so fetches start small, and grow only while the queue shows room for that.
//! A broker always sends at least one batch, however small the limit.

const MIB: u64 = 1 << 20;
const SMALLEST_FETCH: u64 = 4 << 10;
/// What librdkafka allocates for each queued record, beside its bytes.
pub const RECORD_OVERHEAD: u64 = 400;

/// The memory for librdkafka's queue. It comes on top of the budget.
pub fn allowance(budget: u64) -> u64 {
    (budget / 8).clamp(4 * MIB, 32 * MIB)
}

pub struct Window {
    allowance: u64,
    largest: u64,
    fetch: u64,
    /// The queue's greatest size, and how much was taken from it, since the fetch size was last judged.
    peak: u64,
    taken: u64,
}

impl Window {
    pub fn new(budget: u64, largest_fetch: u64) -> Self {
        Self { allowance: allowance(budget), largest: largest_fetch, fetch: SMALLEST_FETCH, peak: 0, taken: 0 }
    }

    pub fn set_budget(&mut self, budget: u64) {
        self.allowance = allowance(budget);
    }

    pub fn fetch_bytes(&self) -> u64 {
        self.fetch.min(self.largest)
    }

    /// Aborted batches are fetched but never queued, so they would not make it grow.
    pub fn widen(&mut self) {
        self.fetch = self.fetch.max(MIB.min(4 * self.fetch));
    }

    /// Notes that `records` with `bytes` were taken, and `left` are still queued. Says whether the size has changed.
    /// `has_backlog` tells whether brokers hold much more: only a fetch that was full shows what a larger would take.
    pub fn observe(&mut self, records: u64, bytes: u64, left: u64, has_backlog: impl FnOnce() -> bool) -> bool {
        let memory = bytes + records * RECORD_OVERHEAD;
        self.peak = self.peak.max(memory + memory / records.max(1) * left);
        self.taken += memory;
        // What was queued, and what was on its way, still had the earlier size.
        if self.taken <= 3 * self.peak {
            return false;
        }
        let (before, peak) = (self.fetch, self.peak);
        (self.peak, self.taken) = (0, 0);
        let has_room = peak < self.allowance * 3 / 5 && before < self.largest;
        if peak > self.allowance || (has_room && has_backlog()) {
            let fitting = before * (self.allowance * 3 / 4) / peak;
            self.fetch = fitting.min(4 * before).min(self.largest).max(SMALLEST_FETCH);
        }
        self.fetch != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: u64 = 128 * MIB;

    /// Drains 100 responses of records with these sizes, and returns the memory that each took.
    fn drain(window: &mut Window, packed: u64, unpacked: u64, has_backlog: bool) -> Vec<u64> {
        let mut on_its_way = window.fetch_bytes();
        let responses = (0..100).map(|_| {
            let records = (std::mem::replace(&mut on_its_way, window.fetch_bytes()) / packed).max(1);
            for left in (0..records).rev() {
                window.observe(1, unpacked, left, || has_backlog);
            }
            records * (unpacked + RECORD_OVERHEAD)
        });
        responses.collect()
    }

    #[test]
    fn responses_grow_to_fit_the_allowance_however_well_records_compress() {
        for (packed, unpacked) in [(350, 350), (80, 350), (3, 7), (4000, 1_000_000), (500, 1_000_000)] {
            let responses = drain(&mut Window::new(BUDGET, 64 * MIB), packed, unpacked, true);
            assert!(responses.iter().all(|&memory| memory <= allowance(BUDGET)), "{packed}: {responses:?}");
            assert!(responses[99] >= allowance(BUDGET) / 2, "{packed}: {responses:?}");
        }
    }

    #[test]
    fn fetches_shrink_when_records_begin_to_compress_better() {
        let mut window = Window::new(BUDGET, MIB);
        drain(&mut window, 1000, 1000, true);
        assert_eq!(window.fetch_bytes(), MIB);
        assert!(drain(&mut window, 1000, 100_000, true)[10] <= allowance(BUDGET));
    }

    #[test]
    fn fetches_that_are_not_full_stay_small() {
        let mut window = Window::new(BUDGET, MIB);
        drain(&mut window, 100, 100, false);
        assert_eq!(window.fetch_bytes(), SMALLEST_FETCH);
    }
}
