//! Where logs start and end, and the offset of a time.

use std::collections::{BTreeMap, BTreeSet};

use super::{timeout, topics};
use crate::commit::PartitionId;
use crate::kafka::Error;
use crate::kafka::client::Client;
use crate::kafka::ffi::{Entry, List, admin};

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

#[derive(Default)]
pub struct Offsets {
    pub found: BTreeMap<PartitionId, i64>,
    /// Why some partition is left out.
    failure: Option<Error>,
}

impl Offsets {
    pub fn complete(self) -> Result<BTreeMap<PartitionId, i64>, Error> {
        self.failure.map_or(Ok(self.found), Err)
    }
}

pub fn offsets(client: &Client, partitions: &BTreeSet<PartitionId>, at: At) -> Result<Offsets, Error> {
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
    let request = admin::list_offsets(client.handle(), &List::of(partitions, query)?, stable, timeout::longest(client));
    let mut offsets = Offsets::default();
    for Entry { partition, offset, error, .. } in timeout::wait_for(client, "list Kafka's offsets", &request)? {
        match error {
            Some(code) => offsets.failure = Some(Error::from_code(&format!("list the offsets of {partition}"), code)),
            // Only a time may match no offset.
            None if offset >= 0 || query >= 0 => drop(offsets.found.insert(partition, offset)),
            None => {}
        }
    }
    let mut stale_topics = BTreeSet::new();
    for partition in partitions.iter().filter(|partition| !offsets.found.contains_key(partition)) {
        offsets.failure.get_or_insert(Error::outage(format!("cannot list the offsets of {partition}: no answer")));
        stale_topics.insert(&partition.topic);
    }
    // For the next question: the cache of leaders may predate an election, or a new partition.
    stale_topics.into_iter().try_for_each(|topic| topics::list_names(client, Some(topic)).map(drop))?;
    Ok(offsets)
}
