//! Gathers the reasons why a replay under a block's token could go wrong, however long the window.

use std::time::{Duration, Instant};

use super::flow::Flow;
use super::{Error, Finding, Server, divergence, stability};

/// Only a plain view or dictionary that the flow reads can change unseen. A replay looks afresh.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub(super) struct KnownHazards {
    definitions: Vec<String>,
    findings: Vec<Finding>,
    found_at: Instant,
}

impl Server {
    /// A refusal for each unstable key, and a warning for each view that a replay could get wrong.
    pub(super) async fn replay_hazards(&self, step: &str, flow: &Flow) -> Result<Vec<Finding>, Error> {
        let functions = self.functions(step, &flow.root().described().server_version).await?;
        let mut findings = stability::unstable_keys(flow, &functions);
        if findings.is_empty() {
            findings = self.reads_of_own_rows(step, flow).await?;
        }
        if findings.is_empty() {
            findings = divergence::divergent_tables(flow, &functions);
        }
        let known =
            KnownHazards { definitions: definitions(flow), findings: findings.clone(), found_at: Instant::now() };
        self.learned().hazards.insert(flow.root().table.clone(), known);
        Ok(findings)
    }

    /// The same for each block, with no query while the flow is unchanged.
    pub(super) async fn known_replay_hazards(&self, step: &str, flow: &Flow) -> Result<Vec<Finding>, Error> {
        let definitions = definitions(flow);
        let is_current =
            |known: &&KnownHazards| known.found_at.elapsed() < KEPT_FOR && known.definitions == definitions;
        let known =
            self.learned().hazards.get(&flow.root().table).filter(is_current).map(|known| known.findings.clone());
        match known {
            Some(findings) => Ok(findings),
            None => self.replay_hazards(step, flow).await,
        }
    }

    /// The end of the sentence that says why a pipeline halts. Empty if there is no hazard.
    pub(super) async fn why_no_replay(&self, step: &str, flow: &Flow) -> Result<String, Error> {
        let hazards = self.known_replay_hazards(step, flow).await?;
        Ok(hazards.first().map(|hazard| format!("; no window counts here, as {}", hazard.problem)).unwrap_or_default())
    }
}

fn definitions(flow: &Flow) -> Vec<String> {
    let copies = flow.nodes.iter().flat_map(|node| &node.copies);
    let weights = flow.shardings().map(|sharding| format!("{:?}", sharding.weights()));
    copies.flat_map(|copy| [copy.server_version.clone(), copy.create_table_query.clone()]).chain(weights).collect()
}

/// The warning for a set-up that loads rightly as long as nothing is replayed.
pub(super) fn never_replayed(problem: &str, remedy: &str) -> Finding {
    let consequence = "An insert that fails is therefore not replayed, and halts the pipeline unless there is proof";
    Finding::warning(format!("{problem}. {consequence}")).remedy(remedy)
}
