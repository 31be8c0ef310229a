//! A pipeline's consumer while it is in its group, and how far each of its partitions is.

use std::collections::BTreeMap;

use tokio::sync::mpsc;
use tracing::info;

use crate::commit::PartitionId;
use crate::config::Pipeline;
use crate::kafka::{self, Consumer, ConsumerEvent};
use crate::pipeline::Context;
use crate::pipeline::preflight::StopCondition;
use crate::resources::memory;
use crate::telemetry::PipelineStats;

pub struct GroupMember {
    pub consumer: Consumer,
    events: mpsc::UnboundedReceiver<ConsumerEvent>,
    /// Absent until the first rebalance.
    assigned: Option<BTreeMap<PartitionId, PartitionProgress>>,
    stats: PipelineStats,
}

#[derive(Default)]
pub struct PartitionProgress {
    pub next: Option<i64>,
    pub log_end: i64,
    pub newest_timestamp: Option<i64>,
    /// Where the pipeline stops. The lag is counted up to there.
    stop_at: Option<i64>,
}

impl GroupMember {
    pub fn join(Context { services, budget, stats, .. }: &Context, pipeline: &Pipeline) -> Result<Self, kafka::Error> {
        let read_ahead = memory::read_ahead(services.config.threads);
        let (consumer, events) = Consumer::join(&services.config.kafka, pipeline, budget.clone(), read_ahead)?;
        Ok(Self { consumer, events, assigned: None, stats: stats.clone() })
    }

    /// Never returns while there is no member.
    pub async fn next_event(member: &mut Option<Self>) -> ConsumerEvent {
        match member {
            Some(member) => {
                member.events.recv().await.unwrap_or_else(|| ConsumerEvent::Failed("the consumer ended".into()))
            }
            None => std::future::pending().await,
        }
    }

    pub fn has_joined(&self) -> bool {
        self.assigned.is_some()
    }

    /// In order.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.assigned.iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    pub fn assign(&mut self, partitions: &[PartitionId], stop_at: Option<&StopCondition>) {
        let assigned = self.assigned.get_or_insert_default();
        for id in partitions {
            let stop_at = stop_at.map(|stop_at| stop_at.end_of(id));
            assigned.insert(id.clone(), PartitionProgress { stop_at, ..PartitionProgress::default() });
        }
        if !partitions.is_empty() {
            info!(added = partitions.len(), owned = assigned.len(), "partitions assigned");
        }
    }

    pub fn revoke(&mut self, partitions: &[PartitionId]) {
        for id in partitions {
            self.assigned.as_mut().map(|assigned| assigned.remove(id));
            self.stats.remove_partition(id);
        }
    }

    pub fn update(&mut self, id: &PartitionId, change: impl FnOnce(&mut PartitionProgress)) {
        let Some(progress) = self.assigned.as_mut().and_then(|assigned| assigned.get_mut(id)) else { return };
        change(progress);
        if let Some(next) = progress.next {
            let end = progress.stop_at.unwrap_or(progress.log_end);
            self.stats.set_partition(id, next, end.max(next), progress.newest_timestamp);
        }
    }
}
