//! Rejected records, as rows of `penstock_dead_letters`.

use crate::schema::{Column, Table, TableName};

const COLUMNS: [(&str, &str); 10] = [
    ("pipeline", "String"),
    ("topic", "String"),
    ("partition", "Int32"),
    ("offset", "Int64"),
    ("timestamp", "DateTime64(3, 'UTC')"),
    ("key", "Nullable(String)"),
    ("value", "Nullable(String)"),
    ("headers", "Array(Tuple(name String, value Nullable(String)))"),
    ("reason", "String"),
    ("plugin", "String"),
];

/// The columns that a block fills. The insert and the server fill the rest.
pub fn dead_letter_table(name: TableName) -> Table {
    let column = |(name, type_name): (&str, &str)| Column { name: name.into(), type_name: type_name.into(), default: None };
    Table { label: name.name.clone(), name, columns: COLUMNS.map(column).into(), computed: Vec::new() }
}
