//! The last step of the preflight: checks `start` and `end` against what has been loaded, and stores what they come to.

use std::collections::BTreeMap;

use super::overlap::OverlapCheck;
use super::registration::Registration;
use super::start::{LoadedOffsets, ranges_ahead};
use crate::clickhouse::Finding;
use crate::commit::{Edit, GroupOffset, PartitionId, Position, Snapshot, Step};
use crate::config::{Delivery, Pipeline};
use crate::kafka::Topic;
use crate::pipeline::{Component, Fault, Retry, Services};

pub struct StartCheck<'a> {
    pub services: &'a Services,
    pub pipeline: &'a Pipeline,
    /// For `penstock check`, which stores nothing.
    pub is_dry_run: bool,
    pub topics: BTreeMap<String, Topic>,
    pub committed: BTreeMap<PartitionId, GroupOffset>,
}

impl StartCheck<'_> {
    /// Stores nothing if a finding is a refusal.
    pub async fn run(&self) -> Result<Vec<Finding>, Fault> {
        let registration = Registration::of(self.services, self.pipeline).await?;
        if self.pipeline.delivery == Delivery::AtLeastOnce {
            return self.without_ledger(&registration).await;
        }
        let mut retry = Retry::conflict();
        loop {
            if let Some(findings) = self.with_ledger(&registration).await? {
                return Ok(findings);
            }
            if !retry.wait().await {
                let cause = "the pipeline's row in the ledger keeps changing";
                return Err(Fault::Outage(Component::ClickHouse, cause.into()));
            }
        }
    }

    fn may_store(&self, findings: &[Finding]) -> bool {
        !self.is_dry_run && findings.iter().all(|finding| !finding.refusal)
    }

    async fn without_ledger(&self, registration: &Registration) -> Result<Vec<Finding>, Fault> {
        let (Self { services, pipeline, topics, .. }, mut findings) = (self, Vec::new());
        let stored = services.server.first_starts().get(pipeline).await?;
        let so_far = LoadedOffsets::of_group(topics.clone(), stored.clone(), &self.committed);
        let choice = so_far.choose(services, pipeline, &mut findings).await?;
        let ahead = ranges_ahead(services, pipeline, &so_far, &choice).await?;
        let overlaps =
            OverlapCheck { services, pipeline, registration, view: &Snapshot::default(), ahead }.overlaps().await?;
        // With no ledger to note that loaded offsets may be loaded again, they are judged at the first start alone.
        let overlaps = overlaps.into_iter().filter(|overlap| overlap.loaded_by.is_none() || !so_far.has_run);
        findings.extend(overlaps.filter_map(|overlap| overlap.finding));
        if self.may_store(&findings) {
            let mut first = choice.first_start(services, topics, |_| true).await?;
            // Where the group is now is the best offset to come back to, if `start` was applied before it was stored.
            for (id, committed) in self.committed.iter().filter(|_| stored.is_none() && pipeline.end.is_none()) {
                first.set(id, &topics[&id.topic].id, Position { offset: committed.offset, ..Position::default() });
            }
            if stored.as_ref() != Some(&first) {
                services.server.first_starts().put(pipeline, &first).await?;
            }
        }
        Ok(findings)
    }

    /// `None` if the ledger changed meanwhile.
    async fn with_ledger(&self, registration: &Registration) -> Result<Option<Vec<Finding>>, Fault> {
        let (Self { services, pipeline, topics, .. }, mut findings) = (self, Vec::new());
        let ledger = services.server.ledger(pipeline);
        let mut view = ledger.read().await?;
        let so_far = LoadedOffsets::of_ledger(topics.clone(), &view).or_marked(&self.committed);
        let choice = so_far.choose(services, pipeline, &mut findings).await?;
        let ahead = ranges_ahead(services, pipeline, &so_far, &choice).await?;
        let candidate = OverlapCheck { services, pipeline, registration, view: &view, ahead };
        let overlaps = candidate.overlaps().await?;
        findings.extend(overlaps.iter().filter_map(|overlap| overlap.finding.clone()));
        if !self.may_store(&findings) {
            return Ok(Some(findings));
        }

        let is_unplaced = |id: &PartitionId| view.row(id).is_none_or(|row| !row.is_placed());
        let first_start = choice.first_start(services, topics, is_unplaced).await?;
        let mut edit = Edit::new(&view, fastrand::u64(1..));
        let row = edit.pipeline();
        row.first_start = Some(first_start);
        row.registration = Some(registration.starting(&view).to_json());
        // Those rows were found to be gone. Later, this pipeline's own would be taken for them.
        row.allowed_overlaps.extend(overlaps.into_iter().filter_map(|overlap| overlap.loaded_by));
        let (write, ahead) = (edit.finish(), candidate.ahead);
        if !ledger.write(&write, Step::Create).await? {
            return Ok(None);
        }

        // Of two that start at once, at least one sees the other now.
        view.apply(&write);
        let overlaps = OverlapCheck { services, pipeline, registration, view: &view, ahead }.overlaps().await?;
        findings.extend(overlaps.into_iter().filter_map(|overlap| overlap.finding).filter(|found| found.refusal));
        if !self.may_store(&findings) {
            let mut edit = Edit::new(&view, fastrand::u64(1..));
            edit.pipeline().registration = Some(registration.to_json());
            ledger.write(&edit.finish(), Step::Create).await?;
        }
        Ok(Some(findings))
    }
}
