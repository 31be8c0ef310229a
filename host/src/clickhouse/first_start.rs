//! What earlier runs have left outside the ledger.

use serde::de::IgnoredAny;

use super::blobs::row_binary;
use super::client::Request;
use super::sql::quote_table;
use super::{Error, Server, own_tables, settings};
use crate::block::quote_text;
use crate::commit::FirstStart;
use crate::config::Pipeline;
use crate::schema::TableName;

const STEP: &str = "start";

impl Server {
    /// That of a pipeline with no ledger, under its present group.
    pub async fn first_start(&self, pipeline: &Pipeline) -> Result<Option<FirstStart>, Error> {
        let (table, [database, name, group]) = self.first_start_key(pipeline);
        let sql = format!(
            "SELECT token FROM {table} WHERE database = {database} AND pipeline = {name} AND topic = {group} \
             ORDER BY timestamp_ms DESC, token LIMIT 1"
        );
        let stored = self.client.arrays::<(String,)>(Request::new(STEP, sql)).await?.pop();
        let unreadable = |cause| Error::Unusable(format!("the row {name} of {table} cannot be read: {cause}"));
        stored.map(|(json,)| serde_json::from_str(&json).map_err(unreadable)).transpose()
    }

    pub async fn put_first_start(&self, pipeline: &Pipeline, first: &FirstStart) -> Result<(), Error> {
        let (table, [database, name, group]) = self.first_start_key(pipeline);
        let sql = format!(
            "INSERT INTO {table} (database, pipeline, topic, timestamp_ms, token) \
             SELECT {database}, {name}, {group}, toUnixTimestamp64Milli(now64(3)), json \
             FROM input('json String') FORMAT RowBinary"
        );
        let json = serde_json::to_vec(first).expect("text and numbers serialize");
        let request = self.with_user_settings(Request::new(STEP, sql)).set_all(settings::KEEP_ALL);
        let request = self.with_second_copy(request, &self.own_table(own_tables::REPLAYED)).await?;
        self.client.upload(request, &[row_binary(&[&json])]).await
    }

    /// It is a row among the replayed letters, under a name that no pipeline can have. A table of its own would need
    /// a grant that users are told they can take back.
    fn first_start_key(&self, pipeline: &Pipeline) -> (String, [String; 3]) {
        let key = [&self.config.database, &format!("{}/start", pipeline.name), &pipeline.group];
        (quote_table(&self.own_table(own_tables::REPLAYED)), key.map(|text| quote_text(text)))
    }

    /// `None` for a table that only passes its rows on to views.
    pub async fn has_rows(&self, table: &TableName) -> Result<Option<bool>, Error> {
        let (database, name) = (quote_text(&table.database), quote_text(&table.name));
        let is_null =
            format!("SELECT 1 FROM system.tables WHERE database = {database} AND name = {name} AND engine = 'Null'");
        if !self.client.rows::<IgnoredAny>(Request::new(STEP, is_null)).await?.is_empty() {
            return Ok(None);
        }
        let any = format!("SELECT 1 FROM {} LIMIT 1", quote_table(table));
        Ok(Some(!self.client.rows::<IgnoredAny>(Request::new(STEP, any)).await?.is_empty()))
    }
}
