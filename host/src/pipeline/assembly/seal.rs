//! Turns a block's chunks into its bytes, and makes sure of all that must hold before it is offered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;

use super::builder::BlockChunks;
use crate::block::{Block, Body, Encoder};
use crate::commit::{Draft, DraftBody, DraftRange, PartitionId, Range, RejectionCount};
use crate::config::Delivery;
use crate::pipeline::transform::{ReplayInputs, Version};
use crate::pipeline::{Activity, Context, Fault, Services};
use crate::resources::run_blocking;
use crate::schema::Table;
use crate::telemetry::{BlockStats, Stage};

/// A block's bytes, as a host holds them until it is done with the block.
pub struct EncodedBlock {
    pub block: Block,
    pub encoder: Arc<Encoder>,
    pub rejections: RejectionCount,
    pub newest_timestamps: BTreeMap<PartitionId, i64>,
}

impl EncodedBlock {
    pub fn table(&self, body: &str) -> Result<&Table, Fault> {
        let table = self.encoder.tables().find_map(|(name, table)| (name == body).then_some(table));
        table.ok_or_else(|| Fault::plugin(format!("the pending block's recipe has no table `{body}`")))
    }

    pub fn body(&self, name: &str) -> Option<&Body> {
        self.block.bodies().iter().find(|body| body.name == name)
    }

    pub fn stats(&self) -> BlockStats {
        let bodies = self.block.bodies();
        BlockStats {
            records: self.rejections.records,
            rows: bodies.iter().map(|body| body.rows).sum::<u64>().saturating_sub(self.rejections.rejected),
            bytes: bodies.iter().map(Body::size).sum(),
            dead_letters: self.rejections.rejected,
        }
    }
}

pub struct SealedBlock {
    pub encoded: EncodedBlock,
    /// With `delivery: at-least-once` it has no notes, baselines or topic ids.
    pub draft: Draft,
    /// When the baselines were taken. The delivery puts it into the draft, by the protocol's clock.
    pub baselines_at: Instant,
}

pub enum SealOutcome {
    Done(Box<SealedBlock>),
    /// The tables' columns have changed, so the block is void.
    Outdated(Arc<Version>),
}

/// Waits out outages.
pub async fn seal(context: Context, chunks: BlockChunks, mut inputs: ReplayInputs) -> SealOutcome {
    let version = chunks.values().flatten().next().expect("a block has a chunk").version.clone();
    let (mut draft, mut columns, mut newest_timestamps) = (Draft::default(), Vec::new(), BTreeMap::new());
    for (partition, chunks) in chunks {
        let range = Range { partition, start: chunks[0].range.start, end: chunks[0].range.start };
        let mut share = DraftRange { range, reading: chunks[0].reading, leader_epoch: None, topic_id: String::new() };
        for chunk in chunks {
            assert_eq!(chunk.range.start, share.range.end, "the chunks of one reading follow each other");
            share.range.end = chunk.range.end;
            share.leader_epoch = chunk.leader_epoch.or(share.leader_epoch);
            draft.rejections.records += chunk.records;
            draft.rejections.rejected += chunk.columns.rejected();
            draft.first_reason = draft.first_reason.or_else(|| chunk.columns.first_reason().map(str::to_owned));
            newest_timestamps.extend(chunk.newest_timestamp.map(|newest| (chunk.range.partition.clone(), newest)));
            inputs.add(&chunk.range, chunk.inputs);
            columns.push(chunk.columns);
        }
        draft.shares.push(share);
    }

    let (encoder, budget, began) = (version.encoder.clone(), context.budget.clone(), Instant::now());
    let block = run_blocking(move || encoder.block(columns, &budget)).await;
    context.stats.time(Stage::Encode, began.elapsed());

    (draft.recipe, draft.digest) = (version.recipe_digest.clone(), block.digest().to_owned());
    let attempt = || async {
        let draft = complete(&context.services, &version, &block, &inputs, draft.clone());
        tokio::try_join!(newer_version(&context, &version), draft)
    };
    let (newer, (draft, baselines_at)) = context.faults.retry(Activity::Seal, attempt).await;
    if let Some(new) = newer {
        return SealOutcome::Outdated(new);
    }
    let encoded =
        EncodedBlock { block, encoder: version.encoder.clone(), rejections: draft.rejections, newest_timestamps };
    SealOutcome::Done(Box::new(SealedBlock { encoded, draft, baselines_at }))
}

async fn newer_version(context: &Context, version: &Version) -> Result<Option<Arc<Version>>, Fault> {
    let tables = context.services.server.catalog().tables(&version.pipeline.tables).await?;
    if tables == version.recipe.tables {
        return Ok(None);
    }
    version.with_tables(&context.services, tables).await.map(Some)
}

/// Stores what a replay needs, and takes the baselines and the topics' ids.
async fn complete(
    services: &Services,
    version: &Version,
    block: &Block,
    inputs: &ReplayInputs,
    mut draft: Draft,
) -> Result<(Draft, Instant), Fault> {
    if version.pipeline.delivery == Delivery::ExactlyOnce {
        let names = BTreeSet::from_iter(draft.shares.iter().map(|share| share.range.partition.topic.clone()));
        let topics = async { Ok(services.cluster.topics(&Vec::from_iter(names)).await?) };
        let bodies = block.bodies().iter().map(|body| async move {
            let baseline = services.server.baselines().take(&body.table.name).await?;
            Ok::<_, Fault>(DraftBody { name: body.name.clone(), rows: body.rows, baseline })
        });
        let ((), notes, bodies, topics) =
            tokio::try_join!(version.store(services), inputs.store(&services.server), try_join_all(bodies), topics)?;
        (draft.notes, draft.bodies) = (notes, bodies);
        for DraftRange { range, topic_id, .. } in &mut draft.shares {
            // A topic that is gone has no id, which no row of the ledger matches.
            *topic_id = topics.get(&range.partition.topic).map(|topic| topic.id.clone()).unwrap_or_default();
        }
    }
    // Taken late, so that a deadline reckoned from it is early.
    Ok((draft, Instant::now()))
}
