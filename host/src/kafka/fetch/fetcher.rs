//! Reads partitions from given offsets, and cuts them into chunks.
//!
//! The size of a fetch and the broker's wait adapt to what comes. librdkafka fixes both when a client is made, so each
//! change replaces the client, and the partitions are started again from their positions.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cursor::{Cursor, State};
use super::size::{FetchSize, allowance};
use super::wait::FetchWait;
use super::{settings, unreadable};
use crate::commit::PartitionId;
use crate::config::Kafka;
use crate::kafka::client::{Client, FetchSettings, RECORD_OVERHEAD, Role, Stream, spawn};
use crate::kafka::ffi::List;
use crate::kafka::ffi::fetch::Taken;
use crate::kafka::requests::{At, offsets};
use crate::kafka::{ChunkRule, ConsumerEvent, Error, Read, UNKNOWN_EPOCH};
use crate::resources::{Budget, QueueMemory};

/// How long nothing must come before larger fetches are tried.
const STARVED_AFTER: Duration = Duration::from_secs(1);
/// Leaves time for several fetches with the longest wait.
const STUCK_LIMIT: Duration = Duration::from_secs(120);

pub struct Fetcher {
    kafka: Kafka,
    stream: Stream,
    client: Arc<Client>,
    /// With the usual wait and the largest size.
    configured: FetchSettings,
    /// Those of the client.
    settings: FetchSettings,
    size: FetchSize,
    wait: FetchWait,
    cursors: BTreeMap<PartitionId, Cursor>,
    /// When some cursor next needs to be started.
    next_start: Option<Instant>,
    /// When a message last came, a partition was added or the client was made.
    active_at: Instant,
    /// The queue has been empty since the last look for stuck partitions, so none waits merely for its turn.
    was_drained: bool,
    events: Vec<ConsumerEvent>,
    budget: Budget,
    /// Of this client, and of those that it has replaced.
    memory: Arc<QueueMemory>,
}

impl Fetcher {
    /// The calling thread is unparked when records arrive. It must serve the client.
    pub fn new(kafka: &Kafka, budget: Budget, max_wait: Option<Duration>) -> Result<Self, Error> {
        let configured = settings::configured(kafka, &budget, max_wait);
        let (size, wait) = (FetchSize::new(budget.limit(), configured.max_bytes), FetchWait::new(configured.wait));
        let settings = adapted(configured, &size, &wait);
        let client = Arc::new(Client::new(kafka, Role::Fetcher(settings))?);
        let memory = QueueMemory::new(allowance(budget.limit()), RECORD_OVERHEAD);
        Ok(Self {
            kafka: kafka.clone(),
            stream: Stream::new(client.native.clone(), memory.clone()),
            client,
            configured,
            settings,
            size,
            wait,
            cursors: BTreeMap::new(),
            next_start: None,
            active_at: Instant::now(),
            was_drained: false,
            events: Vec::new(),
            budget,
            memory,
        })
    }

    pub fn set_rereading(&self) {
        self.memory.set_rereading();
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Drops what an earlier reading of the partition has gathered.
    pub fn start(&mut self, read: Read, rule: ChunkRule) {
        self.stop(&read.partition);
        if read.from < read.until.unwrap_or(i64::MAX) {
            self.cursors.insert(read.partition.clone(), Cursor::new(read, rule, self.budget.clone()));
            self.active_at = Instant::now();
            self.next_start = Some(self.active_at);
        }
    }

    pub fn stop(&mut self, partition: &PartitionId) {
        if self.cursors.remove(partition).is_some_and(|cursor| cursor.state == State::Fetching) {
            self.stream.stop(partition);
        }
    }

    /// Takes one batch of what has arrived, and says whether there may be more to do at once.
    pub fn poll(&mut self) -> bool {
        self.start_due();
        let (mut ends, mut stopped, mut lacks_room) = (BTreeMap::new(), Vec::new(), false);
        let batch = self.stream.batch();
        for (partition, run) in batch.runs() {
            let Some(partition) = partition else {
                // An error that names no partition could concern any.
                for (id, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.state == State::Fetching) {
                    cursor.retry(Error::outage(format!("cannot read {id}: {}", run[0].error_text())));
                    stopped.push(id.clone());
                }
                continue;
            };
            let Some(cursor) = self.cursors.get_mut(&partition).filter(|cursor| cursor.state == State::Fetching) else {
                continue;
            };
            let end = cursor.take(run, batch.may_have_headers, &mut self.events);
            if cursor.state != State::Fetching {
                lacks_room |= cursor.lacks_room();
                stopped.push(partition);
            } else if let Some(end) = end {
                ends.insert(partition, end);
            }
        }
        let taken = batch.size();
        drop(batch);
        if taken.records > 0 {
            self.active_at = Instant::now();
        }
        if !stopped.is_empty() {
            self.explain_refusals();
            stopped.iter().for_each(|partition| self.stop_fetching(partition));
        }
        if !ends.is_empty() {
            self.advance(ends);
        }
        if lacks_room {
            self.size.narrow();
            self.apply_settings();
        }
        self.fit_size(taken);
        taken.records > 0 || self.next_start.is_some_and(|due| due <= Instant::now())
    }

    /// Moves each partition over the markers and aborted records that it has passed.
    pub fn catch_up(&mut self) {
        self.advance(self.cursors.keys().map(|partition| (partition.clone(), 0)).collect());
    }

    /// Cuts all open chunks short.
    pub fn flush(&mut self) {
        self.catch_up();
        self.cursors.values_mut().for_each(|cursor| cursor.flush(&mut self.events));
    }

    /// Chunks, and news of partitions that cannot be read on.
    pub fn take_events(&mut self) -> Vec<ConsumerEvent> {
        mem::take(&mut self.events)
    }

    /// Changes when any partition moves.
    pub fn progress(&self) -> i64 {
        self.cursors.values().fold(0, |sum, cursor| sum.wrapping_add(cursor.chunker.position()))
    }

    pub fn problem(&self) -> Option<&Error> {
        self.cursors.values().find_map(|cursor| cursor.problem.as_ref())
    }

    pub fn high_watermark(&self, partition: &PartitionId) -> Option<i64> {
        self.cursors.contains_key(partition).then(|| self.stream.high_watermark(partition))?
    }

    /// Changes the settings if partitions get nothing though their logs hold more. Call it each second or more.
    /// `stable_end` tells that from an open transaction, after which a wide fetch could overfill the queue.
    pub fn adapt_if_stuck(&mut self, stable_end: impl Fn(&PartitionId) -> Option<i64>) {
        self.yield_memory_if_asked();
        self.find_oversized_batch();
        self.widen_if_starved(&stable_end);
        self.wait_longer_if_stuck(&stable_end);
        self.apply_settings();
    }

    /// Drops the queue if others wait for memory that it has borrowed. The next poll fetches it again.
    pub fn yield_memory_if_asked(&mut self) {
        if !self.memory.must_yield() {
            return;
        }
        self.catch_up();
        let now = Instant::now();
        for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.state == State::Fetching) {
            self.stream.stop(partition);
            (cursor.state, self.next_start) = (State::Waiting(now), Some(now));
        }
        // All that is queued is now outdated, and so is freed by a look at it.
        while self.stream.batch().size().records > 0 {}
        tracing::debug!("the fetched records were dropped, as other work needs their memory");
    }

    /// A response that is too large ends the connection, and names no partition. So those that are stuck are tried.
    fn find_oversized_batch(&mut self) {
        if !self.was_drained || self.client.oversized_response().is_none() {
            return;
        }
        self.catch_up();
        let stuck =
            self.cursors.iter().filter(|(_, it)| it.state == State::Fetching && it.chunker.position() == it.stuck.0);
        let positions: BTreeMap<_, _> = stuck.map(|(partition, cursor)| (partition.clone(), cursor.stuck.0)).collect();
        if positions.len() == self.cursors.len() {
            // It is reported again if it goes on.
            self.client.oversized_response().take();
        }
        if let Some((partition, cause)) = unreadable::oversized_batch(&positions, &self.kafka, &self.budget)
            && let Some(cursor) = self.cursors.get_mut(&partition)
        {
            cursor.give_up(cursor.chunker.position(), cause, &mut self.events);
            self.stop_fetching(&partition);
        }
    }

    /// Fetches more at once if nothing comes at all: the records may all be aborted.
    fn widen_if_starved(&mut self, stable_end: impl Fn(&PartitionId) -> Option<i64>) {
        let lags = |(partition, cursor): (&PartitionId, &Cursor)| {
            cursor.problem.is_none()
                && stable_end(partition) > Some(cursor.chunker.position())
                && self.stream.high_watermark(partition).is_some()
        };
        if self.active_at.elapsed() >= STARVED_AFTER && self.stream.queued() == 0 && self.cursors.iter().any(lags) {
            self.size.widen();
        }
    }

    /// Gives brokers longer while a partition gets nothing though its log holds more, which may be in tiered storage.
    fn wait_longer_if_stuck(&mut self, stable_end: impl Fn(&PartitionId) -> Option<i64>) {
        let (was_drained, mut is_too_short) = (mem::take(&mut self.was_drained), false);
        for (partition, cursor) in &mut self.cursors {
            let (position, end) = (cursor.chunker.position(), stable_end(partition).unwrap_or(0));
            if !was_drained || cursor.state != State::Fetching || position >= end || position != cursor.stuck.0 {
                cursor.stuck = (position, Instant::now());
            } else if self.wait.has_run_out(cursor.stuck.1) && self.stream.high_watermark(partition).is_some() {
                // Only a broker that answers has abandoned a read. A new client would cut short one that is just slow.
                (cursor.slow_until, is_too_short) = (end, true);
            } else if cursor.stuck.1.elapsed() > STUCK_LIMIT {
                cursor.problem = Some(Error::outage(format!(
                    "cannot read {partition} from offset {position}: nothing came for {STUCK_LIMIT:?}; with tiered \
                     storage, raise the brokers' `remote.fetch.max.wait.ms`"
                )));
            }
        }
        if is_too_short {
            self.wait.raise();
        } else if self.cursors.values().all(|cursor| cursor.chunker.position() >= cursor.slow_until) {
            self.wait.restore();
        }
    }

    fn fit_size(&mut self, taken: Taken) {
        self.was_drained |= self.stream.queued() == 0;
        let queued = self.stream.queued_memory(taken);
        self.size.set_budget(self.budget.limit());
        self.memory.set_allowance(allowance(self.budget.limit()));
        let has_backlog = || {
            let (mut backlog, fetched) = (0, taken.records + queued * taken.records / taken.memory.max(1));
            let mut lags = self.cursors.iter().filter_map(|(partition, cursor)| {
                u64::try_from(self.stream.high_watermark(partition)?.min(cursor.until) - cursor.chunker.position()).ok()
            });
            lags.any(|lag| {
                backlog += lag;
                backlog > 4 * fetched
            })
        };
        if self.size.observe(taken.memory, queued, has_backlog) {
            self.apply_settings();
        }
    }

    /// If no client can be made, the old one serves until the next call.
    fn apply_settings(&mut self) {
        let settings = adapted(self.configured, &self.size, &self.wait);
        if settings == self.settings {
            return;
        }
        self.catch_up();
        let client = match Client::new(&self.kafka, Role::Fetcher(settings)) {
            Ok(client) => Arc::new(client),
            Err(error) => return tracing::debug!(%error, "fetches keep their settings"),
        };
        client.inherit_token(&self.client);
        // A client that gets its first metadata before it has a topic idles for 50 ms, so the old one is stopped last.
        let mut old_stream = mem::replace(&mut self.stream, Stream::new(client.native.clone(), self.memory.clone()));
        let (old, now, mut moved) = (mem::replace(&mut self.client, client), Instant::now(), Vec::new());
        for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.state == State::Fetching) {
            moved.push(partition.clone());
            cursor.state = State::Waiting(now);
        }
        (self.settings, self.active_at, self.next_start) = (settings, now, Some(now));
        self.start_due();
        moved.iter().for_each(|partition| old_stream.stop(partition));
        drop(old_stream);
        tracing::debug!(?settings, "fetching with a new client");
        // Without a thread, it is dropped here.
        drop(spawn("kafka-close", move || drop(old)));
    }

    /// Asks the brokers whether their logs have the positions that they refuse.
    fn explain_refusals(&mut self) {
        let refused = self.cursors.iter().filter(|(_, cursor)| cursor.state == State::Refused);
        let refused: BTreeSet<_> = refused.map(|(partition, _)| partition.clone()).collect();
        let ask = |at| offsets(&self.client, &refused, at)?.complete();
        let bounds = ask(At::Earliest).and_then(|starts| Ok((starts, ask(At::HighWatermark)?)));
        for (id, cursor) in self.cursors.iter_mut().filter(|(id, _)| refused.contains(id)) {
            cursor.state = State::Finished;
            match &bounds {
                Ok((starts, ends)) if (starts[id]..=ends[id]).contains(&cursor.chunker.position()) => {
                    self.events.push(ConsumerEvent::Truncated(id.clone(), cursor.reading, 0));
                }
                Ok(_) => self.events.push(ConsumerEvent::OutOfRange(id.clone(), cursor.reading)),
                Err(error) => cursor.retry(error.clone()),
            }
        }
    }

    /// `ends` gives, for each partition, an offset at which its log was seen to end.
    fn advance(&mut self, mut ends: BTreeMap<PartitionId, i64>) {
        ends.retain(|partition, _| self.cursors.get(partition).is_some_and(|cursor| cursor.state == State::Fetching));
        for passed in self.stream.positions(ends.keys()) {
            let Some(cursor) = self.cursors.get_mut(&passed.partition) else { continue };
            cursor.advance(passed.offset, passed.leader_epoch);
            cursor.advance(ends[&passed.partition], UNKNOWN_EPOCH);
            cursor.finish_if_done(&mut self.events);
            if cursor.state == State::Finished {
                self.stop_fetching(&passed.partition);
            }
        }
    }

    /// Stops fetching for a cursor that has just left that state.
    fn stop_fetching(&mut self, partition: &PartitionId) {
        self.stream.stop(partition);
        match self.cursors[partition].state {
            State::Waiting(due) => self.next_start = Some(self.next_start.map_or(due, |next| next.min(due))),
            _ => drop(self.cursors.remove(partition)),
        }
    }

    fn start_due(&mut self) {
        let Some(now) = self.next_start.and_then(|due| Some(Instant::now()).filter(|now| *now >= due)) else { return };
        let (mut checks, mut checked) = (List::default(), Vec::new());
        for (partition, cursor) in &mut self.cursors {
            if !matches!(cursor.state, State::Waiting(due) if due <= now) {
                continue;
            }
            let offset = cursor.chunker.position();
            if let Err(error) = self.stream.start(partition, offset) {
                cursor.retry(error);
                continue;
            }
            cursor.state = State::Fetching;
            if cursor.leader_epoch >= 0 && checks.add_with_epoch(partition, offset, cursor.leader_epoch).is_ok() {
                checked.push(partition.clone());
            }
        }
        if !checked.is_empty()
            && let Err(cause) = self.stream.seek(checks)
        {
            for partition in checked {
                self.stream.stop(&partition);
                let error = Error::outage(format!("cannot seek in {partition}: {cause}"));
                self.cursors.entry(partition).and_modify(|cursor| cursor.retry(error));
            }
        }
        let waits = self.cursors.values().filter_map(|cursor| match cursor.state {
            State::Waiting(due) => Some(due),
            _ => None,
        });
        self.next_start = waits.min();
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        let partitions: Vec<_> = self.cursors.keys().cloned().collect();
        partitions.iter().for_each(|partition| self.stop(partition));
    }
}

fn adapted(configured: FetchSettings, size: &FetchSize, wait: &FetchWait) -> FetchSettings {
    FetchSettings {
        max_bytes: size.fetch_bytes(),
        queue_bytes: size.queue_bytes().min(configured.queue_bytes),
        wait: wait.raised().unwrap_or(configured.wait),
        // Or a few new records of another partition would be held back for the whole of a long wait.
        min_bytes: wait.raised().map_or(configured.min_bytes, |_| 1),
        ..configured
    }
}
