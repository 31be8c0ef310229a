//! Where a pipeline with no ledger first began to read.

use crate::block::row_binary;
use crate::clickhouse::catalog::{Catalog, own_tables};
use crate::clickhouse::client::{Error, Request};
use crate::clickhouse::copies;
use crate::commit::FirstStart;
use crate::config::Pipeline;
use crate::sql::{quote_table, quote_text};

const STEP: &str = "start";

pub struct FirstStarts<'a> {
    pub(in crate::clickhouse) catalog: &'a Catalog,
}

impl FirstStarts<'_> {
    /// That of a pipeline with no ledger, under its present group.
    pub async fn get(&self, pipeline: &Pipeline) -> Result<Option<FirstStart>, Error> {
        let (table, [database, name, group]) = self.key(pipeline);
        let sql = format!(
            "SELECT token FROM {table} WHERE database = {database} AND pipeline = {name} AND topic = {group} \
             ORDER BY timestamp_ms DESC, token LIMIT 1"
        );
        let stored = self.catalog.client.arrays::<(String,)>(Request::new(STEP, sql)).await?.pop();
        let unreadable = |cause| Error::Unusable(format!("the row {name} of {table} cannot be read: {cause}"));
        stored.map(|(json,)| serde_json::from_str(&json).map_err(unreadable)).transpose()
    }

    pub async fn put(&self, pipeline: &Pipeline, first: &FirstStart) -> Result<(), Error> {
        let (table, [database, name, group]) = self.key(pipeline);
        let sql = format!(
            "INSERT INTO {table} (database, pipeline, topic, timestamp_ms, token) \
             SELECT {database}, {name}, {group}, toUnixTimestamp64Milli(now64(3)), json \
             FROM input('json String') FORMAT RowBinary"
        );
        let json = serde_json::to_vec(first).expect("text and numbers serialize");
        let request = copies::own_insert(self.catalog, Request::new(STEP, sql), own_tables::REPLAYED).await?;
        self.catalog.client.upload(request, &[row_binary(&[&json])]).await
    }

    /// It is a row among the marks of replayed dead letters, under a name that no pipeline can have. A table
    /// of its own would need a grant that users are told they can take back.
    fn key(&self, pipeline: &Pipeline) -> (String, [String; 3]) {
        let key = [&self.catalog.config.database, &format!("{}/start", pipeline.name), &pipeline.group];
        (quote_table(&self.catalog.own_table(own_tables::REPLAYED)), key.map(|text| quote_text(text)))
    }
}
