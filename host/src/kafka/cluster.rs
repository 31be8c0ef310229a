//! Questions about topics, offsets and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::oneshot;

use super::client::{Client, lock, spawn};
use super::cutter::ChunkRule;
use super::error::Error;
use super::ffi::{self, Entry, List, admin};
use super::options::Role;
use super::ranges::RangeReader;
use super::subscription::Subscription;
use crate::commit::{GroupOffset, PartitionId, Range};
use crate::config::Kafka;
use crate::resources::Budget;

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Earliest,
    HighWatermark,
    LastStable,
    /// The first record at or after this many milliseconds since 1970, or else the last stable offset.
    Time(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: String,
    pub partitions: i32,
}

#[derive(Clone)]
pub struct Cluster {
    kafka: Arc<Kafka>,
    connection: Arc<Mutex<Option<Arc<Client>>>>,
}

impl Cluster {
    /// Connects at the first question.
    pub fn new(kafka: &Kafka) -> Self {
        Self { kafka: Arc::new(kafka.clone()), connection: Arc::default() }
    }

    /// The topics with these names or `^patterns` that exist now. Never from a cache, and never creates one.
    pub async fn topics(&self, subscription: &[String]) -> Result<BTreeMap<String, Topic>, Error> {
        let subscription = Subscription::new(subscription)?;
        self.ask(None, move |client| subscription.resolve(client)).await
    }

    /// Answers for all the partitions, or fails.
    pub async fn offsets(&self, partitions: &[PartitionId], at: At) -> Result<BTreeMap<PartitionId, i64>, Error> {
        let partitions = partitions.iter().cloned().collect();
        self.ask(None, move |client| offsets(client, &partitions, at)?.complete()).await
    }

    /// Leaves out partitions for which the group has no offset.
    pub async fn group_offsets(
        &self,
        group: &str,
        partitions: &[PartitionId],
    ) -> Result<BTreeMap<PartitionId, GroupOffset>, Error> {
        let (group, partitions) = (group.to_owned(), partitions.iter().cloned().collect());
        self.ask(Some(group.clone()), move |client| group_offsets(client, &group, &partitions)).await
    }

    /// Works only while the group has no members.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        offsets: &[(PartitionId, i64)],
        mark: &str,
    ) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        let (group, offsets, mark) = (group.to_owned(), offsets.to_vec(), mark.to_owned());
        self.ask(Some(group.clone()), move |client| {
            let mut list = List::new();
            offsets.iter().try_for_each(|(partition, offset)| list.add(partition, *offset, -1, &mark))?;
            let doing = format!("set the offsets of group `{group}`, which must have no members");
            client.groups.ask(&group, |client| ffi::group::set_offsets(client, &doing, &list))
        })
        .await
    }

    pub async fn group_is_active(&self, group: &str) -> Result<bool, Error> {
        let group = group.to_owned();
        self.ask(Some(group.clone()), move |client| {
            let doing = format!("describe group `{group}`");
            if let Some(has_members) = ffi::group::has_members(client, &doing, &group)? {
                return Ok(has_members);
            }
            // A group is also left out if an ACL hides it, or while it has no coordinator.
            client.groups.ask(&group, |client| ffi::group::offsets(client, &doing, &List::new()))?;
            Ok(ffi::group::has_members(client, &doing, &group)?.unwrap_or(false))
        })
        .await
    }

    /// Reads ranges that the log has, outside any group, and cuts them as they were first cut. Each range's chunks come
    /// in order and cover it exactly. They count against the budget, but never wait for it.
    pub fn read(&self, ranges: Vec<Range>, rule: ChunkRule, budget: Budget) -> Result<RangeReader, Error> {
        RangeReader::new(&self.kafka, ranges, rule, budget)
    }

    /// On a thread of its own, since tokio would wait for one of its blocking threads at exit.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        about_group: Option<String>,
        question: impl Fn(&Client) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (cluster, (sender, answer)) = (self.clone(), oneshot::channel());
        spawn("kafka-request", move || {
            let first_began = Instant::now();
            let answer = loop {
                let answer = cluster.client().and_then(|client| {
                    let began = Instant::now();
                    // librdkafka may keep asking a broker that has gone, after all brokers were down.
                    question(&client).inspect_err(|_| {
                        if began.elapsed() >= admin::PATIENCE {
                            lock(&cluster.connection).take_if(|current| Arc::ptr_eq(current, &client));
                        }
                    })
                });
                // A new cluster makes its coordinators at the first such question, and turns that one away.
                let may_pass = about_group.is_some() && answer.as_ref().is_err_and(Error::is_outage);
                if !may_pass || first_began.elapsed() >= 3 * admin::PATIENCE {
                    break answer;
                }
                std::thread::sleep(admin::PATIENCE / 10);
            };
            drop(sender.send(answer));
        })?;
        answer.await.unwrap_or_else(|_| Err(Error::outage("a request to Kafka ended without an answer")))
    }

    fn client(&self) -> Result<Arc<Client>, Error> {
        let mut connection = lock(&self.connection);
        match &*connection {
            Some(client) => Ok(client.clone()),
            None => Ok(connection.insert(Client::served(&self.kafka, Role::Admin(None))?).clone()),
        }
    }
}

#[derive(Default)]
pub(super) struct Offsets {
    pub found: BTreeMap<PartitionId, i64>,
    /// Why some partition is left out.
    failure: Option<Error>,
}

impl Offsets {
    fn complete(self) -> Result<BTreeMap<PartitionId, i64>, Error> {
        self.failure.map_or(Ok(self.found), Err)
    }
}

pub(super) fn offsets(client: &Client, partitions: &BTreeSet<PartitionId>, at: At) -> Result<Offsets, Error> {
    match at {
        At::Earliest => look_up(client, partitions, EARLIEST, false),
        At::HighWatermark => look_up(client, partitions, LATEST, false),
        At::LastStable => look_up(client, partitions, LATEST, true),
        At::Time(time) => {
            // The end comes first: asked second, it could lie beyond a record that arrived in between.
            let ends = look_up(client, partitions, LATEST, true)?;
            let mut timed = look_up(client, &ends.found.keys().cloned().collect(), time.max(0), true)?;
            for (partition, offset) in timed.found.iter_mut().filter(|(_, offset)| **offset < 0) {
                *offset = ends.found[partition];
            }
            Ok(Offsets { found: timed.found, failure: ends.failure.or(timed.failure) })
        }
    }
}

fn look_up(client: &Client, partitions: &BTreeSet<PartitionId>, query: i64, stable: bool) -> Result<Offsets, Error> {
    if partitions.is_empty() {
        return Ok(Offsets::default());
    }
    let list = List::of(partitions, query)?;
    let ask = || {
        let entries = admin::list_offsets(client, &list, stable)?;
        let mut offsets = Offsets::default();
        for Entry { partition, offset, error, .. } in entries {
            match error {
                Some(code) => {
                    let doing = format!("list the offsets of {partition}");
                    offsets.failure = Some(Error::answer(&doing, code, &code.to_string()));
                }
                // Only a time may match no offset.
                None if offset >= 0 || query >= 0 => drop(offsets.found.insert(partition, offset)),
                None => {}
            }
        }
        if let Some(partition) = partitions.iter().find(|partition| !offsets.found.contains_key(partition)) {
            offsets.failure.get_or_insert(Error::outage(format!("cannot list the offsets of {partition}: no answer")));
        }
        Ok(offsets)
    };
    let first: Offsets = ask()?;
    if first.failure.is_none() {
        return Ok(first);
    }
    // The cache of leaders may predate an election, or a new partition.
    let stale: BTreeSet<_> = partitions.iter().filter(|id| !first.found.contains_key(id)).map(|id| &id.topic).collect();
    stale.into_iter().try_for_each(|topic| admin::topic_names(client, Some(topic)).map(drop))?;
    ask()
}

fn group_offsets(
    client: &Client,
    group: &str,
    partitions: &BTreeSet<PartitionId>,
) -> Result<BTreeMap<PartitionId, GroupOffset>, Error> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let (doing, list) = (format!("read the offsets of group `{group}`"), List::of(partitions, LATEST)?);
    let entries = client.groups.ask(group, |client| ffi::group::offsets(client, &doing, &list))?;
    let committed = entries.into_iter().filter(|entry| entry.offset >= 0);
    Ok(committed
        .map(|entry| (entry.partition, GroupOffset { offset: entry.offset, metadata: entry.metadata }))
        .collect())
}
