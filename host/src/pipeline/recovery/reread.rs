//! Reads records again, outside the consumer group: for a rebuild, an audit or a replay of dead letters.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use crate::block::Recipe;
use crate::clickhouse::DeadLetterKey;
use crate::commit::Range;
use crate::kafka::{Chunk, Chunker, Record};
use crate::pipeline::{Component, Context, Fault};

pub enum Reread<'a> {
    Ranges(Vec<Range>),
    DeadLetters(&'a [DeadLetterKey]),
}

/// Cuts the records by the recipe's rule, and runs the job on several chunks at a time. The results keep their order.
pub async fn reread<T, Job: Future<Output = Result<T, Fault>>>(
    context: &Context,
    recipe: &Recipe,
    records: Reread<'_>,
    mut job: impl FnMut(Chunk) -> Job,
) -> Result<Vec<T>, Fault> {
    let Context { services, budget, .. } = context;
    let (mut reader, stored) = match records {
        Reread::Ranges(ranges) if ranges.is_empty() => return Ok(Vec::new()),
        Reread::Ranges(ranges) => (Some(services.cluster.read(ranges, recipe.chunk, budget.clone())?), Vec::new()),
        Reread::DeadLetters(keys) => (None, dead_letter_chunks(context, recipe, keys).await?),
    };
    let (mut stored, mut running, mut results) = (stored.into_iter(), FuturesOrdered::new(), Vec::new());
    while let Some(chunk) = match &mut reader {
        Some(reader) => reader.next().await?,
        None => stored.next(),
    } {
        running.push_back(job(chunk));
        if running.len() > 2 * services.config.threads {
            results.extend(running.next().await.transpose()?);
        }
    }
    while let Some(result) = running.next().await {
        results.push(result?);
    }
    Ok(results)
}

/// The dead letters as records again, cut by the recipe's rule.
async fn dead_letter_chunks(context: &Context, recipe: &Recipe, keys: &[DeadLetterKey]) -> Result<Vec<Chunk>, Fault> {
    let (mut chunkers, mut chunks) = (BTreeMap::new(), Vec::new());
    let letters = context.services.server.dead_letters().fetch(&recipe.pipeline, keys).await?;
    if let Some(key) = keys.iter().find(|key| !letters.contains_key(key)) {
        let cause = format!("the dead letter of {} offset {} is gone, or this replica lags", key.id(), key.offset);
        return Err(Fault::Outage(Component::ClickHouse, cause));
    }
    for (found, letter) in letters {
        let DeadLetterKey { offset, timestamp, .. } = found;
        let chunker = chunkers
            .entry(found.id())
            .or_insert_with(|| Chunker::new(found.id(), offset, recipe.chunk, context.budget.clone()));
        let record = Record { offset, timestamp, key: letter.key.as_deref(), value: letter.value.as_deref() };
        let headers = letter.headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        chunks.extend(chunker.push(record, headers, None));
    }
    chunks.extend(chunkers.values_mut().filter_map(Chunker::flush));
    Ok(chunks)
}
