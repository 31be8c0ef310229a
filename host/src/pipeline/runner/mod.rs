//! Runs one pipeline as a member of its consumer group.

mod event_loop;

pub use event_loop::{RunOutcome, Runner};
