//! One table or view, as each server that holds it describes it.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::Deserialize;

use super::client::Request;
use super::refresh::KEPT_FOR;
use super::sql::{self, Kind, Token, is_table};
use super::{Error, Server};
use crate::block::quote_text;
use crate::schema::TableName;

/// Changes with each start of a server, which makes new UUIDs for the system tables. Where these have none, the start
/// time has to do: it can be a second out, which only raises a needless doubt.
pub(super) const SERVER_RUN: &str = "coalesce(\
    (SELECT anyOrNull(toString(uuid)) FROM system.tables WHERE database = 'system' AND name = 'one' AND notEmpty(uuid)), \
    (SELECT anyOrNull(toString(uuid)) FROM system.databases WHERE name = 'system' AND engine = 'Memory' AND notEmpty(uuid)), \
    toString(toUnixTimestamp(now()) - uptime()))";

pub(super) const SERVER_TIMES: &str =
    "toUnixTimestamp(now()) AS server_time, toUnixTimestamp(now()) - uptime() AS server_started";
/// Of `system.tables`. One of these changes with any DDL on the table, and with its views.
pub(super) const ALTERATION: &str = "uuid, create_table_query, toUnixTimestamp(metadata_modification_time) AS altered_at, \
    arraySort(arrayZip(dependencies_database, dependencies_table)) AS dependents";

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Description {
    /// Counts from 1.
    pub shard: u32,
    pub server_time: u64,
    pub server_started: u64,
    pub server_id: String,
    pub server_run: String,
    pub server_version: String,
    pub uuid: String,
    pub engine: String,
    pub engine_full: String,
    pub create_table_query: String,
    pub as_select: String,
    pub partition_key: String,
    pub sorting_key: String,
    pub altered_at: u64,
    pub dependents: Vec<(String, String)>,
    pub column_list: Vec<DescribedColumn>,
    #[serde(default)]
    pub storage: Storage,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "(String, String, String, String)")]
pub(super) struct DescribedColumn {
    pub name: String,
    pub type_name: String,
    pub default_kind: String,
    pub default: String,
}

impl From<(String, String, String, String)> for DescribedColumn {
    fn from((name, type_name, default_kind, default): (String, String, String, String)) -> Self {
        Self { name, type_name, default_kind, default }
    }
}

/// What only MergeTree tables have.
#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Storage {
    server_id: String,
    defaults: BTreeMap<String, String>,
    pub parts_written: u64,
    /// The Keeper path that the replicas of a `Replicated*` table share.
    pub keeper_path: String,
    pub replicas: u32,
    pub active_replicas: u32,
    pub lost_parts: u64,
    pub newest_partition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replication {
    None,
    Replicated,
    Shared,
}

impl Description {
    pub fn is_merge_tree(&self) -> bool {
        self.engine.ends_with("MergeTree")
    }

    pub fn replication(&self) -> Replication {
        match &self.engine {
            engine if engine.starts_with("Replicated") => Replication::Replicated,
            engine if engine.starts_with("Shared") => Replication::Shared,
            _ => Replication::None,
        }
    }

    /// The start of its UUID, which is enough to tell it from a table that it replaced.
    pub fn table_id(&self) -> String {
        self.uuid.chars().take(8).collect()
    }

    pub fn is_replicated(&self) -> bool {
        self.replication() != Replication::None
    }

    /// `Replacing` for `ReplicatedReplacingMergeTree`; empty for a plain one.
    pub fn merging(&self) -> &str {
        self.engine.trim_start_matches("Replicated").trim_start_matches("Shared").trim_end_matches("MergeTree")
    }

    pub fn engine_arguments(&self) -> Vec<Vec<Token>> {
        let tokens = sql::tokens(&self.engine_full);
        sql::items(sql::bracketed(tokens.get(1..).unwrap_or_default())).map(<[Token]>::to_vec).collect()
    }

    pub fn column(&self, name: &str) -> Option<&DescribedColumn> {
        self.column_list.iter().find(|column| column.name == name)
    }

    /// The table's own value, or else the server's default.
    pub fn setting(&self, name: &str) -> u64 {
        let tokens = sql::tokens(&self.engine_full);
        let mut clause = tokens.iter().skip_while(|token| !(token.is("SETTINGS") && token.depth == 0));
        let own = clause.by_ref().find(|token| token.name() == Some(name)).and_then(|_| clause.nth(1));
        let value = own.map(|token| &token.text).or(self.storage.defaults.get(name));
        value.map_or(0, |value| value.parse().unwrap_or(u64::from(value == "true")))
    }

    pub fn window_setting(&self) -> &'static str {
        if self.is_replicated() { "replicated_deduplication_window" } else { "non_replicated_deduplication_window" }
    }

    pub fn window_seconds(&self) -> Option<u64> {
        self.is_replicated().then(|| self.setting("replicated_deduplication_window_seconds"))
    }

    /// Where a materialized view writes. A refreshable one is not fed by inserts.
    pub fn view_target(&self, view: &TableName) -> Option<TableName> {
        let tokens = sql::tokens(&self.create_table_query);
        // Past `CREATE MATERIALIZED VIEW database.name`, up to the columns, the engine or the query.
        let rest = tokens.get(6..).unwrap_or_default();
        let head =
            &rest[..rest.iter().take_while(|token| !["(", "ENGINE", "AS"].iter().any(|end| token.is(end))).count()];
        if head.first().is_some_and(|token| token.is("REFRESH")) {
            return None;
        }
        let named = head.iter().position(|token| token.is("TO")).and_then(|to| sql::table_name(&head[to + 1..]));
        let has_uuid = self.uuid.chars().any(|digit| digit != '0' && digit != '-');
        let inner = if has_uuid { format!(".inner_id.{}", self.uuid) } else { format!(".inner.{}", view.name) };
        Some(named.unwrap_or(TableName { database: view.database.clone(), name: inner }))
    }

    /// The engine's argument at this position, if it is a name or a string.
    pub fn engine_text(&self, index: usize) -> Option<String> {
        match self.engine_arguments().get(index)?.as_slice() {
            [token] if token.kind != Kind::Symbol => Some(token.text.clone()),
            _ => None,
        }
    }
}

/// The servers that a statement is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    /// The one that takes the request.
    Here,
    Cluster(String),
}

impl Place {
    /// Runs `select` on each server, and adds the column `shard`.
    pub fn select(&self, select: &str) -> String {
        match self {
            Self::Here => format!("SELECT 1 AS shard, * FROM ({select})"),
            Self::Cluster(cluster) => {
                // `clusterAllReplicas` numbers the replicas as shards, in the order of the cluster's own list.
                format!(
                    "SELECT (SELECT arraySort(groupArray(shard_num)) FROM system.clusters WHERE cluster = {})[_shard_num] \
                     AS shard, * FROM {}",
                    quote_text(cluster),
                    all_replicas(cluster, select),
                )
            }
        }
    }
}

fn all_replicas(cluster: &str, select: &str) -> String {
    format!("clusterAllReplicas({}, view({select}))", quote_text(cluster))
}

pub(super) fn on_every_replica(cluster: &str, select: &str) -> String {
    format!("SELECT * FROM {}", all_replicas(cluster, select))
}

impl Server {
    /// One for each server that answers and has the table, in order of shard.
    pub(super) async fn describe(
        &self,
        step: &str,
        table: &TableName,
        place: &Place,
    ) -> Result<Vec<Description>, Error> {
        let select = format!(
            "SELECT {SERVER_TIMES}, {SERVER_ID} AS server_id, {SERVER_RUN} AS server_run, version() AS server_version, \
             {ALTERATION}, engine, engine_full, as_select, partition_key, sorting_key, \
             (SELECT groupArray((name, type, default_kind, default_expression)) FROM system.columns WHERE {}) AS column_list \
             FROM system.tables WHERE database = {} AND name = {}",
            is_table(table),
            quote_text(&table.database),
            quote_text(&table.name),
        );
        let mut copies: Vec<Description> = self.client.rows(tolerant(step, place, &select)).await?;
        copies.sort_by(|a, b| (a.shard, &a.server_id).cmp(&(b.shard, &b.server_id)));
        let Some(first) = copies.first().filter(|first| first.is_merge_tree()) else { return Ok(copies) };

        // The replicas of a shared table lag in what they list, so all of them are asked.
        let peers = match (place, first.replication()) {
            (Place::Here, Replication::Shared) => self.peers(&table.database).await?.map(Place::Cluster),
            _ => None,
        };
        let select = storage_select(table, first.replication());
        let storages: Vec<Storage> = self.client.rows(tolerant(step, peers.as_ref().unwrap_or(place), &select)).await?;
        let most = storages.iter().map(|storage| storage.parts_written).max().unwrap_or(0);
        copies.retain_mut(|copy| {
            // Behind a balancer, any replica may have answered the second request.
            let is_its = |storage: &&Storage| {
                storage.server_id == copy.server_id || (*place == Place::Here && copy.is_replicated())
            };
            let Some(storage) = storages.iter().find(is_its) else { return false };
            copy.storage = storage.clone();
            if peers.is_some() {
                copy.storage.parts_written = most;
            }
            true
        });
        if copies.is_empty() {
            return Err(Error::Unavailable(format!("{table} is read-only, or its server is away")));
        }
        Ok(copies)
    }

    /// The cluster that holds the other replicas of a database's tables, if one is known.
    pub(super) async fn peers(&self, database: &str) -> Result<Option<String>, Error> {
        if self.config.cluster.is_some() {
            return Ok(self.config.cluster.clone());
        }
        match self.replicating_cluster(database).await? {
            None => self.cluster().await,
            own => Ok(own),
        }
    }

    /// The cluster of a database that replicates its own DDL.
    pub(super) async fn replicating_cluster(&self, database: &str) -> Result<Option<String>, Error> {
        let cloud = || Some("default".to_owned());
        if self.client.catalog().await?.is_cloud {
            return Ok(cloud());
        }
        if let Some((_, known)) = self.learned().databases.get(database).filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return Ok(known.clone());
        }
        let sql = format!("SELECT engine FROM system.databases WHERE name = {}", quote_text(database));
        let engine = self.client.arrays::<(String,)>(Request::new("survey", sql)).await?.pop();
        let Some((engine,)) = engine else { return Ok(None) };
        let cluster = match engine.as_str() {
            "Shared" => cloud(),
            "Replicated" => Some(database.to_owned()),
            _ => None,
        };
        self.learned().databases.insert(database.to_owned(), (Instant::now(), cluster.clone()));
        Ok(cluster)
    }
}

/// Tells servers apart. Only its first part outlasts a move to another machine.
pub(super) const SERVER_ID: &str = "concat(toString(serverUUID()), ' ', hostName(), ':', toString(tcpPort()))";

fn tolerant(step: &str, place: &Place, select: &str) -> Request {
    Request::new(step, place.select(select)).set("skip_unavailable_shards", 1)
}

fn storage_select(table: &TableName, replication: Replication) -> String {
    let settings =
        if replication == Replication::None { "merge_tree_settings" } else { "replicated_merge_tree_settings" };
    format!(
        "SELECT {SERVER_ID} AS server_id, (SELECT mapFromArrays(groupArray(name), groupArray(value)) FROM system.{settings} \
         WHERE name LIKE '%replicated_deduplication_window%' OR name LIKE 'fsync%') AS defaults, {}",
        parts_select(table, replication)
    )
}

/// What follows `SELECT`. A replica that has lost Keeper gives no row.
pub(super) fn parts_select(table: &TableName, replication: Replication) -> String {
    let is_table = is_table(table);
    match replication {
        // One counter numbers the parts of all partitions.
        Replication::None => format!(
            "toUInt64(max(max_block_number)) AS parts_written, '' AS keeper_path, 1 AS replicas, \
             argMax(partition_id, max_block_number) AS newest_partition, \
             0 AS active_replicas, 0 AS lost_parts FROM system.parts WHERE {is_table}"
        ),
        // The log is read from Keeper, so it does not lag. Each inserted part adds an entry.
        Replication::Replicated => format!(
            "log_max_index AS parts_written, zookeeper_path AS keeper_path, total_replicas AS replicas, \
             '' AS newest_partition, \
             active_replicas, lost_part_count AS lost_parts FROM system.replicas WHERE {is_table} AND NOT is_session_expired AND total_replicas > 0 \
             AND zookeeper_exception = ''"
        ),
        // Each partition has a counter of its own.
        Replication::Shared => format!(
            "toUInt64(sum(last + 1)) AS parts_written, '' AS keeper_path, 0 AS replicas, \
             '' AS newest_partition, \
             0 AS active_replicas, 0 AS lost_parts FROM (SELECT max(max_block_number) AS last FROM system.parts WHERE {is_table} GROUP BY partition_id)"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tables_own_setting_beats_the_default() {
        let mut table =
            Description { engine_full: "MergeTree ORDER BY a SETTINGS a = '7', b = true".into(), ..Default::default() };
        table.storage.defaults = [("a".into(), "1".into()), ("c".into(), "3".into())].into();
        assert_eq!(["a", "b", "c", "d"].map(|name| table.setting(name)), [7, 1, 3, 0]);
    }

    #[test]
    fn a_view_writes_to_a_named_or_an_inner_table() {
        let view = TableName { database: "d".into(), name: "TO".into() };
        let target = |rest: &str| {
            let create_table_query = format!("CREATE MATERIALIZED VIEW d.TO {rest} AS SELECT 1");
            let described = Description { create_table_query, uuid: "1-2".into(), ..Default::default() };
            described.view_target(&view).map(|target| target.to_string())
        };
        assert_eq!(target("TO e.`a b` (`x` UInt8)").unwrap(), "e.a b");
        assert_eq!(target("(`x` Date) ENGINE = MergeTree TTL x TO DISK 'd'").unwrap(), "d..inner_id.1-2");
        assert_eq!(target("REFRESH EVERY 1 DAY TO e.t"), None);
    }
}
