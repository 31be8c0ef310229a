//! Penstock's own tables, made on first use.

use serde::Deserialize;

use super::client::Request;
use super::describe::{Description, on_every_replica};
use super::sql::{comma_separated, quote_table};
use super::{Error, Server};
use crate::block::{dead_letter_table, quote_name, quote_text};
use crate::config::Delivery;

pub(super) const LEDGER: &str = "penstock_ledger";
pub(super) const BLOBS: &str = "penstock_blobs";
pub(super) const DEAD_LETTERS: &str = "penstock_dead_letters";
pub(super) const REPLAYED: &str = "penstock_replayed";
pub(super) const PROBE: &str = "penstock_probe";

/// How the statements that make a table reach the other servers.
pub(super) enum Spread {
    Alone,
    OnCluster(String),
    /// A `Replicated` database, or ClickHouse Cloud.
    ByDatabase,
}

impl Spread {
    pub fn clause(&self) -> String {
        if let Self::OnCluster(cluster) = self { format!(" ON CLUSTER {}", quote_name(cluster)) } else { String::new() }
    }
}

#[derive(Deserialize)]
pub(super) struct OwnTable {
    pub name: String,
    pub engine_full: String,
}

impl OwnTable {
    pub fn keeper_path(&self) -> Option<String> {
        Description { engine_full: self.engine_full.clone(), ..Description::default() }.engine_text(0)
    }
}

impl Server {
    /// Needs no grant to create once the tables are there.
    pub async fn create_own_tables(&self, delivery: Delivery) -> Result<(), Error> {
        let wanted: &[&str] = match delivery {
            Delivery::ExactlyOnce => &[LEDGER, DEAD_LETTERS, REPLAYED, BLOBS, PROBE],
            Delivery::AtLeastOnce => &[DEAD_LETTERS, REPLAYED],
        };
        let here = self.own_tables(None).await?;
        let (everywhere, servers) = match &self.cluster().await? {
            Some(cluster) => (self.own_tables(Some(cluster)).await?, self.answering(cluster).await?),
            None => (Vec::new(), 0),
        };
        let is_there = |name: &str| {
            here.iter().any(|table| table.name == name)
                && everywhere.iter().filter(|table| table.name == name).count() >= servers
        };
        if wanted.iter().all(|name| is_there(name)) {
            return Ok(());
        }
        let spread = self.spread().await?;
        if self.config.state_database != self.config.database && !self.has_state_database(&spread).await? {
            let database = quote_name(&self.config.state_database);
            self.define(format!("CREATE DATABASE IF NOT EXISTS {database}{}", spread.clause())).await?;
        }
        for &name in wanted.iter().filter(|name| !is_there(name)) {
            // A new replica joins the table that the others have. A new table gets a path that no other has had, so
            // that two ClickHouses on one Keeper never share a ledger.
            let shared = everywhere.iter().filter(|table| table.name == name).find_map(OwnTable::keeper_path);
            let path = shared.unwrap_or_else(|| format!("/penstock/{name}-{:032x}", fastrand::u128(..)));
            let definition = self.definition(name, &path, &spread).await?;
            let table = quote_table(&self.own_table(name));
            self.define(format!("CREATE TABLE IF NOT EXISTS {table}{} {definition}", spread.clause())).await?;
        }
        Ok(())
    }

    pub async fn has_ledger(&self) -> Result<bool, Error> {
        Ok(self.own_tables(None).await?.iter().any(|table| table.name == LEDGER))
    }

    /// On this server, or on each of a cluster's that answers.
    pub(super) async fn own_tables(&self, cluster: Option<&str>) -> Result<Vec<OwnTable>, Error> {
        let here = format!(
            "SELECT name, engine_full FROM system.tables WHERE database = {} AND startsWith(name, 'penstock_')",
            quote_text(&self.config.state_database)
        );
        let sql = cluster.map_or_else(|| here.clone(), |cluster| on_every_replica(cluster, &here));
        self.client.rows(Request::new("preflight", sql).set("skip_unavailable_shards", 1)).await
    }

    pub(super) async fn spread(&self) -> Result<Spread, Error> {
        Ok(match (self.replicating_cluster(&self.config.state_database).await?, self.cluster().await?) {
            (Some(_), _) => Spread::ByDatabase,
            (None, Some(cluster)) => Spread::OnCluster(cluster),
            (None, None) => Spread::Alone,
        })
    }

    pub async fn define(&self, sql: String) -> Result<(), Error> {
        self.client.execute(Request::new("define", sql).set("flatten_nested", 0).on_every_server()).await
    }

    async fn answering(&self, cluster: &str) -> Result<usize, Error> {
        let request =
            Request::new("preflight", on_every_replica(cluster, "SELECT 1")).set("skip_unavailable_shards", 1);
        Ok(self.client.rows::<serde::de::IgnoredAny>(request).await?.len())
    }

    /// On a cluster, some server may lack it.
    async fn has_state_database(&self, spread: &Spread) -> Result<bool, Error> {
        let sql = format!("SELECT 1 FROM system.databases WHERE name = {}", quote_text(&self.config.state_database));
        let found = self.client.rows::<serde::de::IgnoredAny>(Request::new("preflight", sql)).await?;
        Ok(!found.is_empty() && !matches!(spread, Spread::OnCluster(_)))
    }

    async fn definition(&self, name: &str, path: &str, spread: &Spread) -> Result<String, Error> {
        let path = quote_text(path);
        if name == LEDGER {
            let columns = "key String, format UInt32, stamp UInt64, state String";
            return Ok(format!("({columns}) ENGINE = KeeperMap({path}) PRIMARY KEY key"));
        }
        let (engine, window) = match spread {
            Spread::Alone => ("MergeTree".to_owned(), "non_replicated_deduplication_window = 10000"),
            Spread::ByDatabase => ("ReplicatedMergeTree".to_owned(), REPLICATED_WINDOW),
            Spread::OnCluster(_) => {
                (format!("ReplicatedMergeTree({path}, '{}')", self.replica_name().await?), REPLICATED_WINDOW)
            }
        };
        let durable = "fsync_after_insert = 1, fsync_part_directory = 1";
        Ok(match name {
            BLOBS => format!(
                "(digest String, bytes String CODEC(ZSTD), stored_at DateTime('UTC') DEFAULT now()) ENGINE = {engine} \
                 ORDER BY digest SETTINGS index_granularity = 1, {durable}"
            ),
            REPLAYED => format!(
                "(database String, pipeline String, topic String, `partition` Int32, `offset` Int64, timestamp_ms Int64, \
                 token String, replayed_at DateTime('UTC') DEFAULT now()) ENGINE = {engine} \
                 ORDER BY (pipeline, topic, `partition`, `offset`) SETTINGS {durable}"
            ),
            PROBE => format!(
                "(run String, tried_at DateTime('UTC') DEFAULT now()) ENGINE = {engine} ORDER BY run \
                 TTL tried_at + INTERVAL 1 DAY SETTINGS {window}"
            ),
            _ => {
                let filled = dead_letter_table(self.dead_letters()).columns;
                let filled = filled.iter().map(|column| format!("{} {}", quote_name(&column.name), column.type_name));
                format!(
                    "({}, database String, token String, rejected_at DateTime64(3, 'UTC') DEFAULT now64(3)) \
                     ENGINE = {engine} ORDER BY (pipeline, topic, `partition`, `offset`) SETTINGS {window}, {durable}",
                    comma_separated(filled)
                )
            }
        })
    }

    /// All servers of all shards are replicas of one table, and `{replica}` may be unique only within a shard.
    async fn replica_name(&self) -> Result<&'static str, Error> {
        let sql = "SELECT 1 FROM system.macros WHERE macro = 'shard'";
        let shard = self.client.rows::<serde::de::IgnoredAny>(Request::new("preflight", sql)).await?;
        Ok(if shard.is_empty() { "{replica}" } else { "{shard}-{replica}" })
    }
}

pub(super) const REPLICATED_WINDOW: &str =
    "replicated_deduplication_window = 10000, replicated_deduplication_window_seconds = 604800";
