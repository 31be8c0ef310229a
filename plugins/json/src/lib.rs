//! JSON messages into rows.

use penstock_sdk::json::{RowReader, each_row};
use penstock_sdk::{Config, Needs, Output, Plugin, Record, Result};

penstock_sdk::export!(JsonPlugin);

pub struct JsonPlugin {
    readers: Vec<RowReader>,
}

impl Plugin for JsonPlugin {
    fn new(_config: &Config, out: &mut Output) -> Result<Self> {
        Ok(Self { readers: (0..out.table_count()).map(|table| RowReader::new(out.table(table))).collect() })
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn transform(&mut self, record: &Record, out: &mut Output) -> Result {
        let Some(message) = record.value() else { return Ok(()) };
        for (table, reader) in self.readers.iter_mut().enumerate() {
            each_row(message, |at| {
                let end = reader.read_at(out.table(table), message, at)?;
                out.end_row(table).map(|()| end)
            })?;
        }
        Ok(())
    }

    fn finish(self, out: &mut Output) {
        out.count("unknown_fields", self.readers.iter().map(RowReader::unknown_count).sum());
    }
}
