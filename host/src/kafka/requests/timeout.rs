//! How long an answer is waited for, and why none came.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::kafka::Error;
use crate::kafka::client::Client;
use crate::kafka::ffi::admin::Request;

const TIMEOUT: Duration = Duration::from_secs(10);
/// While connections are known to fail.
pub const OUTAGE_TIMEOUT: Duration = Duration::from_secs(3);
/// While they are known to be refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A broker answers one connection's requests in order, so one may have to wait behind a fetch.
pub fn longest(client: &Client) -> Duration {
    TIMEOUT + client.fetch_wait
}

pub fn current(client: &Client) -> Duration {
    let shortened = |error: &Error| if error.is_outage() { OUTAGE_TIMEOUT } else { REFUSAL_TIMEOUT };
    client.connection_error().as_ref().map_or(longest(client), shortened)
}

pub fn wait_for<T>(client: &Client, doing: &str, request: &Request<'_, T>) -> Result<T, Error> {
    let began = Instant::now();
    while began.elapsed() < current(client) {
        if let Some(answer) = request.poll(POLL_INTERVAL) {
            let answer = answer.map_err(|(code, detail)| explain(client, doing, code, &detail))?;
            *client.connection_error() = None;
            return Ok(answer);
        }
    }
    Err(expired(client, doing))
}

pub fn expired(client: &Client, doing: &str) -> Error {
    explain(client, doing, Code::OperationTimedOut, "no broker answered in time")
}

/// Prefers the reason that connections fail to the time-out that it causes.
pub fn explain(client: &Client, doing: &str, code: Code, detail: &str) -> Error {
    if !matches!(code, Code::OperationTimedOut | Code::BrokerTransportFailure | Code::AllBrokersDown) {
        return Error::answer(doing, code, detail);
    }
    // Taken, so that a broker which is merely slow gets its full time at the next request.
    let cause = client.take_connection_error();
    cause.unwrap_or_else(|| Error::outage(format!("cannot {doing} at {}: {detail}", client.brokers)))
}
