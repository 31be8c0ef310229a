//! Which records each instance gets, once a whole chunk has failed.

use std::ops::Range;
use std::time::Duration;

/// Failed runs of one chunk may use this many time limits before further runs get less.
const LIMITS_PER_CHUNK: u32 = 4;
/// A run of several records blames none of them, so it can be cut short early.
const PROBE_SHARE: u32 = 20;
/// A record gets at least this many times what another of its chunk has needed.
const MARGIN: u32 = 2;

/// Walks through a chunk with a window that halves on failure, and grows again past the failed run.
///
/// A record is blamed only when it fails alone. If every record fails, each is run about once.
pub struct Bisection {
    records: usize,
    next: usize,
    window: usize,
    /// The end of the last run that failed.
    failed_end: usize,
    limit: Duration,
    least_time: Duration,
    wasted: Duration,
    /// The part of it that runs of several records took, after the first. It shows no record to be at fault,
    /// so it costs no record its time.
    probed: Duration,
    /// The most that a record has taken alone, and passed.
    slowest: Duration,
}

impl Bisection {
    /// No run gets less than `least_time`, however much was wasted.
    pub fn new(records: usize, limit: Duration, least_time: Duration) -> Self {
        let (wasted, probed, slowest) = Default::default();
        Self { records, next: 0, window: records, failed_end: 0, limit, least_time, wasted, probed, slowest }
    }

    /// The records to run next, and the CPU time that they may take.
    pub fn next_run(&self) -> Option<(Range<usize>, Duration)> {
        let run = self.run();
        let left = |spent| (self.limit.saturating_mul(LIMITS_PER_CHUNK).saturating_sub(spent) / 2).min(self.limit);
        let time = match self.is_probe(&run) {
            true => left(self.wasted) / PROBE_SHARE,
            false => left(self.wasted - self.probed).max(self.slowest.saturating_mul(MARGIN)),
        };
        let time = Duration::from_millis(time.max(self.least_time).min(self.limit).as_millis() as u64);
        (!run.is_empty()).then_some((run, time))
    }

    pub fn passed(&mut self, took: Duration) {
        if self.run().len() == 1 {
            self.slowest = self.slowest.max(took);
        }
        self.next = self.run().end;
        if self.next >= self.failed_end {
            self.window *= 2;
        }
    }

    /// Returns whether the run was a single record, which is then left behind.
    pub fn failed(&mut self, took: Duration) -> bool {
        let run = self.run();
        self.wasted += took;
        if self.is_probe(&run) {
            self.probed += took;
        }
        self.failed_end = run.end;
        self.window = run.len().div_ceil(2);
        if run.len() == 1 {
            self.next = run.end;
        }
        run.len() == 1
    }

    fn is_probe(&self, run: &Range<usize>) -> bool {
        run.len() > 1 && run.len() < self.records
    }

    fn run(&self) -> Range<usize> {
        let end = if self.next < self.failed_end { self.failed_end } else { self.records };
        self.next..end.min(self.next + self.window)
    }
}

/// The runs that passed the first time: rejected records lie between them, and a cut starts a new one.
pub fn replayed_runs(
    records: usize,
    is_rejected: impl Fn(usize) -> bool,
    is_cut: impl Fn(usize) -> bool,
) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for index in (0..records).filter(|index| !is_rejected(*index)) {
        match runs.last_mut() {
            Some(run) if run.end == index && !is_cut(index) => run.end += 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);
    const LEAST: Duration = Duration::from_millis(10);

    #[derive(Default)]
    struct Walk {
        passed: Vec<Range<usize>>,
        blamed: Vec<usize>,
        runs: usize,
        wasted: Duration,
    }

    /// Each failure uses all the time that it is given.
    fn walk(records: usize, fails: impl Fn(&Range<usize>) -> bool) -> Walk {
        let (mut bisection, mut walk) = (Bisection::new(records, LIMIT, LEAST), Walk::default());
        while let Some((run, time)) = bisection.next_run() {
            walk.runs += 1;
            if fails(&run) {
                walk.wasted += time;
                walk.blamed.extend(bisection.failed(time).then_some(run.start));
            } else {
                bisection.passed(Duration::ZERO);
                walk.passed.push(run);
            }
        }
        walk
    }

    #[test]
    fn exactly_the_poison_is_blamed_and_a_replay_makes_the_same_runs() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (records, one_in, too_many) = (random.usize(0..200), random.usize(1..60), random.usize(2..300));
            let poison: Vec<usize> = (0..records).filter(|_| random.usize(0..one_in) == 0).collect();
            let walk = walk(records, |run| run.len() >= too_many || poison.iter().any(|index| run.contains(index)));
            assert_eq!(walk.blamed, poison);
            let is_cut = |index| walk.passed.windows(2).any(|pair| pair[0].end == index && pair[1].start == index);
            assert_eq!(replayed_runs(records, |index| poison.contains(&index), is_cut), walk.passed);
        }
    }

    #[test]
    fn one_endless_record_costs_under_three_limits() {
        for poison in [0, 1, 4095, 5000, 8191] {
            let walk = walk(8192, |run| run.contains(&poison));
            assert!(walk.runs <= 42 && walk.wasted < 3 * LIMIT, "{} runs, {:?}", walk.runs, walk.wasted);
        }
    }

    #[test]
    fn the_work_is_bounded_when_every_record_fails() {
        let walk = walk(8192, |_| true);
        assert_eq!(walk.runs, 8192 + 13);
        let probes = 12 * LIMIT / PROBE_SHARE;
        assert!(walk.wasted <= LIMITS_PER_CHUNK * LIMIT + probes + 8192 * LEAST, "{:?}", walk.wasted);
    }

    #[test]
    fn records_that_are_merely_slow_are_never_blamed() {
        for endless in [Vec::new(), Vec::from_iter((100..8192).step_by(100))] {
            let cost = |index| if endless.contains(&index) { 2 * LIMIT } else { Duration::from_millis(50) };
            let (mut bisection, mut blamed) = (Bisection::new(8192, LIMIT, LEAST), Vec::new());
            while let Some((run, time)) = bisection.next_run() {
                match run.clone().map(cost).sum() {
                    took if took <= time => bisection.passed(took),
                    _ => blamed.extend(bisection.failed(time).then_some(run.start)),
                }
            }
            assert_eq!(blamed, endless);
        }
    }
}
