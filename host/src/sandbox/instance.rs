//! One call into one fresh instance.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Linker, Lower, WasmStr};
use wasmtime::{Engine, OutOfMemory, Store, StoreContextMut, Trap, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::abi::HOST_INTERFACE;
use super::code::Code;
use super::data::{Answer, Interrupted, Lookups};
use super::log::{Console, Level, Log, printable, shorten};
use super::meter::{Exceeded, MemoryMeter, thread_time};
use super::wasi::{self, Position, Skew, World};

const MAX_LOOKUP_NAME_BYTES: usize = 1024;
/// For one instance. Each answer is stored with the block.
const MAX_LOOKUPS: usize = 1024;
/// For all instances of one chunk.
const MAX_LOOKUP_BYTES: usize = 128 << 20;
/// At least a name and an error's text.
const BYTES_PER_LOOKUP: usize = 4 * MAX_LOOKUP_NAME_BYTES;
const MAX_CAUSE_BYTES: usize = 200;

pub struct State {
    pub world: World,
    memory: MemoryMeter,
    console: Console,
    answers: Arc<Answers>,
    asked: BTreeMap<String, Answer>,
}

/// Gives a name the same answer in every instance that works on one chunk.
pub struct Answers {
    source: Arc<dyn Lookups>,
    /// With the bytes that were added to them.
    known: Mutex<(BTreeMap<String, Answer>, usize)>,
}

impl Answers {
    pub fn new(source: Arc<dyn Lookups>, known: BTreeMap<String, Answer>) -> Arc<Self> {
        Arc::new(Self { source, known: Mutex::new((known, 0)) })
    }

    fn get(&self, name: &str) -> wasmtime::Result<Answer> {
        let (known, bytes) = &mut *self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = known.get(name) {
            return Ok(answer.clone());
        }
        let answer = self.source.fetch(name).map_err(Interrupted::from)?;
        let total = *bytes + BYTES_PER_LOOKUP + answer.as_ref().map_or(0, |found| found.len());
        wasmtime::ensure!(total <= MAX_LOOKUP_BYTES, "it looked up more than {} MiB", MAX_LOOKUP_BYTES >> 20);
        *bytes = total;
        known.insert(name.to_owned(), answer.clone());
        Ok(answer)
    }
}

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasi::add_to_linker(&mut linker)?;
    let mut host = linker.instance(HOST_INTERFACE)?;
    host.func_wrap("lookup", |mut store: StoreContextMut<State>, (name,): (String,)| {
        Ok((store.data_mut().lookup(name)?,))
    })?;
    host.func_wrap("log", |store: StoreContextMut<State>, (level, message): (Level, WasmStr)| {
        store.data().console.log(level, &message.to_str(&store)?);
        Ok(())
    })?;
    Ok(linker)
}

impl State {
    fn lookup(&mut self, name: String) -> wasmtime::Result<Result<Vec<u8>, String>> {
        if name.len() > MAX_LOOKUP_NAME_BYTES {
            return Ok(Err(format!("a lookup's name may have at most {MAX_LOOKUP_NAME_BYTES} bytes")));
        }
        wasmtime::ensure!(
            self.asked.len() < MAX_LOOKUPS || self.asked.contains_key(&name),
            "it looked up more than {MAX_LOOKUPS} names"
        );
        let answer = self.answers.get(&name)?;
        self.asked.insert(name, answer.clone());
        Ok(answer.map(|bytes| bytes.to_vec()))
    }
}

pub enum Failure {
    /// The plugin's doing. The text reads on from "the plugin".
    Guest(String),
    Host(Interrupted),
}

/// All that an instance can know or use, beyond its arguments.
pub struct Call<'a> {
    pub code: &'a Code,
    pub position: Position<'a>,
    pub skew: Skew,
    pub memory_bytes: u64,
    pub time: Duration,
    pub answers: &'a Arc<Answers>,
    pub log: &'a Arc<Log>,
}

impl Call<'_> {
    /// Returns the results, and what the instance looked up.
    pub fn run<Params, Results>(
        &self,
        export: &ComponentExportIndex,
        params: Params,
    ) -> Result<(Results, BTreeMap<String, Answer>), Failure>
    where
        Params: ComponentNamedList + Lower,
        Results: ComponentNamedList + Lift,
    {
        let _ticking = self.code.0.ticker.run();
        let console = Console::new(self.log.clone());
        let mut store = self.store(&console);
        let results = match self.code.0.linked.instantiate(&mut store) {
            Err(error) if !is_from_guest(&error) => Err(Interrupted::Shortage(format!("{error:#}")).into()),
            instance => instance
                .and_then(|instance| instance.get_typed_func::<Params, Results>(&mut store, export))
                .and_then(|function| function.call(&mut store, params)),
        };
        let last_words = console.close();
        match results {
            Ok(results) => Ok((results, store.into_data().asked)),
            Err(error) => Err(explain(&error, &last_words)),
        }
    }

    fn store(&self, console: &Console) -> Store<State> {
        let state = State {
            world: World::new(self.position, self.skew, console),
            memory: MemoryMeter::new(self.memory_bytes),
            console: console.clone(),
            answers: self.answers.clone(),
            asked: BTreeMap::new(),
        };
        let mut store = Store::new(self.code.0.linked.engine(), state);
        store.limiter(|state| &mut state.memory);
        // Lists may overlap in the guest's memory, so what is copied out of it needs a limit of its own.
        store.set_hostcall_fuel(usize::try_from(self.memory_bytes).unwrap_or(usize::MAX));
        let (started, limit) = (thread_time(), self.time);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| match thread_time().saturating_sub(started) > limit {
            true => Err(Exceeded::Time(limit).into()),
            false => Ok(UpdateDeadline::Continue(1)),
        });
        store
    }
}

fn is_from_guest(error: &wasmtime::Error) -> bool {
    error.is::<Trap>() || error.is::<WasmBacktrace>() || error.is::<Exceeded>()
}

fn explain(error: &wasmtime::Error, last_words: &str) -> Failure {
    if let Some(interrupted) = error.downcast_ref::<Interrupted>() {
        return Failure::Host(interrupted.clone());
    }
    if error.is::<OutOfMemory>() {
        return Failure::Host(Interrupted::Shortage("it is out of memory".into()));
    }
    let cause = printable(shorten(&error.root_cause().to_string(), MAX_CAUSE_BYTES));
    let what = match (error.downcast_ref::<Exceeded>(), error.downcast_ref::<Trap>(), error.downcast_ref::<I32Exit>()) {
        (Some(exceeded), ..) => exceeded.to_string(),
        (_, Some(Trap::StackOverflow), _) => "overflowed its stack".to_owned(),
        (_, Some(Trap::UnreachableCodeReached), _) if !last_words.is_empty() => "crashed".to_owned(),
        (_, Some(_), _) => format!("crashed ({})", cause.trim_start_matches("wasm trap: ")),
        (.., Some(_)) => "exited".to_owned(),
        _ if cause.contains("fuel") => "handed over more bytes than its memory may hold (`limits.memory`)".to_owned(),
        _ if error.is::<WasmBacktrace>() => format!("was stopped ({cause})"),
        _ => format!("returned malformed output ({cause})"),
    };
    Failure::Guest(if last_words.is_empty() { what } else { format!("{what}: {last_words}") })
}
