//! Each message, or each of its lines, into one column. `docs/formats.md` describes the options.

use penstock_sdk::columns::TableBuilder;
use penstock_sdk::{Config, Needs, Output, Plugin, Record, Result};
use serde::Deserialize;

penstock_sdk::export!(RawPlugin);

/// Tried in order where a table has several columns.
const USUAL_NAMES: [&str; 6] = ["value", "message", "raw", "payload", "data", "line"];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Settings {
    column: Option<String>,
    lines: bool,
}

pub struct RawPlugin {
    /// One for each table.
    columns: Vec<usize>,
    splits_lines: bool,
}

impl Plugin for RawPlugin {
    fn new(config: &Config, out: &mut Output) -> Result<Self> {
        let settings: Settings = config.parse()?;
        let names: Vec<_> = out.table_names().map(str::to_owned).collect();
        let columns = names.iter().enumerate().map(|(table, name)| {
            choose(out.table(table), settings.column.as_deref()).ok_or_else(|| match &settings.column {
                Some(column) => format!("column: table `{name}` has no column `{column}` to fill"),
                None => format!("set `column` to the column of `{name}` that takes the message"),
            })
        });
        Ok(Self { columns: columns.collect::<Result<_, _>>()?, splits_lines: settings.lines })
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn transform(&mut self, record: &Record, out: &mut Output) -> Result {
        match record.value() {
            Some(message) if self.splits_lines => {
                let lines = message.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
                lines.filter(|line| !line.is_empty()).try_for_each(|line| self.add(Some(line), out))
            }
            Some(message) => self.add(Some(message), out),
            None => {
                out.count("tombstones", 1);
                self.add(None, out)
            }
        }
    }
}

impl RawPlugin {
    fn add(&self, value: Option<&[u8]>, out: &mut Output) -> Result {
        for (table, &column) in self.columns.iter().enumerate() {
            if value.is_some() || out.table(table).builder(column).holds_null() {
                out.table(table).set(column, value)?;
                out.end_row(table)?;
            }
        }
        Ok(())
    }
}

fn choose(rows: &TableBuilder, wanted: Option<&str>) -> Option<usize> {
    if let Some(name) = wanted {
        return rows.find(name);
    }
    let mut required = rows.columns().iter().enumerate().filter(|(_, column)| !column.has_default);
    let only_required = required.next().filter(|_| required.next().is_none()).map(|(index, _)| index);
    let only = (rows.columns().len() == 1).then_some(0);
    USUAL_NAMES.iter().find_map(|name| rows.find(name)).or(only_required).or(only)
}
