//! Brings a flow up to date with one query. Describing it anew takes two for each table, and each block needs one.

use std::time::{Duration, Instant};

use serde::Deserialize;

use super::client::Request;
use super::describe::{ALTERATION, Description, Replication, SERVER_ID, SERVER_TIMES, parts_select};
use super::flow::{Flow, Node, Role};
use super::sql::{comma_separated, quote_texts};
use super::{Error, Server};
use crate::schema::TableName;

/// Only the server's defaults for tables can change unseen.
const KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct KnownFlow {
    flow: Flow,
    described_at: Instant,
}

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
    /// For each of the flow's stores: its counts of parts, active replicas and lost parts, or nothing if it cannot say.
    written: Vec<Vec<(u64, u32, u64)>>,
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
    /// Keeps a flow whose state the server that takes a request can tell alone.
    pub(super) fn remember(&self, flow: &Flow) {
        let is_here = |node: &Node| {
            matches!(node.role, Role::Store | Role::Null | Role::View)
                && node.described().replication() != Replication::Shared
        };
        let (root, flows) = (&flow.root().table, &mut self.learned().flows);
        if flow.nodes.iter().all(is_here) && flow.stores().next().is_some() {
            flows.insert(root.clone(), KnownFlow { flow: flow.clone(), described_at: Instant::now() });
        } else {
            flows.remove(root);
        }
    }

    pub(super) async fn refreshed_flow(&self, step: &str, root: &TableName) -> Result<Flow, Error> {
        let known = self.learned().flows.get(root).filter(|known| known.described_at.elapsed() < KEPT_FOR).cloned();
        if let Some(KnownFlow { flow, .. }) = known {
            let glances = self.client.rows(Request::new(step, glance_select(&flow))).await?;
            if let Some(flow) = unless_changed(flow, &glances) {
                return Ok(flow);
            }
        }
        self.flow(step, root).await
    }
}

fn glance_select(flow: &Flow) -> String {
    let written = flow.stores().map(|node| {
        let parts = parts_select(&node.table, node.described().replication());
        format!("(SELECT groupArray((parts_written, toUInt32(active_replicas), toUInt64(lost_parts))) FROM (SELECT {parts}))")
    });
    format!(
        "SELECT database, name, {SERVER_ID} AS server_id, {SERVER_TIMES}, {ALTERATION}, [{}] AS written \
         FROM system.tables WHERE database IN ({}) AND name IN ({})",
        comma_separated(written),
        quote_texts(flow.nodes.iter().map(|node| &node.table.database)),
        quote_texts(flow.nodes.iter().map(|node| &node.table.name)),
    )
}

fn unless_changed(mut flow: Flow, glances: &[Glance]) -> Option<Flow> {
    let mut written = glances.first()?.written.iter();
    for Node { table, copies, role, .. } in &mut flow.nodes {
        let known = copies.first_mut()?;
        let glance = glances.iter().find(|glance| glance.database == table.database && glance.name == table.name);
        known.server_time = glance.filter(|glance| glance.shows(known))?.server_time;
        if matches!(role, Role::Store) {
            let storage = &mut known.storage;
            (storage.parts_written, storage.active_replicas, storage.lost_parts) = *written.next()?.first()?;
        }
    }
    Some(flow)
}
