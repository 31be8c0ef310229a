//! Drives the other rooms: records are read, transformed, gathered into blocks and delivered.

mod at_least_once;
mod checks;
mod delivery;
mod exactly_once;
mod fault;
mod goal;
mod host;
mod inquiry;
mod intake;
mod notes;
mod pace;
mod rebuild;
mod runner;
mod seal;
mod services;
mod troubles;
mod version;
mod watch;

pub use host::{Ending, Host, RunOptions};
