//! How far each replica of a table is, and reading from one that has caught up.
//!
//! `SYSTEM SYNC REPLICA ON CLUSTER` will not do: it waits for every replica, also one that lags or is gone, and holds up
//! the cluster's DDL meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::clusters::Clusters;
use super::{Description, Location, Node, Replication, SERVER_RUN};
use crate::clickhouse::client::{Client, Error, Request, unless_refused};
use crate::commit::ReplicatedState;
use crate::sql::{is_table, quote_texts};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A replica that answered, and that has its session with Keeper.
#[derive(Deserialize)]
struct Replica {
    server_run: String,
    server_id: String,
    server_time: u64,
    keeper_path: String,
    replica_name: String,
    replica_is_active: BTreeMap<String, u8>,
    lost_part_count: u64,
    log_pointer: u64,
    log_max_index: u64,
    parts_to_check: u64,
    absolute_delay: u64,
    /// The parts that it has yet to fetch: each replica that they come from, and the time of the oldest.
    fetches: Vec<(String, u64)>,
}

impl Replica {
    fn active(&self) -> impl Iterator<Item = &String> {
        self.replica_is_active.iter().filter(|(_, is_active)| **is_active > 0).map(|(name, _)| name)
    }

    /// A part that it found broken comes from no replica in particular.
    fn delay(&self) -> Option<u64> {
        let is_offered = self.fetches.iter().all(|(source, _)| self.active().any(|name| name == source));
        let oldest = self.fetches.iter().map(|&(_, at)| self.server_time.saturating_sub(at)).max();
        (is_offered && self.parts_to_check == 0).then(|| oldest.unwrap_or(0).max(self.absolute_delay))
    }
}

/// Without its failed quorums.
fn state_of(replicas: &[Replica]) -> ReplicatedState {
    ReplicatedState {
        lost_parts: replicas.iter().map(|replica| replica.lost_part_count).max().unwrap_or(0),
        replicas: replicas[0].replica_is_active.keys().cloned().collect(),
        active: replicas[0].active().cloned().collect(),
        server_ids: replicas.iter().map(|replica| (replica.replica_name.clone(), replica.server_id.clone())).collect(),
        failed_quorums: BTreeMap::new(),
        delays: replicas.iter().map(|replica| (replica.replica_name.clone(), replica.delay())).collect(),
    }
}

/// How many replicas of each shard must have caught up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequiredReplicas {
    One,
    /// Or the only one that is in sync. A part that one replica has can still be given up, if its quorum fails.
    Two,
}

pub struct Replicas<'a> {
    pub(super) client: &'a Client,
    pub(super) clusters: &'a Clusters,
}

impl Replicas<'_> {
    /// The servers that hold the node's replicas.
    pub async fn location(&self, node: &Node) -> Result<Location, Error> {
        if !node.has_other_replicas() {
            return Ok(node.location.clone());
        }
        self.clusters.peers(&node.table.database).await?.map(Location::Cluster).ok_or_else(|| {
            Error::Unusable(format!("the other replicas of {} cannot be asked: set clickhouse.cluster", node.table))
        })
    }

    /// For each shard. None is empty.
    async fn replicas_of(&self, step: &str, node: &Node) -> Result<BTreeMap<u32, Vec<Replica>>, Error> {
        let is_table = is_table(&node.table);
        let select = format!(
            "SELECT {SERVER_RUN} AS server_run, toString(serverUUID()) AS server_id, \
             toUnixTimestamp(now()) AS server_time, zookeeper_path AS keeper_path, replica_name, replica_is_active, \
             lost_part_count, log_pointer, log_max_index, parts_to_check, absolute_delay, \
             (SELECT groupArray((source_replica, oldest)) FROM (SELECT source_replica, \
             min(toUnixTimestamp(create_time)) AS oldest FROM system.replication_queue WHERE {is_table} \
             AND type IN ('GET_PART', 'ATTACH_PART') GROUP BY source_replica)) AS fetches FROM system.replicas \
             WHERE {is_table} AND NOT is_readonly AND NOT is_session_expired AND zookeeper_exception = ''"
        );
        let request = self.location(node).await?.request(step, &select);
        let mut all: Vec<Replica> = self.client.rows(request).await?;
        let of_shard = |copies: &[Description]| {
            let (shard, path) = (copies[0].shard, &copies[0].storage.keeper_path);
            let replicas: Vec<_> = all.extract_if(.., |replica| replica.keeper_path == *path).collect();
            match replicas.is_empty() {
                true => Err(Error::Unavailable(format!("no replica of {} has Keeper", node.store_name(shard)))),
                false => Ok((shard, replicas)),
            }
        };
        node.shards().map(of_shard).collect()
    }

    /// For each shard, with the latest time that a replica showed.
    pub async fn states(&self, step: &str, node: &Node) -> Result<(BTreeMap<u32, ReplicatedState>, u64), Error> {
        let shards = self.replicas_of(step, node).await?;
        let failed = self.failed_quorums(step, node).await?;
        let state = |(&shard, replicas): (&u32, &Vec<Replica>)| {
            let failed = |it: &Replica| Some((it.replica_name.clone(), *failed.get(&it.server_run)?));
            let failed_quorums = replicas.iter().filter_map(failed).collect();
            (shard, ReplicatedState { failed_quorums, ..state_of(replicas) })
        };
        let server_time = shards.values().flatten().map(|replica| replica.server_time).max().unwrap_or(0);
        Ok((shards.iter().map(state).collect(), server_time))
    }

    /// By the run of each server.
    async fn failed_quorums(&self, step: &str, node: &Node) -> Result<BTreeMap<String, u64>, Error> {
        let select = format!(
            "SELECT {SERVER_RUN} AS server_run, count() FROM system.detached_parts WHERE {} AND reason = 'noquorum'",
            is_table(&node.table)
        );
        let request = self.location(node).await?.request(step, &select);
        let counts: Vec<(u32, String, u64)> = unless_refused(self.client.arrays(request).await)?;
        Ok(counts.into_iter().map(|(_, server_run, count)| (server_run, count)).collect())
    }

    /// Waits until enough replicas of each shard have all the parts that it has now. Gives the run of one for each.
    pub async fn caught_up(
        &self,
        step: &str,
        node: &Node,
        wanted: RequiredReplicas,
    ) -> Result<BTreeSet<String>, Error> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
        let mut shards = self.replicas_of(step, node).await?;
        let latest = |replicas: &[Replica], of: fn(&Replica) -> u64| replicas.iter().map(of).max().unwrap_or(0);
        let goal = |it: &[Replica]| (latest(it, |it| it.log_max_index), latest(it, |it| it.server_time));
        let goals: BTreeMap<_, _> = shards.iter().map(|(&shard, replicas)| (shard, goal(replicas))).collect();
        let (mut has_read_log, mut chosen) = (BTreeSet::new(), BTreeMap::new());
        loop {
            // Its queue is looked at only afterwards, as one query does not read both at one moment.
            for (shard, replicas) in &shards {
                let has_read = |it: &&Replica| it.log_pointer > goals[shard].0 || it.log_max_index == 0;
                has_read_log.extend(replicas.iter().filter(has_read).map(|it| it.server_run.clone()));
            }
            shards = self.replicas_of(step, node).await?;
            for (shard, replicas) in &shards {
                let has_all = |it: &&Replica| {
                    let has_fetched = it.delay().is_some() && it.fetches.iter().all(|&(_, at)| at > goals[shard].1);
                    has_fetched && has_read_log.contains(&it.server_run)
                };
                let most = if wanted == RequiredReplicas::Two { 2 } else { 1 };
                let needed = state_of(replicas).in_sync().count().clamp(1, most);
                if let Some(replica) = replicas.iter().filter(has_all).nth(needed - 1) {
                    chosen.insert(*shard, replica.server_run.clone());
                }
            }
            match goals.keys().find(|shard| !chosen.contains_key(shard)) {
                None => return Ok(chosen.into_values().collect()),
                Some(&shard) if began.elapsed() > CATCH_UP_TIMEOUT => {
                    return Err(replicas_behind(&node.store_name(shard)));
                }
                Some(_) => tokio::time::sleep(pause).await,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Runs a query on one server of each shard that has all of the shard's rows, and gives the rows as tuples.
    /// `select` is given a condition for its `WHERE`, which spares the other servers the work.
    pub async fn read_caught_up<Row: DeserializeOwned>(
        &self,
        step: &str,
        node: &Node,
        wanted: RequiredReplicas,
        select: impl FnOnce(&str) -> String,
        adjust: impl FnOnce(Request) -> Request,
    ) -> Result<Vec<Row>, Error> {
        let (location, mut runs) = match node.described().replication() {
            Replication::Shared => {
                let request = Request::new(step, select("1")).set("select_sequential_consistency", 1);
                return self.client.arrays(adjust(request)).await;
            }
            Replication::Replicated => (self.location(node).await?, self.caught_up(step, node, wanted).await?),
            Replication::None => (node.location.clone(), node.shards().map(|it| it[0].server_run.clone()).collect()),
        };
        let rows = select(&format!("{SERVER_RUN} IN ({})", quote_texts(&runs)));
        let select = format!("SELECT {SERVER_RUN} AS server_run, groupArray(tuple(*)) AS found FROM ({rows})");
        let request = adjust(location.request(step, &select));
        let mut answers: Vec<(u32, String, Vec<Row>)> = self.client.arrays(request).await?;
        answers.retain(|(_, server_run, _)| runs.remove(server_run));
        if !runs.is_empty() {
            return Err(Error::Unavailable(format!("a server of {} went away while it was read", node.table)));
        }
        Ok(answers.into_iter().flat_map(|(_, _, rows)| rows).collect())
    }
}

pub fn replicas_behind(store: &str) -> Error {
    Error::Unavailable(format!(
        "the replicas of {store} lack parts, which system.replication_queue names; if a replica is gone for good, run \
         SYSTEM DROP REPLICA for it"
    ))
}
