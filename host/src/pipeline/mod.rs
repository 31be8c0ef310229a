//! Drives the other rooms: records are read, transformed, gathered into blocks and delivered.

mod answers;
mod at_least_once;
mod checks;
mod delivery;
mod errand;
mod exactly_once;
mod fault;
mod first_check;
mod goal;
mod host;
mod inquiry;
mod intake;
mod keys;
mod letters;
mod notes;
mod pace;
mod rebuild;
mod runner;
mod seal;
mod services;
mod troubles;
mod version;
mod watch;
mod workers;

pub use checks::partitions_of;
pub use errand::finish_pending_blocks;
pub use host::{Ending, Host, RunOptions};
pub use letters::{Replayed, replay_ledger, replay_letters};
pub use notes::{Split, fetch_blob, fetch_json, store_json};
pub use rebuild::rebuild;
pub use seal::Cargo;
pub use services::{Context, Services, off_the_workers};
pub use version::{Expected, Version};
