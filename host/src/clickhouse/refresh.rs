//! Brings a flow up to date with one query, and one more for a cluster. Describing it anew takes two for each table,
//! and each block needs one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde::Deserialize;

use super::client::Request;
use super::describe::{ALTERATION, Description, Place, Replication, SERVER_ID, SERVER_TIMES, parts_select};
use super::flow::{Flow, Node, Role};
use super::sql::{comma_separated, quote_texts};
use super::{Error, Server};
use crate::schema::TableName;

/// Only the server's config can change unseen.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(60);
const MAX_SERVERS: usize = 16;

#[derive(Clone)]
pub(super) struct KnownFlow {
    flow: Flow,
    described_at: Instant,
}

/// A store's parts, replicas, active replicas and lost parts, and its newest partition.
type Counts = (u64, u32, u32, u64, String);

/// What one server says of one table.
#[derive(Deserialize)]
struct Glance {
    database: String,
    name: String,
    server_id: String,
    server_time: u64,
    server_started: u64,
    uuid: String,
    create_table_query: String,
    altered_at: u64,
    dependents: Vec<(String, String)>,
    /// For each of the flow's stores there: one, or none if it cannot say.
    written: Vec<Vec<Counts>>,
}

impl Glance {
    fn shows(&self, known: &Description) -> bool {
        // The start is worked out from two clocks that are each cut to seconds.
        self.server_started.abs_diff(known.server_started) <= 1
            && (&self.server_id, &self.uuid, self.altered_at) == (&known.server_id, &known.uuid, known.altered_at)
            && (&self.create_table_query, &self.dependents) == (&known.create_table_query, &known.dependents)
    }
}

impl Server {
    /// Keeps a flow whose state each server can tell alone.
    pub(super) fn remember(&self, flow: &Flow) {
        let can_tell = |node: &Node| {
            !matches!(node.role, Role::Unsupported) && node.described().replication() != Replication::Shared
        };
        let server = |flow: &Flow| flow.root().described().server_id.clone();
        let mut learned = self.learned();
        let known = learned.flows.entry(flow.root().table.clone()).or_default();
        known.retain(|known| server(&known.flow) != server(flow) && known.described_at.elapsed() < KEPT_FOR);
        if flow.nodes.iter().all(can_tell) && flow.stores().next().is_some() {
            known.insert(0, KnownFlow { flow: flow.clone(), described_at: Instant::now() });
            known.truncate(MAX_SERVERS);
        }
    }

    pub(super) async fn refreshed_flow(&self, step: &str, root: &TableName) -> Result<Flow, Error> {
        let mut known = self.learned().flows.get(root).cloned().unwrap_or_default();
        known.retain(|known| known.described_at.elapsed() < KEPT_FOR);
        if let Some(selects) = known.first().map(|known| glance_selects(&known.flow)) {
            let glance = async |(place, select): (&Place, &String)| {
                let request = Request::new(step, place.select(select)).set("skip_unavailable_shards", 1);
                Ok::<_, Error>((place.clone(), self.client.rows(request).await?))
            };
            let glances = BTreeMap::from_iter(try_join_all(Vec::from_iter(selects.iter().map(glance))).await?);
            let mut alike = known.into_iter().filter(|known| glance_selects(&known.flow) == selects);
            if let Some(flow) = alike.find_map(|known| unless_changed(known.flow, &glances)) {
                return Ok(flow);
            }
        }
        self.flow(step, root).await
    }
}

fn glance_selects(flow: &Flow) -> BTreeMap<Place, String> {
    let select = |place: &Place| {
        let nodes = || flow.nodes.iter().filter(|node| node.place == *place);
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
    let places: BTreeSet<_> = flow.nodes.iter().map(|node| &node.place).collect();
    places.into_iter().map(|place| (place.clone(), select(place))).collect()
}

fn unless_changed(mut flow: Flow, glances: &BTreeMap<Place, Vec<Glance>>) -> Option<Flow> {
    let mut stores_before = BTreeMap::<Place, usize>::new();
    for Node { table, place, copies, role, .. } in &mut flow.nodes {
        let before = stores_before.entry(place.clone()).or_default();
        let store = matches!(role, Role::Store).then_some(*before);
        *before += usize::from(store.is_some());
        let counts = |glance: &Glance| store.and_then(|store| glance.written.get(store)?.first().cloned());
        let is_its = |glance: &&Glance| {
            (&glance.database, &glance.name) == (&table.database, &table.name)
                && counts(glance).is_some() == store.is_some()
        };
        let its: Vec<_> = glances.get(place)?.iter().filter(is_its).collect();
        if its.len() != copies.len() {
            return None;
        }
        for known in copies {
            let glance = its.iter().find(|glance| glance.shows(known))?;
            known.server_time = glance.server_time;
            if let Some(counts) = counts(glance) {
                let storage = &mut known.storage;
                (
                    storage.parts_written,
                    storage.replicas,
                    storage.active_replicas,
                    storage.lost_parts,
                    storage.newest_partition,
                ) = counts;
            }
        }
    }
    Some(flow)
}
