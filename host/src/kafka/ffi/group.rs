//! Blocking questions about a consumer group, each bounded in time.
//!
//! librdkafka's admin requests to a group's coordinator use freed memory when the coordinator goes away or turns them
//! down (librdkafka issues 3663 and 4605). None may be made: offsets go through a consumer's own calls, and members
//! through the list of groups, which each broker gives.

use std::ptr;
use std::time::{Duration, Instant};

use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_consumer_group_state_t as State;
use rdkafka::bindings::rd_kafka_consumer_group_type_t as Protocol;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{array, ask, failure, patience, read_error};
use super::{Entry, List, handle, text};
use crate::kafka::client::Client;
use crate::kafka::error::Error;

/// A fetch of offsets cannot be interrupted, so it gets this long at first, and twice as long each time after.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// How long the list of groups first waits for a broker, which may be down and have nothing to do with the group.
const BRIEF_LISTING: Duration = Duration::from_secs(2);

/// Those of the client's own group. For an empty list, it only finds the coordinator and connects to it.
pub fn offsets(client: &Client, doing: &str, partitions: &List) -> Result<Vec<Entry>, Error> {
    let (began, mut wait) = (Instant::now(), FIRST_WAIT);
    while let Some(left) = patience(client).checked_sub(began.elapsed()) {
        let wait_ms = wait.min(left).as_millis() as i32;
        // SAFETY: the client and the list are alive, and the request has its own copy of the list.
        match unsafe { c::rd_kafka_committed(handle(client), partitions.pointer(), wait_ms) }.into() {
            Code::NoError => {
                *client.diagnosis() = None;
                return without_errors(doing, partitions.entries());
            }
            Code::OperationTimedOut => wait *= 2,
            code => return Err(failure(client, doing, code, &code.to_string())),
        }
        if let Some(code) = client.group_refusal() {
            return Err(Error::answer(doing, code, &code.to_string()));
        }
    }
    Err(failure(client, doing, Code::OperationTimedOut, "no broker answered in time"))
}

/// For the client's own group. A coordinator takes these from a client that is no member only while there are none.
pub fn set_offsets(client: &Client, doing: &str, offsets: &List) -> Result<(), Error> {
    // A commit would wait for the coordinator, and might be sent long after this call has given up.
    self::offsets(client, doing, &List::new())?;
    // SAFETY: the call copies the list, and the list that is read belongs to the event, which is alive.
    unsafe {
        let event = ask(client, doing, |_, queue| {
            c::rd_kafka_commit_queue(handle(client), offsets.pointer(), queue, None, ptr::null_mut());
        })?;
        without_errors(doing, Entry::read_all(c::rd_kafka_event_topic_partition_list(event.0))).map(drop)
    }
}

fn without_errors(doing: &str, entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
    match entries.iter().find_map(|entry| entry.error) {
        Some(code) => Err(Error::answer(doing, code, &code.to_string())),
        None => Ok(entries),
    }
}

/// `None` if no broker lists the group. They leave out those that the user may not describe.
pub fn has_members(client: &Client, doing: &str, group: &str) -> Result<Option<bool>, Error> {
    let listed = match find(client, doing, group, Some(BRIEF_LISTING)) {
        Err(error) if error.is_outage() => find(client, doing, group, None)?,
        listed => listed?,
    };
    Ok(match listed {
        None => None,
        Some((State::RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY | State::RD_KAFKA_CONSUMER_GROUP_STATE_DEAD, _)) => {
            Some(false)
        }
        Some((State::RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN, Protocol::RD_KAFKA_CONSUMER_GROUP_TYPE_UNKNOWN)) => {
            Some(!is_described_as_empty(client, doing, group)?)
        }
        // Also the newer protocol's states of a rebalance, for which librdkafka has no name.
        Some(_) => Some(true),
    })
}

fn find(client: &Client, doing: &str, group: &str, wait: Option<Duration>) -> Result<Option<(State, Protocol)>, Error> {
    // SAFETY: the request copies its options, and all that is read belongs to the event, which is alive.
    unsafe {
        let event = ask(client, doing, |options, queue| {
            if let Some(wait) = wait {
                c::rd_kafka_AdminOptions_set_request_timeout(options, wait.as_millis() as i32, ptr::null_mut(), 0);
            }
            c::rd_kafka_ListConsumerGroups(handle(client), options, queue);
        })?;
        let result = c::rd_kafka_event_ListConsumerGroups_result(event.0);
        let listings = array(|count| c::rd_kafka_ListConsumerGroups_result_valid(result, count));
        if let Some(&it) = listings.iter().find(|&&it| text(c::rd_kafka_ConsumerGroupListing_group_id(it)) == group) {
            return Ok(Some((c::rd_kafka_ConsumerGroupListing_state(it), c::rd_kafka_ConsumerGroupListing_type(it))));
        }
        let errors = array(|count| c::rd_kafka_ListConsumerGroups_result_errors(result, count));
        match errors.iter().find_map(|&error| read_error(error)) {
            Some((code, _)) => Err(failure(client, doing, code, &code.to_string())),
            None => Ok(None),
        }
    }
}

/// Brokers before Kafka 2.6 list no states. This older call asks the broker that lists the group, without a lookup of
/// the coordinator, but it knows only the classic protocol.
fn is_described_as_empty(client: &Client, doing: &str, group: &str) -> Result<bool, Error> {
    let described = client.native.fetch_group_list(Some(group), patience(client));
    match described.map_err(|error| Error::from_library(doing, &error))?.groups() {
        [description] if !description.state().is_empty() => Ok(description.state() == "Empty"),
        _ => Err(Error::outage(format!("cannot {doing}: its coordinator did not answer"))),
    }
}
