//! Fetching outside any group, in batches. The crate has neither: it fetches only for a `group.id`, a record at a time.
//!
//! Only the thread that owns a [`Stream`] starts, seeks and stops its partitions, and never while it holds a batch.
//! Each of those calls outdates what is queued before it returns, so a batch holds no record of an earlier start.
//! The batch call is the one to use: librdkafka's callback API lets an outdated marker move a partition's position.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::envelope::{self, Envelope};
use super::gate::{Gate, reading_headers};
use super::handle::Handle;
use super::list::{Entry, List};
use super::pointers::{Owned, c_string, items, text};
use crate::commit::PartitionId;
use crate::kafka::client::RECORD_OVERHEAD;
use crate::kafka::{Error, Header, Record};
use crate::resources::QueueMemory;

/// The offset of an error that has none.
pub const NO_OFFSET: i64 = c::RD_KAFKA_OFFSET_INVALID as i64;
const NO_ERROR: c::rd_kafka_resp_err_t = c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
/// Few enough that a batch's records are still cached when they are freed.
const BATCH_RECORDS: usize = 512;
/// About the most that a batch takes of envelopes, or of a queue which is over its allowance, since its records are
/// copied at once.
const BATCH_BYTES: u64 = envelope::MAX_BYTES as u64;
const SEEK_TIMEOUT: Duration = Duration::from_secs(5);

/// The records of all started partitions. The thread that made it is unparked when some arrive.
pub struct Stream<C: ConsumerContext> {
    // Fields are dropped in this order, and the client must go last.
    queue: Owned<c::rd_kafka_queue_t>,
    topics: HashMap<String, Owned<c::rd_kafka_topic_t>>,
    memory: Arc<QueueMemory>,
    gate: Gate,
    _thread: Arc<Thread>,
    client: Arc<BaseConsumer<C>>,
}

unsafe extern "C" fn unpark(_: *mut c::rd_kafka_t, thread: *mut c_void) {
    // SAFETY: the stream keeps the thread's handle until it has removed this callback.
    unsafe { &*thread.cast::<Thread>() }.unpark();
}

impl<C: ConsumerContext> Stream<C> {
    pub fn new(client: Arc<BaseConsumer<C>>, memory: Arc<QueueMemory>) -> Self {
        let (queue, thread) = (Handle::of(&client).new_queue(), Arc::new(thread::current()));
        // SAFETY: the queue is alive, and the stream keeps the thread's handle.
        unsafe { c::rd_kafka_queue_cb_event_enable(queue.ptr(), Some(unpark), Arc::as_ptr(&thread).cast_mut().cast()) };
        let gate = Gate::new(Handle::of(&client), memory.clone());
        Self { queue, topics: HashMap::new(), memory, gate, _thread: thread, client }
    }

    fn handle(&self) -> *mut c::rd_kafka_t {
        Handle::of(&self.client).ptr()
    }

    /// The partition must not be started already, and must be stopped before the stream is dropped.
    pub fn start(&mut self, id: &PartitionId, offset: i64) -> Result<(), Error> {
        let failed = |code: Code| Error::from_code(&format!("read {id}"), code);
        // SAFETY: the call only reads a variable of this thread.
        let last_error = || failed(unsafe { c::rd_kafka_last_error() }.into());
        // Negative offsets are codes, such as "the end".
        if offset < 0 {
            return Err(failed(Code::InvalidArgument));
        }
        if !self.topics.contains_key(&id.topic) {
            let name = c_string(&id.topic)?;
            // SAFETY: the client and the name are alive, and the topic is ours or null.
            let topic = unsafe {
                Owned::new(
                    c::rd_kafka_topic_new(self.handle(), name.as_ptr(), ptr::null_mut()),
                    c::rd_kafka_topic_destroy,
                )
            };
            if topic.ptr().is_null() {
                return Err(last_error());
            }
            self.topics.insert(id.topic.clone(), topic);
        }
        let topic = self.topics[&id.topic].ptr();
        // SAFETY: the topic and the queue are alive.
        match unsafe { c::rd_kafka_consume_start_queue(topic, id.partition, offset, self.queue.ptr()) } {
            0 => Ok(()),
            _ => Err(last_error()),
        }
    }

    pub fn stop(&mut self, id: &PartitionId) {
        if let Some(topic) = self.topics.get(&id.topic) {
            // SAFETY: the topic is alive. The call fails only for a partition that is not started.
            unsafe { c::rd_kafka_consume_stop(topic.ptr(), id.partition) };
        }
    }

    /// Has each leader confirm that the epoch lasted up to the offset before anything is fetched. If it did not, the
    /// partition gets an error in the stream.
    pub fn seek(&mut self, positions: List) -> Result<(), String> {
        let positions = self.client.seek_partitions(positions.0, SEEK_TIMEOUT).map_err(|error| error.to_string())?;
        List(positions).entries().iter().find_map(|entry| entry.error).map_or(Ok(()), |code| Err(code.to_string()))
    }

    /// The offset after the last record or marker that a batch has passed since the start, and its leader's epoch.
    pub fn positions<'a>(&self, partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<Entry> {
        let Ok(list) = List::of(partitions, NO_OFFSET) else { return Vec::new() };
        // SAFETY: the client and the list are alive.
        unsafe { c::rd_kafka_position(self.handle(), list.0.ptr()) };
        list.entries()
    }

    /// As of the last fetch. `None` until a broker has answered one for the partition.
    pub fn high_watermark(&self, id: &PartitionId) -> Option<i64> {
        let (client, topic, mut low, mut high) = (self.handle(), c_string(&id.topic).ok()?, -1, -1);
        // SAFETY: all arguments are alive.
        unsafe { c::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), id.partition, &raw mut low, &raw mut high) };
        (high >= 0).then_some(high)
    }

    pub fn queued(&self) -> u64 {
        // SAFETY: the queue is alive.
        unsafe { c::rd_kafka_queue_length(self.queue.ptr()) as u64 }
    }

    /// About what the queue takes, if its single records are like those just taken.
    pub fn queued_memory(&self, taken: Taken) -> u64 {
        let (envelopes, bytes) = self.memory.envelopes();
        bytes + envelopes * RECORD_OVERHEAD + self.queued().saturating_sub(envelopes) * taken.per_single
    }

    /// What is queued, without waiting.
    pub fn batch(&mut self) -> Batch<'_> {
        // In this order, so that nothing is taken which has come since the look at the sizes.
        let queued = (self.queued() as usize).clamp(1, BATCH_RECORDS);
        let largest = self.gate.largest_envelope().max(self.memory.largest_record().unwrap_or(0));
        let step = (BATCH_BYTES / largest.max(1)).max(1) as usize;
        let (mut messages, mut bytes) = (Vec::<Message>::with_capacity(queued), 0);
        while messages.len() < queued && bytes < BATCH_BYTES {
            let (before, wanted) = (messages.len(), step.min(queued - messages.len()));
            // SAFETY: a `Message` is a pointer, and the call writes as many as it returns, within the capacity.
            unsafe {
                let free = messages.spare_capacity_mut().as_mut_ptr();
                let count = c::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, free.cast(), wanted);
                messages.set_len(before + usize::try_from(count).unwrap_or(0));
            }
            if messages.len() == before {
                break;
            }
            bytes += messages[before..].iter().map(Message::bytes_in_chunk).sum::<u64>();
        }
        Batch { messages, may_have_headers: self.gate.may_have_headers(), stream: PhantomData }
    }
}

impl<C: ConsumerContext> Drop for Stream<C> {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. The callback runs under the lock that this call takes.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut()) }
    }
}

pub struct Batch<'a> {
    messages: Vec<Message>,
    pub may_have_headers: bool,
    stream: PhantomData<&'a mut ()>,
}

/// The size of a batch.
#[derive(Clone, Copy, Default)]
pub struct Taken {
    /// With the errors.
    pub records: u64,
    /// What they took in the queue.
    pub memory: u64,
    /// The same for each message that was no envelope.
    per_single: u64,
}

impl Batch<'_> {
    pub fn size(&self) -> Taken {
        let (mut taken, mut singles, mut of_singles) = (Taken::default(), 0, 0);
        for message in &self.messages {
            let (envelope, memory) = (message.envelope(), message.bytes() + RECORD_OVERHEAD);
            taken.records += envelope.map_or(1, |envelope| envelope.records.into());
            taken.memory += memory;
            if envelope.is_none() {
                (singles, of_singles) = (singles + 1, of_singles + memory);
            }
        }
        Taken { per_single: of_singles / singles.max(1), ..taken }
    }

    /// Consecutive messages of one partition. An error may belong to none.
    pub fn runs(&self) -> impl Iterator<Item = (Option<PartitionId>, &[Message])> {
        let same = |a: &Message, b: &Message| a.raw().partition == b.raw().partition && a.raw().rkt == b.raw().rkt;
        self.messages.chunk_by(same).map(|run| {
            let first = run[0].raw();
            // SAFETY: a message keeps its topic alive.
            let topic = (!first.rkt.is_null()).then(|| unsafe { text(c::rd_kafka_topic_name(first.rkt)) });
            (topic.map(|topic| PartitionId { topic, partition: first.partition }), run)
        })
    }
}

/// A record, an envelope or an error.
#[repr(transparent)]
pub struct Message(*mut c::rd_kafka_message_t);

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the message is ours.
        unsafe { c::rd_kafka_message_destroy(self.0) }
    }
}

impl Message {
    #[inline]
    fn raw(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message is alive until it is dropped, and no call changes its public fields.
        unsafe { &*self.0 }
    }

    #[inline]
    fn bytes(&self) -> u64 {
        (self.raw().len + self.raw().key_len) as u64
    }

    #[inline]
    fn bytes_in_chunk(&self) -> u64 {
        self.bytes() + self.envelope().map_or(0, Envelope::overhead)
    }

    #[inline]
    pub fn error(&self) -> Option<Code> {
        (self.raw().err != NO_ERROR).then(|| self.raw().err.into())
    }

    pub fn error_text(&self) -> String {
        // SAFETY: the message is alive, and so is its text.
        unsafe { text(c::rd_kafka_message_errstr(self.0)) }
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    #[inline]
    fn envelope(&self) -> Option<Envelope> {
        let raw = self.raw();
        // SAFETY: a record's key is null or of the stated length, and lives as it does.
        Envelope::of_key((raw.err == NO_ERROR).then(|| unsafe { items(raw.key.cast(), raw.key_len) })??)
    }

    /// If it is an envelope: its records with their headers, and their leader's epoch.
    #[inline]
    pub fn open(&self) -> Option<(impl Iterator<Item = (Record<'_>, envelope::Headers<'_>)>, i32)> {
        let (envelope, mut kind) = (self.envelope()?, c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE);
        let (record, _, leader_epoch) = self.read(false).ok()?;
        // SAFETY: the message is alive.
        unsafe { c::rd_kafka_message_timestamp(self.0, &raw mut kind) };
        let is_append_time = kind == c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME;
        Some((envelope.open(record, is_append_time), leader_epoch))
    }

    /// The record, its headers and its leader's epoch. Fails also for a record whose headers librdkafka cannot parse.
    #[inline]
    pub fn read(&self, may_have_headers: bool) -> Result<(Record<'_>, Headers<'_>, i32), Code> {
        if let Some(code) = self.error() {
            return Err(code);
        }
        let raw = self.raw();
        // SAFETY: this is a record, so the key and the value are null or of the stated lengths, and live as it does.
        let (key, value) = unsafe { (items(raw.key.cast(), raw.key_len), items(raw.payload.cast(), raw.len)) };
        // SAFETY: the message is alive.
        let (timestamp, leader_epoch) = unsafe {
            (c::rd_kafka_message_timestamp(self.0, ptr::null_mut()), c::rd_kafka_message_leader_epoch(self.0))
        };
        let mut headers = Headers { list: ptr::null_mut(), next: 0, message: PhantomData };
        // SAFETY: the message is alive, and owns the list. No other thread has it.
        let parse = || unsafe { c::rd_kafka_message_headers(self.0, &raw mut headers.list) };
        match if may_have_headers { reading_headers(parse) } else { NO_ERROR } {
            NO_ERROR | c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT => {
                Ok((Record { offset: raw.offset, timestamp, key, value }, headers, leader_epoch))
            }
            code => Err(code.into()),
        }
    }
}

pub struct Headers<'a> {
    /// Null if there are none.
    list: *mut c::rd_kafka_headers_t,
    next: usize,
    message: PhantomData<&'a Message>,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        if self.list.is_null() {
            return None;
        }
        let (index, mut name, mut value, mut size) = (self.next, ptr::null(), ptr::null(), 0);
        self.next += 1;
        // SAFETY: the list, its names and its values live as the message does.
        unsafe {
            let code = c::rd_kafka_header_get_all(self.list, index, &raw mut name, &raw mut value, &raw mut size);
            (code == NO_ERROR).then(|| (CStr::from_ptr(name).to_bytes(), items(value.cast(), size)))
        }
    }
}
