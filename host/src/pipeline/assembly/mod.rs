//! Transformed chunks in, sealed blocks out.

mod builder;
mod flush_timer;
mod seal;

pub use builder::{BlockBuilder, BlockChunks};
pub use flush_timer::{FlushConditions, FlushTimer};
pub use seal::{EncodedBlock, SealOutcome, SealedBlock, seal};
