//! The commit protocol, as a state machine with no I/O and no clock. `docs/guarantees.md` explains it.

mod backoff;
mod edit;
mod evidence;
mod fingerprint;
mod flight;
mod halt;
mod ledger;
mod machine;
mod messages;
mod operator;
mod prepare;
mod recent;
mod rejections;
mod replay;
mod seats;
mod start;
mod takeover;
mod trust;

pub use backoff::Backoff;
pub use edit::{Edit, MAX_ROWS_PER_WRITE};
pub use evidence::*;
pub use fingerprint::{Fingerprint, NO_TOPIC_ID, Probe, Probed, may_be_same_topic};
pub use halt::*;
pub use ledger::*;
pub use machine::{Machine, Settings};
pub use messages::*;
pub use operator::Resolution;
pub use rejections::Tally;
pub use start::{FirstStart, Position};
pub use trust::*;
