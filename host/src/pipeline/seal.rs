//! Turns a block's parts into its bytes, and makes sure of all that must hold before it is offered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;

use super::fault::Fault;
use super::intake::Parts;
use super::notes::Notes;
use super::services::{Context, off_the_workers};
use super::troubles::Work;
use super::version::Version;
use crate::block::{Block, Body, Encoder};
use crate::commit::{DraftBody, PartitionId, Range, Share, Tally};
use crate::config::Delivery;
use crate::schema::Table;
use crate::telemetry::{BlockStats, Stage};

/// A block's bytes, as a host holds them until it is done with the block.
pub struct Cargo {
    pub block: Block,
    pub encoder: Arc<Encoder>,
    pub tally: Tally,
    pub newest_timestamps: BTreeMap<PartitionId, i64>,
}

pub struct Sealed {
    pub cargo: Cargo,
    pub recipe: String,
    pub first_reason: Option<String>,
    pub shares: Vec<Share>,
    /// Empty for `delivery: at-least-once`.
    pub papers: Papers,
}

/// What the ledger needs to know of a block.
pub struct Papers {
    pub notes: Option<String>,
    pub bodies: Vec<DraftBody>,
    pub surveyed_at: Instant,
    topic_ids: BTreeMap<String, String>,
}

pub enum Sealing {
    Done(Box<Sealed>),
    /// The tables' columns have changed, so the block is void.
    Outdated(Arc<Version>),
}

impl Cargo {
    pub fn table(&self, body: &str) -> Result<&Table, Fault> {
        let table = self.encoder.tables().find_map(|(name, table)| (name == body).then_some(table));
        table.ok_or_else(|| Fault::plugin(format!("the pending block's recipe has no table `{body}`")))
    }

    pub fn stats(&self) -> BlockStats {
        let bodies = self.block.bodies();
        BlockStats {
            records: self.tally.records,
            rows: bodies.iter().map(|body| body.rows).sum::<u64>().saturating_sub(self.tally.rejected),
            bytes: bodies.iter().map(Body::size).sum(),
            dead_letters: self.tally.rejected,
        }
    }
}

/// Waits out outages.
pub async fn seal(context: Context, parts: Parts, mut notes: Notes) -> Sealing {
    let version = parts.values().flatten().next().expect("a block has a part").version.clone();
    let (mut shares, mut pieces) = (Vec::new(), Vec::new());
    let (mut tally, mut first_reason, mut newest_timestamps) = (Tally::default(), None, BTreeMap::new());
    for (partition, parts) in parts {
        let range = Range { partition, start: parts[0].range.start, end: parts[0].range.start };
        let mut share = Share { range, reading: parts[0].reading, leader_epoch: None, topic_id: String::new() };
        for part in parts {
            assert_eq!(part.range.start, share.range.end, "the chunks of one reading follow each other");
            share.range.end = part.range.end;
            share.leader_epoch = part.leader_epoch.or(share.leader_epoch);
            tally.records += part.records;
            tally.rejected += part.piece.rejected();
            first_reason = first_reason.or_else(|| part.piece.first_reason().map(str::to_owned));
            newest_timestamps.extend(part.newest_timestamp.map(|newest| (part.range.partition.clone(), newest)));
            notes.add(&part.range, part.remarks);
            pieces.push(part.piece);
        }
        shares.push(share);
    }

    let (encoder, budget, began) = (version.encoder.clone(), context.budget.clone(), Instant::now());
    let block = off_the_workers(move || encoder.block(pieces, &budget)).await;
    context.stats.time(Stage::Encode, began.elapsed());

    let attempt = || async {
        tokio::try_join!(newer_version(&context, &version), papers(&context, &version, &block, &notes, &shares))
    };
    let (newer, papers) = context.troubles.persist(Work::Seal, attempt).await;
    if let Some(new) = newer {
        return Sealing::Outdated(new);
    }
    for share in &mut shares {
        // A topic that is gone has no id, which no row of the ledger matches.
        share.topic_id = papers.topic_ids.get(&share.range.partition.topic).cloned().unwrap_or_default();
    }
    let cargo = Cargo { block, encoder: version.encoder.clone(), tally, newest_timestamps };
    Sealing::Done(Box::new(Sealed { cargo, recipe: version.recipe_digest.clone(), first_reason, shares, papers }))
}

async fn newer_version(context: &Context, version: &Version) -> Result<Option<Arc<Version>>, Fault> {
    let tables = context.services.server.catalog().tables(&version.pipeline.tables).await?;
    if tables == version.recipe.tables {
        return Ok(None);
    }
    version.with_tables(&context.services, tables).await.map(Some)
}

async fn papers(
    context: &Context,
    version: &Version,
    block: &Block,
    notes: &Notes,
    shares: &[Share],
) -> Result<Papers, Fault> {
    let services = &context.services;
    if version.pipeline.delivery == Delivery::AtLeastOnce {
        return Ok(Papers { notes: None, bodies: Vec::new(), surveyed_at: Instant::now(), topic_ids: BTreeMap::new() });
    }
    let topics: BTreeSet<_> = shares.iter().map(|share| share.range.partition.topic.clone()).collect();
    let topics = Vec::from_iter(topics);
    let survey = block.bodies().iter().map(|body| async move {
        let baseline = services.server.baselines().take(&body.table.name).await?;
        Ok::<_, Fault>(DraftBody { name: body.name.clone(), rows: body.rows, baseline })
    });
    let ((), notes, bodies, topics) =
        tokio::try_join!(version.store(services), notes.store(&services.server), try_join_all(survey), async {
            Ok(services.cluster.topics(&topics).await?)
        })?;
    let topic_ids = topics.into_iter().map(|(name, topic)| (name, topic.id)).collect();
    // Taken late, so that a deadline reckoned from it is early.
    Ok(Papers { notes, bodies, surveyed_at: Instant::now(), topic_ids })
}
