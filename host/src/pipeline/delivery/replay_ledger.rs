//! The I/O that is special to the ledger of dead-letter replays, which `commit::RecordSource` explains.

use std::collections::BTreeMap;

use crate::clickhouse::REPLAY_TOPIC;
use crate::commit::{LogFacts, PartitionId, Probed};
use crate::config::Pipeline;
use crate::pipeline::transform::ReplayInputs;
use crate::pipeline::{Fault, Services};

pub fn replay_pipeline(pipeline: &Pipeline) -> Pipeline {
    Pipeline { name: format!("{}/{REPLAY_TOPIC}", pipeline.name), ..pipeline.clone() }
}

pub fn replay_partition() -> PartitionId {
    PartitionId { topic: REPLAY_TOPIC.into(), partition: 0 }
}

pub fn replay_log_facts() -> BTreeMap<PartitionId, LogFacts> {
    let facts = LogFacts {
        topic_id: REPLAY_TOPIC.into(),
        log_start: 0,
        log_end: i64::MAX,
        committed: None,
        probed: Probed::default(),
    };
    BTreeMap::from([(replay_partition(), facts)])
}

/// Marks the dead letters of a block that has landed.
pub async fn mark_replayed(services: &Services, pipeline: &str, notes: &str) -> Result<(), Fault> {
    let inputs = ReplayInputs::fetch(&services.server, notes).await?;
    let name = pipeline.strip_suffix(REPLAY_TOPIC).and_then(|name| name.strip_suffix('/')).unwrap_or(pipeline);
    Ok(services.server.dead_letters().mark_replayed(name, &inputs.dead_letters).await?)
}
