//! What a table's memory of tokens rests on, and whether a sending still runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;

use super::client::Request;
use super::describe::{Description, Place, Replication, on_every_replica};
use super::error::code;
use super::flow::{Flow, Node, Role};
use super::sql::{is_table, quote_texts};
use super::{Error, Finding, Server, rules, stability};
use crate::commit::{Baseline, History, Home, Store};
use crate::digest::sha256_hex;
use crate::schema::TableName;

impl Server {
    /// Fails if the table has come to be set up so that even a first sending could lose rows.
    pub async fn baseline(&self, table: &TableName) -> Result<Baseline, Error> {
        let flow = self.refreshed_flow("baseline", table).await?;
        flow.checked_baseline(&self.known_replay_hazards("baseline", &flow).await?)
    }

    /// After an insert, for its counts of parts alone.
    pub async fn recount(&self, table: &TableName) -> Result<Baseline, Error> {
        Ok(self.refreshed_flow("recount", table).await?.baseline(&[]))
    }

    /// For a replay. Parts that were written and dropped again since the server's time `since` have pushed tokens out of
    /// the window like any, but only the part log still shows them. Where it cannot be read, they go unseen.
    pub async fn baseline_since(&self, table: &TableName, since: u64) -> Result<Baseline, Error> {
        let flow = self.flow("baseline", table).await?;
        let mut baseline = flow.checked_baseline(&self.replay_hazards("baseline", &flow).await?)?;
        let local: Vec<_> = flow.stores().filter(|node| !node.described().is_replicated()).collect();
        if !local.is_empty() {
            unless_refused(self.client.execute(Request::new("baseline", "SYSTEM FLUSH LOGS part_log")).await)?;
        }
        for node in local {
            let select = format!(
                "SELECT max(toUInt64OrZero(splitByChar('_', part_name)[3])) FROM system.part_log WHERE {} \
                 AND event_type = 'NewPart' AND event_date >= toDate(toDateTime({since})) - 1 AND event_time >= {since}",
                is_table(&node.table),
            );
            let request = Request::new("baseline", node.place.select(&select)).set("skip_unavailable_shards", 1);
            for (shard, last) in unless_refused(self.client.arrays::<(u32, u64)>(request).await)? {
                for store in baseline.stores.iter_mut().filter(|store| store.name == node.store_name(shard)) {
                    store.parts_written = store.parts_written.max(last);
                }
            }
        }
        unless_refused(self.client.execute(Request::new("baseline", "SYSTEM FLUSH LOGS query_log")).await)?;
        for node in flow.stores() {
            for (name, history) in self.history("baseline", &flow, node, since).await? {
                baseline.stores.iter_mut().filter(|store| store.name == name).for_each(|store| store.history = history);
            }
        }
        Ok(baseline)
    }

    /// Asks this server, its replicas, and the shards of each table that has been looked at. One that is away is
    /// passed over: a replay cannot reach it either, and a proof asks again.
    pub async fn is_running(&self, query_ids: &[String]) -> Result<bool, Error> {
        let mut clusters = self.learned().clusters.clone();
        for database in BTreeSet::from([&self.config.database, &self.config.state_database]) {
            clusters.extend(self.peers(database).await?);
        }
        let outcome = self.runs_on(&clusters, query_ids, true).await;
        if outcome.as_ref().is_err_and(|error| error.code() == Some(code::NO_SUCH_CLUSTER)) {
            // It has left the server's config. Those that are in use are learned again.
            self.learned().clusters.clear();
        }
        outcome
    }

    pub(super) async fn runs_on(
        &self,
        clusters: &BTreeSet<String>,
        query_ids: &[String],
        skip_unavailable: bool,
    ) -> Result<bool, Error> {
        if query_ids.is_empty() {
            return Ok(false);
        }
        // The insert on a shard has an id of its own, and can outlive the one that began it.
        let ids = quote_texts(query_ids);
        let here =
            format!("SELECT query_id FROM system.processes WHERE query_id IN ({ids}) OR initial_query_id IN ({ids})");
        let elsewhere = clusters.iter().map(|cluster| on_every_replica(cluster, &here));
        for sql in std::iter::once(here.clone()).chain(elsewhere) {
            let request = Request::new("running", sql).set("skip_unavailable_shards", u8::from(skip_unavailable));
            if !self.client.rows::<IgnoredAny>(request).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(super) fn unless_refused<T: Default>(outcome: Result<T, Error>) -> Result<T, Error> {
    outcome.or_else(|error| if error.is_outage() || error.is_unsent() { Err(error) } else { Ok(T::default()) })
}

impl Flow {
    fn checked_baseline(&self, hazards: &[Finding]) -> Result<Baseline, Error> {
        match rules::lossy(self).into_iter().next() {
            Some(finding) => Err(Error::Unusable(finding.problem)),
            None => Ok(self.baseline(hazards)),
        }
    }

    pub fn baseline(&self, hazards: &[Finding]) -> Baseline {
        // No window helps where a replay could differ from the first sending, or where there are no tokens.
        let is_stable = hazards.is_empty() && rules::forgetful(self).is_empty();
        let mut stores = BTreeMap::new();
        for node in self.stores() {
            for copies in node.shards() {
                let mut store = store(node, copies);
                store.window_parts =
                    if is_stable { store.window_parts / self.arrivals(node).count() as u64 } else { 0 };
                stores.insert(store.name.clone(), store);
            }
        }
        for node in self.nodes.iter().filter(|node| matches!(node.role, Role::Unsupported)) {
            stores.insert(node.table.to_string(), Store { name: node.table.to_string(), ..Store::default() });
        }
        let versions: BTreeSet<_> =
            self.nodes.iter().flat_map(|node| &node.copies).map(|copy| copy.server_version.as_str()).collect();
        let random = self.shardings().find(|sharding| sharding.is_random());
        Baseline {
            server_time: self.root().described().server_time,
            definition: format!("{}@{}", self.layout_digest(), Vec::from_iter(versions).join("+")),
            stores: stores.into_values().collect(),
            random_shards: random.map(|sharding| sharding.weights()).unwrap_or_default(),
            home: self.home(),
        }
    }

    /// That of the tables which the server that takes an insert fills itself.
    fn home(&self) -> Option<Home> {
        let here = |replication| {
            self.stores().find(|node| node.place == Place::Here && node.described().replication() == replication)
        };
        let replicas = here(Replication::Replicated).map(|node| Home::Replicas {
            database: node.table.database.clone(),
            table: node.table.name.clone(),
            keeper_path: node.described().storage.keeper_path.clone(),
        });
        here(Replication::None).map(|node| Home::Server(node.described().server_run.clone())).or(replicas)
    }

    /// The same on each replica of a table. Leaves out columns and settings, which a [`Store`] has.
    pub fn layout_digest(&self) -> String {
        let mut facts = Vec::new();
        for node in &self.nodes {
            facts.push(serde_json::json!([node.table.database, node.table.name, node.parent]));
            for copies in node.shards() {
                let lines: BTreeSet<_> = copies.iter().map(|copy| layout(node, copy).to_string()).collect();
                facts.push(serde_json::json!(lines));
            }
            facts.extend(node.sharding().map(|sharding| serde_json::json!(sharding.weights())));
        }
        short_digest(&serde_json::json!(facts))
    }
}

fn layout(node: &Node, copy: &Description) -> serde_json::Value {
    let identity = match (&node.role, copy.replication()) {
        (Role::Store, Replication::None) => [&copy.uuid, copy.server_id.split(' ').next().unwrap_or_default()],
        (Role::Store, Replication::Replicated) => [&copy.storage.keeper_path, ""],
        (Role::Distributed(_), _) => [&copy.engine_full, ""],
        (Role::Null, _) => ["", ""],
        _ => [&copy.uuid, ""],
    };
    // A changed default can move a replay's rows to another partition or shard.
    let defaults = stability::defaults_behind_key(node, copy);
    serde_json::json!([identity, copy.engine, copy.partition_key, copy.as_select, defaults])
}

fn store(node: &Node, copies: &[Description]) -> Store {
    let first = &copies[0];
    let columns: Vec<_> =
        first.column_list.iter().map(|column| [&column.name, &column.type_name, &column.default]).collect();
    // Each replica has its own time of alteration, so only one's own can be compared.
    let replica = first.is_replicated().then_some(&first.server_id);
    Store {
        name: node.store_name(first.shard),
        parts_written: copies.iter().map(|copy| copy.storage.parts_written).max().unwrap_or(0),
        window_parts: copies.iter().map(|copy| copy.setting(copy.window_setting())).min().unwrap_or(0),
        window_seconds: copies.iter().filter_map(Description::window_seconds).min(),
        server_run: (!first.is_replicated()).then(|| first.server_run.clone()),
        altered_at: first.altered_at,
        columns: short_digest(&serde_json::json!([columns, replica])),
        shard: if node.place == Place::Here { 0 } else { first.shard },
        table_id: if first.is_replicated() { String::new() } else { first.table_id() },
        newest_partition: first.storage.newest_partition.clone(),
        is_synced: ["fsync_after_insert", "fsync_part_directory"].iter().all(|name| first.setting(name) > 0),
        active_replicas: copies.iter().map(|copy| copy.storage.active_replicas).max().unwrap_or(0),
        lost_parts: copies.iter().map(|copy| copy.storage.lost_parts).max().unwrap_or(0),
        history: History::default(),
    }
}

/// Short, as each baseline is part of a ledger row.
fn short_digest(facts: &serde_json::Value) -> String {
    sha256_hex(facts.to_string().as_bytes())[..24].to_owned()
}
