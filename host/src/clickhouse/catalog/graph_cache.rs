//! Brings a graph up to date with one query, and one more for a cluster. Describing it anew takes two for each table,
//! and each block needs one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Instant;

use futures_util::future::try_join_all;
use serde::Deserialize;

use super::clusters::KEPT_FOR;
use super::description::{ALTERATION, Description, Replication, SERVER_ID, SERVER_TIMES, Storage, parts_select};
use super::{InsertGraph, Location, Node, Role};
use crate::clickhouse::client::{Client, Error, Request};
use crate::resources::lock;
use crate::schema::TableName;
use crate::sql::{comma_separated, quote_texts};

const MAX_SERVERS: usize = 16;

#[derive(Clone)]
struct KnownGraph {
    graph: InsertGraph,
    described_at: Instant,
}

/// A store's parts, replicas, active replicas and lost parts, and its newest partition.
type Counts = (u64, u32, u32, u64, String);

/// What one server says of one table.
#[derive(Deserialize)]
struct TableState {
    database: String,
    name: String,
    server_id: String,
    server_time: u64,
    server_started: u64,
    uuid: String,
    create_table_query: String,
    altered_at: u64,
    dependents: Vec<(String, String)>,
    /// For each of the graph's stores there: one, or none if it cannot say.
    written: Vec<Vec<Counts>>,
}

impl TableState {
    fn shows(&self, known: &Description) -> bool {
        // The start is worked out from two clocks that are each cut to seconds.
        self.server_started.abs_diff(known.server_started) <= 1
            && (&self.server_id, &self.uuid, self.altered_at) == (&known.server_id, &known.uuid, known.altered_at)
            && (&self.create_table_query, &self.dependents) == (&known.create_table_query, &known.dependents)
    }
}

/// As each server described a table: behind a balancer, any may answer next.
#[derive(Default)]
pub struct GraphCache(Mutex<BTreeMap<TableName, Vec<KnownGraph>>>);

impl GraphCache {
    /// Keeps a graph whose state each server can tell alone.
    pub fn remember(&self, graph: &InsertGraph) {
        let can_tell = |node: &Node| {
            !matches!(node.role, Role::Unsupported) && node.described().replication() != Replication::Shared
        };
        let server = |graph: &InsertGraph| graph.root().described().server_id.clone();
        let mut all = lock(&self.0);
        let known = all.entry(graph.root().table.clone()).or_default();
        known.retain(|known| server(&known.graph) != server(graph) && known.described_at.elapsed() < KEPT_FOR);
        if graph.nodes.iter().all(can_tell) && graph.stores().next().is_some() {
            known.insert(0, KnownGraph { graph: graph.clone(), described_at: Instant::now() });
            known.truncate(MAX_SERVERS);
        }
    }

    /// Without asking: by a recent description.
    pub fn is_unreplicated(&self, table: &TableName) -> bool {
        let all = lock(&self.0);
        let recent = all.get(table).and_then(|known| known.first()).filter(|it| it.described_at.elapsed() < KEPT_FOR);
        recent.is_some_and(|it| it.graph.root().described().replication() == Replication::None)
    }

    /// Without asking: whether it reached no other server when it was last described.
    pub fn is_local(&self, table: &TableName) -> bool {
        let all = lock(&self.0);
        let last = all.get(table).and_then(|known| known.first());
        last.is_some_and(|it| it.graph.nodes.iter().all(|node| node.location == Location::Local))
    }

    /// `None` if it is not known, or has changed.
    pub async fn refreshed(&self, client: &Client, step: &str, root: &TableName) -> Result<Option<InsertGraph>, Error> {
        let mut known = lock(&self.0).get(root).cloned().unwrap_or_default();
        known.retain(|known| known.described_at.elapsed() < KEPT_FOR);
        let Some(selects) = known.first().map(|known| state_selects(&known.graph)) else { return Ok(None) };
        let ask = async |(location, select): (&Location, &String)| {
            // The number of the shard is not needed, and adding it is an eighth of the server's work.
            let request =
                if *location == Location::Local { Request::new(step, select) } else { location.request(step, select) };
            Ok::<_, Error>((location.clone(), client.rows(request).await?))
        };
        let states = BTreeMap::from_iter(try_join_all(Vec::from_iter(selects.iter().map(ask))).await?);
        let mut alike = known.into_iter().filter(|known| state_selects(&known.graph) == selects);
        Ok(alike.find_map(|known| unless_changed(known.graph, &states)))
    }
}

fn state_selects(graph: &InsertGraph) -> BTreeMap<Location, String> {
    let select = |location: &Location| {
        let nodes = || graph.nodes.iter().filter(|node| node.location == *location);
        let written = nodes().filter(|node| matches!(node.role, Role::Store)).map(|node| {
            let parts = parts_select(&node.table, node.described().replication());
            let counts =
                "parts_written, toUInt32(replicas), toUInt32(active_replicas), toUInt64(lost_parts), newest_partition";
            format!("(SELECT groupArray(({counts})) FROM (SELECT {parts}))")
        });
        format!(
            "SELECT database, name, {SERVER_ID} AS server_id, {SERVER_TIMES}, {ALTERATION}, [{}] AS written \
             FROM system.tables WHERE database IN ({}) AND name IN ({})",
            comma_separated(written),
            quote_texts(nodes().map(|node| &node.table.database)),
            quote_texts(nodes().map(|node| &node.table.name)),
        )
    };
    let locations: BTreeSet<_> = graph.nodes.iter().map(|node| &node.location).collect();
    locations.into_iter().map(|location| (location.clone(), select(location))).collect()
}

fn unless_changed(mut graph: InsertGraph, states: &BTreeMap<Location, Vec<TableState>>) -> Option<InsertGraph> {
    let mut stores_before = BTreeMap::<Location, usize>::new();
    for Node { table, location, copies, role, .. } in &mut graph.nodes {
        let before = stores_before.entry(location.clone()).or_default();
        let store = matches!(role, Role::Store).then_some(*before);
        *before += usize::from(store.is_some());
        let counts = |state: &TableState| store.and_then(|store| state.written.get(store)?.first().cloned());
        let is_its = |state: &&TableState| {
            (&state.database, &state.name) == (&table.database, &table.name)
                && counts(state).is_some() == store.is_some()
        };
        let its: Vec<_> = states.get(location)?.iter().filter(is_its).collect();
        if its.len() != copies.len() {
            return None;
        }
        for known in copies {
            let state = its.iter().find(|state| state.shows(known))?;
            known.server_time = state.server_time;
            if let Some(counts) = counts(state) {
                let Storage { parts_written, replicas, active_replicas, lost_parts, newest_partition, .. } =
                    &mut known.storage;
                (*parts_written, *replicas, *active_replicas, *lost_parts, *newest_partition) = counts;
            }
        }
    }
    Some(graph)
}
