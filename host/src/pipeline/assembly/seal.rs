//! Turns a block's chunks into its bytes, and makes sure of all that must hold before it is offered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;

use super::builder::BlockChunks;
use super::encoded::EncodedBlock;
use crate::block::Block;
use crate::commit::{DraftBody, Range, Share, Tally};
use crate::config::Delivery;
use crate::pipeline::active_faults::Activity;
use crate::pipeline::context::Context;
use crate::pipeline::fault::Fault;
use crate::pipeline::transform::{ReplayInputs, Version};
use crate::resources::run_blocking;
use crate::telemetry::Stage;

pub struct SealedBlock {
    pub encoded: EncodedBlock,
    pub recipe: String,
    pub first_reason: Option<String>,
    pub shares: Vec<Share>,
    /// Empty for `delivery: at-least-once`.
    pub metadata: BlockMetadata,
}

/// What the ledger needs to know of a block.
pub struct BlockMetadata {
    /// The digest of its stored replay inputs.
    pub notes: Option<String>,
    pub bodies: Vec<DraftBody>,
    pub surveyed_at: Instant,
    topic_ids: BTreeMap<String, String>,
}

pub enum SealOutcome {
    Done(Box<SealedBlock>),
    /// The tables' columns have changed, so the block is void.
    Outdated(Arc<Version>),
}

/// Waits out outages.
pub async fn seal(context: Context, chunks: BlockChunks, mut inputs: ReplayInputs) -> SealOutcome {
    let version = chunks.values().flatten().next().expect("a block has a chunk").version.clone();
    let (mut shares, mut pieces) = (Vec::new(), Vec::new());
    let (mut tally, mut first_reason, mut newest_timestamps) = (Tally::default(), None, BTreeMap::new());
    for (partition, chunks) in chunks {
        let range = Range { partition, start: chunks[0].range.start, end: chunks[0].range.start };
        let mut share = Share { range, reading: chunks[0].reading, leader_epoch: None, topic_id: String::new() };
        for chunk in chunks {
            assert_eq!(chunk.range.start, share.range.end, "the chunks of one reading follow each other");
            share.range.end = chunk.range.end;
            share.leader_epoch = chunk.leader_epoch.or(share.leader_epoch);
            tally.records += chunk.records;
            tally.rejected += chunk.piece.rejected();
            first_reason = first_reason.or_else(|| chunk.piece.first_reason().map(str::to_owned));
            newest_timestamps.extend(chunk.newest_timestamp.map(|newest| (chunk.range.partition.clone(), newest)));
            inputs.add(&chunk.range, chunk.inputs);
            pieces.push(chunk.piece);
        }
        shares.push(share);
    }

    let (encoder, budget, began) = (version.encoder.clone(), context.budget.clone(), Instant::now());
    let block = run_blocking(move || encoder.block(pieces, &budget)).await;
    context.stats.time(Stage::Encode, began.elapsed());

    let attempt = || async {
        tokio::try_join!(newer_version(&context, &version), metadata(&context, &version, &block, &inputs, &shares))
    };
    let (newer, metadata) = context.faults.retry(Activity::Seal, attempt).await;
    if let Some(new) = newer {
        return SealOutcome::Outdated(new);
    }
    for share in &mut shares {
        // A topic that is gone has no id, which no row of the ledger matches.
        share.topic_id = metadata.topic_ids.get(&share.range.partition.topic).cloned().unwrap_or_default();
    }
    let encoded = EncodedBlock { block, encoder: version.encoder.clone(), tally, newest_timestamps };
    SealOutcome::Done(Box::new(SealedBlock {
        encoded,
        recipe: version.recipe_digest.clone(),
        first_reason,
        shares,
        metadata,
    }))
}

async fn newer_version(context: &Context, version: &Version) -> Result<Option<Arc<Version>>, Fault> {
    let tables = context.services.server.catalog().tables(&version.pipeline.tables).await?;
    if tables == version.recipe.tables {
        return Ok(None);
    }
    version.with_tables(&context.services, tables).await.map(Some)
}

async fn metadata(
    context: &Context,
    version: &Version,
    block: &Block,
    inputs: &ReplayInputs,
    shares: &[Share],
) -> Result<BlockMetadata, Fault> {
    let services = &context.services;
    if version.pipeline.delivery == Delivery::AtLeastOnce {
        return Ok(BlockMetadata {
            notes: None,
            bodies: Vec::new(),
            surveyed_at: Instant::now(),
            topic_ids: BTreeMap::new(),
        });
    }
    let topics: BTreeSet<_> = shares.iter().map(|share| share.range.partition.topic.clone()).collect();
    let topics = Vec::from_iter(topics);
    let survey = block.bodies().iter().map(|body| async move {
        let baseline = services.server.baselines().take(&body.table.name).await?;
        Ok::<_, Fault>(DraftBody { name: body.name.clone(), rows: body.rows, baseline })
    });
    let ((), notes, bodies, topics) =
        tokio::try_join!(version.store(services), inputs.store(&services.server), try_join_all(survey), async {
            Ok(services.cluster.topics(&topics).await?)
        })?;
    let topic_ids = topics.into_iter().map(|(name, topic)| (name, topic.id)).collect();
    // Taken late, so that a deadline reckoned from it is early.
    Ok(BlockMetadata { notes, bodies, surveyed_at: Instant::now(), topic_ids })
}
