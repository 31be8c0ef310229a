//! Finds out what landed and what was lost: baselines, proofs, inspections and counts by offset.

mod baselines;
mod expiry;
mod history;
mod inspector;
mod offset_queries;
mod prover;
mod repair_proof;
mod row_count_proof;
mod row_counter;
mod row_values;

pub use self::baselines::Baselines;
pub use self::inspector::Inspector;
pub use self::offset_queries::OffsetQueries;
pub use self::prover::Prover;
pub use self::row_counter::PendingBody;
