//! The process: starts the config's pipelines, reloads them and ends them.

mod file_watcher;
mod first_check;
mod host;
mod pipelines;
mod reload;

pub use host::Host;
