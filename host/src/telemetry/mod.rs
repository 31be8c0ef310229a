//! What operators see: logs, metrics, health and the status page.

mod outage;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use outage::OutageLog;

/// Figures are still worth showing after a panic elsewhere.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
