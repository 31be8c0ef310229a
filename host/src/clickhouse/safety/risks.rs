//! Gathers the reasons why a replay under a block's token could go wrong, however long the window.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::{Finding, divergence, self_reads, stability};
use crate::clickhouse::catalog::{Catalog, InsertGraph};
use crate::clickhouse::client::Error;
use crate::resources::lock;
use crate::schema::TableName;

/// Only a plain view or dictionary that the graph reads can change unseen. A replay looks afresh.
const KEPT_FOR: Duration = Duration::from_secs(60);

struct KnownRisks {
    definitions: Vec<String>,
    findings: Vec<Finding>,
    found_at: Instant,
}

pub struct ReplayRisks {
    catalog: Arc<Catalog>,
    known: Mutex<BTreeMap<TableName, KnownRisks>>,
}

impl ReplayRisks {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<TableName, KnownRisks>> {
        lock(&self.known)
    }

    /// A refusal for each unstable key, and a warning for each view that a replay could get wrong.
    pub async fn find(&self, step: &str, graph: &InsertGraph) -> Result<Vec<Finding>, Error> {
        let functions = self.catalog.functions(step, graph).await?;
        let mut findings = stability::unstable_keys(graph, &functions);
        if findings.is_empty() {
            findings = self_reads::find(&self.catalog.client, step, graph).await?;
        }
        if findings.is_empty() {
            findings = divergence::divergent_tables(graph, &functions);
        }
        let known =
            KnownRisks { definitions: definitions(graph), findings: findings.clone(), found_at: Instant::now() };
        self.known().insert(graph.root().table.clone(), known);
        Ok(findings)
    }

    /// The same for each block, with no query while the graph is unchanged.
    pub async fn cached(&self, step: &str, graph: &InsertGraph) -> Result<Vec<Finding>, Error> {
        let definitions = definitions(graph);
        let is_current = |known: &&KnownRisks| known.found_at.elapsed() < KEPT_FOR && known.definitions == definitions;
        let known = self.known().get(&graph.root().table).filter(is_current).map(|known| known.findings.clone());
        match known {
            Some(findings) => Ok(findings),
            None => self.find(step, graph).await,
        }
    }

    /// The end of the sentence that says why a pipeline halts. Empty if there is no risk.
    pub async fn why_no_replay(&self, step: &str, graph: &InsertGraph) -> Result<String, Error> {
        let risks = self.cached(step, graph).await?;
        Ok(risks.first().map(|risk| format!("; no window counts here, as {}", risk.problem)).unwrap_or_default())
    }
}

fn definitions(graph: &InsertGraph) -> Vec<String> {
    let copies = graph.nodes.iter().flat_map(|node| &node.copies);
    let weights = graph.shardings().map(|sharding| format!("{:?}", sharding.weights()));
    copies.flat_map(|copy| [copy.server_version.clone(), copy.create_table_query.clone()]).chain(weights).collect()
}
