//! What the `rdkafka` crate does not wrap. All `unsafe` code that touches librdkafka is in here.

pub mod admin;
pub mod fetch;
pub mod group;

use std::ffi::{CStr, CString, c_char};
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Client;
use super::error::Error;
use super::oauth::Token;
use crate::commit::PartitionId;

const NO_ERROR: c::rd_kafka_resp_err_t = c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

/// A librdkafka object, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: whoever made this gave up the object, and named its destructor.
            unsafe { (self.1)(self.0) }
        }
    }
}

fn handle(client: &Client) -> *mut c::rd_kafka_t {
    client.native.client().native_ptr()
}

fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::refusal("a name or token for Kafka holds a NUL character"))
}

/// # Safety
/// `pointer` is null, or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is null, or points to `count` items that live for `'a`.
#[inline]
unsafe fn items<'a, T>(pointer: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { slice::from_raw_parts(pointer, count) })
}

/// One element of a list of partitions.
pub struct Entry {
    pub partition: PartitionId,
    /// Negative if there is none.
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    pub error: Option<Code>,
}

impl Entry {
    /// # Safety
    /// `element` is a live element that librdkafka made.
    unsafe fn read(element: &c::rd_kafka_topic_partition_t) -> Self {
        // SAFETY: such an element's topic is a C string, and its metadata is null or of the stated size.
        unsafe {
            let metadata = items(element.metadata.cast::<u8>(), element.metadata_size).unwrap_or_default();
            Self {
                partition: PartitionId { topic: text(element.topic), partition: element.partition },
                offset: element.offset,
                leader_epoch: c::rd_kafka_topic_partition_get_leader_epoch(element),
                metadata: String::from_utf8_lossy(metadata).into_owned(),
                error: (element.err != NO_ERROR).then(|| element.err.into()),
            }
        }
    }

    /// # Safety
    /// `list` is null, or a live list.
    unsafe fn read_all(list: *const c::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        // SAFETY: a live list has `cnt` live elements.
        unsafe {
            let elements = list.as_ref().and_then(|list| items(list.elems, list.cnt as usize));
            elements.unwrap_or_default().iter().map(|element| Self::read(element)).collect()
        }
    }
}

pub struct List(Owned<c::rd_kafka_topic_partition_list_t>);

impl List {
    pub fn new() -> Self {
        // SAFETY: there are no preconditions.
        Self(Owned(unsafe { c::rd_kafka_topic_partition_list_new(16) }, c::rd_kafka_topic_partition_list_destroy))
    }

    /// The same offset for each partition.
    pub fn of<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>, offset: i64) -> Result<Self, Error> {
        let mut list = Self::new();
        partitions.into_iter().try_for_each(|partition| list.add(partition, offset, -1, ""))?;
        Ok(list)
    }

    pub fn add(&mut self, id: &PartitionId, offset: i64, leader_epoch: i32, metadata: &str) -> Result<(), Error> {
        let topic = c_string(&id.topic)?;
        // SAFETY: the list copies the topic, and frees the metadata with the allocator that is used here.
        unsafe {
            let element = c::rd_kafka_topic_partition_list_add(self.pointer(), topic.as_ptr(), id.partition);
            (*element).offset = offset;
            c::rd_kafka_topic_partition_set_leader_epoch(element, leader_epoch);
            if !metadata.is_empty() {
                (*element).metadata = c::rd_kafka_mem_malloc(ptr::null_mut(), metadata.len());
                (*element).metadata_size = metadata.len();
                ptr::copy_nonoverlapping(metadata.as_ptr(), (*element).metadata.cast(), metadata.len());
            }
        }
        Ok(())
    }

    fn pointer(&self) -> *mut c::rd_kafka_topic_partition_list_t {
        self.0.0
    }

    fn entries(&self) -> Vec<Entry> {
        // SAFETY: the list is ours.
        unsafe { Entry::read_all(self.pointer()) }
    }
}

fn main_queue(client: &Client) -> Owned<c::rd_kafka_queue_t> {
    // SAFETY: the client is alive. The call returns a reference of our own.
    Owned(unsafe { c::rd_kafka_queue_get_main(handle(client)) }, c::rd_kafka_queue_destroy)
}

pub fn has_events(client: &Client) -> bool {
    let queue = main_queue(client);
    // SAFETY: the queue is alive.
    unsafe { c::rd_kafka_queue_length(queue.0) > 0 }
}

/// Unlike the crate's asynchronous commit, this one reports its outcome to the client's context.
pub fn commit(client: &Client, offsets: &List) -> Result<(), Code> {
    let queue = main_queue(client);
    // SAFETY: all are alive, and the call copies the list.
    let code = unsafe { c::rd_kafka_commit_queue(handle(client), offsets.pointer(), queue.0, None, ptr::null_mut()) };
    if code == NO_ERROR { Ok(()) } else { Err(code.into()) }
}

pub fn set_token(client: &Client, token: &Token, principal: &str, extensions: &[String]) -> Result<(), Error> {
    let (value, principal) = (c_string(token.value.expose())?, c_string(principal)?);
    let extensions: Vec<_> = extensions.iter().map(|text| c_string(text)).collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    let expiry = jiff::Timestamp::now().as_millisecond() + token.lifetime.as_millis() as i64;
    let mut cause = [0; 256];
    // SAFETY: the strings outlive the call, which copies them, and it leaves a C string in `cause`.
    unsafe {
        let code = c::rd_kafka_oauthbearer_set_token(
            handle(client),
            value.as_ptr(),
            expiry,
            principal.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            cause.as_mut_ptr(),
            cause.len(),
        );
        if code != NO_ERROR {
            return Err(Error::refusal(format!("the OAuth token is unusable: {}", text(cause.as_ptr()))));
        }
    }
    Ok(())
}
