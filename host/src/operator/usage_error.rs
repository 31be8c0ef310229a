//! The error that exits with code 2.

/// An argument that is wrong in a way that parsing cannot see. Nothing has been changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
