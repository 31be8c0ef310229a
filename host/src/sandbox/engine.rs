//! The runtime that all plugins share.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::anyhow;
use bytes::Bytes;
use wasmtime::component::Linker;
use wasmtime::{Cache, CacheConfig, Config, Enabled, Engine, PoolingAllocationConfig};

use super::instance::{self, State};
use super::meter::{MAX_TABLE_ELEMENTS, Ticker};
use super::source::plugin_digest;
use super::{Code, LoadError, libraries};
use crate::digest::sha256_hex;
use crate::resources::{lock, memory};

/// Instances beyond one for each worker, for loading and replaying.
const SPARE_INSTANCES: u32 = 32;
/// Memory that a slot clears by writing, which is cheaper than faulting its pages in again.
const KEEP_RESIDENT: usize = memory::PER_INSTANCE as usize;
/// Half of a thread's default stack.
const WASM_STACK: usize = 1 << 20;
const MEMORIES_PER_PLUGIN: u32 = 4;
const TABLES_PER_PLUGIN: u32 = 16;
/// Tables are mapped writable, which a system may count as memory in use, so the pool has fewer than the most.
const USUAL_TABLES: u32 = 4;
/// A Python plugin has a module for each native library.
const MODULES_PER_PLUGIN: u32 = 512;
/// Beside those in use. Each takes memory.
const UNUSED_PLUGINS_KEPT: usize = 1;

type CodeSlot = Arc<OnceLock<Result<Code, LoadError>>>;

#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    linker: Linker<State>,
    ticker: Arc<Ticker>,
    /// By digest, the most recently used first.
    compiled: Mutex<VecDeque<(String, CodeSlot)>>,
}

impl Sandbox {
    /// `threads` is how many will run plugins at once. Compiled code is kept in `cache_dir`.
    pub fn new(threads: usize, cache_dir: Option<&Path>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true)
            .generate_address_map(false)
            .wasm_memory64(false)
            .max_wasm_stack(WASM_STACK)
            .cache(cache_dir.and_then(disk_cache));
        let engine = Engine::new(config.clone().allocation_strategy(pool(threads)))
            .or_else(|error| {
                tracing::warn!(%error, "no address space for a pool of plugin instances; plugins will run more slowly");
                Engine::new(config.memory_reservation(0).memory_reservation_for_growth(32 << 20))
            })
            .map_err(|error| anyhow!("cannot start the WebAssembly runtime: {error:#}"))?;
        let linker = instance::linker(&engine).map_err(|error| anyhow!("cannot set up the sandbox: {error:#}"))?;
        Ok(Self(Arc::new(Shared { linker, ticker: Arc::new(Ticker::start(engine)?), compiled: Mutex::default() })))
    }

    /// Takes a component, or a core module made with wit-bindgen.
    pub fn compile(&self, bytes: Bytes) -> Result<Code, LoadError> {
        let digest = plugin_digest(&bytes);
        let entry = self.entry(&digest);
        let result = entry.get_or_init(|| Code::compile(&self.0.linker, &self.0.ticker, &digest, bytes)).clone();
        if result.is_err() {
            lock(&self.0.compiled).retain(|(known, _)| *known != digest);
        }
        result
    }

    /// For the author's loop, as it finds in the cache the libraries that an earlier build had too. Instances start
    /// more slowly, and [`Code::bytes`] may not be the file's.
    pub fn compile_in_parts(&self, bytes: Bytes) -> Result<Code, LoadError> {
        libraries::split(&self.0.linker, &bytes)
            .and_then(|(linker, rest)| Code::compile(&linker, &self.0.ticker, &sha256_hex(&bytes), rest.into()).ok())
            .map_or_else(|| self.compile(bytes), Ok)
    }

    fn entry(&self, digest: &str) -> CodeSlot {
        let mut compiled = lock(&self.0.compiled);
        let known = compiled.iter().position(|(known, _)| known == digest).and_then(|index| compiled.remove(index));
        let entry = known.map(|(_, entry)| entry).unwrap_or_default();
        compiled.push_front((digest.to_owned(), entry.clone()));
        let mut unused = 0;
        compiled.retain(|(_, slot)| {
            let is_used = Arc::strong_count(slot) > 1 || matches!(slot.get(), Some(Ok(code)) if code.is_in_use());
            unused += usize::from(!is_used);
            is_used || unused <= UNUSED_PLUGINS_KEPT
        });
        entry
    }
}

fn pool(threads: usize) -> PoolingAllocationConfig {
    let threads = threads.clamp(1, 1024) as u32;
    let instances = threads + SPARE_INSTANCES;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(instances)
        .total_core_instances(instances * MODULES_PER_PLUGIN)
        .total_memories(instances * MEMORIES_PER_PLUGIN)
        .total_tables(instances * USUAL_TABLES)
        .total_stacks(0)
        .max_core_instances_per_component(MODULES_PER_PLUGIN)
        .max_memories_per_component(MEMORIES_PER_PLUGIN)
        .max_memories_per_module(MEMORIES_PER_PLUGIN)
        .max_tables_per_component(TABLES_PER_PLUGIN)
        .max_tables_per_module(TABLES_PER_PLUGIN)
        .max_core_instance_size(16 << 20)
        .max_component_instance_size(64 << 20)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_unused_warm_slots(threads)
        .linear_memory_keep_resident(KEEP_RESIDENT)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}

/// The cache only saves time, so a folder that cannot be used is no reason to stop.
fn disk_cache(folder: &Path) -> Option<Cache> {
    let open = || {
        let mut config = CacheConfig::new();
        config.with_directory(std::path::absolute(folder.join("compiled"))?);
        Cache::new(config)
    };
    open()
        .inspect_err(|error| tracing::warn!(folder = %folder.display(), %error, "compiled plugins will not be cached"))
        .ok()
}
