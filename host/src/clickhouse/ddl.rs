//! Runs DDL, and writes the statements that `penstock init` proposes.

use super::catalog::{Catalog, DdlScope};
use super::client::{Error, Request};
use crate::schema::{Column, Table, TableName};
use crate::sql::{comma_separated, quote_name, show_table};

const LOCAL_SETTINGS: &str =
    "non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1";

pub const REPLICATED_WINDOW: &str =
    "replicated_deduplication_window = 10000, replicated_deduplication_window_seconds = 604800";

pub fn add_column(table: &TableName, column: &Column) -> String {
    format!("ALTER TABLE {} ADD COLUMN {}", show_table(table), declare(column))
}

/// Always quoted, as a field may be named like a keyword.
fn declare(column: &Column) -> String {
    format!("{} {}", quote_name(&column.name), column.type_name)
}

pub struct Ddl<'a> {
    pub(in crate::clickhouse) catalog: &'a Catalog,
}

impl Ddl<'_> {
    /// With the settings that keep the promise through replays and a loss of power. `engine` is not replicated.
    pub async fn propose_table(&self, table: &Table, engine: &str, order: &[String]) -> Result<String, Error> {
        let (clusters, database) = (&self.catalog.clusters, &table.name.database);
        let scope = match clusters.replicating_cluster(database).await? {
            Some(_) => DdlScope::ByDatabase,
            None => clusters.for_new_table(database).await?.map_or(DdlScope::OneServer, DdlScope::OnCluster),
        };
        let (engine, settings) = match scope {
            DdlScope::OneServer => (engine.to_owned(), LOCAL_SETTINGS),
            _ => (format!("Replicated{engine}"), REPLICATED_WINDOW),
        };
        let columns: Vec<_> = table.columns.iter().map(|column| format!("    {}", declare(column))).collect();
        Ok(format!(
            "CREATE TABLE {}{}\n(\n{}\n)\nENGINE = {engine}\nORDER BY ({})\nSETTINGS {settings}",
            show_table(&table.name),
            scope.clause(),
            columns.join(",\n"),
            comma_separated(order.iter().map(|name| quote_name(name))),
        ))
    }

    pub async fn run(&self, sql: String) -> Result<(), Error> {
        self.catalog.client.execute(Request::new("define", sql).set("flatten_nested", 0).on_every_server()).await
    }
}
