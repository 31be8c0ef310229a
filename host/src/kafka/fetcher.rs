//! Reads partitions from given offsets, and cuts them into chunks.
//!
//! A partition's position moves only over what came through its queue in order. librdkafka goes on past a batch that
//! it cannot read, so after any error the rest is dropped, and the partition is fetched again from its position.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Client;
use super::consumer::{Feed, Read};
use super::cutter::{Cutter, UNKNOWN_EPOCH};
use super::error::Error;
use super::fetch_wait::FetchWait;
use super::ffi::List;
use super::ffi::fetch::{Message, Setting, Stream};
use super::unreadable::{self, Unreadable};
use super::window::Window;
use crate::commit::{PartitionId, Range, Reading};
use crate::resources::Budget;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Leaves time for several fetches with the longest wait.
const STUCK_LIMIT: Duration = Duration::from_secs(120);

pub struct Fetcher {
    stream: Stream,
    window: Window,
    wait: FetchWait,
    unpack_limit: u64,
    cursors: BTreeMap<PartitionId, Cursor>,
    /// When some cursor next needs to be started.
    next_start: Option<Instant>,
    has_received: bool,
    /// The queue has been empty since the last look for stuck partitions, so none waits merely for its turn.
    was_drained: bool,
    feed: Vec<Feed>,
    budget: Budget,
}

struct Cursor {
    reading: Reading,
    cutter: Cutter,
    until: i64,
    /// That of the offset before the position.
    leader_epoch: i32,
    state: State,
    trouble: Option<Error>,
    /// A truncation or an offset out of range was reported, and is being checked again.
    doubted: bool,
    /// A position, and since when it has stayed though the log has more.
    stuck: (i64, Instant),
    /// The longer wait is kept up to this offset, which ended the log when the partition was last stuck.
    slow_until: i64,
    /// A position, and since when the batch there has been unreadable.
    failing: Option<(i64, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting(Instant),
    Fetching,
    Finished,
}

impl Fetcher {
    /// The calling thread is unparked when records arrive.
    pub fn new(client: Arc<Client>, budget: Budget) -> Self {
        let stream = Stream::new(client);
        let window = Window::new(budget.limit(), stream.get(Setting::MaxBytes));
        stream.set_fetch_limit(window.fetch_bytes());
        Self {
            wait: FetchWait::new(&stream),
            unpack_limit: stream.get(Setting::UnpackLimit),
            stream,
            window,
            cursors: BTreeMap::new(),
            next_start: None,
            has_received: false,
            was_drained: false,
            feed: Vec::new(),
            budget,
        }
    }

    /// Drops what an earlier reading of the partition has gathered.
    pub fn start(&mut self, read: Read) {
        self.stop(&read.partition);
        let (until, now) = (read.until.unwrap_or(i64::MAX), Instant::now());
        if read.from < until {
            let cursor = Cursor {
                reading: read.reading,
                cutter: Cutter::new(read.partition.clone(), read.from, read.rule, self.budget.clone()),
                until,
                leader_epoch: read.leader_epoch.unwrap_or(UNKNOWN_EPOCH),
                state: State::Waiting(now),
                trouble: None,
                doubted: false,
                stuck: (read.from, now),
                slow_until: 0,
                failing: None,
            };
            self.cursors.insert(read.partition, cursor);
            self.next_start = Some(now);
        }
    }

    pub fn stop(&mut self, partition: &PartitionId) {
        if self.cursors.remove(partition).is_some_and(|cursor| cursor.state == State::Fetching) {
            self.stream.stop(partition);
        }
    }

    /// Takes one batch of what has arrived, and says whether there may be more to do at once.
    pub fn pump(&mut self) -> bool {
        self.start_due();
        let (mut ends, mut halted) = (BTreeMap::new(), Vec::new());
        let batch = self.stream.batch();
        for (partition, run) in batch.runs() {
            let Some(partition) = partition else {
                // An error that names no partition could concern any.
                for (id, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.state == State::Fetching) {
                    cursor.retry(Error::outage(format!("cannot read {id}: {}", run[0].error_text())));
                    halted.push(id.clone());
                }
                continue;
            };
            let Some(cursor) = self.cursors.get_mut(&partition).filter(|cursor| cursor.state == State::Fetching) else {
                continue;
            };
            let end = cursor.take(run, self.unpack_limit, &mut self.feed);
            if cursor.state != State::Fetching {
                halted.push(partition);
            } else if let Some(end) = end {
                ends.insert(partition, end);
            }
        }
        let (records, bytes) = batch.size();
        drop(batch);
        self.has_received |= records > 0;
        self.fit_window(records, bytes);
        halted.iter().for_each(|partition| self.halt(partition));
        if !ends.is_empty() {
            self.advance(ends);
        }
        records > 0 || self.next_start.is_some_and(|due| due <= Instant::now())
    }

    /// Moves each partition over the markers and aborted records that it has passed.
    pub fn catch_up(&mut self) {
        self.advance(self.cursors.keys().map(|partition| (partition.clone(), 0)).collect());
    }

    /// Cuts all open chunks short.
    pub fn flush(&mut self) {
        self.catch_up();
        self.cursors.values_mut().for_each(|cursor| cursor.flush(&mut self.feed));
    }

    /// Chunks, and news of partitions that cannot be read on.
    pub fn take_feed(&mut self) -> Vec<Feed> {
        mem::take(&mut self.feed)
    }

    /// Changes when any partition moves.
    pub fn progress(&self) -> i64 {
        self.cursors.values().fold(0, |sum, cursor| sum.wrapping_add(cursor.cutter.position()))
    }

    pub fn trouble(&self) -> Option<&Error> {
        self.cursors.values().find_map(|cursor| cursor.trouble.as_ref())
    }

    pub fn high_watermark(&self, partition: &PartitionId) -> Option<i64> {
        self.cursors.contains_key(partition).then(|| self.stream.high_watermark(partition))?
    }

    /// Fetches more at once if nothing has come since the last call, though a log holds more: it may be all aborted.
    /// `stable_end` tells that from an open transaction, after which a wide fetch could overfill the queue.
    pub fn widen_if_starved(&mut self, stable_end: impl Fn(&PartitionId) -> Option<i64>) {
        let lags = |(partition, cursor): (&PartitionId, &Cursor)| {
            cursor.trouble.is_none() && stable_end(partition) > Some(cursor.cutter.position())
        };
        let is_starved = !self.has_received && self.stream.queued() == 0 && self.cursors.iter().any(lags);
        self.has_received = false;
        if is_starved {
            self.window.widen();
            self.stream.set_fetch_limit(self.window.fetch_bytes());
        }
    }

    /// Gives brokers longer while a partition gets nothing though its log holds more, which may be in tiered storage.
    pub fn wait_longer_if_stuck(&mut self, stable_end: impl Fn(&PartitionId) -> Option<i64>) {
        let (was_drained, mut is_too_short) = (mem::take(&mut self.was_drained), false);
        for (partition, cursor) in &mut self.cursors {
            let (position, end) = (cursor.cutter.position(), stable_end(partition).unwrap_or(0));
            if !was_drained || cursor.state != State::Fetching || position >= end || position != cursor.stuck.0 {
                cursor.stuck = (position, Instant::now());
            } else if self.wait.has_run_out(cursor.stuck.1) {
                (cursor.slow_until, is_too_short) = (end, true);
            } else if cursor.stuck.1.elapsed() > STUCK_LIMIT {
                cursor.trouble = Some(Error::outage(format!(
                    "cannot read {partition} from offset {position}: nothing came for {STUCK_LIMIT:?}; with tiered \
                     storage, raise the brokers' `remote.fetch.max.wait.ms`; for a batch of over {} bytes, raise the \
                     Kafka option `receive.message.max.bytes`",
                    self.unpack_limit
                )));
            }
        }
        if is_too_short {
            self.wait.raise(&self.stream);
        } else if self.cursors.values().all(|cursor| cursor.cutter.position() >= cursor.slow_until) {
            self.wait.restore(&self.stream);
        }
    }

    fn fit_window(&mut self, records: u64, bytes: u64) {
        let queued = self.stream.queued();
        self.was_drained |= queued == 0;
        self.window.set_budget(self.budget.limit());
        let has_backlog = || {
            let mut backlog = 0;
            let mut lags = self.cursors.iter().filter_map(|(partition, cursor)| {
                u64::try_from(self.stream.high_watermark(partition)? - cursor.cutter.position()).ok()
            });
            lags.any(|lag| {
                backlog += lag;
                backlog > 4 * (records + queued)
            })
        };
        if self.window.observe(records, bytes, queued, has_backlog) {
            self.stream.set_fetch_limit(self.window.fetch_bytes());
        }
    }

    /// `ends` gives, for each partition, an offset at which its log was seen to end.
    fn advance(&mut self, mut ends: BTreeMap<PartitionId, i64>) {
        ends.retain(|partition, _| self.cursors.get(partition).is_some_and(|cursor| cursor.state == State::Fetching));
        for passed in self.stream.positions(ends.keys()) {
            let Some(cursor) = self.cursors.get_mut(&passed.partition) else { continue };
            cursor.advance(passed.offset, passed.leader_epoch);
            cursor.advance(ends[&passed.partition], UNKNOWN_EPOCH);
            cursor.finish_if_done(&mut self.feed);
            if cursor.state == State::Finished {
                self.halt(&passed.partition);
            }
        }
    }

    /// Stops fetching for a cursor that has just left that state.
    fn halt(&mut self, partition: &PartitionId) {
        self.stream.stop(partition);
        match self.cursors[partition].state {
            State::Waiting(due) => self.next_start = Some(self.next_start.map_or(due, |next| next.min(due))),
            _ => drop(self.cursors.remove(partition)),
        }
    }

    fn start_due(&mut self) {
        let Some(now) = self.next_start.and_then(|due| Some(Instant::now()).filter(|now| *now >= due)) else { return };
        let (mut checks, mut checked) = (List::new(), Vec::new());
        for (partition, cursor) in &mut self.cursors {
            if !matches!(cursor.state, State::Waiting(due) if due <= now) {
                continue;
            }
            let offset = cursor.cutter.position();
            if let Err(error) = self.stream.start(partition, offset) {
                cursor.retry(error);
                continue;
            }
            cursor.state = State::Fetching;
            if cursor.leader_epoch >= 0 && checks.add(partition, offset, cursor.leader_epoch, "").is_ok() {
                checked.push(partition.clone());
            }
        }
        if !checked.is_empty()
            && let Err(code) = self.stream.seek(&checks)
        {
            for partition in checked {
                self.stream.stop(&partition);
                let error = Error::answer(&format!("seek in {partition}"), code, &code.to_string());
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

impl Cursor {
    /// Returns the offset at which the log ended, if that is beyond the last record.
    fn take(&mut self, run: &[Message], unpack_limit: u64, feed: &mut Vec<Feed>) -> Option<i64> {
        let mut end = None;
        for message in run {
            match message.read() {
                Ok((record, headers, leader_epoch)) if record.offset < self.until => {
                    self.leader_epoch = leader_epoch;
                    if let Some(chunk) = self.cutter.push(record, headers, Some(leader_epoch)) {
                        feed.push(Feed::Chunk(self.reading, chunk));
                    }
                }
                Ok((_, _, leader_epoch)) => self.advance(self.until, leader_epoch),
                Err(Code::PartitionEOF) => end = Some(message.offset()),
                Err(code) => {
                    self.fail(code, message, unpack_limit, feed);
                    return None;
                }
            }
            self.finish_if_done(feed);
            if self.state == State::Finished {
                return None;
            }
        }
        (self.trouble, self.doubted, self.failing) = (None, false, None);
        end.filter(|&end| end > self.cutter.position())
    }

    fn advance(&mut self, offset: i64, leader_epoch: i32) {
        let offset = offset.min(self.until);
        if offset > self.cutter.position() {
            self.leader_epoch = leader_epoch;
            self.cutter.advance(offset, Some(leader_epoch));
        }
    }

    #[inline]
    fn finish_if_done(&mut self, feed: &mut Vec<Feed>) {
        if self.cutter.position() >= self.until {
            self.flush(feed);
            self.state = State::Finished;
        }
    }

    fn flush(&mut self, feed: &mut Vec<Feed>) {
        feed.extend(self.cutter.flush().map(|chunk| Feed::Chunk(self.reading, chunk)));
    }

    fn retry(&mut self, error: Error) {
        self.trouble = Some(error);
        self.state = State::Waiting(Instant::now() + RETRY_DELAY);
    }

    fn gives_up(&mut self, patience: Option<Duration>) -> bool {
        let position = self.cutter.position();
        self.failing.take_if(|(failed_at, _)| *failed_at != position);
        patience.is_some_and(|patience| self.failing.get_or_insert((position, Instant::now())).1.elapsed() >= patience)
    }

    fn fail(&mut self, code: Code, message: &Message, unpack_limit: u64, feed: &mut Vec<Feed>) {
        let partition = self.cutter.partition().clone();
        let text = if message.error().is_some() { message.error_text() } else { "a record's headers are bad".into() };
        if self.gives_up(message.error().map_or(Some(Duration::ZERO), unreadable::patience)) {
            let start = self.cutter.position();
            let range = Range { partition, start, end: message.offset().max(start).saturating_add(1) };
            let cause = unreadable::cause(code, &text, unpack_limit);
            self.flush(feed);
            self.state = State::Finished;
            return feed.push(Feed::Unreadable(Unreadable { reading: self.reading, range, cause }));
        }
        if code != Code::AutoOffsetReset {
            self.doubted &= self.failing.is_none();
            let doing = format!("read {partition} from offset {}", self.cutter.position());
            return self.retry(Error::answer(&doing, code, &text));
        }
        self.state = State::Finished;
        match divergence(&text) {
            // After a bad checksum, librdkafka fetches from an offset that it takes from the damaged bytes.
            None if self.failing.is_some() && !self.doubted => {
                (self.doubted, self.state) = (true, State::Waiting(Instant::now()));
            }
            None => feed.push(Feed::OutOfRange(partition, self.reading)),
            // Such a report outlives a restart of the partition, so it may concern an earlier reading.
            Some(_) if self.leader_epoch >= 0 && !self.doubted => {
                (self.doubted, self.state) = (true, State::Waiting(Instant::now()));
            }
            Some(offset) => feed.push(Feed::Truncated(partition, self.reading, offset)),
        }
    }
}

/// Where the leader says that our epoch ended; 0 if it never had that epoch. librdkafka gives this only as text.
fn divergence(text: &str) -> Option<i64> {
    let (_, rest) = text.split_once("broker end offset is ")?;
    Some(rest.split(' ').next()?.parse().unwrap_or(0).max(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncation_differs_from_an_offset_out_of_range() {
        let truncated =
            "Partition log truncation detected at offset 9 (leader epoch 0): broker end offset is 5 (offset";
        let unknown = "No epoch found less or equal to offset 9 (leader epoch 4): broker end offset is -1 (offset";
        let out_of_range = "fetch failed due to requested offset not available on the broker";
        assert_eq!([truncated, unknown, out_of_range].map(divergence), [Some(5), Some(0), None]);
    }
}
