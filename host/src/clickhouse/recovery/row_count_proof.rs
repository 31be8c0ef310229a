//! Proof of what a pending block's insert did, by counting the rows that carry its offsets.
//!
//! Each table that keeps rows says which records it has. There is proof only if all can say.

use std::collections::BTreeMap;

use super::expiry::ttl_may_have_touched;
use super::row_counter::{Found, PendingBody, RowCounter, TIME_LIMIT, absent_records};
use crate::clickhouse::catalog::{Node, Replication};
use crate::clickhouse::client::{Error, code};
use crate::commit::{Baseline, PartitionId, Proof, ProofRequest, Records};
use crate::sql::quote_text;

/// Without `_topic`, a count also looks this far past each range, where only another topic's rows can be.
const OVERSHOOT: i64 = 1000;

pub struct RowCountProof<'a> {
    pub counter: &'a RowCounter<'a>,
    pub request: &'a ProofRequest,
    pub pending: &'a PendingBody<'a>,
}

/// The records that a table lacks, or why that cannot be known.
type Verdict = Result<Records, String>;

impl RowCountProof<'_> {
    /// `now` must count the parts that were written and are gone again, or a table would pass for untouched.
    pub async fn take(&self, now: &Baseline) -> Result<Proof, Error> {
        let RowCounter { graph, table, .. } = self.counter;
        if let Some(why) = self.counter.obstacle(self.pending.ledger).await? {
            return Ok(Proof::None(why));
        }
        let (mut missing, mut counted) = (Vec::new(), 0);
        for node in graph.stores() {
            let verdict = match self.counter.why_uncountable(node) {
                None => {
                    counted += 1;
                    self.count(node, now).await?
                }
                Some(_) if node.parent.is_some() && self.is_untouched(node, now) => Ok(self.all_records()),
                Some(why) => Err(why),
            };
            match verdict {
                Ok(records) => missing.push((node, Some(records))),
                Err(why) => return Ok(Proof::None(why)),
            }
        }
        Ok(match missing.iter().find(|(_, records)| *records != missing[0].1) {
            _ if counted == 0 => {
                Proof::None(format!("no table that {} fills has rows that can be counted", table.name))
            }
            Some((other, _)) if counted < missing.len() => {
                let (first, other) = (&missing[0].0.table, &other.table);
                Proof::None(format!("{first} and {other} do not have the same records of the block"))
            }
            _ => self.counter.agree_or_fill(&missing),
        })
    }

    fn all_records(&self) -> Records {
        let offsets = |(id, rows): (&PartitionId, &Vec<(i64, u32)>)| {
            (id.clone(), rows.iter().map(|&(offset, _)| offset).collect())
        };
        self.pending.expected.iter().filter(|(_, rows)| !rows.is_empty()).map(offsets).collect()
    }

    /// The replicas of a shared table lag in the parts that they list.
    fn is_untouched(&self, node: &Node, now: &Baseline) -> bool {
        node.described().replication() != Replication::Shared
            && node.copies.iter().all(|copy| self.request.then.is_untouched(now, &node.store_name(copy.shard)))
    }

    async fn count(&self, node: &Node, now: &Baseline) -> Result<Verdict, Error> {
        let table = &node.table;
        let (scope, overshoot) = match self.counter.is_dead_letters() {
            true => (format!("token = {}", quote_text(&self.request.token)), 0),
            false => ("1".to_owned(), if self.counter.fills("_topic") { 0 } else { OVERSHOOT }),
        };
        let found = match self.counter.find(node, &scope, overshoot).await {
            Err(error) if error.code() == Some(code::TIMEOUT_EXCEEDED) => {
                return Ok(Err(format!("counting the rows of {table} took over {} s", TIME_LIMIT.as_secs())));
            }
            found => found?,
        };
        let missing = match self.compare(node, &found) {
            Ok(missing) if !missing.is_empty() => missing,
            verdict => return Ok(verdict),
        };
        if !self.request.then.has_layout_of(now) {
            return Ok(Err(format!("{table} lacks records of the block, which may be in the table that it replaced")));
        }
        // Looked at after the count, so that it covers all that could have changed the count.
        Ok(match self.why_rows_vanish(node).await? {
            Some(why) if !(missing == self.all_records() && self.is_untouched(node, now)) => {
                Err(format!("{table} lacks records of the block, but {why}"))
            }
            _ => Ok(missing),
        })
    }

    fn compare(&self, node: &Node, found: &Found) -> Verdict {
        let table = &node.table;
        let missing = absent_records(self.pending.expected, found, |count, wanted| count == wanted)
            .map_err(|(record, count, wanted)| format!("{table} has {count} rows of {record}, not {wanted} or none"))?;
        let records = || self.pending.expected.values().flatten();
        let matched = records().count() - missing.values().map(Vec::len).sum::<usize>();
        let rows: u64 = records().map(|&(_, rows)| u64::from(rows)).sum();
        // A block that has shrunk, or that has two bodies of dead letters, accounts for other rows in its ranges.
        let has_others = found.values().map(BTreeMap::len).sum::<usize>() > matched;
        if has_others && rows == self.request.rows && !self.counter.is_dead_letters() {
            return Err(format!("{table} has rows with these offsets, or later ones, that the block does not have"));
        }
        Ok(missing)
    }

    /// Why a record that has no row may have landed all the same.
    async fn why_rows_vanish(&self, node: &Node) -> Result<Option<&'static str>, Error> {
        let then = &self.request.then;
        if self.counter.engine_removes_rows(node) {
            return Ok(Some("its engine removes rows"));
        }
        if ttl_may_have_touched(self.counter, node, self.pending.body, then).await? {
            return Ok(Some("a TTL may have removed them"));
        }
        let stores = node.copies.iter().filter_map(|copy| then.store(&node.store_name(copy.shard)));
        let written = stores.map(|store| store.parts_written).min();
        let first_new_part = written.filter(|_| !node.described().is_replicated()).unwrap_or(0);
        self.counter.history(node, then.server_time).why_deleted(first_new_part, false).await
    }
}
