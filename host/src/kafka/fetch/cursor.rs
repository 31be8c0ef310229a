//! How far one partition has been read, and what an error does to that.
//!
//! The position moves only over what came through the queue in order. librdkafka goes on past a batch that it cannot
//! read, so after any error the rest is dropped, and the partition is fetched again from its position.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::unreadable;
use crate::commit::{Range, Reading};
use crate::kafka::ffi::fetch::{Message, NO_OFFSET};
use crate::kafka::ffi::gate::NO_ROOM_YET;
use crate::kafka::{ChunkRule, Chunker, ConsumerEvent, Error, Header, Read, Record, UNKNOWN_EPOCH, Unreadable};
use crate::resources::Budget;

const RETRY_DELAY: Duration = Duration::from_secs(1);
const NO_ROOM_DELAY: Duration = Duration::from_millis(10);
/// A longer wait for memory is reported.
const NO_ROOM_LIMIT: Duration = Duration::from_secs(60);

pub struct Cursor {
    pub reading: Reading,
    pub chunker: Chunker,
    pub until: i64,
    /// That of the offset before the position.
    pub leader_epoch: i32,
    pub state: State,
    pub problem: Option<Error>,
    /// A truncation or an offset out of range was reported, and is being checked again.
    is_rechecking: bool,
    /// A position, and since when it has stayed though the log has more.
    pub stuck: (i64, Instant),
    /// The longer wait is kept up to this offset, which ended the log when the partition was last stuck.
    pub slow_until: i64,
    /// A position, and since when the batch there has been unreadable.
    failing: Option<(i64, Instant)>,
    /// A position, and since when the batch there has found no memory.
    without_room: Option<(i64, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Waiting(Instant),
    Fetching,
    /// The leader refuses the position. It is out of range or, if the log has it, of an epoch that the leader lacks.
    Refused,
    Finished,
}

impl Cursor {
    pub fn new(read: Read, rule: ChunkRule, budget: Budget) -> Self {
        let now = Instant::now();
        Self {
            reading: read.reading,
            chunker: Chunker::new(read.partition, read.from, rule, budget),
            until: read.until.unwrap_or(i64::MAX),
            leader_epoch: read.leader_epoch.unwrap_or(UNKNOWN_EPOCH),
            state: State::Waiting(now),
            problem: None,
            is_rechecking: false,
            stuck: (read.from, now),
            slow_until: 0,
            failing: None,
            without_room: None,
        }
    }

    /// Returns the offset at which the log ended, if that is beyond the last record.
    pub fn take(&mut self, run: &[Message], may_have_headers: bool, events: &mut Vec<ConsumerEvent>) -> Option<i64> {
        let mut end = None;
        for message in run {
            if let Some((records, leader_epoch)) = message.open() {
                records.for_each(|(record, headers)| self.push(record, headers, leader_epoch, events));
            } else {
                match message.read(may_have_headers) {
                    Ok((record, headers, leader_epoch)) => self.push(record, headers, leader_epoch, events),
                    Err(Code::PartitionEOF) => end = Some(message.offset()),
                    Err(code) => {
                        self.fail(code, message, events);
                        return None;
                    }
                }
            }
            self.finish_if_done(events);
            if self.state == State::Finished {
                return None;
            }
        }
        (self.problem, self.is_rechecking, self.failing) = (None, false, None);
        end.filter(|&end| end > self.chunker.position())
    }

    #[inline]
    fn push<'a>(
        &mut self,
        record: Record<'_>,
        headers: impl Iterator<Item = Header<'a>>,
        leader_epoch: i32,
        events: &mut Vec<ConsumerEvent>,
    ) {
        if record.offset >= self.until {
            return self.advance(self.until, leader_epoch);
        }
        self.leader_epoch = leader_epoch;
        if let Some(chunk) = self.chunker.push(record, headers, Some(leader_epoch)) {
            events.push(ConsumerEvent::Chunk(self.reading, chunk));
        }
    }

    pub fn advance(&mut self, offset: i64, leader_epoch: i32) {
        let offset = offset.min(self.until);
        if offset > self.chunker.position() {
            self.leader_epoch = leader_epoch;
            self.chunker.advance(offset, Some(leader_epoch));
        }
    }

    #[inline]
    pub fn finish_if_done(&mut self, events: &mut Vec<ConsumerEvent>) {
        if self.chunker.position() >= self.until {
            self.flush(events);
            self.state = State::Finished;
        }
    }

    pub fn flush(&mut self, events: &mut Vec<ConsumerEvent>) {
        events.extend(self.chunker.flush().map(|chunk| ConsumerEvent::Chunk(self.reading, chunk)));
    }

    pub fn retry(&mut self, error: Error) {
        self.problem = Some(error);
        self.state = State::Waiting(Instant::now() + RETRY_DELAY);
    }

    /// Ends the reading at the batch that begins at this offset.
    pub fn give_up(&mut self, batch: i64, cause: String, events: &mut Vec<ConsumerEvent>) {
        let (partition, start) = (self.chunker.partition().clone(), self.chunker.position());
        let range = Range { partition, start, end: batch.max(start).saturating_add(1) };
        self.flush(events);
        self.state = State::Finished;
        events.push(ConsumerEvent::Unreadable(Unreadable { reading: self.reading, range, cause }));
    }

    pub fn lacks_room(&self) -> bool {
        self.without_room.is_some_and(|(position, _)| position == self.chunker.position())
    }

    fn wait_for_room(&mut self) {
        let (position, now) = (self.chunker.position(), Instant::now());
        self.without_room.take_if(|(waited_at, _)| *waited_at != position);
        let waited = now - self.without_room.get_or_insert((position, now)).1;
        self.problem = (waited > NO_ROOM_LIMIT).then(|| {
            Error::outage(format!(
                "cannot read {} from offset {position}: for {NO_ROOM_LIMIT:?}, other work has left no memory for its \
                 next batch; raise `memory_limit`",
                self.chunker.partition()
            ))
        });
        (self.state, self.stuck) = (State::Waiting(now + NO_ROOM_DELAY), (position, now));
    }

    fn gives_up(&mut self, retry_limit: Option<Duration>) -> bool {
        let position = self.chunker.position();
        self.failing.take_if(|(failed_at, _)| *failed_at != position);
        retry_limit.is_some_and(|limit| self.failing.get_or_insert((position, Instant::now())).1.elapsed() >= limit)
    }

    fn fail(&mut self, code: Code, message: &Message, events: &mut Vec<ConsumerEvent>) {
        let partition = self.chunker.partition().clone();
        let text = message.error().map(|_| message.error_text());
        if text.as_ref().is_some_and(|text| text.ends_with(NO_ROOM_YET)) {
            return self.wait_for_room();
        }
        if self.gives_up(message.error().map_or(Some(Duration::ZERO), unreadable::retry_limit)) {
            let cause = text.map_or(unreadable::HEADERS_CAUSE.into(), |text| unreadable::cause(&text));
            return self.give_up(message.offset(), cause, events);
        }
        let text = text.unwrap_or_default();
        if code != Code::AutoOffsetReset {
            self.is_rechecking &= self.failing.is_none();
            let doing = format!("read {partition} from offset {}", self.chunker.position());
            return self.retry(Error::answer(&doing, code, &text));
        }
        // librdkafka gives this one code for a truncated log, an unknown epoch and an offset out of range. Only the
        // first comes without an offset.
        let has_epoch = self.leader_epoch >= 0;
        if !self.is_rechecking && (has_epoch || self.failing.is_some()) {
            // Such a report outlives a restart of the partition, so it may concern an earlier reading. And after a bad
            // checksum, librdkafka fetches from an offset that it takes from the damaged bytes.
            (self.is_rechecking, self.state) = (true, State::Waiting(Instant::now()));
        } else if message.offset() == NO_OFFSET {
            self.state = State::Finished;
            events.push(ConsumerEvent::Truncated(partition, self.reading, truncated_at(&text)));
        } else if has_epoch && message.offset() == self.chunker.position() {
            self.state = State::Refused;
        } else {
            self.state = State::Finished;
            events.push(ConsumerEvent::OutOfRange(partition, self.reading));
        }
    }
}

/// librdkafka gives the offset only in its message. Without it, no record can be trusted to be what it was.
fn truncated_at(text: &str) -> i64 {
    let offset = text.split_once("broker end offset is ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    offset.unwrap_or(0).max(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncation_at_an_unknown_offset_covers_the_whole_log() {
        let known = "Partition log truncation detected at offset 9 (leader epoch 0): broker end offset is 5 (offset";
        assert_eq!([known, "other words"].map(truncated_at), [5, 0]);
    }
}
