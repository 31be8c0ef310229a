//! What a pipeline is waiting for. An outage or a refusal gets one log line, however many kinds of work it holds up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::fault::{Component, Fault};
use super::retry::Retry;
use crate::telemetry::OutageLog;

const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Start,
    Consume,
    Locate,
    Transform,
    Seal,
    Ledger,
    Write,
    Block,
    Inspect,
}

#[derive(Clone, Default)]
pub struct ActiveFaults(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    faults: BTreeMap<Activity, Fault>,
    logs: BTreeMap<Component, OutageLog>,
    /// When the refusal of each component was last logged.
    refusals: BTreeMap<Component, Instant>,
}

impl ActiveFaults {
    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn failed(&self, activity: Activity, fault: Fault) {
        let mut inner = self.inner();
        let component = fault.component();
        if matches!(fault, Fault::Outage(..)) {
            inner.logs.entry(component).or_insert_with(|| OutageLog::new(component.name())).failed(&fault);
        } else if inner.refusals.get(&component).is_none_or(|logged| logged.elapsed() >= REMINDER_INTERVAL) {
            inner.refusals.insert(component, Instant::now());
            tracing::warn!(cause = %fault, "{} needs attention; retrying", component.name());
        }
        inner.faults.insert(activity, fault);
    }

    pub fn clear(&self, activity: Activity) {
        let mut inner = self.inner();
        let Inner { faults, logs, refusals } = &mut *inner;
        if faults.remove(&activity).is_some() {
            let works = |component: &Component| faults.values().all(|fault| fault.component() != *component);
            logs.extract_if(.., |component, _| works(component)).for_each(|(_, log)| log.recovered());
            for (component, _) in refusals.extract_if(.., |component, _| works(component)) {
                tracing::info!("{} works again", component.name());
            }
        }
    }

    /// Records how one try ended.
    pub fn record<T>(&self, activity: Activity, result: Result<T, impl Into<Fault>>) -> Option<T> {
        let value = result.map_err(|fault| self.failed(activity, fault.into())).ok()?;
        self.clear(activity);
        Some(value)
    }

    /// Tries until it works. The caller ends the wait by dropping the future.
    pub async fn retry<T, Try>(&self, activity: Activity, mut attempt: impl FnMut() -> Try) -> T
    where
        Try: Future<Output = Result<T, Fault>>,
    {
        let mut retry = Retry::outage();
        loop {
            if let Some(value) = self.record(activity, attempt().await) {
                return value;
            }
            retry.wait().await;
        }
    }

    /// Whether waiting alone will not end them.
    pub fn has_refusal(&self) -> bool {
        self.inner().faults.values().any(|fault| matches!(fault, Fault::Refusal(..)))
    }

    pub fn first(&self) -> Option<String> {
        self.inner().faults.values().next().map(|fault| format!("{}: {fault}", fault.component().name()))
    }
}
