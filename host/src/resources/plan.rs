//! How `memory_limit` is divided, so that the resident size of the whole process stays under it.

use std::thread;

pub(super) const MIB: u64 = 1 << 20;
const DEFAULT_LIMIT: u64 = 512 * MIB;
/// Limits that are worked out are multiples of this.
const STEP: u64 = 16 * MIB;
/// The program and its stacks, [`SMALL_PLUGIN`] and [`SMALL_COMPILATION`].
const BASE: u64 = 64 * MIB;
pub(super) const SMALL_PLUGIN: u64 = 8 * MIB;
pub(super) const SMALL_COMPILATION: u64 = 24 * MIB;
/// The memory of a worker's plugin instance, which stays resident between chunks.
pub const PER_INSTANCE: u64 = 8 * MIB;
/// Two Kafka clients, and the least allowance of a queue.
const PER_PIPELINE: u64 = 4 * MIB;
const LEAST_SHARE: u64 = 2 * MIB;
/// What the default limit gives each pipeline at the least.
const DEFAULT_SHARE: u64 = 4 * MIB;
const LEAST_RESERVE: u64 = 12 * MIB;
/// Holds an instance at the default `limits.memory`.
const USUAL_RESERVE: u64 = 160 * MIB;
/// Beside each 100 bytes of the budget go 13 in librdkafka's queues, 40 for the second copy of a block while it is
/// encoded, and the allocator's slack.
const RESIDENT_PER_HUNDRED: u64 = 168;

/// What a config asks of the memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub threads: usize,
    pub pipelines: usize,
    /// The size of an instance that must fit.
    pub instance: u64,
    /// The plugin that takes the most to compile.
    pub largest_plugin: CodeSize,
    /// What all plugins take to keep.
    pub code: u64,
}

/// The memory for one plugin, apart from its instances.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodeSize {
    /// The most while it is compiled, with what is then kept.
    pub compiling: u64,
    pub kept: u64,
    /// What its memory starts with.
    pub data: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub needs: Needs,
    pub limit: u64,
    pub(super) has_grown: bool,
    /// For records, columns, blocks and caches.
    pub budget: u64,
    pub reserve: u64,
}

impl Plan {
    /// Without a limit, the default grows until all has room. One that is too small still leaves some to work with.
    pub fn new(limit: Option<u64>, needs: Needs) -> Self {
        let Some(limit) = limit else {
            let plan = Self::first(DEFAULT_LIMIT, needs, Self::is_ample);
            return Self { has_grown: plan.limit > DEFAULT_LIMIT, ..plan };
        };
        let free = limit.saturating_sub(fixed(needs));
        let usual = (free / 100 * 45).min(USUAL_RESERVE).min(free.saturating_sub(resident(least_budget(needs))));
        let reserve = usual.max(free / 4).max(instance_claim(needs.instance)).max(LEAST_RESERVE);
        let budget = budget_for_resident(free.saturating_sub(reserve)).max(LEAST_SHARE);
        Self { needs, limit, has_grown: false, budget, reserve }
    }

    /// `None` if this limit is enough.
    pub fn needed_limit(&self) -> Option<u64> {
        (!self.fits()).then(|| self.limit_for(|_| true))
    }

    /// The least limit above this one that has what is wanted, also if `threads` grows with it.
    pub(super) fn limit_for(&self, has_it: impl Fn(&Self) -> bool) -> u64 {
        let is_enough = |plan: &Self| {
            let threads = self.needs.threads.max(default_threads(Some(plan.limit)));
            let with_more = Self::new(Some(plan.limit), Needs { threads, ..self.needs });
            [plan, &with_more].iter().all(|plan| plan.fits() && has_it(plan))
        };
        Self::first((self.limit + 1).next_multiple_of(STEP), self.needs, is_enough).limit
    }

    fn first(mut limit: u64, needs: Needs, is_enough: impl Fn(&Self) -> bool) -> Self {
        while !is_enough(&Self::new(Some(limit), needs)) {
            limit += (limit / 64).next_multiple_of(STEP);
        }
        Self::new(Some(limit), needs)
    }

    fn fits(&self) -> bool {
        fixed(self.needs) + self.reserve + resident(self.budget.max(least_budget(self.needs))) <= self.limit
            && self.can_compile(self.needs.largest_plugin)
    }

    /// Each thread has room for an instance, and pipelines go on while a new version is compiled.
    fn is_ample(&self) -> bool {
        let Needs { threads, pipelines, largest_plugin, .. } = self.needs;
        self.fits()
            && self.reserve >= USUAL_RESERVE.max(threads as u64 * instance_claim(2 * largest_plugin.data))
            && self.budget >= pipelines as u64 * DEFAULT_SHARE
            && self.for_compiler(largest_plugin).1 <= self.reserve / 2
    }

    pub(super) fn can_compile(&self, plugin: CodeSize) -> bool {
        self.for_compiler(plugin).0 <= self.budget
    }

    /// What it takes from the budget, and from the reserve. It takes the second half of either only
    /// once it has the first of both.
    pub(super) fn for_compiler(&self, plugin: CodeSize) -> (u64, u64) {
        let bytes = plugin.compiling.saturating_sub(SMALL_COMPILATION + plugin.kept.min(self.needs.code));
        let claim = bytes.saturating_sub(resident(self.budget / 2)).clamp(bytes.min(self.reserve / 2), self.reserve);
        (budget_for_resident(bytes - claim), claim)
    }
}

/// One more than the threads, so that a pipeline whose plugins overrun leaves one for the others.
pub(super) fn instances(needs: Needs) -> u64 {
    (needs.threads as u64 + 1) * PER_INSTANCE
}

fn fixed(needs: Needs) -> u64 {
    BASE + needs.code.saturating_sub(SMALL_PLUGIN) + instances(needs) + needs.pipelines as u64 * PER_PIPELINE
}

fn least_budget(needs: Needs) -> u64 {
    needs.pipelines as u64 * LEAST_SHARE
}

fn resident(budget: u64) -> u64 {
    budget / 100 * RESIDENT_PER_HUNDRED
}

/// What to count for memory that is never copied, and leaves the allocator no slack.
pub fn budget_for_resident(bytes: u64) -> u64 {
    bytes / RESIDENT_PER_HUNDRED * 100
}

/// What an instance of this size takes from the reserve, with a quarter more for the copy of its output.
pub fn instance_claim(bytes: u64) -> u64 {
    bytes.saturating_sub(PER_INSTANCE) / 4 * 5
}

/// The largest that a budget of this size has room for.
pub(super) fn largest_record(budget: u64) -> u64 {
    budget / 10 * 7
}

/// One for each core, as long as their instances take no more than an eighth of the limit.
pub fn default_threads(limit: Option<u64>) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores.min((limit.unwrap_or(DEFAULT_LIMIT) / 8 / PER_INSTANCE).max(1) as usize)
}

/// How many full chunks may wait for a worker. More would only crowd out blocks, and leave the CPU's cache.
pub fn read_ahead(threads: usize) -> u64 {
    2 * threads as u64 + 2
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUNDLED: CodeSize = CodeSize { compiling: 42 * MIB, kept: 7 * MIB, data: MIB / 4 };
    const LARGE: CodeSize = CodeSize { compiling: 344 * MIB, kept: 60 * MIB, data: 3 * MIB };
    const USUAL: Needs = Needs { threads: 2, pipelines: 1, instance: 0, largest_plugin: BUNDLED, code: BUNDLED.kept };

    #[test]
    fn the_default_grows_only_for_a_config_that_needs_it() {
        for threads in 1..=8 {
            let plan = Plan::new(None, Needs { threads, instance: 128 * MIB, ..USUAL });
            assert_eq!((plan.limit, plan.needed_limit()), (DEFAULT_LIMIT, None), "{threads}");
        }
        assert_eq!(Plan::new(Some(128 * MIB), USUAL).needed_limit(), None);
        for needs in [Needs { pipelines: 50, ..USUAL }, Needs { largest_plugin: LARGE, code: LARGE.kept, ..USUAL }] {
            assert_eq!(Plan::new(Some(DEFAULT_LIMIT), needs).needed_limit(), None);
            assert!(Plan::new(None, needs).limit < 2 * DEFAULT_LIMIT);
        }
    }

    #[test]
    fn a_limit_that_is_named_is_enough_and_so_is_any_above_it() {
        for needs in [
            Needs { pipelines: 500, ..USUAL },
            Needs { threads: 1024, ..USUAL },
            Needs { instance: 4096 * MIB, ..USUAL },
            Needs { largest_plugin: LARGE, code: LARGE.kept, ..USUAL },
        ] {
            let needed = Plan::new(Some(16 * MIB), needs).needed_limit().unwrap();
            assert!(Plan::new(Some(needed / 10 * 9), needs).needed_limit().is_some(), "{needs:?}");
            for limit in (0..200).map(|more| Some(needed + more * 7 * MIB)).chain([None, Some(i64::MAX as u64)]) {
                assert_eq!(Plan::new(limit, needs).needed_limit(), None, "{needs:?} {limit:?}");
            }
        }
    }
}
