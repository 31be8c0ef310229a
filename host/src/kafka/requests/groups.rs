//! A consumer group's offsets, and whether it has members.
//!
//! A new cluster makes its coordinators at the first question about a group, and one that has moved must load its
//! groups first. Until then brokers answer "not yet", which is waited out within the question's time limit.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::timeout;
use crate::kafka::Error;
use crate::kafka::client::Client;
use crate::kafka::ffi::admin::{self, GroupState};
use crate::kafka::ffi::{Entry, List};

/// A fetch of offsets cannot be interrupted, so it gets this long at first, and twice as long each time after.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// How long the list of groups first waits for a broker, which may be down and have nothing to do with the group.
const BRIEF_LISTING: Duration = Duration::from_secs(2);
const COORDINATOR_POLL: Duration = Duration::from_millis(300);

/// Those of the client's own group.
pub fn offsets(client: &Client, doing: &str, partitions: &List) -> Result<Vec<Entry>, Error> {
    let (began, mut wait) = (Instant::now(), FIRST_WAIT);
    while let Some(left) = timeout::current(client).checked_sub(began.elapsed()) {
        let answer = client.native.committed_offsets(partitions.0.clone(), wait.min(left));
        let answer = answer.map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Unknown));
        match answer.and_then(|list| without_errors(List(list).entries())) {
            Ok(entries) => {
                *client.connection_error() = None;
                return Ok(entries);
            }
            Err(Code::OperationTimedOut) => wait *= 2,
            Err(code) if is_not_yet(code) && left > 2 * COORDINATOR_POLL => thread::sleep(COORDINATOR_POLL),
            Err(code) => return Err(timeout::explain(client, doing, code, &code.to_string())),
        }
        if let Some(code) = client.group_refusal() {
            return Err(Error::from_code(doing, code));
        }
    }
    Err(timeout::expired(client, doing))
}

/// Finds that of the client's own group, and connects to it.
pub fn reach_coordinator(client: &Client, doing: &str) -> Result<(), Error> {
    offsets(client, doing, &List::default()).map(drop)
}

/// For the client's own group. A coordinator takes these from a client that is no member only while there are none.
pub fn set_offsets(client: &Client, doing: &str, new: &List) -> Result<(), Error> {
    // A commit would wait for the coordinator, and might be sent long after this call has given up.
    offsets(client, doing, new)?;
    let failed = |code| Error::from_code(doing, code);
    let request = admin::commit(client.handle(), new).map_err(failed)?;
    without_errors(timeout::wait_for(client, doing, &request)?).map(drop).map_err(failed)
}

/// `reach_coordinator` is called if a brief look does not find the group. Brokers also leave out a group that an ACL
/// hides, and one that has no coordinator.
pub fn has_members(
    client: &Client,
    doing: &str,
    group: &str,
    reach_coordinator: impl FnOnce() -> Result<(), Error>,
) -> Result<bool, Error> {
    let state = match listed_state(client, doing, group, BRIEF_LISTING) {
        Ok(Some(state)) => state,
        Err(error) if !error.is_outage() => return Err(error),
        _ => {
            reach_coordinator()?;
            listed_state(client, doing, group, timeout::longest(client))?.unwrap_or(GroupState::Empty)
        }
    };
    match state {
        GroupState::NotListed => is_described_as_empty(client, doing, group).map(|is_empty| !is_empty),
        state => Ok(state == GroupState::HasMembers),
    }
}

fn listed_state(client: &Client, doing: &str, group: &str, limit: Duration) -> Result<Option<GroupState>, Error> {
    let began = Instant::now();
    loop {
        let list = timeout::wait_for(client, doing, &admin::list_groups(client.handle(), limit))?;
        match (list.groups.iter().find(|(name, _)| name == group), list.failure) {
            (Some(&(_, state)), _) => return Ok(Some(state)),
            (None, None) => return Ok(None),
            (None, Some((code, _))) if is_not_yet(code) && began.elapsed() < limit => thread::sleep(COORDINATOR_POLL),
            (None, Some((code, _))) => return Err(timeout::explain(client, doing, code, &code.to_string())),
        }
    }
}

/// This older call asks the broker that lists the group, without a lookup of the coordinator, but it knows only the
/// classic protocol.
fn is_described_as_empty(client: &Client, doing: &str, group: &str) -> Result<bool, Error> {
    let described = client.native.fetch_group_list(Some(group), timeout::current(client));
    match described.map_err(|error| Error::from_library(doing, &error))?.groups() {
        [description] if !description.state().is_empty() => Ok(description.state() == "Empty"),
        _ => Err(Error::outage(format!("cannot {doing}: its coordinator did not answer"))),
    }
}

fn is_not_yet(code: Code) -> bool {
    matches!(code, Code::CoordinatorLoadInProgress | Code::CoordinatorNotAvailable | Code::NotCoordinator)
}

fn without_errors(entries: Vec<Entry>) -> Result<Vec<Entry>, Code> {
    entries.iter().find_map(|entry| entry.error).map_or(Ok(entries), Err)
}
