//! Counts the buffers that librdkafka fills for a fetch, and refuses to unpack a batch for which there is no room.
//!
//! librdkafka unpacks all of a response before it queues any of it, and no option bounds that. So `host/build.rs` has
//! the linker send its calls of each function `f` below to `__wrap_f`, which can call the original as `__real_f`.
//! Its structures stay opaque. Compare these signatures with its source whenever it is upgraded.
//!
//! It also puts unpacked batches into [envelopes](super::envelope). Of the others it notes whether any record has had a
//! header, since asking librdkafka takes an allocation for each.
//!
//! A refusal reaches the stream as that batch's `BadCompression`, with the reason in place of the code's usual text.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rdkafka::bindings::rd_kafka_resp_err_t as Status;

use super::codecs::{self, Buffer};
use super::envelope::{self, Envelope};
use super::handle::Handle;
use super::pointers::items;
use super::unpacked;
use crate::resources::memory::{self, NoRoom};
use crate::resources::{BatchSize, Hold, QueueMemory, lock};

/// Ends the text of an error for a batch that may be fetched again.
pub const NO_ROOM_YET: &str = "no memory is free for it yet";
/// In the text of an error for a batch that is too large, this comes before the reason.
pub const TOO_LARGE: &str = "too large: ";
const BAD_COMPRESSION: c_int = Status::RD_KAFKA_RESP_ERR__BAD_COMPRESSION as c_int;
/// The part of a batch's header that its checksum covers: from the attributes to the count of records.
const HEADER_BYTES: usize = 40;
const CODEC_BITS: u8 = 7;
const CONTROL_BIT: u8 = 1 << 5;
const SMALLEST_RECORD: u64 = 7;
/// Batches from before Kafka 0.11 do not say how many records they have.
const SMALLEST_OLD_RECORD: u64 = 26;

/// By the address of the client.
static CLIENTS: Mutex<BTreeMap<usize, Arc<GatedClient>>> = Mutex::new(BTreeMap::new());
/// By the address of the buffer's structure.
static HOLDS: Mutex<BTreeMap<usize, Hold>> = Mutex::new(BTreeMap::new());

thread_local! {
    static THREAD: RefCell<Option<ClientThread>> = const { RefCell::new(None) };
    static IS_READING_HEADERS: Cell<bool> = const { Cell::new(false) };
}

struct GatedClient {
    queue: Arc<QueueMemory>,
    may_have_headers: AtomicBool,
    largest_envelope: AtomicU64,
}

impl GatedClient {
    fn look_for_headers(&self, records: &[u8]) {
        if !self.may_have_headers.load(SeqCst) && !envelope::has_no_headers(records) {
            self.may_have_headers.store(true, SeqCst);
        }
    }
}

#[derive(Default)]
struct ClientThread {
    client: usize,
    gated: Option<Arc<GatedClient>>,
    /// The key of the response that is being read.
    response: usize,
    /// Of the compressed batch that is being read.
    records: Option<u64>,
    /// Whether that batch holds a transaction's marker.
    is_control: bool,
    /// For the batch that was just unpacked.
    hold: Option<Hold>,
    refusal: Option<CString>,
    /// Keeps the last refusal alive while librdkafka copies it.
    told: CString,
}

/// While this lasts, what the client fetches counts against the queue's memory.
pub struct Gate(usize, Arc<GatedClient>);

impl Gate {
    pub fn new(client: Handle<'_>, queue: Arc<QueueMemory>) -> Self {
        let (may_have_headers, largest_envelope) = Default::default();
        let gated = Arc::new(GatedClient { queue, may_have_headers, largest_envelope });
        lock(&CLIENTS).insert(client.ptr().addr(), gated.clone());
        Self(client.ptr().addr(), gated)
    }

    /// Of the records that have been queued so far.
    pub fn may_have_headers(&self) -> bool {
        self.1.may_have_headers.load(SeqCst)
    }

    /// The same: the most that one's records take in a chunk.
    pub fn largest_envelope(&self) -> u64 {
        self.1.largest_envelope.load(SeqCst)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        lock(&CLIENTS).remove(&self.0);
    }
}

/// The buffer that librdkafka makes for a record's headers has no hold, and is spared the lock that all clients share.
#[inline]
pub fn reading_headers<T>(read: impl FnOnce() -> T) -> T {
    IS_READING_HEADERS.set(true);
    let outcome = read();
    IS_READING_HEADERS.set(false);
    outcome
}

/// `None` on a thread of no gated client, and inside another such call.
fn on_gated_thread<T>(work: impl FnOnce(&mut ClientThread, &GatedClient) -> T) -> Option<T> {
    let with = |cell: &RefCell<Option<ClientThread>>| {
        let mut thread = cell.try_borrow_mut().ok()?;
        let thread = thread.as_mut()?;
        let client = thread.gated.clone().or_else(|| lock(&CLIENTS).get(&thread.client).cloned())?;
        thread.gated.get_or_insert_with(|| client.clone());
        Some(work(thread, &client))
    };
    THREAD.try_with(with).ok().flatten()
}

/// Runs `unpack` if there is room for `bound` bytes. `None` if this thread has no gate; `Some(None)` if the batch is
/// refused or damaged.
///
/// # Safety
/// What `unpack` gives must be initialised. It must be from `malloc` unless it `is_lent`, and then it is left in place.
unsafe fn gated(
    packed: usize,
    bound: impl FnOnce() -> Option<u64>,
    unpack: impl FnOnce(usize) -> Option<Buffer>,
    is_lent: bool,
) -> Option<Option<Buffer>> {
    on_gated_thread(|thread, client| {
        let (bound, records) = (bound()?, thread.records.take());
        let size = |unpacked: u64| {
            let records = records.map_or(unpacked / SMALLEST_OLD_RECORD, |count| count.min(unpacked / SMALLEST_RECORD));
            BatchSize { packed: packed as u64, unpacked, records }
        };
        let mut hold = client.queue.hold_batch(size(bound)).map_err(|no_room| thread.refuse(no_room)).ok()?;
        let (start, length) = unpack(bound as usize)?;
        // SAFETY: the caller's promise.
        let batch = unsafe { bytes(start, length) };
        let envelope = records.filter(|_| !is_lent && !thread.is_control).and_then(|_| Envelope::for_batch(batch));
        if envelope.is_none() {
            client.look_for_headers(batch);
        }
        let size = size(length as u64);
        let size = BatchSize { records: envelope.map_or(size.records, |_| 1), ..size };
        let largest = || records.map_or(0, |_| envelope::largest_record(batch));
        let buffer = hold.settle(size, largest).and_then(|()| {
            let Some(envelope) = envelope else { return Ok((start, length)) };
            hold.note_envelope(length as u64);
            client.largest_envelope.fetch_max(length as u64 + envelope.overhead(), SeqCst);
            // SAFETY: the buffer is not lent, and `batch` is not used again.
            unsafe { codecs::surround((start, length), &envelope.head(length), envelope::TAIL) }.ok_or(NoRoom::Yet)
        });
        match buffer {
            Ok(buffer) => {
                thread.hold = Some(hold);
                return Some(buffer);
            }
            Err(no_room) => thread.refuse(no_room),
        }
        if !is_lent {
            // SAFETY: the caller's promise.
            unsafe { libc::free(start) };
        }
        None
    })
}

impl ClientThread {
    fn refuse(&mut self, no_room: NoRoom) {
        let text = match no_room {
            NoRoom::Yet => NO_ROOM_YET.to_owned(),
            NoRoom::Ever(reason) => format!("{TOO_LARGE}{reason}"),
        };
        self.refusal = CString::new(text).ok();
    }
}

/// A bound is quick to find, but may be far above the size. That matters only if it is large.
fn tightened(bound: u64, size: impl FnOnce() -> u64) -> u64 {
    if bound > memory::RESERVE.size() / 4 { size() } else { bound }
}

/// # Safety
/// The bytes must be initialised, and stay as they are while the slice is used.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { items(start.cast(), length) }.unwrap_or_default()
}

/// # Safety
/// Both pointers must be fit to write to.
unsafe fn hand_over(buffer: Option<Buffer>, start: *mut *mut c_void, length: *mut usize) -> c_int {
    let Some(buffer) = buffer else { return BAD_COMPRESSION };
    // SAFETY: the caller's promise.
    unsafe { (*start, *length) = buffer };
    0
}

type Opaque = *mut c_void;

unsafe extern "C" {
    fn rd_slice_reader(slice: Opaque, start: &mut *const c_void) -> usize;
    fn rd_crc32c(checksum: u32, start: *const c_void, length: usize) -> u32;

    fn __real_rd_kafka_interceptors_on_thread_start(client: Opaque, kind: c_int);
    fn __real_rd_kafka_err2str(code: c_int) -> *const c_char;
    fn __real_rd_buf_write_ensure_contig(buffer: Opaque, length: usize);
    fn __real_rd_buf_push0(buffer: Opaque, start: Opaque, length: usize, free: Opaque, is_writable: u8);
    fn __real_rd_buf_destroy(buffer: Opaque);
    fn __real_rd_gz_decompress(packed: Opaque, length: c_int, out_length: *mut u64) -> Opaque;
    fn __real_rd_kafka_snappy_uncompress(packed: Opaque, length: usize, out: Opaque) -> c_int;
    fn __real_rd_kafka_snappy_java_uncompress(
        packed: Opaque,
        length: usize,
        out_length: *mut usize,
        cause: *mut c_char,
        cause_length: usize,
    ) -> Opaque;
    fn __real_rd_kafka_zstd_decompress(
        broker: Opaque,
        packed: Opaque,
        length: usize,
        out: *mut Opaque,
        out_length: *mut usize,
    ) -> c_int;
    fn __real_rd_kafka_lz4_decompress(
        broker: Opaque,
        has_proper_header: c_int,
        offset: i64,
        packed: Opaque,
        length: usize,
        out: *mut Opaque,
        out_length: *mut usize,
    ) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_interceptors_on_thread_start(client: Opaque, kind: c_int) {
    THREAD.set(Some(ClientThread { client: client.addr(), ..ClientThread::default() }));
    // SAFETY: the arguments are librdkafka's own.
    unsafe { __real_rd_kafka_interceptors_on_thread_start(client, kind) }
}

/// Follows a failure to unpack, on the same thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_err2str(code: c_int) -> *const c_char {
    let refusal = on_gated_thread(|thread, _| {
        thread.told = thread.refusal.take_if(|_| code == BAD_COMPRESSION)?;
        Some(thread.told.as_ptr())
    });
    // SAFETY: it takes any number.
    refusal.flatten().unwrap_or_else(|| unsafe { __real_rd_kafka_err2str(code) })
}

/// Makes the buffer for a response, once its length has arrived.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_buf_write_ensure_contig(buffer: Opaque, length: usize) {
    on_gated_thread(|thread, client| {
        let hold = client.queue.hold_response(length as u64);
        thread.response = buffer.addr();
        lock(&HOLDS).insert(buffer.addr(), hold);
    });
    // SAFETY: the arguments are librdkafka's own.
    unsafe { __real_rd_buf_write_ensure_contig(buffer, length) }
}

/// Gives an unpacked batch to the buffer that its records will share.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_buf_push0(buffer: Opaque, start: Opaque, length: usize, free: Opaque, is_writable: u8) {
    if let Some(Some(hold)) = on_gated_thread(|thread, _| thread.hold.take()) {
        lock(&HOLDS).insert(buffer.addr(), hold);
    }
    // SAFETY: the arguments are librdkafka's own.
    unsafe { __real_rd_buf_push0(buffer, start, length, free, is_writable) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_buf_destroy(buffer: Opaque) {
    let _hold = (!IS_READING_HEADERS.get()).then(|| lock(&HOLDS).remove(&buffer.addr()));
    // SAFETY: the argument is librdkafka's own.
    unsafe { __real_rd_buf_destroy(buffer) }
}

/// Gives the checksum of each batch before it is read, which is the chance to see how many records it has.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_slice_crc32c(slice: Opaque) -> u32 {
    let (mut checksum, mut length, mut first_part, mut start) = (0, 0, &[][..], ptr::null());
    // SAFETY: the slice is librdkafka's own. Its reader gives each of its parts in turn, and then a length of zero.
    unsafe {
        while let part @ 1.. = rd_slice_reader(slice, &mut start) {
            if length == 0 {
                first_part = bytes(start, part);
            }
            (checksum, length) = (rd_crc32c(checksum, start, part), length + part as u64);
        }
    }
    on_gated_thread(|thread, client| {
        // A response has one buffer, so a batch has one part.
        client.may_have_headers.fetch_or(length > first_part.len() as u64, SeqCst);
        let Some((&[_, attributes, .., a, b, c, d], rest)) = first_part.split_first_chunk::<HEADER_BYTES>() else {
            return;
        };
        let records = u64::from(u32::from_be_bytes([a, b, c, d]));
        if attributes & CODEC_BITS != 0 {
            (thread.records, thread.is_control) = (Some(records), attributes & CONTROL_BIT != 0);
            return;
        }
        client.look_for_headers(rest);
        if let Some(hold) = lock(&HOLDS).get_mut(&thread.response) {
            hold.add_records(records.min(length / SMALLEST_RECORD), length);
        }
    });
    checksum
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_gz_decompress(packed: Opaque, length: c_int, out_length: *mut u64) -> Opaque {
    // SAFETY: the arguments are librdkafka's own. It gives null, or a buffer from `malloc` of the length that it writes.
    unsafe {
        let stream = bytes(packed, usize::try_from(length).unwrap_or(0));
        let real = || __real_rd_gz_decompress(packed, length, out_length);
        let unpack = |_| Some(real()).filter(|out| !out.is_null()).map(|out| (out, *out_length as usize));
        let buffer = gated(stream.len(), || Some(unpacked::gzip_size(stream)), unpack, false);
        let Some(buffer) = buffer else { return real() };
        let (out, size) = buffer.unwrap_or_default();
        *out_length = size as u64;
        out
    }
}

/// The caller has made the buffer, but none of it is resident yet.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_snappy_uncompress(packed: Opaque, length: usize, out: Opaque) -> c_int {
    // SAFETY: the arguments are librdkafka's own. It succeeds only if it has written the size that the block states.
    unsafe {
        let block = bytes(packed, length);
        let real = || __real_rd_kafka_snappy_uncompress(packed, length, out);
        let unpack = |size| (real() == 0).then_some((out, size));
        let buffer = gated(length, || unpacked::snappy_size(block), unpack, true);
        buffer.map_or_else(real, |buffer| buffer.map_or(-libc::EIO, |_| 0))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_snappy_java_uncompress(
    packed: Opaque,
    length: usize,
    out_length: *mut usize,
    cause: *mut c_char,
    cause_length: usize,
) -> Opaque {
    // SAFETY: the arguments are librdkafka's own. It gives null, or a buffer from `malloc` of the length that it writes.
    unsafe {
        // The caller reads it after any failure.
        cause.write_bytes(0, cause_length.min(1));
        let blocks = bytes(packed, length);
        let real = || __real_rd_kafka_snappy_java_uncompress(packed, length, out_length, cause, cause_length);
        let unpack = |_| Some(real()).filter(|out| !out.is_null()).map(|out| (out, *out_length));
        let buffer = gated(length, || Some(unpacked::framed_snappy_size(blocks)), unpack, false);
        let Some(buffer) = buffer else { return real() };
        let (out, size) = buffer.unwrap_or_default();
        *out_length = size;
        out
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_zstd_decompress(
    broker: Opaque,
    packed: Opaque,
    length: usize,
    out: *mut Opaque,
    out_length: *mut usize,
) -> c_int {
    // SAFETY: the arguments are librdkafka's own, and the codec gives a buffer from `malloc`.
    unsafe {
        let frames = bytes(packed, length);
        let tighten = |bound| tightened(bound, || codecs::zstd_size(frames).unwrap_or(bound));
        let bound = || codecs::zstd_bound(frames).map(tighten);
        match gated(length, bound, |bound| codecs::unpack_zstd(frames, bound), false) {
            Some(buffer) => hand_over(buffer, out, out_length),
            None => __real_rd_kafka_zstd_decompress(broker, packed, length, out, out_length),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_rd_kafka_lz4_decompress(
    broker: Opaque,
    has_proper_header: c_int,
    offset: i64,
    packed: Opaque,
    length: usize,
    out: *mut Opaque,
    out_length: *mut usize,
) -> c_int {
    // SAFETY: the arguments are librdkafka's own, and both ways give a buffer from `malloc`. No slice of the frame is
    // alive while librdkafka has it, since that mends the header of an old one in place.
    unsafe {
        let frame = || bytes(packed, length);
        let real =
            || __real_rd_kafka_lz4_decompress(broker, has_proper_header, offset, packed, length, out, out_length);
        let bound = || Some(tightened(unpacked::lz4_bound(frame()), || unpacked::lz4_size(frame())));
        let unpack = |bound| codecs::unpack_lz4(frame(), bound).or_else(|| (real() == 0).then(|| (*out, *out_length)));
        gated(length, bound, unpack, false).map_or_else(real, |buffer| hand_over(buffer, out, out_length))
    }
}
