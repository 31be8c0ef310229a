//! What one insert sends.

use bytes::Bytes;

use super::{quote_name, quote_text};
use crate::schema::Table;

/// The rows of one table, for `INSERT INTO table {source} FORMAT {format}`.
#[derive(Clone, Debug)]
pub struct Body {
    pub name: String,
    pub table: Table,
    pub rows: u64,
    pub bytes: Bytes,
    pub format: &'static str,
    pub structure: String,
    pub with: String,
    /// Each column's name, and the expression that fills it.
    pub selects: Vec<(String, String)>,
    pub settings: Vec<(&'static str, &'static str)>,
}

impl Body {
    /// What follows `INSERT INTO table`, up to a `WHERE`. `extra` gives further columns, each with its expression.
    ///
    /// The subquery keeps the aliases in `with`, which have the names of the user's columns, away from the guard.
    pub fn source(&self, extra: &[(String, String)]) -> String {
        let pairs = || self.selects.iter().chain(extra);
        let names: Vec<_> = pairs().map(|(name, _)| quote_name(name)).collect();
        let values: Vec<_> = pairs().map(|(_, value)| value.as_str()).collect();
        let (names, values, structure) = (names.join(", "), values.join(", "), quote_text(&self.structure));
        format!("({names}) SELECT * FROM ({}SELECT {values} FROM input({structure}))", self.with)
    }
}
