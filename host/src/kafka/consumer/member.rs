//! Membership of a consumer group: which partitions are ours, and the offsets that lag monitors see.
//!
//! The member fetches nothing. A rebalance therefore never pauses or purges a partition that stays, and a full queue
//! of records never holds up the group.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::commit::PartitionId;
use crate::kafka::client::{Client, Notice};
use crate::kafka::ffi::List;
use crate::kafka::{ConsumerEvent, Error};

const COMMIT_RETRY: Duration = Duration::from_millis(500);
/// An offset that could not be committed for this long waits for the next.
const COMMIT_RETRY_LIMIT: Duration = Duration::from_secs(300);
/// librdkafka repeats an error of the group while it lasts, but does not say when it ends.
const PROBLEM_LIFETIME: Duration = Duration::from_secs(60);

pub struct Member {
    client: Client,
    group: String,
    topics: BTreeSet<String>,
    assigned: BTreeSet<PartitionId>,
    unsent: BTreeMap<PartitionId, Commit>,
    /// One request at a time, so that an older offset never overtakes a newer one.
    sent: BTreeMap<PartitionId, Commit>,
    next_commit: Instant,
    problem: Option<(Error, Instant)>,
}

struct Commit {
    offset: i64,
    mark: String,
    asked_at: Instant,
}

impl Member {
    pub fn new(client: Client, group: String) -> Self {
        Self {
            client,
            group,
            topics: BTreeSet::new(),
            assigned: BTreeSet::new(),
            unsent: BTreeMap::new(),
            sent: BTreeMap::new(),
            next_commit: Instant::now(),
            problem: None,
        }
    }

    pub fn subscribe(&mut self, topics: BTreeSet<String>) -> Result<(), Error> {
        if topics.is_empty() && !self.topics.is_empty() {
            self.client.native.unsubscribe();
        } else if topics != self.topics {
            let names: Vec<_> = topics.iter().map(String::as_str).collect();
            self.client.native.subscribe(&names).map_err(|error| Error::from_library("subscribe", &error))?;
        }
        self.topics = topics;
        Ok(())
    }

    pub fn assigned(&self) -> &BTreeSet<PartitionId> {
        &self.assigned
    }

    pub fn commit(&mut self, offsets: Vec<(PartitionId, i64)>, mark: &str) {
        let asked_at = Instant::now();
        let commits = offsets.into_iter().map(|(id, offset)| (id, Commit { offset, mark: mark.to_owned(), asked_at }));
        self.unsent.extend(commits);
    }

    pub fn is_committing(&self) -> bool {
        !self.unsent.is_empty() || !self.sent.is_empty()
    }

    pub fn problem(&self) -> Option<&Error> {
        self.problem.as_ref().filter(|(_, seen_at)| seen_at.elapsed() < PROBLEM_LIFETIME).map(|(error, _)| error)
    }

    /// Returns changes of the assignment, and a failure that ends the membership.
    pub fn serve(&mut self) -> Vec<ConsumerEvent> {
        // First, so that an offset is on its way before its partition is given up.
        self.send_commits();
        self.client.serve();
        let events = self.client.take_notices().into_iter().filter_map(|notice| self.note(notice)).collect();
        self.send_commits();
        events
    }

    fn note(&mut self, notice: Notice) -> Option<ConsumerEvent> {
        match notice {
            Notice::Assigned(partitions) => {
                self.problem = None;
                self.assigned.extend(partitions.iter().cloned());
                return Some(ConsumerEvent::Assigned(partitions));
            }
            Notice::Revoked(partitions) => {
                for partition in &partitions {
                    self.assigned.remove(partition);
                    self.unsent.remove(partition);
                }
                return Some(ConsumerEvent::Revoked(partitions));
            }
            Notice::Committed(Ok(())) => {
                self.problem = None;
                self.sent.clear();
            }
            Notice::Committed(Err(code)) => self.commit_failed(code),
            // From a fetch that began before its partition was paused.
            Notice::Error(Code::AutoOffsetReset, _) => {}
            Notice::Error(Code::Fatal, reason) => return Some(ConsumerEvent::Failed(reason)),
            Notice::Error(code, reason) => {
                if let Some((_, fatal)) = self.client.native.client().fatal_error() {
                    return Some(ConsumerEvent::Failed(fatal));
                }
                self.note_error("take part in", code, &reason);
            }
        }
        None
    }

    /// Outages and missing topics are the monitor's to report.
    fn note_error(&mut self, verb: &str, code: Code, reason: &str) {
        let error = Error::answer(&format!("{verb} group `{}`", self.group), code, reason);
        if error.is_outage() || code == Code::TopicAuthorizationFailed {
            tracing::debug!("{error}");
        } else {
            self.problem = Some((error, Instant::now()));
        }
    }

    fn send_commits(&mut self) {
        if self.unsent.is_empty() || !self.sent.is_empty() || Instant::now() < self.next_commit {
            return;
        }
        let mut list = List::default();
        self.sent = mem::take(&mut self.unsent);
        self.sent.retain(|id, commit| {
            self.assigned.contains(id)
                && commit.asked_at.elapsed() < COMMIT_RETRY_LIMIT
                && list.add(id, commit.offset, &commit.mark).is_ok()
        });
        if !self.sent.is_empty()
            && let Err(code) = self.client.handle().commit(&list)
        {
            self.commit_failed(code);
        }
    }

    fn commit_failed(&mut self, code: Code) {
        self.note_error("commit offsets for", code, &code.to_string());
        self.next_commit = Instant::now() + COMMIT_RETRY;
        for (partition, commit) in mem::take(&mut self.sent) {
            self.unsent.entry(partition).or_insert(commit);
        }
    }
}
