//! As much of WASI as language runtimes need, with nothing of the outside world in it.
//!
//! What these clocks and this generator return ends up in blocks: a change to them needs a new `ENCODER_VERSION`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::bindings::random::{insecure, insecure_seed, random};
use wasmtime_wasi::p2::{DynPollable, OutputStream, Pollable, StreamResult, subscribe};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::log::{Console, Stream};

/// Each reading moves the clocks, so that a loop which waits for them ends.
const NANOS_PER_READING: u64 = 1_000;
/// Later than any reading in a runtime's snapshot of itself.
const MONOTONIC_START: u64 = 1 << 56;
const MAX_RANDOM_BYTES: u64 = 16 << 20;
const MAX_HANDLES: usize = 1 << 16;
const WRITE_BYTES: usize = 64 << 10;

/// Where an instance's first record is. Its clocks and random numbers follow from this alone.
#[derive(Clone, Copy, Default)]
pub struct Position<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
}

/// Other clocks or random numbers than a position gives, to find out whether a plugin's rows depend on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skew {
    pub clock_ms: u64,
    pub seed: u32,
}

pub struct VirtualWasi {
    context: WasiCtx,
    handles: ResourceTable,
    start_ms: u64,
    /// In nanoseconds. Shared with timers.
    elapsed: Arc<AtomicU64>,
    seed: Sha256,
    draws: u64,
}

impl VirtualWasi {
    pub fn new(position: Position<'_>, skew: Skew, console: &Console) -> Self {
        let context = WasiCtx::builder()
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .stdout(Pipe(console.clone(), Stream::Out))
            .stderr(Pipe(console.clone(), Stream::Err))
            .build();
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        let seed = Sha256::new()
            .chain_update(skew.seed.to_le_bytes())
            .chain_update(position.partition.to_le_bytes())
            .chain_update(position.offset.to_le_bytes())
            .chain_update(position.topic);
        let start_ms = position.timestamp.max(0) as u64 + skew.clock_ms;
        Self { context, handles, start_ms, elapsed: Arc::default(), seed, draws: 0 }
    }

    fn read_clock(&mut self) -> u64 {
        let elapsed = self.elapsed.load(Relaxed);
        self.elapsed.store(elapsed.saturating_add(NANOS_PER_READING), Relaxed);
        elapsed
    }

    pub fn view(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.context, table: &mut self.handles }
    }

    fn timer(&mut self, due: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let timer = self.handles.push(Timer { due, elapsed: self.elapsed.clone() })?;
        subscribe(&mut self.handles, timer)
    }

    fn draw(&mut self) -> [u8; 32] {
        self.draws += 1;
        self.seed.clone().chain_update(self.draws.to_le_bytes()).finalize().into()
    }

    fn draw_u64(&mut self) -> u64 {
        let bytes = self.draw();
        u64::from_le_bytes(std::array::from_fn(|index| bytes[index]))
    }

    fn draw_bytes(&mut self, length: u64) -> wasmtime::Result<Vec<u8>> {
        wasmtime::ensure!(length <= MAX_RANDOM_BYTES, "it asked for {length} random bytes at once");
        Ok(std::iter::repeat_with(|| self.draw()).flatten().take(length as usize).collect())
    }
}

pub fn add_to_linker<T: WasiView>(linker: &mut Linker<T>, get: fn(&mut T) -> &mut VirtualWasi) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    linker.allow_shadowing(true);
    wall_clock::add_to_linker::<_, HasSelf<VirtualWasi>>(linker, get)?;
    monotonic_clock::add_to_linker::<_, HasSelf<VirtualWasi>>(linker, get)?;
    random::add_to_linker::<_, HasSelf<VirtualWasi>>(linker, get)?;
    insecure::add_to_linker::<_, HasSelf<VirtualWasi>>(linker, get)?;
    insecure_seed::add_to_linker::<_, HasSelf<VirtualWasi>>(linker, get)
}

impl wall_clock::Host for VirtualWasi {
    fn now(&mut self) -> wasmtime::Result<wall_clock::Datetime> {
        let now = u128::from(self.start_ms) * 1_000_000 + u128::from(self.read_clock());
        Ok(wall_clock::Datetime { seconds: (now / 1_000_000_000) as u64, nanoseconds: (now % 1_000_000_000) as u32 })
    }

    fn resolution(&mut self) -> wasmtime::Result<wall_clock::Datetime> {
        Ok(wall_clock::Datetime { seconds: 0, nanoseconds: NANOS_PER_READING as u32 })
    }
}

impl monotonic_clock::Host for VirtualWasi {
    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.read_clock().saturating_add(MONOTONIC_START))
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        Ok(NANOS_PER_READING)
    }

    fn subscribe_instant(&mut self, when: u64) -> wasmtime::Result<Resource<DynPollable>> {
        self.timer(when.saturating_sub(MONOTONIC_START))
    }

    fn subscribe_duration(&mut self, duration: u64) -> wasmtime::Result<Resource<DynPollable>> {
        self.timer(self.elapsed.load(Relaxed).saturating_add(duration))
    }
}

/// Waiting for it takes no time: the clocks jump to when it is due.
struct Timer {
    due: u64,
    elapsed: Arc<AtomicU64>,
}

#[wasmtime_wasi::async_trait]
impl Pollable for Timer {
    async fn ready(&mut self) {
        self.elapsed.fetch_max(self.due, Relaxed);
    }
}

impl random::Host for VirtualWasi {
    fn get_random_bytes(&mut self, length: u64) -> wasmtime::Result<Vec<u8>> {
        self.draw_bytes(length)
    }

    fn get_random_u64(&mut self) -> wasmtime::Result<u64> {
        Ok(self.draw_u64())
    }
}

impl insecure::Host for VirtualWasi {
    fn get_insecure_random_bytes(&mut self, length: u64) -> wasmtime::Result<Vec<u8>> {
        self.draw_bytes(length)
    }

    fn get_insecure_random_u64(&mut self) -> wasmtime::Result<u64> {
        Ok(self.draw_u64())
    }
}

impl insecure_seed::Host for VirtualWasi {
    fn insecure_seed(&mut self) -> wasmtime::Result<(u64, u64)> {
        Ok((self.draw_u64(), self.draw_u64()))
    }
}

/// Always takes what is written, so that a guest cannot tell whether its lines were dropped.
#[derive(Clone)]
struct Pipe(Console, Stream);

impl IsTerminal for Pipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Pipe {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Pipe {
    async fn ready(&mut self) {}
}

impl OutputStream for Pipe {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.write(self.1, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}
