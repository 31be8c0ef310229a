//! Counts an instance's CPU time and memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Engine, ResourceLimiter};

use super::error::Interrupted;

pub const MAX_TABLE_ELEMENTS: usize = 200_000;
/// How often a running instance stops to have its time checked.
const TICK: Duration = Duration::from_millis(5);

/// A limit that an instance reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exceeded {
    #[error("needed more than {} MiB of memory (`limits.memory`)", .0 >> 20)]
    Memory(u64),
    #[error("needed more memory than the maximum that it was linked with")]
    OwnMemory,
    #[error("grew a function table past its limit")]
    Table,
    #[error("ran for more than {} of CPU time (`limits.time`)", humantime::format_duration(*.0))]
    Time(Duration),
}

/// The CPU time that the calling thread has used.
pub fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`, and the call only writes to that.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    assert_eq!(status, 0, "every supported system has a clock for each thread");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Stops an instance at its memory limit. If growth merely failed, the guest might blame whichever record came next.
pub struct MemoryMeter {
    limit: u64,
    used: u64,
}

impl MemoryMeter {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0 }
    }
}

impl ResourceLimiter for MemoryMeter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(desired.saturating_sub(current) as u64);
        if self.used > self.limit {
            return Err(Exceeded::Memory(self.limit).into());
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Err(Exceeded::OwnMemory.into());
        }
        Ok(true)
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Interrupted::Shortage(format!("{error:#}")).into())
    }

    fn table_growing(&mut self, _current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired > maximum.unwrap_or(usize::MAX).min(MAX_TABLE_ELEMENTS) {
            return Err(Exceeded::Table.into());
        }
        Ok(true)
    }

    fn table_grow_failed(&mut self, _error: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Exceeded::Table.into())
    }
}

/// Advances the engine's epoch while any instance runs, and sleeps otherwise.
pub struct Ticker {
    state: Arc<TickerState>,
    thread: Thread,
}

#[derive(Default)]
struct TickerState {
    running: AtomicUsize,
    stopped: AtomicBool,
}

/// Keeps the ticker going.
pub struct Ticking<'a>(&'a TickerState);

impl Ticker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let state = Arc::new(TickerState::default());
        let seen = state.clone();
        let thread = thread::Builder::new().name("plugin-ticker".into()).spawn(move || {
            while !seen.stopped.load(SeqCst) {
                if seen.running.load(SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                engine.increment_epoch();
            }
        })?;
        Ok(Self { state, thread: thread.thread().clone() })
    }

    pub fn run(&self) -> Ticking<'_> {
        if self.state.running.fetch_add(1, SeqCst) == 0 {
            self.thread.unpark();
        }
        Ticking(&self.state)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}
