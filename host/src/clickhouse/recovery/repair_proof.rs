//! Finds the records whose rows were lost after they had landed.

use super::row_counter::{Found, PendingBody, RowCounter, STEP, absent_records};
use crate::block::dead_letter_table;
use crate::clickhouse::client::Error;
use crate::clickhouse::state::DeadLetters;
use crate::commit::{Proof, Records};
use crate::schema::Table;

/// A table that cannot be counted, or that a person has deleted from, is left as it is: had it shown a sign of
/// loss, the pipeline would have halted.
pub async fn prove_repair(
    counter: &RowCounter<'_>,
    pending: &PendingBody<'_>,
    since: u64,
    has_lost_rows: bool,
) -> Result<Proof, Error> {
    let PendingBody { pipeline, ledger, tables, expected, .. } = *pending;
    if let Some(why) = counter.obstacle(ledger).await? {
        return Ok(if has_lost_rows { Proof::None(why) } else { Proof::Landed });
    }
    let mut missing = Vec::new();
    for node in counter.graph.stores() {
        if counter.why_not_repairable(node).is_some() {
            missing.push((node, None));
            continue;
        }
        let found = counter.find(node, &scope(counter, pipeline), 0).await?;
        // A record that has only some of its rows cannot be made whole.
        let absent = absent_records(expected, &found, |count, wanted| count >= wanted)
            .map_err(|(record, count, wanted)| format!("has {count} of the {wanted} rows of {record}"));
        let is_whole = absent.as_ref().is_ok_and(Records::is_empty);
        let deleted = if is_whole { None } else { counter.history(node, since).why_deleted(0).await? };
        let records = match (absent, deleted) {
            (_, Some(why)) if has_lost_rows => {
                return Ok(Proof::None(format!("{} lacks rows, but {why}", node.table)));
            }
            (_, Some(_)) => None,
            (Ok(records), None) => Some(records),
            (Err(why), None) => return Ok(Proof::None(format!("{} {why}", node.table))),
        };
        missing.push((node, records));
    }
    if missing.iter().any(|(_, records)| records.as_ref().is_some_and(|records| !records.is_empty())) {
        for found in found_elsewhere(counter, pipeline, tables).await? {
            missing.iter_mut().filter_map(|(_, records)| records.as_mut()).for_each(|it| remove(it, &found));
        }
    }
    Ok(counter.agree_or_fill(&missing))
}

/// Several databases may share the dead letters.
fn scope(counter: &RowCounter<'_>, pipeline: &str) -> String {
    if counter.is_dead_letters() { DeadLetters { catalog: counter.catalog }.is_of(pipeline) } else { "1".into() }
}

/// Today's plugin may accept a record that is a dead letter, or reject one that has rows. Each stays what it is.
async fn found_elsewhere(counter: &RowCounter<'_>, pipeline: &str, tables: &[Table]) -> Result<Vec<Found>, Error> {
    let (dead_letters, mut all) = ([dead_letter_table(counter.catalog.dead_letters())], Vec::new());
    let others = if counter.is_dead_letters() { tables } else { &dead_letters };
    for table in others.iter().filter(|table| table.name != counter.table.name) {
        let graph = counter.catalog.graph(STEP, &table.name).await?;
        let other = RowCounter { graph: &graph, table, ..*counter };
        if let Some(node) = graph.stores().find(|node| other.has_offsets() && other.why_uncountable(node).is_none()) {
            all.push(other.find(node, &scope(&other, pipeline), 0).await?);
        }
    }
    Ok(all)
}

fn remove(records: &mut Records, found: &Found) {
    records.retain(|id, offsets| {
        offsets.retain(|offset| found.get(id).is_none_or(|found| !found.contains_key(offset)));
        !offsets.is_empty()
    });
}
