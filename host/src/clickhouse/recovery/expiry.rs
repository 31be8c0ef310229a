//! Asks the server whether a TTL may have reached a block's rows.

use super::row_counter::{RowCounter, STEP};
use super::row_values::RowValues;
use crate::block::Body;
use crate::clickhouse::catalog::{Location, Node, TtlRule};
use crate::clickhouse::client::{Error, settings};
use crate::clickhouse::insert::{InputQuery, Inserter};
use crate::commit::Baseline;
use crate::sql::quote_text;

const UNEXPIRED: &str = "penstock: no row of the block has expired";
/// How far the clocks of servers may differ.
const CLOCK_SKEW_SECONDS: u64 = 10;
/// A date expires at midnight, and a shard may be in another time zone.
const ZONE_SKEW_SECONDS: u64 = 26 * 3600;

/// Whether a TTL may have removed or rolled up a row that this body gave the table, or cleared a column that names its
/// record. The views on the way must pass each row on. `then` is from before the first sending.
pub async fn ttl_may_have_touched(
    counter: &RowCounter<'_>,
    node: &Node,
    body: Option<&Body>,
    then: &Baseline,
) -> Result<bool, Error> {
    let (RowCounter { catalog, graph, .. }, columns) = (*counter, counter.record_columns());
    let mut rules: Vec<_> = node.copies.iter().flat_map(|copy| copy.ttl_rules(columns)).collect();
    rules.sort();
    rules.dedup();
    if rules.is_empty() {
        return Ok(false);
    }
    // The rows may have met another TTL, or other defaults.
    let is_unaltered =
        |step: &Node| step.copies.iter().all(|copy| then.is_unaltered(&step.store_name(copy.shard), copy.altered_at));
    let Some(body) = body.filter(|_| is_unaltered(node) && graph.ancestors(node).all(is_unaltered)) else {
        return Ok(true);
    };
    let functions = catalog.functions(STEP, graph).await?;
    let (input, earliest) = (InputQuery::new(body), then.server_time.saturating_sub(CLOCK_SKEW_SECONDS));
    let values = RowValues::new(graph, &body.table, &input, &functions, earliest);
    let skew = if node.location == Location::Local { CLOCK_SKEW_SECONDS } else { ZONE_SKEW_SECONDS };
    let is_due = |rule: &TtlRule| {
        // The server keeps the time in 32 bits, so a later one can wrap.
        let (expiry, last) = (values.at_least(node, rule.expiry)?, u32::MAX);
        let condition = rule.condition.and_then(|condition| values.exactly(node, condition));
        Some(format!(
            "(toInt64(toDateTime64({expiry}, 0)) NOT BETWEEN toInt64(now()) + {skew} AND {last} AND ({}))",
            condition.as_deref().unwrap_or("1")
        ))
    };
    let Some(due) = rules.iter().map(is_due).collect::<Option<Vec<_>>>() else { return Ok(true) };
    // An insert returns no rows, and mere success could come from a proxy. So it throws to say that all is well.
    let sql = format!(
        "INSERT INTO FUNCTION null('thrown UInt8') SELECT throwIf(count() = {} AND countIf(penstock_is_due) = 0, {}) \
         FROM ({}) FORMAT {}",
        body.rows,
        quote_text(UNEXPIRED),
        values.select(&format!("ifNull({}, 1)", due.join(" OR ")), "penstock_is_due"),
        input.format,
    );
    let request = Inserter { catalog }.request(STEP, sql, &input).set_all(settings::KEEP_ALL);
    match catalog.client.upload(request, &body.bytes).await {
        Err(error) if error.is_thrown(UNEXPIRED) => Ok(false),
        Err(error @ Error::Exception { .. }) => {
            tracing::warn!("cannot tell whether the block's rows in {} have expired: {error}", node.table);
            Ok(true)
        }
        outcome => outcome.map(|()| true),
    }
}
