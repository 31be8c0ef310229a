//! Refuses a set-up that would break the promise, and says what mends it.

mod checks;
mod guard_trial;
mod servers;

pub use self::checks::Preflight;
