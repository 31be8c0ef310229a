//! A chunk in, validated columns out.

mod abi;
mod code;
mod data;
mod engine;
pub mod import;
mod instance;
mod log;
mod meter;
mod narrow;
mod plugin;
mod source;
mod wasi;

pub use code::{Code, LoadError};
pub use data::{Answer, Interrupted, Limits, Lookups, Mode, Outage, Output, Rows, Values};
pub use engine::Sandbox;
pub use log::{Level, Log, printable};
pub use meter::thread_time;
pub use plugin::Plugin;
pub use source::plugin_bytes;
pub use wasi::Skew;
