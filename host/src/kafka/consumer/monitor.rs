//! Asks the brokers now and then which topics match, and where the logs end. Its failures are what marks an outage:
//! librdkafka also reports dropped connections that it fixes at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::commit::PartitionId;
use crate::kafka::Error;
use crate::kafka::client::{Client, spawn};
use crate::kafka::requests::{At, Subscription, offsets};
use crate::resources::lock;

/// Also the interval while something is wrong.
const STEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TopicStatus {
    /// The topics to subscribe to, if the brokers answered.
    pub topics: Option<BTreeSet<String>>,
    /// Fetches tell these too, but stop while the pipeline is stalled, which is when lag matters.
    pub ends: BTreeMap<PartitionId, i64>,
    pub stable_ends: BTreeMap<PartitionId, i64>,
    pub problem: Option<String>,
}

pub struct TopicMonitor {
    pub statuses: Receiver<TopicStatus>,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    /// The fetcher's, which saves each pipeline a set of threads and connections.
    client: Weak<Client>,
    partitions: BTreeSet<PartitionId>,
}

impl TopicMonitor {
    /// The calling thread is unparked at each status. It must serve the client.
    pub fn start(client: &Arc<Client>, subscription: Subscription, interval: Duration) -> Result<Self, Error> {
        let (sender, statuses) = mpsc::sync_channel(1);
        let shared = Arc::new(Mutex::new(Shared { client: Arc::downgrade(client), partitions: BTreeSet::new() }));
        let (theirs, reader) = (shared.clone(), thread::current());
        spawn("kafka-monitor", move || run(&subscription, interval, &theirs, &sender, &reader))?;
        Ok(Self { statuses, shared })
    }

    pub fn set_client(&self, client: &Arc<Client>) {
        lock(&self.shared).client = Arc::downgrade(client);
    }

    pub fn set_partitions(&self, partitions: &BTreeSet<PartitionId>) {
        lock(&self.shared).partitions.clone_from(partitions);
    }
}

fn run(
    subscription: &Subscription,
    interval: Duration,
    shared: &Arc<Mutex<Shared>>,
    sender: &SyncSender<TopicStatus>,
    reader: &Thread,
) {
    let mut due = Instant::now();
    while Arc::strong_count(shared) > 1 {
        let client = lock(shared).client.upgrade();
        if let Some(client) = client.filter(|client| Instant::now() >= due || client.connection_error().is_some()) {
            let partitions = lock(shared).partitions.clone();
            let status = ask(&client, subscription, partitions);
            due = Instant::now() + if status.problem.is_some() { STEP } else { interval };
            if sender.send(status).is_err() {
                return;
            }
            reader.unpark();
        }
        thread::sleep(STEP.min(interval));
    }
}

fn ask(client: &Client, subscription: &Subscription, mut partitions: BTreeSet<PartitionId>) -> TopicStatus {
    let found = match subscription.resolve(client) {
        Ok(found) => found,
        Err(error) => return TopicStatus { problem: Some(error.to_string()), ..TopicStatus::default() },
    };
    partitions.retain(|id| found.get(&id.topic).is_some_and(|topic| id.partition < topic.partitions));
    TopicStatus {
        ends: offsets(client, &partitions, At::HighWatermark).unwrap_or_default().found,
        stable_ends: offsets(client, &partitions, At::LastStable).unwrap_or_default().found,
        problem: subscription.missing(&found),
        topics: Some(found.into_keys().chain(subscription.names().iter().cloned()).collect()),
    }
}
