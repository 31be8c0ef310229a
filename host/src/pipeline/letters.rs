//! Replays dead letters under the same protocol as records.
//!
//! Replays have a ledger of their own with one partition, whose offsets count their blocks. A block's notes name its
//! letters. They are marked as replayed after it has landed and before it is settled, and the next block's letters
//! are chosen only after that, so each is loaded once.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::delivery::{Courier, Order, Standing};
use super::errand::Errand;
use super::exactly_once::{ExactlyOnce, Origin};
use super::fault::{Fault, Party};
use super::intake::Parts;
use super::notes::Notes;
use super::seal::{Sealed, Sealing, seal};
use super::services::{Context, Services};
use super::version::Version;
use crate::block::Recipe;
use crate::budget::Budget;
use crate::clickhouse::{Ledger, LetterFilter, LetterKey, REPLAY_TOPIC as TOPIC};
use crate::commit::{LogFacts, PartitionId, Probed, Range, Reading, Share};
use crate::config::{Delivery, Pipeline};
use crate::kafka::{Chunk, Chunker, Record};

const MAX_BLOCK_LETTERS: usize = 20_000;
const MAX_BLOCK_BYTES: u64 = 16 << 20;

/// What became of the chosen letters.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Replayed {
    pub replayed: u64,
    pub rows: u64,
    /// They stay as they are.
    pub still_rejected: u64,
    pub first_reason: Option<String>,
    /// They wait for their block to be settled, or were rewound and will be loaded from Kafka.
    pub not_settled: u64,
}

pub fn replay_pipeline(pipeline: &Pipeline) -> Pipeline {
    Pipeline { name: format!("{}/{TOPIC}", pipeline.name), ..pipeline.clone() }
}

pub fn replay_ledger(services: &Services, pipeline: &Pipeline) -> Ledger {
    services.server.ledger(&replay_pipeline(pipeline))
}

fn the_partition() -> PartitionId {
    PartitionId { topic: TOPIC.into(), partition: 0 }
}

pub(super) fn log_facts() -> BTreeMap<PartitionId, LogFacts> {
    let facts = LogFacts {
        topic_id: TOPIC.into(),
        log_start: 0,
        log_end: i64::MAX,
        committed: None,
        probed: Probed::default(),
    };
    BTreeMap::from([(the_partition(), facts)])
}

struct Replay<'a> {
    context: Context,
    version: Arc<Version>,
    filter: &'a LetterFilter,
    /// The last letter that was looked at.
    after: Option<LetterKey>,
    outcome: Replayed,
}

/// `advanced` hears how many more letters have been looked at.
pub async fn replay_letters(
    context: Context,
    pipeline: &Pipeline,
    filter: &LetterFilter,
    advanced: impl Fn(u64),
) -> Result<Replayed> {
    let version = Version::load(&context.services, pipeline).await?;
    let mut replay = Replay { context: context.clone(), version, filter, after: None, outcome: Replayed::default() };
    if pipeline.delivery == Delivery::AtLeastOnce {
        while let Some((sealed, keys)) = replay.next_block(&advanced).await? {
            for body in sealed.cargo.block.bodies() {
                if let (_, Some(error)) = context.services.server.insert(body, None).await {
                    bail!(error);
                }
            }
            context.services.server.mark_replayed(&pipeline.name, &keys).await?;
            replay.outcome.replayed += keys.len() as u64;
            replay.outcome.rows += sealed.cargo.stats().rows;
        }
        return Ok(replay.outcome);
    }

    let courier = ExactlyOnce::new(context.clone(), &replay_pipeline(pipeline), Origin::DeadLetters);
    let mut errand = Errand::new(&context, courier);
    errand.courier.assigned(vec![the_partition()]);
    let mut seat: Option<(Reading, i64)> = None;
    loop {
        for order in errand.courier.orders() {
            match order {
                // Another run of this command may have been at work, so the letters are chosen anew.
                Order::Start { reading, from, .. } => {
                    (seat, replay.after) = (Some((reading, from)), None);
                    (replay.outcome.still_rejected, replay.outcome.not_settled) = (0, 0);
                }
                Order::Stop(_) => seat = None,
                Order::Progress(offsets, _) => {
                    seat = seat.map(|(reading, next)| (reading, offsets.first().map_or(next, |it| it.1)))
                }
                Order::Settled { stats, .. } => {
                    replay.outcome.replayed += stats.records;
                    replay.outcome.rows += stats.rows;
                }
            }
        }
        if let Standing::Halted(halt) = errand.courier.standing() {
            let remedy = halt.remedy(&context.services.config.path.display().to_string(), &pipeline.name);
            bail!("the replay halted: {halt}; {remedy}, and run this command again");
        }
        let Some((reading, next)) = seat.filter(|_| errand.courier.is_idle()) else {
            errand.advance().await?;
            continue;
        };
        let Some((mut sealed, keys)) = errand.within_patience(replay.next_block(&advanced)).await?? else {
            return Ok(replay.outcome);
        };
        if sealed.cargo.block.bodies().is_empty() {
            // The plugin now skips them, so there is nothing to load twice.
            context.services.server.mark_replayed(&pipeline.name, &keys).await?;
            replay.outcome.replayed += keys.len() as u64;
        } else {
            let range = Range { partition: the_partition(), start: next, end: next + 1 };
            sealed.shares = vec![Share { range, reading, leader_epoch: None, topic_id: TOPIC.into() }];
            errand.courier.offer(*sealed);
        }
    }
}

impl Replay<'_> {
    /// A block of letters that today's plugin accepts and the tables take.
    async fn next_block(&mut self, advanced: &impl Fn(u64)) -> Result<Option<(Box<Sealed>, Vec<LetterKey>)>> {
        while let Some(mut keys) = self.next_keys(advanced).await? {
            let Some(parts) = self.transform(&mut keys).await? else { continue };
            let Sealing::Done(sealed) = seal(self.context.clone(), parts, Notes::of_letters(keys.clone())).await else {
                bail!("the tables' columns changed during the replay; run the command again");
            };
            for body in sealed.cargo.block.bodies() {
                if let Some(cause) = self.context.services.server.rehearse(body).await? {
                    bail!("{} still refuses some of these letters; mend it, or choose others: {cause}", body.name);
                }
            }
            return Ok(Some((sealed, keys)));
        }
        Ok(None)
    }

    async fn next_keys(&mut self, advanced: &impl Fn(u64)) -> Result<Option<Vec<LetterKey>>> {
        let (server, pipeline) = (&self.context.services.server, &self.version.pipeline);
        let page = server.letter_summaries(pipeline, self.filter, self.after.as_ref(), MAX_BLOCK_LETTERS).await?;
        if page.is_empty() {
            return Ok(None);
        }
        let ledger = match pipeline.delivery {
            Delivery::ExactlyOnce => server.ledger(pipeline).read().await?,
            Delivery::AtLeastOnce => Default::default(),
        };
        if ledger.is_paused() {
            bail!("the pipeline is paused, so no further letters are replayed; resume it first");
        }
        let (mut keys, mut bytes) = (Vec::<LetterKey>::new(), 0);
        for letter in page {
            let repeats =
                keys.last().is_some_and(|last| (last.id(), last.offset) == (letter.key.id(), letter.key.offset));
            if repeats || bytes > MAX_BLOCK_BYTES {
                break;
            }
            advanced(1);
            self.after = Some(letter.key.clone());
            if ledger.row(&letter.key.id()).is_some_and(|row| letter.key.offset >= row.next) {
                self.outcome.not_settled += 1;
            } else {
                bytes += letter.bytes;
                keys.push(letter.key);
            }
        }
        Ok(Some(keys))
    }

    /// Takes the rejected letters out of `keys`, and runs the rest again, so that the block is theirs alone.
    async fn transform(&mut self, keys: &mut Vec<LetterKey>) -> Result<Option<Parts>> {
        let Context { services, budget, .. } = &self.context;
        while !keys.is_empty() {
            let (mut parts, mut rejected) = (Parts::new(), Vec::new());
            for chunk in chunks_of(services, &self.version.recipe, keys, budget).await? {
                let part = self.version.clone().transform(&self.context, 0, chunk).await;
                parts.entry(part.range.partition.clone()).or_default().push(part);
            }
            if parts.values().flatten().all(|part| part.piece.rejected() == 0) {
                return Ok(Some(parts).filter(|parts| !parts.is_empty()));
            }
            let reason = parts.values().flatten().find_map(|part| part.piece.first_reason().map(str::to_owned));
            self.outcome.first_reason = self.outcome.first_reason.take().or(reason);
            let encoder = &self.version.encoder;
            let block = encoder.block(parts.into_values().flatten().map(|part| part.piece).collect(), budget);
            let (dead_letters, _) = encoder.tables().last().expect("the dead letters are a table of each block");
            for (id, records) in block.rows_per_record(dead_letters) {
                rejected.extend(records.into_iter().map(|(offset, _)| (id.clone(), offset)));
            }
            self.outcome.still_rejected += rejected.len() as u64;
            keys.retain(|key| rejected.binary_search(&(key.id(), key.offset)).is_err());
        }
        Ok(None)
    }
}

/// The letters as records again, cut by the recipe's rule.
pub(super) async fn chunks_of(
    services: &Services,
    recipe: &Recipe,
    keys: &[LetterKey],
    budget: &Budget,
) -> Result<Vec<Chunk>, Fault> {
    let (mut cutters, mut chunks) = (BTreeMap::new(), Vec::new());
    let letters = services.server.letters(&recipe.pipeline, keys).await?;
    if let Some(key) = keys.iter().find(|key| !letters.contains_key(key)) {
        let cause = format!("the dead letter of {} offset {} is gone, or this replica lags", key.id(), key.offset);
        return Err(Fault::Outage(Party::ClickHouse, cause));
    }
    for (found, letter) in letters {
        let LetterKey { offset, timestamp, .. } = found;
        let chunker =
            cutters.entry(found.id()).or_insert_with(|| Chunker::new(found.id(), offset, recipe.chunk, budget.clone()));
        let record = Record { offset, timestamp, key: letter.key.as_deref(), value: letter.value.as_deref() };
        let headers = letter.headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        chunks.extend(chunker.push(record, headers, None));
    }
    chunks.extend(cutters.values_mut().filter_map(Chunker::flush));
    Ok(chunks)
}

/// Marks the letters of a block that has landed.
pub(super) async fn mark(services: &Services, pipeline: &str, notes: &str) -> Result<(), Fault> {
    let notes = Notes::fetch(&services.server, notes).await?;
    let name = pipeline.strip_suffix(TOPIC).and_then(|name| name.strip_suffix('/')).unwrap_or(pipeline);
    Ok(services.server.mark_replayed(name, &notes.letters).await?)
}
