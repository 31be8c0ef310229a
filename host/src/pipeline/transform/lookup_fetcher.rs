//! Keeps the wait for a lookup off the workers and out of the sandbox.
//!
//! A run that asks for an answer which is not at hand is abandoned, and begins again once the answer has been fetched.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio::sync::Mutex;

use crate::pipeline::Fault;
use crate::resources::run_blocking;
use crate::sandbox::{Answer, Interrupted, Lookups, Outage};

/// A run that needs many names would begin again for each. After this many answers, their server has shown that it
/// works, and the run may wait for the rest.
const MAX_RESTARTS: usize = 4;

/// One pipeline's lookups.
pub struct LookupFetcher {
    source: Arc<dyn Lookups>,
    /// One fetch at a time, so that a server which hangs holds one thread, however many chunks wait.
    permit: Arc<Mutex<()>>,
}

/// What one run may look up.
struct RunLookups {
    source: Arc<dyn Lookups>,
    /// Kept here, as the source may forget them before the run ends.
    fetched: BTreeMap<String, Answer>,
    missed: OnceLock<String>,
}

impl LookupFetcher {
    pub fn new(source: Arc<dyn Lookups>) -> Self {
        Self { source, permit: Arc::default() }
    }

    pub async fn run_with_lookups<T, Run>(&self, mut run: impl FnMut(Arc<dyn Lookups>) -> Run) -> Result<T, Fault>
    where
        Run: Future<Output = Result<T, Fault>>,
    {
        let mut fetched = BTreeMap::new();
        loop {
            let cached =
                Arc::new(RunLookups { source: self.source.clone(), fetched: fetched.clone(), missed: OnceLock::new() });
            let name = match (run(cached.clone()).await, cached.missed.get()) {
                (Err(_), Some(name)) => name.clone(),
                (outcome, _) => return outcome,
            };
            let (source, wanted, permit) = (self.source.clone(), name.clone(), self.permit.clone().lock_owned().await);
            let answer = run_blocking(move || {
                let _permit = permit;
                source.fetch(&wanted)
            });
            fetched.insert(name, answer.await.map_err(Interrupted::from)?);
        }
    }
}

impl Lookups for RunLookups {
    fn fetch(&self, name: &str) -> Result<Answer, Outage> {
        if let Some(answer) = self.fetched.get(name).cloned().or_else(|| self.source.cached(name)) {
            return Ok(answer);
        }
        if self.fetched.len() >= MAX_RESTARTS {
            return self.source.fetch(name);
        }
        self.missed.get_or_init(|| name.to_owned());
        Err(Outage(format!("`{name}` has not been fetched yet")))
    }
}
