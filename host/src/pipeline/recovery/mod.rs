//! What finishing a pending block takes: its bytes again, and evidence of what landed.

mod evidence;
mod rebuild;
mod reread;

pub use evidence::{prove, take_baselines};
pub use rebuild::rebuild;
pub use reread::{Reread, reread};
