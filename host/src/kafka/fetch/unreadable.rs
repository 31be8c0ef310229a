//! Batches that no further fetch will make readable.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::settings;
use crate::commit::{PartitionId, Range};
use crate::config::Kafka;
use crate::kafka::client::{Client, FetchSettings, MIN_FETCH_BYTES, Role, Stream};
use crate::resources::Budget;

/// Bytes may have been damaged on their way, or only on a replica that is about to be replaced.
const DAMAGE_RETRY_LIMIT: Duration = Duration::from_secs(60);
const PROBE_LIMIT: Duration = Duration::from_secs(30);
const PROBE_TRIES: usize = 4;
const IDLE_WAIT: Duration = Duration::from_millis(50);

/// For how long a fetch that fails like this is worth repeating. `None` if the batch is not to blame.
pub fn retry_limit(code: Code) -> Option<Duration> {
    match code {
        // These come after the checksum has matched.
        Code::BadCompression | Code::NotImplemented | Code::UnsupportedCompressionType => Some(Duration::ZERO),
        Code::BadMessage | Code::Underflow | Code::InvalidMessage | Code::MessageSizeTooLarge => {
            Some(DAMAGE_RETRY_LIMIT)
        }
        _ => None,
    }
}

/// librdkafka gives such a record's key and value, but offers no way to get at its headers.
pub const HEADERS_CAUSE: &str =
    "a record has more than 100,000 headers, or damaged ones, which Kafka's client cannot read";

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

/// Extends a range from its batch's first offset to the last. librdkafka names only the first, so this searches for the
/// offsets at which a fetch fails with that same batch. After any doubt, the range is too short.
pub fn extend_to_batch_end(range: &mut Range, kafka: &Kafka, budget: &Budget) {
    let smallest = FetchSettings { max_bytes: MIN_FETCH_BYTES, ..settings::configured(kafka, budget, None) };
    let Ok(client) = Client::new(kafka, Role::Fetcher(smallest)) else { return };
    let (mut stream, first) = (Stream::new(client.native.clone()), range.end - 1);
    range.end = end_of(first, |offset| failed_batch(&client, &mut stream, &range.partition, offset) == Some(first));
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
fn failed_batch(client: &Client, stream: &mut Stream, partition: &PartitionId, offset: i64) -> Option<i64> {
    // An offset out of range may be one that librdkafka took from the damaged bytes of an earlier fetch.
    let mut tries = (0..PROBE_TRIES).map(|_| first_error(client, stream, partition, offset));
    let (code, batch) = tries.find(|error| !matches!(error, Some((Code::AutoOffsetReset, _))))??;
    retry_limit(code).map(|_| batch)
}

fn first_error(client: &Client, stream: &mut Stream, partition: &PartitionId, offset: i64) -> Option<(Code, i64)> {
    stream.start(partition, offset).ok()?;
    let began = Instant::now();
    let error = loop {
        client.serve();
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
