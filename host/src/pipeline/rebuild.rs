//! Builds a pending block again, from Kafka and its own stored recipe.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;

use super::fault::{Fault, Party};
use super::letters::chunks_of;
use super::notes::{Notes, Remarks, Split, fetch_blob, fetch_json};
use super::seal::Cargo;
use super::services::{Services, off_the_workers};
use super::version::load_plugin;
use crate::block::{Block, Encoder, Piece, Recipe};
use crate::budget::Budget;
use crate::commit::{Built, PartitionId, PendingBlock, Plan, Range, Tally, may_be_same_topic};
use crate::kafka::{At, Chunk};
use crate::lookup::Pinned;
use crate::sandbox::{Code, Interrupted, Mode, Plugin};

/// A broker that has just started may not know a topic yet. After this long, the topic counts as deleted.
const MISSING_TOPIC_PATIENCE: Duration = Duration::from_secs(15);

/// All that was stored for one block.
struct Kit {
    recipe: Recipe,
    code: Code,
    /// Loaded with the first chunk's lookups, since every chunk's include what `describe` asked for.
    plugin: OnceLock<Result<Plugin, Fault>>,
    encoder: Arc<Encoder>,
    notes: Notes,
    split: Split,
    budget: Budget,
}

struct Replayed {
    range: Range,
    records: u64,
    /// As first built, and after the split, if there is one.
    piece: Piece,
    split_piece: Option<Piece>,
    diverged: Option<String>,
}

pub async fn rebuild(
    services: &Services,
    budget: &Budget,
    pending: &PendingBlock,
    topic_ids: &BTreeMap<String, String>,
) -> Result<(Cargo, Built), Fault> {
    let kit = Arc::new(Kit::fetch(services, budget, &pending.plan).await?);
    let (mut replayed, gone) = if kit.notes.letters.is_empty() {
        let (ranges, gone) = remaining(services, &pending.ranges, topic_ids).await?;
        let replayed = replay(services, &kit, ranges.clone()).await?;
        if remaining(services, &ranges, topic_ids).await?.0 != ranges {
            return Err(Fault::Outage(Party::Kafka, "the log lost records while a block was read from it".into()));
        }
        (replayed, gone)
    } else {
        let chunks = chunks_of(services, &kit.recipe, &kit.notes.letters, budget).await?;
        let jobs = chunks.into_iter().map(|chunk| (kit.clone(), chunk));
        (try_join_all(jobs.map(|(kit, chunk)| services.work(move || kit.replay(&chunk)))).await?, None)
    };
    replayed.sort_by(|a, b| (&a.range.partition, a.range.start).cmp(&(&b.range.partition, b.range.start)));
    let diverged = replayed.iter().find_map(|chunk| chunk.diverged.clone());
    let tally = Tally {
        records: replayed.iter().map(|chunk| chunk.records).sum(),
        rejected: replayed.iter().map(|chunk| chunk.split_piece.as_ref().unwrap_or(&chunk.piece).rejected()).sum(),
    };
    let plan = pending.plan.clone();
    Ok(off_the_workers(move || {
        let (pieces, split_pieces): (Vec<_>, Vec<_>) =
            replayed.into_iter().map(|chunk| (chunk.piece, chunk.split_piece)).unzip();
        let mut block = kit.encoder.block(pieces, &kit.budget);
        let digest = block.digest().to_owned();
        let gone = gone.or(diverged).or_else(|| unexplained_change(&block, &plan));
        if !kit.split.records.is_empty() {
            block = kit.encoder.block(split_pieces.into_iter().flatten().collect(), &kit.budget);
        }
        let rows = block.bodies().iter().map(|body| (body.name.clone(), body.rows)).collect();
        let cargo = Cargo { block, encoder: kit.encoder.clone(), tally, newest_timestamps: BTreeMap::new() };
        (cargo, Built { digest, rows, gone })
    })
    .await)
}

/// Compaction only takes rows away. After any other change, a record's rows may be in another table than before.
fn unexplained_change(block: &Block, plan: &Plan) -> Option<String> {
    let planned = |name: &str| plan.targets.iter().find(|target| target.body == name).map_or(0, |target| target.rows);
    let none_grew = block.bodies().iter().all(|body| body.rows <= planned(&body.name));
    let shrank = block.bodies().iter().map(|body| body.rows).sum::<u64>()
        < plan.targets.iter().map(|target| target.rows).sum::<u64>();
    let is_explained = block.digest() == plan.digest || (none_grew && shrank);
    (!is_explained).then(|| "the same records now give other rows; a variable in `config` may differ here".into())
}

impl Kit {
    async fn fetch(services: &Services, budget: &Budget, plan: &Plan) -> Result<Self, Fault> {
        let server = &services.server;
        let recipe = Recipe::from_bytes(&fetch_blob(server, &plan.recipe, "recipe").await?).map_err(Fault::plugin)?;
        let (bytes, sandbox) = (fetch_blob(server, &recipe.plugin, "plugin").await?, services.sandbox.clone());
        let code = off_the_workers(move || sandbox.compile(bytes)).await?;
        let notes = match &plan.notes {
            Some(digest) => Notes::fetch(server, digest).await?,
            None => Notes::default(),
        };
        let split = match &plan.split {
            Some(digest) => fetch_json(server, digest, "split").await?,
            None => Split::default(),
        };
        let encoder = Arc::new(Encoder::new(&recipe).map_err(Fault::plugin)?);
        Ok(Self { recipe, code, plugin: OnceLock::new(), encoder, notes, split, budget: budget.clone() })
    }

    fn replay(&self, chunk: &Chunk) -> Result<Replayed, Fault> {
        let Remarks { lookups, host_rejected, cuts } = self.notes.remarks(&chunk.range);
        let lookups = Arc::new(Pinned(lookups));
        let loaded = self.plugin.get_or_init(|| load_plugin(&self.code, &self.recipe, lookups.clone()));
        let plugin = loaded.as_ref().map_err(Fault::clone)?.with_lookups(lookups);
        let (mut output, diverged) = match plugin
            .transform(chunk, Mode::Replay { host_rejected: &host_rejected, cuts: &cuts })
        {
            Err(cause @ Interrupted::Diverged(_)) => (plugin.transform(chunk, Mode::First)?, Some(cause.to_string())),
            other => (other?, None),
        };
        let piece = self.encoder.piece(chunk, &output.rows, &self.budget);
        let split_piece = (!self.split.records.is_empty()).then(|| {
            output.rows.reject(&self.guilty_in(chunk));
            self.encoder.piece(chunk, &output.rows, &self.budget)
        });
        Ok(Replayed { range: chunk.range.clone(), records: chunk.records.len() as u64, piece, split_piece, diverged })
    }

    fn guilty_in(&self, chunk: &Chunk) -> Vec<(u32, String)> {
        let here = self.split.records.iter().filter(|(partition, ..)| *partition == chunk.range.partition);
        let index_of = |offset| chunk.records.offsets.binary_search(offset).ok();
        let mut guilty: Vec<_> =
            here.filter_map(|(_, offset, reason)| Some((index_of(offset)? as u32, reason.clone()))).collect();
        guilty.sort();
        guilty
    }
}

async fn replay(services: &Services, kit: &Arc<Kit>, ranges: Vec<Range>) -> Result<Vec<Replayed>, Fault> {
    if ranges.is_empty() {
        return Ok(Vec::new());
    }
    let mut reader = services.cluster.read(ranges, kit.recipe.chunk, kit.budget.clone())?;
    let (mut running, mut replayed) = (FuturesUnordered::new(), Vec::new());
    while let Some(chunk) = reader.next().await? {
        let kit = kit.clone();
        running.push(services.work(move || kit.replay(&chunk)));
        if running.len() > 2 * services.config.threads {
            replayed.extend(running.next().await.transpose()?);
        }
    }
    while let Some(chunk) = running.next().await {
        replayed.push(chunk?);
    }
    Ok(replayed)
}

/// What Kafka still has of the ranges, and the name of one that it has lost.
async fn remaining(
    services: &Services,
    ranges: &[Range],
    topic_ids: &BTreeMap<String, String>,
) -> Result<(Vec<Range>, Option<String>), Fault> {
    let same_topics = unchanged_topics(services, topic_ids).await?;
    let partitions = ranges.iter().map(|range| range.partition.clone());
    let partitions: Vec<PartitionId> = partitions.filter(|id| same_topics.contains(&id.topic)).collect();
    let starts = services.cluster.offsets(&partitions, At::Earliest).await?;
    let ends = services.cluster.offsets(&partitions, At::HighWatermark).await?;
    let (mut kept, mut gone) = (Vec::new(), None);
    for range in ranges {
        let id = &range.partition;
        if !same_topics.contains(&id.topic) {
            gone = Some(format!("the topic of {range} was deleted"));
            continue;
        }
        let left = Range { partition: id.clone(), start: range.start.max(starts[id]), end: range.end.min(ends[id]) };
        if left != *range {
            gone = Some(format!("Kafka no longer has all of {range}"));
        }
        if left.start < left.end {
            kept.push(left);
        }
    }
    Ok((kept, gone))
}

async fn unchanged_topics(services: &Services, topic_ids: &BTreeMap<String, String>) -> Result<Vec<String>, Fault> {
    let (names, began) = (Vec::from_iter(topic_ids.keys().cloned()), Instant::now());
    loop {
        let mut topics = services.cluster.topics(&names).await?;
        if topics.len() == names.len() || began.elapsed() > MISSING_TOPIC_PATIENCE {
            topics.retain(|name, topic| topic_ids.get(name).is_some_and(|id| may_be_same_topic(id, &topic.id)));
            return Ok(topics.into_keys().collect());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
