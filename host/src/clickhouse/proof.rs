//! Proof of what an insert did, for when its token proves nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::IgnoredAny;

use super::client::Request;
use super::count::Census;
use super::describe::on_every_replica;
use super::error::code;
use super::{Error, Server};
use crate::block::{Body, quote_text};
use crate::commit::{PartitionId, Proof, ProofOrder, SEND_DEADLINE, query_id};
use crate::schema::Table;

pub(super) const STEP: &str = "prove";
/// How far the clocks of replicas may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
/// By default, the server writes its query log out every 7.5 s.
const LOG_DELAY: Duration = Duration::from_secs(10);

/// Spares the replicas a search of their logs several times a second.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(2);

enum Logged {
    Finished,
    /// Why the log shows nothing.
    Not(String),
}

impl Server {
    /// `Ok(None)` if a sending may still run: ask again. `expected` has each record's number of rows.
    pub async fn prove(
        &self,
        order: &ProofOrder,
        table: &Table,
        body: Option<&Body>,
        expected: &BTreeMap<PartitionId, Vec<(i64, u32)>>,
        since_ticket: Duration,
    ) -> Result<Option<Proof>, Error> {
        let id = query_id(&order.token, &order.body);
        let peers = self.peers(&table.name.database).await?;
        let is_flushed = self.flush_query_log().await?;
        let why_not_logged = match self.logged(order, &id, peers.as_deref()).await? {
            Logged::Finished => return Ok(Some(Proof::Landed)),
            Logged::Not(why) => why,
        };
        // A replica reads the ledger through a Keeper that may lag, so only the deadline shuts an old ticket out.
        if peers.is_some() && since_ticket < SEND_DEADLINE + CLOCK_SKEW {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            return Ok(None);
        }
        let flow = self.flow(STEP, &table.name).await?;
        let clusters: BTreeSet<_> =
            flow.shardings().map(|sharding| sharding.cluster.clone()).chain(peers.clone()).collect();
        if self.runs_on(&clusters, std::slice::from_ref(&id), false).await? {
            return Ok(None);
        }
        let census = Census { server: self, flow: &flow, order, table, body, expected };
        Ok(match or_reason(census.take().await)?.unwrap_or_else(Proof::None) {
            Proof::None(_) if !is_flushed && since_ticket < LOG_DELAY => None,
            Proof::None(why) => {
                // A sending may have ended since the first look.
                self.flush_query_log().await?;
                Some(match self.logged(order, &id, peers.as_deref()).await? {
                    Logged::Finished => Proof::Landed,
                    Logged::Not(_) => {
                        Proof::None(format!("{why_not_logged}, and {why}{}", self.why_no_replay(STEP, &flow).await?))
                    }
                })
            }
            proof => Some(proof),
        })
    }

    /// False if the user may not.
    async fn flush_query_log(&self) -> Result<bool, Error> {
        Ok(or_reason(self.client.execute(Request::new(STEP, "SYSTEM FLUSH LOGS query_log")).await)?.is_ok())
    }

    /// A body is one block, so an insert that finishes has taken all of it or, if it was cut off before that, none.
    async fn logged(&self, order: &ProofOrder, id: &str, peers: Option<&str>) -> Result<Logged, Error> {
        // A split adds dead letters under the same query id, and a view's rows could make up the number.
        let dead_letters = self.dead_letters();
        if order.body == dead_letters.to_string() && self.flow(STEP, &dead_letters).await?.nodes.len() > 1 {
            return Ok(Logged::Not(format!("the query log counts the rows of the views of {dead_letters} too")));
        }
        // After an upgrade, the server keeps its old log under a numbered name.
        let here = format!(
            "SELECT 1 FROM merge('system', '^query_log(_[0-9]+)?$') WHERE event_date >= toDate(toDateTime({})) - 1 \
             AND query_id = {} AND type = 'QueryFinish' AND query_kind = 'Insert' AND written_rows >= {} LIMIT 1",
            order.then.server_time,
            quote_text(id),
            order.rows.max(1),
        );
        let sql = peers.map_or_else(|| here.clone(), |cluster| on_every_replica(cluster, &here));
        let request = Request::new(STEP, sql).set("skip_unavailable_shards", 1).time_limit(Duration::from_secs(60));
        Ok(match self.client.rows::<IgnoredAny>(request).await {
            Ok(rows) if rows.is_empty() => Logged::Not("the query log shows no finished insert".into()),
            Ok(_) => Logged::Finished,
            Err(error) if error.is_outage() && error.code() != Some(code::CANNOT_EXTRACT_TABLE_STRUCTURE) => {
                return Err(error);
            }
            Err(error @ Error::Exception { .. }) => Logged::Not(format!("the query log cannot be read ({error})")),
            Err(error) => return Err(error),
        })
    }
}

/// An error that waiting will not mend is a reason why there is no proof.
fn or_reason<T>(outcome: Result<T, Error>) -> Result<Result<T, String>, Error> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.is_outage() || error.is_unsent() => Err(error),
        Err(error) => Ok(Err(format!("the rows cannot be counted ({error})"))),
    }
}
