//! Rows as text, for a plugin's author.

use penstock_columns::{Type, json};

use crate::sandbox::Rows;
use crate::sandbox::import::{Numbers, write_json, write_sequence};
use crate::schema::Table;

/// One JSON object for each row, without the columns that it leaves out. `rows` were imported for `table`.
pub fn render_rows(table: &Table, rows: &Rows) -> Vec<String> {
    let seen = table.columns.iter().filter(|column| !column.is_filled_by_host());
    let columns: Vec<_> = (seen.zip(&rows.columns))
        .filter_map(|(column, values)| {
            Some((&column.name, column.type_name.parse::<Type>().ok()?.plain(), values.as_ref()?))
        })
        .collect();
    let render = |row| {
        let mut out = Vec::new();
        let present = columns.iter().filter(|(.., values)| values.present.as_ref().is_none_or(|bits| bits.value(row)));
        write_sequence(b"{}", present, &mut out, |(name, ty, values), out| {
            json::write_string(name, out);
            out.push(b':');
            write_json(ty, &values.array, row, Numbers::Bare, out);
        });
        String::from_utf8_lossy(&out).into_owned()
    };
    (0..rows.records.len()).map(render).collect()
}
