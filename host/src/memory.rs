//! How `memory_limit` is divided, so that the resident size of the whole process stays under it.

use std::thread;

const MIB: u64 = 1 << 20;
/// Code, stacks, clients, and what compiling a plugin leaves behind.
const BASE: u64 = 48 * MIB;
/// The memory of a worker's plugin instance, which stays resident between chunks.
const PER_THREAD: u64 = 8 * MIB;
/// Beside each 100 bytes of the budget go 13 in librdkafka's queues, 25 for the second copy of a block while it is
/// encoded, and the allocator's slack.
const RESIDENT_PER_HUNDRED: u64 = 180;

/// One for each core, as long as their instances take no more than a quarter of the limit.
pub fn default_threads(limit: u64) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores.min((limit / 4 / PER_THREAD).max(1) as usize)
}

/// The bytes for records, columns and blocks. A limit too small to be kept still leaves some to work with.
pub fn budget(limit: u64, threads: usize) -> u64 {
    let free = limit.saturating_sub(BASE + PER_THREAD * threads as u64);
    (free / RESIDENT_PER_HUNDRED * 100).max(limit.min(64 * MIB) / 4)
}

/// The bytes of chunks that may wait for a worker. More would only crowd out blocks, and leave the CPU's cache.
pub fn read_ahead(threads: usize) -> u64 {
    (2 * threads as u64 + 2) * MIB
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_fit_a_limit_of_128_mib_or_more_and_none_is_empty() {
        for limit in [16, 128, 256, 512, 65_536].map(|mib| mib * MIB) {
            let threads = default_threads(limit);
            let resident = BASE + PER_THREAD * threads as u64 + budget(limit, threads) * RESIDENT_PER_HUNDRED / 100;
            assert!(resident <= limit.max(128 * MIB), "{limit}");
            assert!(threads >= 1 && budget(limit, 1024) >= 4 * MIB, "{limit}");
        }
    }
}
