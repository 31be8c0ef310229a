//! The commit protocol, as a state machine with no I/O and no clock.

mod evidence;
mod halt;
mod ledger;
mod rejections;
mod trust;

pub use evidence::*;
pub use halt::*;
pub use ledger::*;
pub use rejections::*;
pub use trust::*;
