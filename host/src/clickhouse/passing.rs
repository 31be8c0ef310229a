//! The exceptions that are known to pass by waiting. Any other is given only a short while to do so.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::error::{Error, code};
use crate::commit::UNEXPLAINED_LIMIT;

const CODES: &[u32] = &[
    // The network, and other shards.
    86,  // RECEIVED_ERROR_FROM_REMOTE_IO_SERVER
    95,  // CANNOT_READ_FROM_SOCKET
    96,  // CANNOT_WRITE_TO_SOCKET
    198, // DNS_ERROR
    203, // NO_FREE_CONNECTION
    209, // SOCKET_TIMEOUT
    210, // NETWORK_ERROR
    279, // ALL_CONNECTION_TRIES_FAILED
    297, // SHARD_HAS_NO_CONNECTIONS
    519, // NO_REMOTE_SHARD_AVAILABLE
    574, // DISTRIBUTED_TOO_MANY_PENDING_BYTES
    904, // TOO_MANY_UNAVAILABLE_SHARDS
    // Replicas, quorums and Keeper.
    225, // NO_ZOOKEEPER
    242, // TABLE_IS_READ_ONLY
    244, // UNEXPECTED_ZOOKEEPER_ERROR
    254, // NO_ACTIVE_REPLICAS
    265, // NO_AVAILABLE_REPLICA
    285, // TOO_FEW_LIVE_REPLICAS
    286, // UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE
    289, // REPLICA_IS_NOT_IN_QUORUM
    319, // UNKNOWN_STATUS_OF_INSERT
    341, // UNFINISHED
    369, // ALL_REPLICAS_ARE_STALE
    416, // REPLICA_STATUS_CHANGED
    517, // CANNOT_ASSIGN_ALTER
    529, // NOT_A_LEADER
    571, // DATABASE_REPLICATION_FAILED
    code::KEEPER_EXCEPTION,
    // A busy server.
    201,  // QUOTA_EXCEEDED
    202,  // TOO_MANY_SIMULTANEOUS_QUERIES
    216,  // QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING
    364,  // RECEIVED_ERROR_TOO_MANY_REQUESTS
    384,  // PART_IS_TEMPORARILY_LOCKED
    439,  // CANNOT_SCHEDULE_TASK
    473,  // DEADLOCK_AVOIDED
    692,  // TOO_MANY_MUTATIONS
    700,  // USER_SESSION_LIMIT_EXCEEDED
    745,  // SERVER_OVERLOADED
    749,  // TCP_CONNECTION_LIMIT_REACHED
    762,  // HTTP_CONNECTION_LIMIT_REACHED
    777,  // MEMORY_RESERVATION_KILLED
    778,  // MEMORY_RESERVATION_FAILED
    1019, // QUERY_SLOT_ACQUISITION_TIMEOUT
    1020, // MEMORY_RESERVATION_ACQUISITION_TIMEOUT
    code::TOO_MANY_PARTS,
    // A server or a table that stops or starts.
    218, // TABLE_IS_DROPPED
    236, // ABORTED
    394, // QUERY_WAS_CANCELLED
    667, // NOT_INITIALIZED
    677, // THREAD_WAS_CANCELED
    695, // ASYNC_LOAD_FAILED
    696, // ASYNC_LOAD_CANCELED
    722, // ASYNC_LOAD_WAIT_FAILED
    733, // TABLE_IS_BEING_RESTARTED
    735, // QUERY_WAS_CANCELLED_BY_CLIENT
    // Disks, object storage and Cloud's cache of it.
    74,  // CANNOT_READ_FROM_FILE_DESCRIPTOR
    75,  // CANNOT_WRITE_TO_FILE_DESCRIPTOR
    76,  // CANNOT_OPEN_FILE
    77,  // CANNOT_CLOSE_FILE
    243, // NOT_ENOUGH_SPACE
    693, // AWS_ERROR
    707, // GCP_ERROR
    900, // DISTRIBUTED_CACHE_ERROR
    903, // DISTRIBUTED_CACHE_REGISTRY_SHUTDOWN
    905, // DISTRIBUTED_CACHE_SERVER_IN_BACKOFF
    908, // DISTRIBUTED_CACHE_SERVER_SLOW_DOWN
    // The source of a dictionary.
    410, // EXTERNAL_SERVER_IS_NOT_RESPONDING
    510, // CACHE_DICTIONARY_UPDATE_FAIL
    614, // POSTGRESQL_CONNECTION_FAILURE
];

/// UNEXPECTED_END_OF_FILE, CANNOT_READ_FROM_ISTREAM, ATTEMPT_TO_READ_AFTER_EOF and CANNOT_READ_ALL_DATA: a connection
/// was cut, or a function was given too short a value.
const ENDED_EARLY: [u32; 4] = [3, 23, 32, 33];
const CANNOT_ALLOCATE_MEMORY: u32 = 173;
const POCO_EXCEPTION: u32 = 1000;

pub(super) fn passes_by_waiting(code: u32, message: &str) -> bool {
    let says = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    match code {
        _ if ENDED_EARLY.contains(&code) => !blames_a_function(message),
        code::TIMEOUT_EXCEEDED | CANNOT_ALLOCATE_MEMORY => !blames_a_function(message),
        code::MEMORY_LIMIT_EXCEEDED => !needs_too_much_memory(message),
        POCO_EXCEPTION => says(&["Net Exception", "Timeout", "onnect", "I/O error", "DNS", "Host not", "No message"]),
        _ => CODES.contains(&code) || is_of_storage(code, message),
    }
}

/// What committing a part can fail with.
pub(super) fn is_of_storage(code: u32, message: &str) -> bool {
    /// CANNOT_FSYNC, S3_ERROR, AZURE_BLOB_STORAGE_ERROR, ATOMIC_RENAME_FAIL.
    const STORAGE: [u32; 4] = [204, 499, 500, 521];
    const STD_EXCEPTION: u32 = 1001;
    let signs = ["filesystem", "system_error", "bad_alloc", "Azure::"];
    STORAGE.contains(&code) || (code == STD_EXCEPTION && signs.iter().any(|sign| message.contains(sign)))
}

/// Whether it was thrown while a function worked on rows.
pub(super) fn blames_a_function(message: &str) -> bool {
    message.contains("while executing 'FUNCTION")
}

/// Other queries do not count against a query's own limit, and their end will not make room for half of all memory.
fn needs_too_much_memory(message: &str) -> bool {
    let bytes_after = |label: &str| {
        let mut words = message.split_once(label)?.1.split_whitespace();
        let (number, unit): (f64, _) = (words.next()?.parse().ok()?, words.next()?);
        let power = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].iter().position(|name| unit.starts_with(name));
        Some(number * 1024f64.powi(power.unwrap_or(0) as i32))
    };
    let is_most = bytes_after("chunk of ").zip(bytes_after("maximum: ")).is_some_and(|(chunk, all)| chunk > all / 2.0);
    is_most || message.contains("Query memory limit exceeded")
}

/// When each step first and last met each code that is on no list.
#[derive(Default)]
pub(super) struct UnknownCodes(Mutex<BTreeMap<(String, u32), (Instant, Instant)>>);

impl UnknownCodes {
    /// Longer than the wait between two tries of a step.
    const FORGET_AFTER: Duration = Duration::from_secs(120);

    /// Makes an outage of such an exception, until it has lasted too long for one.
    pub fn judge(&self, step: &str, error: Error, now: Instant) -> Error {
        match error {
            Error::Exception { code, message } if !passes_by_waiting(code, &message) && !code::is_refusal(code) => {
                let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                seen.retain(|_, (_, last)| now.duration_since(*last) < Self::FORGET_AFTER);
                let (first, last) = seen.entry((step.to_owned(), code)).or_insert((now, now));
                *last = now;
                if now.duration_since(*first) < UNEXPLAINED_LIMIT {
                    Error::Unexplained { code, message }
                } else {
                    Error::Exception { code, message }
                }
            }
            error => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_code_passes_or_not_by_what_threw_it() {
        let total =
            |chunk| format!("(total) memory limit exceeded (attempt to allocate chunk of {chunk}), maximum: 7.00 GiB.");
        for (code, passing, lasting) in [
            (32, "Attempt to read after eof: while receiving packet", "too short: while executing 'FUNCTION toUInt32"),
            (241, &total("4.00 MiB"), &total("16.00 GiB")),
            (241, "User memory limit exceeded", "Query memory limit exceeded"),
            (159, "Timeout exceeded", "Timeout exceeded: while executing 'FUNCTION f"),
            (1001, "std::filesystem::filesystem_error", "std::out_of_range"),
        ] {
            assert!(passes_by_waiting(code, passing), "{passing}");
            assert!(!passes_by_waiting(code, lasting), "{lasting}");
        }
    }

    #[test]
    fn an_unknown_code_is_an_outage_only_for_a_while() {
        let (codes, began) = (UnknownCodes::default(), Instant::now());
        let is_outage_at = |seconds| {
            let error = Error::answered("Code: 12345. DB::Exception: new");
            codes.judge("read", error, began + Duration::from_secs(seconds)).is_outage()
        };
        assert_eq!([0, 19, 21, 100, 400].map(is_outage_at), [true, true, false, false, true]);
    }
}
