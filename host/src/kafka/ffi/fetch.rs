//! Fetching outside any group, in batches.
//!
//! Only the thread that owns a [`Stream`] starts, seeks and stops its partitions, and never while it holds a batch.
//! Each of those calls outdates what is queued before it returns, so a batch holds no record of an earlier start.
//! The batch call is the one to use: librdkafka's callback API lets an outdated marker move a partition's position.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::{mem, ptr};

use rdkafka::bindings as c;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Entry, List, NO_ERROR, Owned, c_string, handle, items, text};
use crate::commit::PartitionId;
use crate::kafka::client::Client;
use crate::kafka::error::Error;
use crate::kafka::headers::EncodedHeaders;
use crate::kafka::records::{Header, Record};

/// Few enough that a batch's records are still cached when they are freed.
const BATCH_RECORDS: usize = 512;
const SEEK_TIMEOUT_MS: i32 = 5000;

/// Whole numbers that librdkafka reads anew for each fetch.
#[derive(Clone, Copy)]
pub enum Setting {
    MaxBytes,
    MinBytes,
    WaitMs,
    UnpackLimit,
}

impl Setting {
    fn name(self) -> &'static CStr {
        match self {
            Self::MaxBytes => c"fetch.max.bytes",
            Self::MinBytes => c"fetch.min.bytes",
            Self::WaitMs => c"fetch.wait.max.ms",
            Self::UnpackLimit => c"receive.message.max.bytes",
        }
    }
}

/// The records of all started partitions. The thread that made it is unparked when some arrive.
pub struct Stream {
    // Fields are dropped in this order, and the client must go last.
    queue: Owned<c::rd_kafka_queue_t>,
    topics: HashMap<String, Owned<c::rd_kafka_topic_t>>,
    _thread: Box<Thread>,
    client: Arc<Client>,
}

unsafe extern "C" fn unpark(_: *mut c::rd_kafka_t, thread: *mut c_void) {
    // SAFETY: the stream keeps the thread's handle until it has removed this callback.
    unsafe { &*thread.cast::<Thread>() }.unpark();
}

impl Stream {
    pub fn new(client: Arc<Client>) -> Self {
        let thread = Box::new(thread::current());
        // SAFETY: the stream keeps the client and the thread's handle alive.
        let queue = unsafe {
            let queue = Owned(c::rd_kafka_queue_new(handle(&client)), c::rd_kafka_queue_destroy);
            c::rd_kafka_queue_cb_event_enable(queue.0, Some(unpark), ptr::from_ref(&*thread).cast_mut().cast());
            queue
        };
        Self { queue, topics: HashMap::new(), _thread: thread, client }
    }

    /// The partition must not be started already, and must be stopped before the stream is dropped.
    pub fn start(&mut self, id: &PartitionId, offset: i64) -> Result<(), Error> {
        let failed = |code: Code| Error::answer(&format!("read {id}"), code, &code.to_string());
        // Negative offsets are codes, such as "the end".
        if offset < 0 {
            return Err(failed(Code::InvalidArgument));
        }
        // SAFETY: the client, the topic and the queue are alive.
        unsafe {
            if !self.topics.contains_key(&id.topic) {
                let topic = c::rd_kafka_topic_new(handle(&self.client), c_string(&id.topic)?.as_ptr(), ptr::null_mut());
                if topic.is_null() {
                    return Err(failed(c::rd_kafka_last_error().into()));
                }
                self.topics.insert(id.topic.clone(), Owned(topic, c::rd_kafka_topic_destroy));
            }
            if c::rd_kafka_consume_start_queue(self.topics[&id.topic].0, id.partition, offset, self.queue.0) != 0 {
                return Err(failed(c::rd_kafka_last_error().into()));
            }
        }
        Ok(())
    }

    pub fn stop(&mut self, id: &PartitionId) {
        if let Some(topic) = self.topics.get(&id.topic) {
            // SAFETY: the topic is alive. The call fails only for a partition that is not started.
            unsafe { c::rd_kafka_consume_stop(topic.0, id.partition) };
        }
    }

    /// Has each leader confirm that the epoch lasted up to the offset before anything is fetched. If it did not, the
    /// partition gets an error in the stream.
    pub fn seek(&mut self, positions: &List) -> Result<(), Code> {
        // SAFETY: the client and the list are alive, and the error is ours to free.
        unsafe {
            let error = c::rd_kafka_seek_partitions(handle(&self.client), positions.pointer(), SEEK_TIMEOUT_MS);
            let error = Owned(error, c::rd_kafka_error_destroy);
            if !error.0.is_null() {
                return Err(c::rd_kafka_error_code(error.0).into());
            }
        }
        positions.entries().iter().find_map(|entry| entry.error).map_or(Ok(()), Err)
    }

    /// The offset after the last record or marker that a batch has passed since the start, and its leader's epoch.
    pub fn positions<'a>(&self, partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<Entry> {
        let Ok(list) = List::of(partitions, -1) else { return Vec::new() };
        // SAFETY: the client and the list are alive.
        unsafe { c::rd_kafka_position(handle(&self.client), list.pointer()) };
        list.entries()
    }

    /// As of the last fetch.
    pub fn high_watermark(&self, id: &PartitionId) -> Option<i64> {
        let (topic, mut low, mut high) = (c_string(&id.topic).ok()?, -1, -1);
        let client = handle(&self.client);
        // SAFETY: all arguments are alive.
        unsafe { c::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), id.partition, &raw mut low, &raw mut high) };
        (high >= 0).then_some(high)
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn get(&self, setting: Setting) -> u64 {
        let mut value = [0; 32];
        let mut size = value.len();
        // SAFETY: the client is alive, and the call leaves a C string within `size`.
        let value = unsafe {
            let settings = c::rd_kafka_conf(handle(&self.client));
            c::rd_kafka_conf_get(settings, setting.name().as_ptr(), value.as_mut_ptr(), &raw mut size);
            text(value.as_ptr())
        };
        value.parse().unwrap_or(0)
    }

    pub fn set_fetch_limit(&self, bytes: u64) {
        self.set(Setting::MaxBytes, bytes);
    }

    /// librdkafka offers no way to change a running client's settings, so this writes to its live copy.
    pub fn set(&self, setting: Setting, value: u64) {
        let Ok(value) = c_string(&value.to_string()) else { return };
        // SAFETY: the settings are a mutable part of the client. Each is an aligned `int` that only this thread
        // writes, and that a broker's thread reads for each request, so either value serves. Nothing is freed.
        unsafe {
            let settings = c::rd_kafka_conf(handle(&self.client)).cast_mut();
            c::rd_kafka_conf_set(settings, setting.name().as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
        }
    }

    pub fn queued(&self) -> u64 {
        // SAFETY: the queue is alive.
        unsafe { c::rd_kafka_queue_length(self.queue.0) as u64 }
    }

    /// What is queued, without waiting.
    pub fn batch(&mut self) -> Batch<'_> {
        let mut messages = Vec::<Message>::with_capacity(BATCH_RECORDS);
        // SAFETY: a `Message` is a pointer, and the call writes as many as it returns, within the capacity.
        unsafe {
            let count = c::rd_kafka_consume_batch_queue(self.queue.0, 0, messages.as_mut_ptr().cast(), BATCH_RECORDS);
            messages.set_len(usize::try_from(count).unwrap_or(0));
        }
        Batch { messages, stream: PhantomData }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. The callback runs under the lock that this call takes.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.0, None, ptr::null_mut()) }
    }
}

pub struct Batch<'a> {
    messages: Vec<Message>,
    stream: PhantomData<&'a mut Stream>,
}

impl Batch<'_> {
    /// The count of messages, and the bytes of their keys and values.
    pub fn size(&self) -> (u64, u64) {
        let bytes: usize = self.messages.iter().map(|message| message.raw().len + message.raw().key_len).sum();
        (self.messages.len() as u64, bytes as u64)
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

/// A record or an error.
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
        // SAFETY: the message is alive until it is dropped.
        unsafe { &*self.0 }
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

    /// The record, its headers and its leader's epoch.
    #[inline]
    pub fn read(&self) -> Result<(Record<'_>, Headers<'_>, i32), Code> {
        if let Some(code) = self.error() {
            return Err(code);
        }
        let raw = self.raw();
        let mut headers = Headers { list: ptr::null_mut(), next: 0, encoded: EncodedHeaders::default() };
        // SAFETY: this is a record, so the key and the value are null or of the stated lengths, and live as it does.
        let (record, leader_epoch) = unsafe {
            let record = Record {
                offset: raw.offset,
                timestamp: c::rd_kafka_message_timestamp(raw, ptr::null_mut()),
                key: items(raw.key.cast(), raw.key_len),
                value: items(raw.payload.cast(), raw.len),
            };
            (record, c::rd_kafka_message_leader_epoch(raw))
        };
        // librdkafka allocates a parser for each record that is asked for headers, even if it has none.
        // SAFETY: only Kafka's v2 format has leader epochs. A value that is not empty points into the fetched bytes,
        // where that format puts the count of headers straight after it.
        let has_none = leader_epoch >= 0 && raw.len > 0 && unsafe { *raw.payload.cast::<u8>().add(raw.len) } == 0;
        if !has_none {
            // SAFETY: the message is alive, and owns the list.
            match unsafe { c::rd_kafka_message_headers(self.0, &raw mut headers.list) } {
                NO_ERROR | c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT => {}
                code => headers.encoded = self.encoded_headers(record.timestamp, leader_epoch).ok_or(code)?,
            }
        }
        Ok((record, headers, leader_epoch))
    }

    /// No call gives these bytes. The fields on both sides of them must hold what the calls gave, so that a release
    /// with another layout finds no headers.
    #[cold]
    fn encoded_headers(&self, timestamp: i64, leader_epoch: i32) -> Option<EncodedHeaders<'_>> {
        // SAFETY: a fetched record is the start of such a structure, and keeps the bytes that it points to alive.
        unsafe {
            let record = &*self.0.cast::<FetchedRecord>();
            let expected = (timestamp, c::rd_kafka_message_broker_id(self.0), leader_epoch);
            if (record.timestamp, record.broker_id, record.leader_epoch) != expected {
                return None;
            }
            EncodedHeaders::new(items(record.headers.data, usize::try_from(record.headers.length).ok()?)?)
        }
    }
}

/// The first fields of librdkafka's private `rd_kafka_msg_t`, as a consumer has them.
#[repr(C)]
struct FetchedRecord {
    _message: c::rd_kafka_message_t,
    _links: [*const c_void; 2],
    _flags: i32,
    _timestamp_type: i32,
    timestamp: i64,
    _parsed_headers: *const c_void,
    _status: i32,
    broker_id: i32,
    headers: FetchedBytes,
    leader_epoch: i32,
}

/// `rd_kafkap_bytes_t`.
#[repr(C)]
struct FetchedBytes {
    length: i32,
    data: *const u8,
    _inline: mem::MaybeUninit<u8>,
}

pub struct Headers<'a> {
    list: *mut c::rd_kafka_headers_t,
    next: usize,
    /// Used if there is no list.
    encoded: EncodedHeaders<'a>,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        if self.list.is_null() {
            return self.encoded.next();
        }
        let following = self.next + 1;
        let index = mem::replace(&mut self.next, following);
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list, its names and its values live as the message does.
        unsafe {
            let code = c::rd_kafka_header_get_all(self.list, index, &raw mut name, &raw mut value, &raw mut size);
            (code == NO_ERROR).then(|| (CStr::from_ptr(name).to_bytes(), items(value.cast(), size)))
        }
    }
}
