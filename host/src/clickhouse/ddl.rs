//! The statements that `penstock init` proposes.

use serde::de::IgnoredAny;

use super::client::Request;
use super::own_tables::{REPLICATED_WINDOW, Spread};
use super::sql::{comma_separated, show_table};
use super::{Error, Server};
use crate::block::{quote_name, quote_text};
use crate::schema::{Column, Table, TableName};

const LOCAL_SETTINGS: &str =
    "non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1";

pub fn add_column(table: &TableName, column: &Column) -> String {
    format!("ALTER TABLE {} ADD COLUMN {}", show_table(table), declare(column))
}

/// Always quoted, as a field may be named like a keyword.
fn declare(column: &Column) -> String {
    format!("{} {}", quote_name(&column.name), column.type_name)
}

impl Server {
    /// With the settings that keep the promise through replays and a loss of power. `engine` is not replicated.
    pub async fn propose_table(&self, table: &Table, engine: &str, order: &[String]) -> Result<String, Error> {
        let spread = match self.replicating_cluster(&table.name.database).await? {
            Some(_) => Spread::ByDatabase,
            None => self.cluster_for_new_table(&table.name.database).await?.map_or(Spread::Alone, Spread::OnCluster),
        };
        let (engine, settings) = match spread {
            Spread::Alone => (engine.to_owned(), LOCAL_SETTINGS),
            _ => (format!("Replicated{engine}"), REPLICATED_WINDOW),
        };
        let columns: Vec<_> = table.columns.iter().map(|column| format!("    {}", declare(column))).collect();
        Ok(format!(
            "CREATE TABLE {}{}\n(\n{}\n)\nENGINE = {engine}\nORDER BY ({})\nSETTINGS {settings}",
            show_table(&table.name),
            spread.clause(),
            columns.join(",\n"),
            comma_separated(order.iter().map(|name| quote_name(name))),
        ))
    }

    pub async fn has_table(&self, table: &TableName) -> Result<bool, Error> {
        let (database, name) = (quote_text(&table.database), quote_text(&table.name));
        let sql = format!("SELECT 1 FROM system.tables WHERE database = {database} AND name = {name}");
        Ok(!self.client.rows::<IgnoredAny>(Request::new("tables", sql)).await?.is_empty())
    }
}
