//! What operators do to a pipeline. Each job is safe beside running hosts, and if it is killed halfway.
//!
//! A job returns a report, which prints as text or as JSON.

mod audit;
mod choice;
mod dead_letters;
mod desk;
mod init;
mod pause;
mod resolve;
mod rewind;
mod split;
mod status;
mod text;

pub use audit::audit;
pub use choice::{Mistake, Partitions, Place};
pub use dead_letters::{Letters, list_dead_letters, replay_dead_letters};
pub use desk::Desk;
pub use init::{Init, init};
pub use pause::{pause, resume};
pub use resolve::{Choice, resolve};
pub use rewind::{Rewind, rewind};
pub use status::status;

pub trait Report: std::fmt::Display + serde::Serialize {
    /// Whether the command exits with 0.
    fn is_well(&self) -> bool {
        true
    }
}
