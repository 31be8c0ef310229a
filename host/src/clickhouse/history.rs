//! What people and other writers have done to a table lately.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::baseline::unless_refused;
use super::client::Request;
use super::describe::Replication;
use super::error::code;
use super::flow::{Flow, Node};
use super::sql::{is_table, quote_texts};
use super::{Error, Server};
use crate::block::quote_text;
use crate::commit::{History, ReplicatedState};

/// The statements on a table that the query log shows, on any of its servers.
#[derive(Default, Deserialize)]
pub(super) struct Statements {
    pub async_inserts: u64,
    /// Those that make a table forget the tokens of rows that it keeps.
    pub forgetting: u64,
    /// Those that take parts out of it.
    pub dropping: u64,
}

impl Server {
    /// For each of the node's stores, by name.
    pub(super) async fn history(
        &self,
        step: &str,
        flow: &Flow,
        node: &Node,
        since: u64,
    ) -> Result<Vec<(String, History)>, Error> {
        let statements = match self.statements_since(step, flow, node, since).await? {
            Some(statements) => statements,
            None => Statements { async_inserts: self.all_async_inserts(step, node).await?, ..Statements::default() },
        };
        // While all its replicas are active, a part that one lacks is on its way.
        let is_short = node.copies.iter().any(|copy| copy.storage.active_replicas < copy.storage.replicas);
        let is_short = is_short && node.described().replication() == Replication::Replicated;
        let states = if is_short { self.replicated_states(step, node).await?.0 } else { BTreeMap::new() };
        let of_shard = |shard: u32| History {
            async_inserts: statements.async_inserts,
            forgot_tokens: statements.forgetting > 0,
            lacks_parts: states.get(&shard).is_some_and(ReplicatedState::lacks_parts),
        };
        Ok(node.shards().map(|copies| (node.store_name(copies[0].shard), of_shard(copies[0].shard))).collect())
    }

    /// Into any table, since the servers started: all that they can say without a query log.
    async fn all_async_inserts(&self, step: &str, node: &Node) -> Result<u64, Error> {
        let select = "SELECT value FROM system.events WHERE event = 'AsyncInsertQuery'";
        let request = Request::new(step, self.place_of_replicas(node).await?.select(select));
        let each: Vec<(u32, u64)> =
            unless_refused(self.client.arrays(request.set("skip_unavailable_shards", 1)).await)?;
        Ok(each.into_iter().map(|(_, count)| count).sum())
    }

    /// `None` if the query log cannot be read.
    pub(super) async fn statements_since(
        &self,
        step: &str,
        flow: &Flow,
        node: &Node,
        since: u64,
    ) -> Result<Option<Statements>, Error> {
        let name = quote_text(&node.table.to_string());
        let feeding = quote_texts(flow.ancestors(node).chain([node]).map(|node| node.table.to_string()));
        let says = |pattern: &str| format!("query_kind = 'Alter' AND match(query, {})", quote_text(pattern));
        let forgets = says(r"(?is)\b(attach|replace|fetch)\s+part|deduplication_window");
        let drops = says(r"(?is)\b(drop|detach|replace|move)\s+part");
        // Whether an insert is asynchronous depends on its user's profile too, and one that is not has a part as well.
        let select = format!(
            "SELECT countIf(query_kind = 'Insert' AND Settings['async_insert'] != '0' \
             AND NOT startsWith(log_comment, 'penstock:')) AS async_inserts, \
             countIf(has(tables, {name}) AND {forgets}) AS forgetting, \
             countIf(has(tables, {name}) AND (query_kind = 'Drop' OR {drops})) AS dropping \
             FROM merge('system', '^query_log(_[0-9]+)?$') WHERE event_date >= toDate(toDateTime({since})) - 1 \
             AND event_time >= {since} AND type = 'QueryFinish' AND hasAny(tables, [{feeding}])"
        );
        let request = Request::new(step, self.place_of_replicas(node).await?.select(&select));
        let request = request.set("skip_unavailable_shards", 1).time_limit(Duration::from_secs(60));
        let each = match self.client.rows::<Statements>(request).await {
            Err(error) if error.code() == Some(code::CANNOT_EXTRACT_TABLE_STRUCTURE) => Vec::new(),
            outcome => unless_refused(outcome)?,
        };
        Ok(each.into_iter().reduce(|sum, one| Statements {
            async_inserts: sum.async_inserts + one.async_inserts,
            forgetting: sum.forgetting + one.forgetting,
            dropping: sum.dropping + one.dropping,
        }))
    }

    /// Why rows that the table had at the server's time `since` may have been removed on purpose.
    /// Detached parts count from the number `first_part` on.
    pub(super) async fn why_deleted(
        &self,
        step: &str,
        node: &Node,
        since: u64,
        first_part: u64,
    ) -> Result<Option<&'static str>, Error> {
        let (is_table, place) = (is_table(&node.table), self.place_of_replicas(node).await?);
        let plan = format!(
            "SELECT explain FROM (EXPLAIN optimize = 0, actions = 1 SELECT count() FROM {})",
            super::sql::quote_table(&node.table)
        );
        for (select, why) in [
            (
                format!("SELECT 1 FROM system.mutations WHERE {is_table} AND toUnixTimestamp(create_time) >= {since}"),
                "a mutation may have removed them",
            ),
            (
                format!(
                    "SELECT 1 FROM system.detached_parts WHERE {is_table} AND reason = '' \
                     AND max_block_number >= {first_part} AND toUnixTimestamp(modification_time) >= {since}"
                ),
                "they may be in a detached part",
            ),
            // The plan is read, as the list of policies needs a grant that few users have.
            (format!("SELECT 1 FROM ({plan}) WHERE match(explain, '(?i)row.level')"), "a row policy may hide them"),
        ] {
            let request = Request::new(step, place.select(&select)).set("optimize_trivial_count_query", 0);
            if !self.client.rows::<IgnoredAny>(request.set("skip_unavailable_shards", 1)).await?.is_empty() {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }
}
