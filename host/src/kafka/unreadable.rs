//! Batches that no further fetch will make readable.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Client;
use super::ffi::fetch::Stream;
use crate::commit::{PartitionId, Range, Reading};

/// Bytes may have been damaged on their way, or only on a replica that is about to be replaced.
const DAMAGE_PATIENCE: Duration = Duration::from_secs(60);
const PROBE_LIMIT: Duration = Duration::from_secs(30);
const PROBE_TRIES: usize = 4;
const IDLE_WAIT: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Unreadable {
    pub reading: Reading,
    /// Starts where the reading's last chunk ended, and holds no record that can be read.
    pub range: Range,
    pub cause: String,
}

/// For how long a fetch that fails like this is worth repeating. `None` if the batch is not to blame.
pub fn patience(code: Code) -> Option<Duration> {
    match code {
        // These come after the checksum has matched.
        Code::BadCompression | Code::NotImplemented | Code::UnsupportedCompressionType => Some(Duration::ZERO),
        Code::BadMessage | Code::Underflow | Code::InvalidMessage | Code::MessageSizeTooLarge => Some(DAMAGE_PATIENCE),
        _ => None,
    }
}

/// librdkafka does not tell a batch that is too large from one that is damaged.
pub fn cause(code: Code, text: &str, unpack_limit: u64) -> String {
    match code {
        Code::BadCompression if text.contains("codec 0x4") => format!(
            "a zstd batch is damaged, or needs a buffer of over {unpack_limit} bytes; raise `memory_limit`, or set \
             the Kafka option `receive.message.max.bytes` to three times the batch's unpacked size ({text})"
        ),
        _ => format!("a batch cannot be read: {text}"),
    }
}

impl Unreadable {
    /// Extends the range from its batch's first offset to the last. librdkafka names only the first, so this searches
    /// for the offsets at which a fetch fails with that same batch. After any doubt, the range is too short.
    pub fn cover_batch(&mut self, client: &Arc<Client>) {
        let (mut stream, first) = (Stream::new(client.clone()), self.range.end - 1);
        // One batch at a time.
        stream.set_fetch_limit(1);
        self.range.end =
            end_of(first, |offset| failed_batch(&mut stream, &self.range.partition, offset) == Some(first));
    }
}

/// The lowest offset after `first` that is not inside.
fn end_of(first: i64, mut is_inside: impl FnMut(i64) -> bool) -> i64 {
    let (mut inside, mut step) = (first, 1);
    // A batch's offsets differ by less than 2³¹.
    while step <= 1 << 31 && is_inside(inside.saturating_add(step)) {
        (inside, step) = (inside.saturating_add(step), step * 2);
    }
    while step > 1 {
        step /= 2;
        if is_inside(inside.saturating_add(step)) {
            inside = inside.saturating_add(step);
        }
    }
    inside.saturating_add(1)
}

/// The first offset of the batch that a fetch from here fails with.
fn failed_batch(stream: &mut Stream, partition: &PartitionId, offset: i64) -> Option<i64> {
    // An offset out of range may be one that librdkafka took from the damaged bytes of an earlier fetch.
    let mut tries = (0..PROBE_TRIES).map(|_| first_error(stream, partition, offset));
    let (code, batch) = tries.find(|error| !matches!(error, Some((Code::AutoOffsetReset, _))))??;
    patience(code).map(|_| batch)
}

fn first_error(stream: &mut Stream, partition: &PartitionId, offset: i64) -> Option<(Code, i64)> {
    stream.start(partition, offset).ok()?;
    let began = Instant::now();
    let error = loop {
        stream.client().serve();
        if let Some((_, [message, ..])) = stream.batch().runs().next() {
            break message.error().map(|code| (code, message.offset()));
        }
        if began.elapsed() > PROBE_LIMIT {
            break None;
        }
        thread::park_timeout(IDLE_WAIT);
    };
    stream.stop(partition);
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_batch_is_found_exactly() {
        for length in (1..70).chain([1000, 1 << 20, i32::MAX.into()]) {
            assert_eq!(end_of(100, |offset| offset < 100 + length), 100 + length);
        }
    }
}
