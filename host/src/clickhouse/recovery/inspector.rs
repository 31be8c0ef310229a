//! Looks at a pipeline's tables for signs that parts were lost.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::Deserialize;

use super::row_counter::{RowCounter, or_reason};
use crate::block::dead_letter_table;
use crate::clickhouse::catalog::{Catalog, Description, Node, Replication, SERVER_RUN};
use crate::clickhouse::client::{Error, Request, unless_refused};
use crate::clickhouse::safety::layout_digest;
use crate::clickhouse::state::{Blobs, Ledger};
use crate::commit::{
    AssessRequest, Assessment, Assessments, InspectedStore, InspectedTable, Inspection, LocalState, LossSign,
};
use crate::config::Pipeline;
use crate::resources::lock;
use crate::schema::{Table, TableName};
use crate::sql::{is_table, quote_text};

const STEP: &str = "storage";
const OFFSET_COLUMNS: [&str; 3] = ["_topic", "_partition", "_offset"];
const PART_NUMBER: &str = "toUInt64OrZero(splitByChar('_', part_name)[3])";

#[derive(Deserialize)]
struct LocalShard {
    shard: u32,
    server_time: u64,
    #[serde(flatten)]
    state: LocalState,
}

pub struct Inspector<'a> {
    pub(in crate::clickhouse) catalog: &'a Catalog,
    pub(in crate::clickhouse) blobs: &'a Blobs,
    /// Absent in a preflight, which only tries the queries that need a grant.
    pub(in crate::clickhouse) first_parts: Option<&'a FirstParts>,
}

/// For each store: a run of its server, and the number of the first part that it wrote.
pub type FirstParts = Mutex<BTreeMap<String, (String, Option<u64>)>>;

impl Inspector<'_> {
    pub async fn inspect(&self, pipeline: &Pipeline) -> Result<Inspection, Error> {
        let mut inspection = Inspection::default();
        for table in pipeline.tables.iter().map(|(_, table)| table).chain([&self.catalog.dead_letters()]) {
            let (inspected, server_time) = self.inspect_table(table).await?;
            inspection.tables.insert(table.to_string(), inspected);
            inspection.server_time = inspection.server_time.max(server_time);
        }
        Ok(inspection)
    }

    async fn inspect_table(&self, table: &TableName) -> Result<(InspectedTable, u64), Error> {
        let graph = self.catalog.refreshed_graph(STEP, table).await?;
        let (mut stores, mut latest) = (BTreeMap::new(), graph.root().described().server_time);
        for node in graph.stores() {
            match node.described().replication() {
                Replication::None => {
                    for LocalShard { shard, server_time, mut state } in self.local_states(node).await? {
                        let copy = node.copies.iter().find(|copy| copy.shard == shard);
                        state.table_id = copy.map(Description::table_id).unwrap_or_default();
                        if let Some(first) = self.first_part(node, shard, &state.server_run).await? {
                            state.parts_at_start = state.parts_at_start.min(first - 1);
                        }
                        stores.insert(node.store_name(shard), InspectedStore::Local(state));
                        latest = latest.max(server_time);
                    }
                }
                Replication::Replicated => {
                    let (states, server_time) = self.catalog.replicas().states(STEP, node).await?;
                    let named = |(shard, state)| (node.store_name(shard), InspectedStore::Replicated(state));
                    stores.extend(states.into_iter().map(named));
                    latest = latest.max(server_time);
                }
                // Its parts are in object storage before an insert is acknowledged.
                Replication::Shared => {}
            }
        }
        // Any copy will do, as a replica that lags would make the number swing.
        let has = |node: &Node, name| node.copies.iter().any(|copy| copy.column(name).is_some());
        let offset_columns = graph.nodes.iter().flat_map(|node| OFFSET_COLUMNS.map(|name| has(node, name)));
        let offset_columns = offset_columns.filter(|is_there| *is_there).count();
        Ok((InspectedTable { layout: layout_digest(&graph), offset_columns, stores }, latest))
    }

    async fn local_states(&self, node: &Node) -> Result<Vec<LocalShard>, Error> {
        let is_table = is_table(&node.table);
        let broken = format!(
            "SELECT ifNull(partition_id, '') AS id, ifNull(min_block_number, 0) AS low, ifNull(max_block_number, 0) AS high, \
             toUnixTimestamp(modification_time) AS at FROM system.detached_parts WHERE {is_table} AND startsWith(reason, 'broken')"
        );
        let states = |broken: &str| Request::new(STEP, node.location.select(&local_select(&is_table, broken)));
        match unless_refused(self.catalog.client.rows(states(&broken)).await.map(Some))? {
            Some(states) => Ok(states),
            // Without the grant, a broken part shows only as a gap at the end of the parts' numbers.
            None => self.catalog.client.rows(states("SELECT '' AS id, 0 AS low, 0 AS high, 0 AS at WHERE 0")).await,
        }
    }

    pub async fn assess(&self, pipeline: &Pipeline, request: &AssessRequest) -> Result<Assessments, Error> {
        let mut tables = self.catalog.tables(&pipeline.tables).await?;
        tables.push(dead_letter_table(self.catalog.dead_letters()));
        self.catalog.client.flush_log(STEP, "query_log").await?;
        let (ledger, mut assessments) = (Ledger::new(self.catalog, pipeline), Assessments::new());
        for (body, signs) in &request.signs {
            let changed = || Error::Unavailable(format!("{body} changed while it was inspected"));
            let table = tables.iter().find(|table| table.name.to_string() == *body).ok_or_else(changed)?;
            let assessed = self.assess_table(&ledger, table, signs, request).await?;
            if assessed.len() < signs.len() {
                return Err(changed());
            }
            assessments.insert(body.clone(), assessed);
        }
        Ok(assessments)
    }

    async fn assess_table(
        &self,
        ledger: &Ledger,
        table: &Table,
        signs: &BTreeMap<String, LossSign>,
        request: &AssessRequest,
    ) -> Result<BTreeMap<String, Assessment>, Error> {
        let graph = self.catalog.graph(STEP, &table.name).await?;
        let counter =
            RowCounter { catalog: self.catalog, blobs: self.blobs, graph: &graph, table, ranges: &request.ranges };
        let obstacle = or_reason(counter.obstacle(ledger).await)?.unwrap_or_else(Some);
        let mut assessed = BTreeMap::new();
        for node in graph.stores() {
            let shards = node.shards().map(|copies| copies[0].shard);
            let suspect: Vec<_> =
                shards.filter_map(|shard| Some((shard, signs.get(&node.store_name(shard))?))).collect();
            if suspect.is_empty() {
                continue;
            }
            let deleted = or_reason(counter.history(node, request.since).why_deleted(0, true).await)?;
            let deleted = deleted.map_or_else(Some, |why| why.map(String::from));
            let obstacle = obstacle.clone().or_else(|| counter.why_not_repairable(node)).or(deleted);
            for (shard, sign) in suspect {
                let may_drop_parts = match sign {
                    LossSign::FewerParts { newest_partition, parts_at_start } => {
                        self.lacks_partition(node, shard, newest_partition).await?
                            || self.last_emptied_part(node, shard, request.since).await? > *parts_at_start
                    }
                    _ => false,
                };
                assessed.insert(node.store_name(shard), Assessment { may_drop_parts, obstacle: obstacle.clone() });
            }
        }
        Ok(assessed)
    }

    /// A power cut leaves a table partition its older parts. `DROP PARTITION` and `TRUNCATE` leave none, and the query
    /// log may not show them: that of a server which is killed lacks its last seconds. An empty `id` is any partition.
    async fn lacks_partition(&self, node: &Node, shard: u32, id: &str) -> Result<bool, Error> {
        let (is_table, id) = (is_table(&node.table), quote_text(id));
        let select =
            format!("SELECT count() FROM system.parts WHERE {is_table} AND rows > 0 AND {id} IN ('', partition_id)");
        let counts: Vec<(u32, u64)> =
            self.catalog.client.arrays(Request::new(STEP, node.location.select(&select))).await?;
        Ok(counts.contains(&(shard, 0)))
    }

    /// The highest number of a part that a TTL, a mutation, a merge or a drop left empty before the server started.
    /// The server removes such a part, and its number with it.
    async fn last_emptied_part(&self, node: &Node, shard: u32, since: u64) -> Result<u64, Error> {
        let select = format!(
            "SELECT max({PART_NUMBER}) FROM system.part_log WHERE {} AND rows = 0 AND error = 0 \
             AND event_type IN ('NewPart', 'MergeParts', 'MutatePart') AND event_date >= toDate(toDateTime({since})) - 1 \
             AND event_time BETWEEN {since} AND now() - uptime()",
            is_table(&node.table)
        );
        Ok(self.ask_part_log(node, shard, &select).await?.unwrap_or(0))
    }

    /// The number that this run of the server gave its first part. Once parts merge, only the part log shows it.
    async fn first_part(&self, node: &Node, shard: u32, server_run: &str) -> Result<Option<u64>, Error> {
        let Some(first_parts) = self.first_parts else { return Ok(None) };
        let known = || lock(first_parts);
        if let Some((_, first)) = known().get(&node.store_name(shard)).filter(|(run, _)| run == server_run) {
            return Ok(*first);
        }
        self.catalog.client.flush_log(STEP, "part_log").await?;
        let select = format!(
            "SELECT min(part) FROM (SELECT {PART_NUMBER} AS part FROM system.part_log WHERE {} AND rows > 0 AND error = 0 \
             AND event_type = 'NewPart' AND event_date >= toDate(now() - uptime()) AND event_time > now() - uptime() + 1 \
             ORDER BY event_date, event_time LIMIT 100)",
            is_table(&node.table)
        );
        let first = self.ask_part_log(node, shard, &select).await?.filter(|&first| first > 0);
        known().insert(node.store_name(shard), (server_run.to_owned(), first));
        Ok(first)
    }

    async fn ask_part_log(&self, node: &Node, shard: u32, select: &str) -> Result<Option<u64>, Error> {
        let answers = self.catalog.client.arrays::<(u32, u64)>(Request::new(STEP, node.location.select(select))).await;
        Ok(unless_refused(answers)?.into_iter().find(|answer| answer.0 == shard).map(|answer| answer.1))
    }
}

/// The server replaces a merged part that is broken with its sources, and lists those too if they are broken.
///
/// Its start is known to a second. Each comparison with it errs towards what does less harm.
fn local_select(is_table: &str, broken: &str) -> String {
    format!(
        "WITH toUnixTimestamp(now()) - uptime() AS started, (SELECT groupArray((id, low, high, at)) FROM ({broken})) AS broken, \
         groupArrayIf((partition_id, min_block_number, max_block_number), \
         notEmpty(broken) AND toUnixTimestamp(modification_time) < started) AS older \
         SELECT {SERVER_RUN} AS server_run, toUnixTimestamp(now()) AS server_time, toUInt64(started) AS started_at, \
         toUInt64(greatest(maxIf(max_block_number, level > 0 OR toUnixTimestamp(modification_time) <= started + 1), \
         arrayMax(part -> if(part.4 + 1 >= started, part.3, 0), broken))) AS parts_at_start, \
         arrayMax(part -> part.4, broken) AS broken_at, \
         arrayMax(part -> if(arrayExists(other -> other.1 = part.1 AND other.2 <= part.3 AND other.3 >= part.2, older), 0, part.4), \
         broken) AS lost_at FROM system.parts WHERE {is_table}"
    )
}
