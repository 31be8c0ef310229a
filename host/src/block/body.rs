//! What one insert sends.

use std::sync::Arc;

use bytes::Bytes;

use super::columns::{BodyColumns, Given, SentColumn};
use crate::schema::Table;

/// The rows of one table.
#[derive(Clone, Debug)]
pub struct Body {
    pub name: String,
    pub table: Table,
    pub rows: u64,
    /// In parts, as the allocator reuses those but would map one large buffer afresh for each block.
    pub bytes: Vec<Bytes>,
    pub columns: Arc<BodyColumns>,
    /// For each of the table's columns.
    pub given: Vec<Given>,
    pub sent: Vec<SentColumn>,
}

impl Body {
    pub fn size(&self) -> u64 {
        self.bytes.iter().map(|part| part.len() as u64).sum()
    }
}
