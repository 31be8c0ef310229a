//! Adds `key:TABLE` to what a plugin can look up. ClickHouse is asked only if the plugin does.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;

use crate::clickhouse::Server;
use crate::lookup::Sources;
use crate::resources::lock;
use crate::sandbox::{Answer, Lookups, Outage};
use crate::schema::TableName;

pub struct KeyLookups {
    sources: Arc<Sources>,
    server: Server,
    tables: Vec<(String, TableName)>,
    runtime: Handle,
    known: Mutex<BTreeMap<String, Answer>>,
}

impl KeyLookups {
    pub fn new(sources: Arc<Sources>, server: Server, tables: Vec<(String, TableName)>) -> Self {
        Self { sources, server, tables, runtime: Handle::current(), known: Mutex::default() }
    }

    fn ask(&self, table: &TableName) -> Result<Answer, Outage> {
        match self.runtime.block_on(self.server.catalog().key_columns(table)) {
            Ok(names) => Ok(Ok(serde_json::json!(names).to_string().into())),
            Err(error) if error.is_outage() => Err(Outage(error.to_string())),
            Err(error) => {
                tracing::warn!(%table, %error, "the plugin goes without the table's keys");
                Ok(Err(error.to_string()))
            }
        }
    }
}

impl Lookups for KeyLookups {
    fn fetch(&self, name: &str) -> Result<Answer, Outage> {
        let Some(label) = name.strip_prefix("key:") else { return self.sources.fetch(name) };
        let Some((_, table)) = self.tables.iter().find(|(known, _)| known == label) else {
            return Ok(Err(format!("the pipeline has no table `{label}`")));
        };
        if let Some(answer) = self.cached(name) {
            return Ok(answer);
        }
        // Not under the lock, which workers take.
        let answer = self.ask(table)?;
        Ok(lock(&self.known).entry(label.to_owned()).or_insert(answer).clone())
    }

    fn cached(&self, name: &str) -> Option<Answer> {
        match name.strip_prefix("key:") {
            Some(label) => lock(&self.known).get(label).cloned(),
            None => self.sources.cached(name),
        }
    }
}
