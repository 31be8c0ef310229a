//! The memory and the worker threads that all pipelines share.

mod budget;
pub mod memory;
mod workers;

pub use budget::{Budget, Lease};
pub use workers::{Workers, run_blocking};
