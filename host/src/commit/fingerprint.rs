//! Tells a re-created topic from the old one where the brokers give no topic ids, as before Kafka 2.8.
//!
//! Each row keeps a digest of the last record that it took. A block is prepared only once that record has been found
//! unchanged after the block's own records were read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::evidence::LogFacts;
use super::ledger::{PartitionId, PartitionRow, Range};
use super::machine::Machine;
use super::messages::Action;

/// The zero UUID, as Kafka prints it. Such brokers give it for every topic.
pub const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// Brokers begin to give ids when they are upgraded, one at a time. An empty id is that of no topic at all.
pub fn may_be_same_topic(one: &str, other: &str) -> bool {
    !one.is_empty() && !other.is_empty() && (one == other || one == NO_TOPIC_ID || other == NO_TOPIC_ID)
}

/// Of one record's time, key and value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub offset: i64,
    pub digest: u64,
}

/// The records to read of a partition while it is located.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// Is to be compared with the record that the log has at its offset now.
    pub known: Option<Fingerprint>,
    /// Asks for the fingerprint of the last record below this offset. That one must be read first.
    pub before: Option<i64>,
}

/// The answer to a [`Probe`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probed {
    /// The log has another record at the known one's offset. That it has none shows nothing, as logs are compacted.
    pub differs: bool,
    /// That of the record which is there.
    pub leader_epoch: Option<i32>,
    pub last: Option<Fingerprint>,
}

/// How far one reading is known to be of the topic that its row is about.
#[derive(Default)]
pub(super) struct Confirmation {
    /// The last one that was asked for.
    pub(super) probe: Probe,
    request: Option<u64>,
    confirmed_to: i64,
    last: Option<Fingerprint>,
}

impl PartitionRow {
    pub fn lacks_topic_id(&self) -> bool {
        self.topic_id == NO_TOPIC_ID
    }

    /// Whether the topic was re-created. A later leader's record in the place of ours shows a truncation instead.
    pub fn is_of_another_topic(&self, topic_id: &str, probed: &Probed) -> bool {
        let is_truncated = self.leader_epoch.is_some_and(|epoch| epoch >= 0 && probed.leader_epoch > Some(epoch));
        !may_be_same_topic(&self.topic_id, topic_id) || (probed.differs && !is_truncated)
    }
}

impl Machine {
    /// What to read for an [`Action::Locate`] that has just been given out.
    pub fn probes(&self, partitions: &[PartitionId]) -> BTreeMap<PartitionId, Probe> {
        let probes =
            partitions.iter().filter_map(|id| Some((id.clone(), self.assignments.get(id)?.confirmation.probe)));
        probes.filter(|(_, probe)| *probe != Probe::default()).collect()
    }

    pub(super) fn is_confirmed(&self, range: &Range, row: &PartitionRow) -> bool {
        let assignment = self.assignments.get(&range.partition);
        !row.lacks_topic_id() || assignment.is_some_and(|assignment| range.end <= assignment.confirmation.confirmed_to)
    }

    /// The fingerprint that a row gets with this range.
    pub(super) fn fingerprint_of(&self, range: &Range) -> Option<Fingerprint> {
        self.assignments.get(&range.partition)?.confirmation.last.filter(|last| last.offset < range.end)
    }

    /// Asks about the oldest draft, once the one before it has left its fingerprints in the ledger.
    pub(super) fn confirm_draft(&mut self, request: u64) {
        let mut partitions = Vec::new();
        for share in self.drafts.front().iter().flat_map(|(_, draft)| &draft.shares) {
            let Range { partition: id, start, end } = &share.range;
            let Some(row) = self.view.row(id).filter(|row| !self.is_confirmed(&share.range, row)) else { continue };
            let Some(assignment) =
                self.assignments.get_mut(id).filter(|assignment| assignment.is_reading(share.reading))
            else {
                continue;
            };
            let is_next = row.pending.as_ref().map_or(row.next, |pending| pending.end) == *start;
            if is_next && assignment.confirmation.request.is_none() {
                assignment.confirmation.request = Some(request);
                assignment.confirmation.probe = Probe { known: row.fingerprint, before: Some(*end) };
                partitions.push(id.clone());
            }
        }
        if !partitions.is_empty() {
            self.actions.push(Action::Locate { request, partitions });
        }
    }

    /// A partition that is not confirmed is read again, which checks its log first.
    pub(super) fn confirmed(&mut self, request: u64, facts: &BTreeMap<PartitionId, LogFacts>) {
        let mut doubted = Vec::new();
        for (id, assignment) in
            self.assignments.iter_mut().filter(|(_, assignment)| assignment.confirmation.request == Some(request))
        {
            let confirmation = &mut assignment.confirmation;
            confirmation.request = None;
            match facts.get(id).zip(confirmation.probe.before) {
                Some((facts, end)) if !facts.probed.differs && end <= facts.log_end => {
                    (confirmation.confirmed_to, confirmation.last) = (end, facts.probed.last);
                }
                _ => doubted.push(id.clone()),
            }
        }
        doubted.iter().for_each(|id| self.reread(id, None));
    }
}
