//! The commit protocol, as a state machine with no I/O and no clock. `docs/guarantees.md` explains it.

mod at_risk;
mod backoff;
mod copies;
mod edit;
mod evidence;
mod flight;
mod halt;
mod inspect;
mod ledger;
mod machine;
mod messages;
mod operator;
mod prepare;
mod recent;
mod rejections;
mod repair;
mod replay;
mod seats;
mod storage;
mod takeover;
mod trust;
mod unexplained;

pub use backoff::Backoff;
pub use copies::Copies;
pub use edit::{Edit, MAX_ROWS_PER_WRITE};
pub use evidence::*;
pub use halt::*;
pub use inspect::{Assessment, Assessments};
pub use ledger::*;
pub use machine::{Machine, Settings};
pub use messages::*;
pub use operator::Resolution;
pub use rejections::Tally;
pub use storage::*;
pub use trust::*;
pub use unexplained::UNEXPLAINED_LIMIT;
