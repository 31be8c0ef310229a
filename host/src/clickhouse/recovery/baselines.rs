//! Takes the baselines of a block's tables.

use super::history::TableHistory;
use crate::clickhouse::catalog::Catalog;
use crate::clickhouse::client::{Error, unless_refused};
use crate::clickhouse::safety::{ReplayRisks, baseline_of, checked_baseline};
use crate::commit::Baseline;
use crate::schema::TableName;
use crate::sql::is_table;

pub struct Baselines<'a> {
    pub(in crate::clickhouse) catalog: &'a Catalog,
    pub(in crate::clickhouse) risks: &'a ReplayRisks,
}

impl Baselines<'_> {
    /// Fails if the table has come to be set up so that even a first sending could lose rows.
    pub async fn take(&self, table: &TableName) -> Result<Baseline, Error> {
        let graph = self.catalog.refreshed_graph("baseline", table).await?;
        checked_baseline(&graph, &self.risks.cached("baseline", &graph).await?)
    }

    /// After an insert, for its counts of parts alone.
    pub async fn recount(&self, table: &TableName) -> Result<Baseline, Error> {
        Ok(baseline_of(&self.catalog.refreshed_graph("recount", table).await?, &[]))
    }

    /// For a replay. Parts that were written and dropped again since the server's time `since` have pushed tokens out of
    /// the window like any, but only the part log still shows them. Where it cannot be read, they go unseen.
    pub async fn take_since(&self, table: &TableName, since: u64) -> Result<Baseline, Error> {
        let graph = self.catalog.graph("baseline", table).await?;
        let mut baseline = checked_baseline(&graph, &self.risks.find("baseline", &graph).await?)?;
        let local: Vec<_> = graph.stores().filter(|node| !node.described().is_replicated()).collect();
        if !local.is_empty() {
            self.catalog.client.flush_log("baseline", "part_log").await?;
        }
        for node in local {
            let select = format!(
                "SELECT max(toUInt64OrZero(splitByChar('_', part_name)[3])) FROM system.part_log WHERE {} \
                 AND event_type = 'NewPart' AND event_date >= toDate(toDateTime({since})) - 1 AND event_time >= {since}",
                is_table(&node.table),
            );
            let request = node.location.request("baseline", &select);
            for (shard, last) in unless_refused(self.catalog.client.arrays::<(u32, u64)>(request).await)? {
                for store in baseline.stores.iter_mut().filter(|store| store.name == node.store_name(shard)) {
                    store.parts_written = store.parts_written.max(last);
                }
            }
        }
        self.catalog.client.flush_log("baseline", "query_log").await?;
        for node in graph.stores() {
            let table = TableHistory { catalog: self.catalog, step: "baseline", graph: &graph, node, since };
            for (name, history) in table.of_stores().await? {
                baseline.stores.iter_mut().filter(|store| store.name == name).for_each(|store| store.history = history);
            }
        }
        Ok(baseline)
    }
}
