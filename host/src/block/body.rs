//! What one insert sends.

use bytes::Bytes;

use crate::schema::Table;

/// The rows of one table, for `INSERT INTO table (columns) {with}SELECT selects FROM input(structure) FORMAT format`.
#[derive(Clone, Debug)]
pub struct Body {
    pub name: String,
    pub table: Table,
    pub rows: u64,
    pub bytes: Bytes,
    pub format: &'static str,
    pub structure: String,
    pub with: String,
    pub selects: Vec<(String, String)>,
    pub settings: Vec<(&'static str, &'static str)>,
}
