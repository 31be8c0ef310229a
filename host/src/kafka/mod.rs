//! Records in, cut into chunks.

mod cutter;
mod records;

pub use cutter::{Chunk, ChunkRule, Cutter};
pub use records::{Header, Record, Records, Slices};
