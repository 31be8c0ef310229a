//! Blocking questions to the brokers, each bounded in time. None may go to a group's coordinator: see
//! [`super::group`].

use std::collections::BTreeMap;
use std::ptr;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Entry, List, NO_ERROR, Owned, c_string, handle, items, text};
use crate::kafka::client::Client;
use crate::kafka::cluster::Topic;
use crate::kafka::error::Error;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request waits while connections are known to fail.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// And while they are known to be refused.
const REFUSED_PATIENCE: Duration = Duration::from_secs(1);
const POLL_MS: i32 = 100;

type Options = *mut c::rd_kafka_AdminOptions_t;
type Queue = *mut c::rd_kafka_queue_t;

/// Makes the request that `send` starts, and waits for its answer.
pub(super) fn ask(
    client: &Client,
    doing: &str,
    send: impl FnOnce(Options, Queue),
) -> Result<Owned<c::rd_kafka_event_t>, Error> {
    let began = Instant::now();
    // SAFETY: the client outlives the queue and the options. librdkafka drops an answer whose queue is gone.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(handle(client)), c::rd_kafka_queue_destroy);
        let options = c::rd_kafka_AdminOptions_new(handle(client), c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned(options, c::rd_kafka_AdminOptions_destroy);
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, TIMEOUT.as_millis() as i32, ptr::null_mut(), 0);
        send(options.0, queue.0);
        while began.elapsed() < patience(client) {
            let event = Owned(c::rd_kafka_queue_poll(queue.0, POLL_MS), c::rd_kafka_event_destroy);
            if event.0.is_null() {
                continue;
            }
            let code = c::rd_kafka_event_error(event.0);
            if code != NO_ERROR {
                return Err(failure(client, doing, code.into(), &text(c::rd_kafka_event_error_string(event.0))));
            }
            *client.diagnosis() = None;
            return Ok(event);
        }
    }
    Err(failure(client, doing, Code::OperationTimedOut, "no broker answered in time"))
}

pub(super) fn patience(client: &Client) -> Duration {
    client.diagnosis().as_ref().map_or(TIMEOUT, |error| if error.is_outage() { PATIENCE } else { REFUSED_PATIENCE })
}

/// Prefers the reason that connections fail to the time-out that it causes.
pub(super) fn failure(client: &Client, doing: &str, code: Code, detail: &str) -> Error {
    if !matches!(code, Code::OperationTimedOut | Code::BrokerTransportFailure | Code::AllBrokersDown) {
        return Error::answer(doing, code, detail);
    }
    // Taken, so that a broker which is merely slow gets its full time at the next request.
    let diagnosis = client.take_diagnosis();
    diagnosis.unwrap_or_else(|| Error::outage(format!("cannot {doing} at {}: {detail}", client.brokers)))
}

/// # Safety
/// `list` returns an array of live pointers that last for `'a`, and writes its length.
pub(super) unsafe fn array<'a, T>(list: impl FnOnce(*mut usize) -> *mut *const T) -> &'a [*const T] {
    let mut count = 0;
    let first = list(&raw mut count);
    // SAFETY: the caller's promise.
    unsafe { items(first, count) }.unwrap_or_default()
}

/// # Safety
/// `error` is null, or alive.
pub(super) unsafe fn read_error(error: *const c::rd_kafka_error_t) -> Option<(Code, String)> {
    // SAFETY: the caller's promise.
    unsafe {
        (!error.is_null() && c::rd_kafka_error_code(error) != NO_ERROR)
            .then(|| (c::rd_kafka_error_code(error).into(), text(c::rd_kafka_error_string(error))))
    }
}

/// Of all topics that the user may see, or of one. This also renews the client's cache of leaders.
pub fn topic_names(client: &Client, only: Option<&str>) -> Result<Vec<String>, Error> {
    let metadata = client.native.fetch_metadata(only, patience(client)).map_err(|error| {
        let code = error.rdkafka_error_code().unwrap_or(Code::InvalidArgument);
        failure(client, "list Kafka's topics", code, &code.to_string())
    })?;
    *client.diagnosis() = None;
    Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
}

/// Leaves out topics that do not exist. The names must be distinct.
pub fn describe_topics(client: &Client, names: &[String]) -> Result<BTreeMap<String, Topic>, Error> {
    let mut topics = BTreeMap::new();
    if names.is_empty() {
        return Ok(topics);
    }
    let names: Vec<_> = names.iter().map(|name| c_string(name)).collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the request copies its arguments, and all that is read belongs to the event, which is alive.
    unsafe {
        let collection = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let collection = Owned(collection, c::rd_kafka_TopicCollection_destroy);
        let event = ask(client, "describe Kafka's topics", |options, queue| {
            c::rd_kafka_DescribeTopics(handle(client), collection.0, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        for &topic in array(|count| c::rd_kafka_DescribeTopics_result_topics(result, count)) {
            let name = text(c::rd_kafka_TopicDescription_name(topic));
            match read_error(c::rd_kafka_TopicDescription_error(topic)) {
                Some((Code::UnknownTopicOrPartition, _)) => continue,
                Some((code, detail)) => return Err(Error::answer(&format!("describe topic `{name}`"), code, &detail)),
                None => {}
            }
            let uuid = c::rd_kafka_TopicDescription_topic_id(topic);
            let halves = [c::rd_kafka_Uuid_most_significant_bits(uuid), c::rd_kafka_Uuid_least_significant_bits(uuid)];
            // As Kafka's own tools print it.
            let id = URL_SAFE_NO_PAD.encode(halves.map(i64::to_be_bytes).as_flattened());
            let partitions = array(|count| c::rd_kafka_TopicDescription_partitions(topic, count)).len() as i32;
            topics.insert(name, Topic { id, partitions });
        }
    }
    Ok(topics)
}

/// Each offset in the list is a time, or Kafka's code for the earliest or the latest offset.
pub fn list_offsets(client: &Client, list: &List, committed_only: bool) -> Result<Vec<Entry>, Error> {
    let isolation = match committed_only {
        true => c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
        false => c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
    };
    // SAFETY: the request copies its arguments, and all that is read belongs to the event, which is alive.
    unsafe {
        let event = ask(client, "list Kafka's offsets", |options, queue| {
            drop(Owned(c::rd_kafka_AdminOptions_set_isolation_level(options, isolation), c::rd_kafka_error_destroy));
            c::rd_kafka_ListOffsets(handle(client), list.pointer(), options, queue);
        })?;
        let result = c::rd_kafka_event_ListOffsets_result(event.0);
        let infos = array(|count| c::rd_kafka_ListOffsets_result_infos(result, count));
        Ok(infos.iter().map(|&info| Entry::read(&*c::rd_kafka_ListOffsetsResultInfo_topic_partition(info))).collect())
    }
}
