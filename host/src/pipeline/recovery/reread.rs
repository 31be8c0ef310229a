//! Reads records again, outside the consumer group.

use std::collections::BTreeMap;

use crate::block::Recipe;
use crate::clickhouse::LetterKey;
use crate::kafka::{Chunk, Cutter, Record};
use crate::pipeline::context::Services;
use crate::pipeline::fault::{Component, Fault};
use crate::resources::Budget;

/// The letters as records again, cut by the recipe's rule.
pub async fn dead_letter_chunks(
    services: &Services,
    recipe: &Recipe,
    keys: &[LetterKey],
    budget: &Budget,
) -> Result<Vec<Chunk>, Fault> {
    let (mut cutters, mut chunks) = (BTreeMap::new(), Vec::new());
    let letters = services.server.letters(&recipe.pipeline, keys).await?;
    if let Some(key) = keys.iter().find(|key| !letters.contains_key(key)) {
        let cause = format!("the dead letter of {} offset {} is gone, or this replica lags", key.id(), key.offset);
        return Err(Fault::Outage(Component::ClickHouse, cause));
    }
    for (found, letter) in letters {
        let LetterKey { offset, timestamp, .. } = found;
        let cutter =
            cutters.entry(found.id()).or_insert_with(|| Cutter::new(found.id(), offset, recipe.chunk, budget.clone()));
        let record = Record { offset, timestamp, key: letter.key.as_deref(), value: letter.value.as_deref() };
        let headers = letter.headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        chunks.extend(cutter.push(record, headers, None));
    }
    chunks.extend(cutters.values_mut().filter_map(Cutter::flush));
    Ok(chunks)
}
