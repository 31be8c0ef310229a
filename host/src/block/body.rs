//! What one insert sends.

use bytes::Bytes;

use super::wire::cast;
use crate::schema::Table;
use crate::sql::{quote_name, quote_text};

/// The rows of one table, for `INSERT INTO table {source} FORMAT {format}`.
#[derive(Clone, Debug)]
pub struct Body {
    pub name: String,
    pub table: Table,
    pub rows: u64,
    /// In parts, as the allocator reuses those but would map one large buffer afresh for each block.
    pub bytes: Vec<Bytes>,
    pub format: &'static str,
    pub structure: String,
    pub with: String,
    /// Each column's name, and the expression that fills it.
    pub selects: Vec<(String, String)>,
    /// Conditions on each row, which hold or throw.
    pub checks: Vec<String>,
    pub settings: Vec<(&'static str, &'static str)>,
}

impl Body {
    pub fn size(&self) -> u64 {
        self.bytes.iter().map(|part| part.len() as u64).sum()
    }

    /// What follows `INSERT INTO table`, up to a `WHERE`. `extra` gives further columns, each with its expression.
    ///
    /// The subquery keeps the aliases in `with`, which have the names of the user's columns, away from the guard.
    pub fn source(&self, extra: &[(String, String)]) -> String {
        let pairs = || self.selects.iter().chain(extra);
        let names: Vec<_> = pairs().map(|(name, _)| quote_name(name)).collect();
        let values: Vec<_> = pairs().map(|(_, value)| value.as_str()).collect();
        let (names, values, structure) = (names.join(", "), values.join(", "), quote_text(&self.structure));
        let checks =
            if self.checks.is_empty() { String::new() } else { format!(" WHERE {}", self.checks.join(" AND ")) };
        format!("({names}) SELECT * FROM ({}SELECT {values} FROM input({structure}){checks})", self.with)
    }

    /// Makes the insert throw if a column has another type `now`, and a value would not survive the way there and back.
    pub fn refuse_lossy_conversions(&mut self, now: &Table) {
        for (name, value) in &self.selects {
            let type_in = |table: &Table| {
                table.columns.iter().find(|column| column.name == *name).map(|column| column.declared_type().to_owned())
            };
            if let (Some(old), Some(new)) = (type_in(&self.table), type_in(now))
                && old != new
            {
                let value = cast(value, &old);
                let returned = cast(&cast(&value, &new), &old);
                let why = quote_text(&format!("column `{name}` is now {new}, which would change a value of {old}"));
                self.checks.push(format!("NOT throwIf(toJSONString({returned}) != toJSONString({value}), {why})"));
            }
        }
    }
}
