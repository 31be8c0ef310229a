//! What a pipeline is waiting for. An outage or a refusal gets one log line, however many kinds of work it holds up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::fault::{Fault, Party};
use crate::commit::Backoff;
use crate::telemetry::OutageLog;

const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Start,
    Consume,
    Locate,
    Transform,
    Seal,
    Ledger,
    Write,
    Block,
}

#[derive(Clone)]
pub struct Troubles(Arc<Mutex<Open>>);

struct Open {
    faults: BTreeMap<Work, Fault>,
    logs: [(Party, OutageLog); Party::ALL.len()],
    /// When the refusal of each party was last logged.
    refusals: BTreeMap<Party, Instant>,
}

impl Default for Troubles {
    fn default() -> Self {
        let logs = Party::ALL.map(|party| (party, OutageLog::new(party.name())));
        Self(Arc::new(Mutex::new(Open { faults: BTreeMap::new(), logs, refusals: BTreeMap::new() })))
    }
}

impl Troubles {
    fn open(&self) -> MutexGuard<'_, Open> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn failed(&self, work: Work, fault: Fault) {
        let mut open = self.open();
        let party = fault.party();
        if matches!(fault, Fault::Outage(..)) {
            open.logs.iter().filter(|(other, _)| *other == party).for_each(|(_, log)| log.failed(&fault));
        } else if open.refusals.get(&party).is_none_or(|logged| logged.elapsed() >= REMINDER_INTERVAL) {
            open.refusals.insert(party, Instant::now());
            tracing::warn!(cause = %fault, "{} needs attention; retrying", party.name());
        }
        open.faults.insert(work, fault);
    }

    pub fn clear(&self, work: Work) {
        let mut open = self.open();
        if open.faults.remove(&work).is_some() {
            let Open { faults, logs, refusals } = &mut *open;
            for (party, log) in logs.iter().filter(|(party, _)| faults.values().all(|fault| fault.party() != *party)) {
                log.recovered();
                if refusals.remove(party).is_some() {
                    tracing::info!("{} works again", party.name());
                }
            }
        }
    }

    /// Notes how one try ended.
    pub fn note<T>(&self, work: Work, result: Result<T, impl Into<Fault>>) -> Option<T> {
        let value = result.map_err(|fault| self.failed(work, fault.into())).ok()?;
        self.clear(work);
        Some(value)
    }

    /// Tries until it works. The caller ends the wait by dropping the future.
    pub async fn persist<T, Try>(&self, work: Work, mut attempt: impl FnMut() -> Try) -> T
    where
        Try: Future<Output = Result<T, Fault>>,
    {
        let mut backoff = Backoff::OUTAGE;
        loop {
            if let Some(value) = self.note(work, attempt().await) {
                return value;
            }
            tokio::time::sleep(backoff.fail(&mut fastrand::Rng::new())).await;
        }
    }

    /// Whether waiting alone will not end them.
    pub fn has_refusal(&self) -> bool {
        self.open().faults.values().any(|fault| matches!(fault, Fault::Refusal(..)))
    }

    pub fn first(&self) -> Option<String> {
        self.open().faults.values().next().map(|fault| format!("{}: {fault}", fault.party().name()))
    }
}
