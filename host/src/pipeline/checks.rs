//! The preflight of one pipeline: its tables, its plugin, its topics and its group.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::admission::Admission;
use super::fault::Fault;
use super::goal::Goal;
use super::services::Services;
use super::version::Version;
use crate::clickhouse::{Finding, Ledger};
use crate::commit::{
    AT_LEAST_ONCE_MARK, Edit, GroupOffset, Halt, HaltKind, PartitionId, PipelineRow, Range, Snapshot, Stamped, Step,
    ledger_mark,
};
use crate::config::{Delivery, Pipeline, suggest};
use crate::kafka::{Topic, check_options};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Check,
    Run,
    CatchUp,
}

pub struct Checked {
    pub findings: Vec<Finding>,
    /// Absent if a finding is a refusal.
    pub ready: Option<Ready>,
}

pub struct Ready {
    pub version: Arc<Version>,
    pub goal: Option<Goal>,
}

/// Fails only for an outage.
pub async fn check(services: &Services, pipeline: &Pipeline, purpose: Purpose) -> Result<Checked, Fault> {
    let mut findings = Vec::new();
    let ready = match examine(services, pipeline, purpose, &mut findings).await {
        Ok(ready) => ready,
        Err(Fault::Refusal(_, problem)) => {
            findings.push(Finding { refusal: true, problem, remedy: None });
            None
        }
        Err(outage) => return Err(outage),
    };
    Ok(Checked { ready: ready.filter(|_| findings.iter().all(|finding| !finding.refusal)), findings })
}

async fn examine(
    services: &Services,
    pipeline: &Pipeline,
    purpose: Purpose,
    findings: &mut Vec<Finding>,
) -> Result<Option<Ready>, Fault> {
    if let Err(problem) = check_options(&services.config.kafka) {
        findings.push(Finding { refusal: true, problem, remedy: None });
        return Ok(None);
    }
    findings.extend(services.server.preflight().run(pipeline).await?);
    if findings.iter().any(|finding| finding.refusal) {
        return Ok(None);
    }
    let version = Version::load(services, pipeline).await?;
    let topics = services.cluster.topics(&pipeline.topics).await?;
    // A pipeline that runs for good can wait for its topics.
    let can_wait = purpose == Purpose::Run && pipeline.end.is_none();
    findings.extend(missing_topics(services, pipeline, &topics, can_wait).await?);
    let partitions = partitions_of(&topics);
    let committed = services.cluster.group_offsets(&pipeline.group, &partitions).await?;
    if pipeline.delivery == Delivery::ExactlyOnce {
        // Read second: a host that marked the offsets had written its ledger's id before.
        let ledger = services.server.ledger(pipeline).read().await?;
        if ledger.halt().is_none() && foreign(&committed, ledger.pipeline.as_ref()).is_some() {
            findings.push(second_ledger(services, pipeline));
        }
    }
    let goal = Goal::find(services, pipeline, purpose == Purpose::CatchUp).await?;
    if findings.iter().all(|finding| !finding.refusal) {
        findings.extend(Admission { services, pipeline, purpose, topics, committed }.admit().await?);
    }
    Ok(Some(Ready { version, goal }))
}

pub fn partitions_of(topics: &BTreeMap<String, Topic>) -> Vec<PartitionId> {
    let each = topics.iter().flat_map(|(name, topic)| (0..topic.partitions).map(move |partition| (name, partition)));
    each.map(|(topic, partition)| PartitionId { topic: topic.clone(), partition }).collect()
}

async fn missing_topics(
    services: &Services,
    pipeline: &Pipeline,
    topics: &BTreeMap<String, Topic>,
    can_wait: bool,
) -> Result<Vec<Finding>, Fault> {
    let mut findings = Vec::new();
    for name in pipeline.topics.iter().filter(|name| !name.starts_with('^') && !topics.contains_key(*name)) {
        let all = services.cluster.topics(&["^.*".to_owned()]).await?;
        let names: Vec<_> = all.keys().map(String::as_str).collect();
        let remedy = suggest(name, &names).map_or("create it".into(), |near| format!("did you mean `{near}`?"));
        let problem = format!("the topic `{name}` does not exist");
        findings.push(Finding { refusal: !can_wait, problem, remedy: Some(remedy) });
    }
    if topics.is_empty() && findings.is_empty() {
        let problem = format!("no topic matches {} yet", pipeline.topics.join(", "));
        findings.push(Finding { refusal: false, problem, remedy: None });
    }
    Ok(findings)
}

/// An offset that another ledger committed.
fn foreign(committed: &BTreeMap<PartitionId, GroupOffset>, own: Option<&Stamped<PipelineRow>>) -> Option<Range> {
    let own = own.map(|pipeline| ledger_mark(&pipeline.row.ledger_id));
    let is_foreign = |mark: &str| mark != AT_LEAST_ONCE_MARK && Some(mark) != own.as_deref();
    let (partition, committed) = committed.iter().find(|(_, committed)| committed.mark().is_some_and(is_foreign))?;
    Some(Range { partition: partition.clone(), start: committed.offset, end: committed.offset })
}

fn second_ledger(services: &Services, pipeline: &Pipeline) -> Finding {
    let (group, name, file) = (&pipeline.group, &pipeline.name, services.config.path.display());
    Finding {
        refusal: true,
        problem: format!("the offsets of the group {group} were committed by another ledger"),
        remedy: Some(format!(
            "to load a second ClickHouse, give this pipeline its own `group`; if the ledger was lost, run \
             `penstock rewind {file} --pipeline {name} --to group` to go on from the group's offsets"
        )),
    }
}

/// `row` was read before the offsets are, and the halt requires it, so a rewind that marks them anew is not undone.
pub async fn halt_on_foreign_offsets(
    services: &Services,
    ledger: &Ledger,
    pipeline: &Pipeline,
    row: Option<Stamped<PipelineRow>>,
) -> Result<(), Fault> {
    let partitions = partitions_of(&services.cluster.topics(&pipeline.topics).await?);
    let committed = services.cluster.group_offsets(&pipeline.group, &partitions).await?;
    if let Some(range) = foreign(&committed, row.as_ref()).filter(|_| row.is_some()) {
        let view = Snapshot { pipeline: row, ..Snapshot::default() };
        let mut edit = Edit::new(&view, fastrand::u64(1..));
        let cause = "a host with another ledger is in this `group`";
        edit.pipeline().halt = Some(Halt::new(HaltKind::ForeignOffsets, cause, &[range]));
        ledger.write(&edit.finish(), Step::Halt).await?;
    }
    Ok(())
}
