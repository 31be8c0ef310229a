//! A pipeline's reader: one thread that stays in the group, and fetches the partitions that it is told to.

use std::collections::BTreeMap;
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::client::{Client, lock, spawn};
use super::cutter::{Chunk, ChunkRule};
use super::error::Error;
use super::fetcher::Fetcher;
use super::member::Member;
use super::options::{DEFAULT_REFRESH_MS, REFRESH_INTERVAL, Role, option};
use super::subscription::Subscription;
use super::unreadable::Unreadable;
use super::watcher::Watcher;
use crate::commit::{PartitionId, Reading};
use crate::config::{Kafka, Pipeline};
use crate::resources::Budget;

const IDLE_WAIT: Duration = Duration::from_millis(100);
/// How long records are taken before commands and the group get a turn.
const TURN: Duration = Duration::from_millis(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const LAST_COMMITS_LIMIT: Duration = Duration::from_secs(3);
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Read {
    pub partition: PartitionId,
    pub reading: Reading,
    pub from: i64,
    /// That of the chunk which ended at `from`. With it, a log that has diverged below `from` is noticed.
    pub leader_epoch: Option<i32>,
    pub until: Option<i64>,
    pub rule: ChunkRule,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are chunks")]
pub enum Feed {
    /// Empty when a rebalance gives nothing. Nothing is fetched until [`Consumer::start`].
    Assigned(Vec<PartitionId>),
    /// Or lost. Reading them has stopped.
    Revoked(Vec<PartitionId>),
    /// One reading's chunks are contiguous from `from`. On reaching `until`, the open chunk is flushed.
    Chunk(Reading, Chunk),
    /// Follows the short chunks of a flush.
    Flushed,
    /// Reading has stopped.
    OutOfRange(PartitionId, Reading),
    /// Reading has stopped: records from this offset on are not those that were read.
    Truncated(PartitionId, Reading, i64),
    /// Reading has stopped. Follows the last chunk before that batch.
    Unreadable(Unreadable),
    /// High watermarks, about once a second.
    LogEnds(Vec<(PartitionId, i64)>),
    /// Sent when it begins or changes.
    Trouble(String),
    Recovered,
    /// This consumer is finished. Another may join.
    Failed(String),
}

enum Command {
    Start(Read),
    Stop(PartitionId),
    Flush,
    Commit(Vec<(PartitionId, i64)>, String),
}

/// Dropping it also leaves the group, but does not wait.
pub struct Consumer {
    commands: Sender<Command>,
    thread: Thread,
    left: oneshot::Receiver<()>,
}

impl Consumer {
    /// No records are taken while the budget is spent, or while the chunks that it gave out hold `read_ahead` bytes.
    pub fn join(
        kafka: &Kafka,
        pipeline: &Pipeline,
        budget: Budget,
        read_ahead: u64,
    ) -> Result<(Self, UnboundedReceiver<Feed>), Error> {
        let subscription = Subscription::new(&pipeline.topics)?;
        let client = Arc::new(Client::new(kafka, Role::Follower(&budget, pipeline.block.max_wait))?);
        let member = Client::new(kafka, Role::Member(&pipeline.group))?;
        let refresh = option(kafka, REFRESH_INTERVAL).and_then(|ms| ms.parse().ok()).filter(|&ms| ms > 0);
        let refresh = Duration::from_millis(refresh.unwrap_or(DEFAULT_REFRESH_MS));
        let (commands, inbox) = mpsc::channel();
        let (feed, receiver) = unbounded_channel();
        let (leaving, left) = oneshot::channel();
        let (kafka, group) = (kafka.clone(), pipeline.group.clone());
        let thread = spawn("kafka-consumer", move || {
            let mut member = Member::new(member, group);
            let outcome = Watcher::start(client.clone(), subscription, refresh).and_then(|watcher| {
                let fetcher = Fetcher::new(client.clone(), budget.clone());
                let (member, feed, sight) = (&mut member, &feed, Sight::default());
                let budget = budget.child(read_ahead);
                Driver { kafka: &kafka, client: &client, member, fetcher, watcher, budget, feed, sight }.run(&inbox)
            });
            match outcome {
                Ok(()) => finish_commits(&mut member),
                Err(error) => drop(feed.send(Feed::Failed(error.to_string()))),
            }
            drop(member);
            drop(leaving);
        })?;
        Ok((Self { commands, thread, left }, receiver))
    }

    /// Replaces any earlier reading of the partition. Ignored for a partition that is no longer assigned.
    pub fn start(&self, read: Read) {
        self.send(Command::Start(read));
    }

    pub fn stop(&self, partition: &PartitionId) {
        self.send(Command::Stop(partition.clone()));
    }

    /// Cuts all open chunks short, after advancing over trailing markers and aborted records.
    pub fn flush(&self) {
        self.send(Command::Flush);
    }

    /// Does not wait. Failures are retried for a while, as long as the partition is assigned.
    pub fn commit(&self, offsets: Vec<(PartitionId, i64)>, mark: &str) {
        self.send(Command::Commit(offsets, mark.to_owned()));
    }

    /// Finishes commits and leaves the group, or gives up after a few seconds.
    pub async fn leave(self) {
        drop(self.commands);
        self.thread.unpark();
        drop(tokio::time::timeout(LEAVE_LIMIT, self.left).await);
    }

    fn send(&self, command: Command) {
        // If the thread has ended, the feed says so.
        drop(self.commands.send(command));
        self.thread.unpark();
    }
}

fn finish_commits(member: &mut Member) {
    let deadline = Instant::now() + LAST_COMMITS_LIMIT;
    member.serve();
    while member.is_committing() && Instant::now() < deadline {
        thread::park_timeout(IDLE_WAIT);
        member.serve();
    }
}

struct Driver<'a> {
    kafka: &'a Kafka,
    client: &'a Client,
    member: &'a mut Member,
    fetcher: Fetcher,
    watcher: Watcher,
    /// The share for chunks that have been given out.
    budget: Budget,
    feed: &'a UnboundedSender<Feed>,
    sight: Sight,
}

/// What the watcher last saw, and what trouble was last reported.
#[derive(Default)]
struct Sight {
    ends: BTreeMap<PartitionId, i64>,
    stable_ends: BTreeMap<PartitionId, i64>,
    trouble: Option<String>,
    reported: Option<String>,
}

impl Driver<'_> {
    fn run(mut self, inbox: &Receiver<Command>) -> Result<(), Error> {
        let mut next_report = Instant::now();
        loop {
            self.client.serve();
            self.follow_watcher()?;
            loop {
                match inbox.try_recv() {
                    Ok(command) => self.obey(command),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.follow_group()?;
            let busy = self.fetch();
            if Instant::now() >= next_report {
                next_report = Instant::now() + REPORT_INTERVAL;
                self.report();
                let stable_end = |partition: &PartitionId| self.sight.stable_ends.get(partition).copied();
                self.fetcher.widen_if_starved(stable_end);
                self.fetcher.wait_longer_if_stuck(stable_end);
            }
            if !busy {
                thread::park_timeout(IDLE_WAIT);
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start(read) if self.member.assigned().contains(&read.partition) => self.fetcher.start(read),
            Command::Start(_) => {}
            Command::Stop(partition) => self.fetcher.stop(&partition),
            Command::Flush => self.flush(),
            Command::Commit(offsets, mark) => self.member.commit(offsets, &mark),
        }
    }

    fn follow_watcher(&mut self) -> Result<(), Error> {
        let Ok(sighting) = self.watcher.sightings.try_recv() else { return Ok(()) };
        (self.sight.ends, self.sight.stable_ends) = (sighting.ends, sighting.stable_ends);
        self.sight.trouble = sighting.trouble;
        sighting.topics.map_or(Ok(()), |topics| self.member.subscribe(topics))
    }

    fn follow_group(&mut self) -> Result<(), Error> {
        for change in self.member.serve() {
            match &change {
                Feed::Failed(reason) => return Err(Error::outage(reason)),
                Feed::Revoked(partitions) => partitions.iter().for_each(|partition| self.fetcher.stop(partition)),
                _ => {}
            }
            self.watcher.watch(self.member.assigned());
            self.send(change);
        }
        Ok(())
    }

    /// Says whether more records may be taken at once.
    fn fetch(&mut self) -> bool {
        let began = Instant::now();
        while !self.budget.is_spent() {
            let busy = self.fetcher.pump();
            self.forward();
            if !busy || began.elapsed() >= TURN {
                return busy;
            }
        }
        self.budget.unpark_when_freed();
        !self.budget.is_spent()
    }

    fn flush(&mut self) {
        self.fetcher.flush();
        self.forward();
        self.send(Feed::Flushed);
    }

    fn report(&mut self) {
        let ends = self.member.assigned().iter().filter_map(|partition| {
            let end = self.fetcher.high_watermark(partition).max(self.sight.ends.get(partition).copied());
            Some((partition.clone(), end?))
        });
        self.send(Feed::LogEnds(ends.collect()));

        let own = || self.member.trouble().or(self.fetcher.trouble()).map(Error::to_string);
        let trouble = self.sight.trouble.clone().or_else(own);
        if trouble != self.sight.reported {
            self.send(trouble.clone().map_or(Feed::Recovered, Feed::Trouble));
            self.sight.reported = trouble;
        }
    }

    fn forward(&mut self) {
        for mut feed in self.fetcher.take_feed() {
            if let Feed::Chunk(_, chunk) = &mut feed {
                drop(mem::replace(&mut chunk.lease, self.budget.lease(chunk.records.footprint() as u64)));
            }
            match feed {
                Feed::Unreadable(unreadable) => self.report_unreadable(unreadable),
                feed => self.send(feed),
            }
        }
    }

    /// With a thread and a client of its own, as finding the batch's end takes many fetches. One such search runs at
    /// a time, since each fetch may fill the memory.
    fn report_unreadable(&self, mut unreadable: Unreadable) {
        static SEARCH: Mutex<()> = Mutex::new(());
        let (kafka, budget, feed) = (self.kafka.clone(), self.budget.clone(), self.feed.clone());
        let search = move || {
            let _turn = lock(&SEARCH);
            if !feed.is_closed()
                && let Ok(client) = Client::new(&kafka, Role::Fetcher(&budget))
            {
                unreadable.cover_batch(&Arc::new(client));
            }
            drop(feed.send(Feed::Unreadable(unreadable)));
        };
        if let Err(error) = spawn("kafka-batch-end", search) {
            self.send(Feed::Failed(error.to_string()));
        }
    }

    fn send(&self, feed: Feed) {
        // The receiver may be dropped before the consumer is.
        drop(self.feed.send(feed));
    }
}
