//! Passes an unpacked batch through librdkafka's queue as one message.
//!
//! librdkafka allocates, queues and frees each record by itself, which took a sixth of the host's CPU. So the gate makes
//! a batch's records the value of one record, the envelope, and the consumer reads them out of that. The envelope has
//! the last record's offset, so librdkafka's position and its skipping of aborted batches stay as they were.
//!
//! Only a batch that is plainly well formed gets one. Any other is left for librdkafka to judge.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::sync::LazyLock;

use crate::kafka::{Header, Record};

/// An envelope's records are copied into chunks at once, which bounds its size.
pub const MAX_BYTES: usize = 1 << 20;
const MAX_RECORDS: u32 = 1 << 14;
const BYTES_PER_RECORD: u64 = 32;
/// librdkafka refuses a record with more.
const MAX_HEADERS: i64 = 100_000;
const CACHE_LINE: usize = 64;
/// Every number in the head takes this many bytes.
const VARINT_BYTES: usize = 5;
/// The mark, the count of records, and the last one's offset delta.
const KEY_BYTES: usize = 16 + 4 + 4;
/// The length, the attributes, the deltas of time and offset, the key with its length, and the value's length.
pub const HEAD_BYTES: usize = 1 + 5 * VARINT_BYTES + KEY_BYTES;
/// A count of no headers.
pub const TAIL: u8 = 0;

/// Starts an envelope's key. It is random and never leaves the process, so no producer's record can pass for one.
static MARK: LazyLock<[u8; 16]> = LazyLock::new(|| {
    let [high, low] = [0, 1].map(|half| u128::from(RandomState::new().hash_one(half)));
    (high << 64 | low).to_le_bytes()
});

/// What an envelope's key says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub records: u32,
    last_delta: u32,
}

impl Envelope {
    /// `None` unless these records are to get one.
    pub fn for_batch(mut batch: &[u8]) -> Option<Self> {
        let (mut records, mut last_delta) = (0, -1);
        if batch.len() > MAX_BYTES {
            return None;
        }
        while !batch.is_empty() {
            let record = BatchRecord::take(&mut batch)?;
            if record.offset_delta <= last_delta || !record.headers.are_well_formed() {
                return None;
            }
            (records, last_delta) = (records + 1, record.offset_delta);
        }
        let last_delta = i32::try_from(last_delta).ok()?.try_into().ok()?;
        (2..=MAX_RECORDS).contains(&records).then_some(Self { records, last_delta })
    }

    /// About what its records take in a chunk, beside their bytes.
    pub fn overhead(self) -> u64 {
        u64::from(self.records) * BYTES_PER_RECORD
    }

    /// What goes before a batch of this many bytes. [`TAIL`] goes after it.
    pub fn head(self, batch_bytes: usize) -> Vec<u8> {
        let padded = |number: usize| -> [u8; VARINT_BYTES] {
            let more = |index: usize| u8::from(index + 1 < VARINT_BYTES) << 7;
            std::array::from_fn(|index| (number << 1 >> (7 * index)) as u8 & 0x7F | more(index))
        };
        let [length, time_delta, offset_delta, key_length, value_length] =
            [HEAD_BYTES - VARINT_BYTES + batch_bytes + 1, 0, self.last_delta as usize, KEY_BYTES, batch_bytes]
                .map(padded);
        let key = [&MARK[..], &self.records.to_le_bytes(), &self.last_delta.to_le_bytes()].concat();
        [&length[..], &[0], &time_delta, &offset_delta, &key_length, &key, &value_length].concat()
    }

    #[inline]
    pub fn of_key(key: &[u8]) -> Option<Self> {
        let key: &[u8; KEY_BYTES] = key.try_into().ok()?;
        let (&[records, last_delta], _) = key.strip_prefix(&*MARK)?.as_chunks() else { return None };
        Some(Self { records: u32::from_le_bytes(records), last_delta: u32::from_le_bytes(last_delta) })
    }

    /// The records in `envelope`. With `is_append_time`, the broker has given them all one timestamp.
    #[inline]
    pub fn open(self, envelope: Record<'_>, is_append_time: bool) -> impl Iterator<Item = (Record<'_>, Headers<'_>)> {
        let (mut batch, base_offset) = (envelope.value.unwrap_or_default(), envelope.offset - self.last_delta as i64);
        // Another core wrote it. Reading from length to length would wait for each record's first bytes in turn.
        black_box(batch.iter().step_by(CACHE_LINE).fold(0, |all, byte| all | byte));
        (0..self.records).map(move |_| {
            let BatchRecord { time_delta, offset_delta, key, value, headers } =
                BatchRecord::take(&mut batch).expect("only a well-formed batch gets an envelope");
            let timestamp = envelope.timestamp.wrapping_add(if is_append_time { 0 } else { time_delta });
            (Record { offset: base_offset + offset_delta, timestamp, key, value }, headers)
        })
    }
}

/// A record as a batch holds it.
struct BatchRecord<'a> {
    time_delta: i64,
    offset_delta: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Headers<'a>,
}

impl<'a> BatchRecord<'a> {
    #[inline(always)]
    fn take(batch: &mut &'a [u8]) -> Option<Self> {
        // No attribute of a record is in use.
        let record = &mut take_bytes(batch)??.strip_prefix(&[0])?;
        let (time_delta, offset_delta) = (take_number(record)?, take_number(record)?);
        let (key, value) = (take_bytes(record)?, take_bytes(record)?);
        let headers = Headers { left: take_number(record)?, bytes: record };
        Some(Self { time_delta, offset_delta, key, value, headers })
    }
}

#[derive(Clone, Copy)]
pub struct Headers<'a> {
    left: i64,
    bytes: &'a [u8],
}

impl Headers<'_> {
    /// librdkafka ends a name at a NUL, and a replay must get the same.
    #[inline]
    fn are_well_formed(mut self) -> bool {
        self.left <= MAX_HEADERS && self.all(|(name, _)| !name.contains(&0)) && self.left == 0 && self.bytes.is_empty()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        if self.left <= 0 {
            return None;
        }
        let header = (take_bytes(&mut self.bytes)??, take_bytes(&mut self.bytes)?);
        self.left -= 1;
        Some(header)
    }
}

/// Whether each record of a batch is well formed, and has no header.
pub fn has_no_headers(mut batch: &[u8]) -> bool {
    while !batch.is_empty() {
        if !matches!(BatchRecord::take(&mut batch), Some(BatchRecord { headers: Headers { left: 0, .. }, .. })) {
            return false;
        }
    }
    true
}

/// The length of the longest record, up to any that is cut short.
pub fn largest_record(mut batch: &[u8]) -> u64 {
    std::iter::from_fn(|| take_bytes(&mut batch)?).map(|record| record.len() as u64).max().unwrap_or(0)
}

/// They follow their length, which is -1 for null.
#[inline(always)]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_number(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// A zigzag varint of up to nine bytes.
#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<i64> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let &byte = bytes.split_off_first()?;
        number |= i64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number >> 1 ^ -(number & 1));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: [u8; 9] = [16, 0, 0x80, 1, 0, 1, 2, 0, 0];
    const TOMBSTONE: [u8; 8] = [14, 0, 3, 4, 2, b'k', 1, 0];
    const WITH_HEADERS: [u8; 13] = [24, 0, 0, 10, 0, 0, 4, 2, b'h', 0, 2, b'n', 1];

    /// As librdkafka would read the envelope of a batch at offset 100 and time 1000.
    fn opened(batch: &[u8], is_append_time: bool, check: impl FnOnce(Vec<(Record, Vec<Header>)>)) {
        let Some(envelope) = Envelope::for_batch(batch) else { return check(Vec::new()) };
        let bytes = [&envelope.head(batch.len())[..], batch, &[TAIL]].concat();
        let mut rest = &bytes[..];
        let BatchRecord { time_delta, offset_delta, key, value, headers } = BatchRecord::take(&mut rest).unwrap();
        assert_eq!((rest.len(), bytes.len() - batch.len(), headers.left), (0, HEAD_BYTES + 1, 0));
        let record = Record { offset: 100 + offset_delta, timestamp: 1000 + time_delta, key, value };
        let records = Envelope::of_key(key.unwrap()).unwrap().open(record, is_append_time);
        let records = Vec::from_iter(records.map(|(record, headers)| (record, headers.collect())));
        assert_eq!(records.last().unwrap().0.offset, record.offset);
        check(records);
    }

    #[test]
    fn an_envelope_gives_back_its_records() {
        let batch = [&PLAIN[..], &TOMBSTONE, &WITH_HEADERS].concat();
        for (is_append_time, [first, second]) in [(false, [1064, 998]), (true, [1000, 1000])] {
            let headers: Vec<Header> = vec![(b"h", Some(b"")), (b"n", None)];
            let expected = [
                (Record { offset: 100, timestamp: first, key: None, value: Some(&[0]) }, vec![]),
                (Record { offset: 102, timestamp: second, key: Some(b"k"), value: None }, vec![]),
                (Record { offset: 105, timestamp: 1000, key: Some(b""), value: Some(b"") }, headers),
            ];
            opened(&batch, is_append_time, |records| assert_eq!(records, expected));
        }
        assert_eq!(Envelope::of_key(&[0; KEY_BYTES]), None);
    }

    #[test]
    fn an_odd_batch_gets_no_envelope() {
        let changed = |index: usize, byte: u8| {
            let mut record = WITH_HEADERS;
            record[index] = byte;
            [&PLAIN[..], &record].concat()
        };
        assert!(Envelope::for_batch(&changed(0, WITH_HEADERS[0])).is_some());
        for (what, batch) in [
            ("an attribute", changed(1, 8)),
            ("a repeated offset", changed(3, 0)),
            ("a key's length of -2", changed(4, 3)),
            ("too few headers", changed(6, 6)),
            ("too many headers", changed(6, 2)),
            ("a negative count of headers", changed(6, 1)),
            ("a NUL in a name", changed(8, 0)),
            ("a record that is cut short", changed(0, 26)),
            ("no record", Vec::new()),
        ] {
            assert_eq!(Envelope::for_batch(&batch), None, "{what}");
        }
    }

    #[test]
    fn a_damaged_batch_gets_no_envelope_or_one_that_opens() {
        let (mut random, mut envelopes) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut batch = [&PLAIN[..], &TOMBSTONE, &WITH_HEADERS].concat();
            for _ in 0..2 {
                let at = random.usize(..batch.len());
                batch[at] = [0, 1, 255, random.u8(..)][random.usize(..4)];
            }
            assert!(largest_record(&batch) < batch.len() as u64);
            opened(&batch, false, |records| {
                assert!(records.is_sorted_by(|a, b| a.0.offset < b.0.offset));
                envelopes += usize::from(!records.is_empty());
            });
        }
        assert!(envelopes > 100, "{envelopes}");
    }

    #[test]
    fn a_header_is_seen_in_any_record_also_if_its_last_byte_is_zero() {
        let with_header = [20, 0, 0, 4, 1, 2, b'v', 2, 2, b'h', 0];
        assert!(has_no_headers(&[&PLAIN[..], &TOMBSTONE].concat()));
        assert!(!has_no_headers(&[&PLAIN[..], &with_header, &TOMBSTONE].concat()));
        assert!((1..PLAIN.len()).all(|cut| !has_no_headers(&PLAIN[..cut])));
        assert_eq!(largest_record(&[2, 0, 6, 0, 0, 0, 4, 0, 0]), 3);
    }
}
