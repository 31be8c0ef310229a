//! What a driver does for `start: latest`, and for brokers that give no topic ids.

use crate::Rule;
use crate::commit::{Edit, Fingerprint, FirstStart, NO_TOPIC_ID, PartitionRow, Position, Probe, Probed, Step, Write};
use crate::kafka::{Log, index};
use crate::world::{Task, World};

impl World<'_> {
    /// The preflight. Returns whether the first start is in the ledger, and the host may join its group.
    pub fn store_first_start(&mut self) -> bool {
        let server = self.balance();
        let view = self.snapshot(server);
        let Some(pipeline) = &view.pipeline else { return false };
        if pipeline.row.first_start.is_some() {
            return true;
        }
        let mut first = FirstStart::default();
        for log in &self.kafka.logs {
            first.set(&log.id, self.visible_topic_id(), self.position(log, log.end()));
        }
        let mut edit = Edit::new(&view, self.random.u64(1..));
        edit.pipeline().first_start = Some(first);
        if let Some(delay) = self.passage().arrives {
            self.travelling += 1;
            self.after(delay, Task::Write(None, Box::new(edit.finish()), Step::Create));
        }
        false
    }

    /// The first start that reaches the ledger decides which records are not asked for.
    pub fn check_first_start(&mut self, write: &Write) {
        let first = write.pipeline.as_ref().and_then(|change| change.new.row.first_start.as_ref());
        let Some(first) = first.filter(|_| self.ledger.pipeline().is_some_and(|row| row.first_start.is_none())) else {
            return;
        };
        for log in &self.kafka.logs {
            if let Some(position) = first.position(&log.id, self.visible_topic_id()) {
                self.checker.skipped(index(&log.id), position.offset);
            }
        }
    }

    /// As a driver reads it, at a first start or a rewind.
    pub fn position(&self, log: &Log, offset: i64) -> Position {
        Position {
            offset,
            leader_epoch: log.epoch_before(offset).filter(|_| self.keeps(Rule::EpochAtStart)),
            fingerprint: log.fingerprint(offset - 1).filter(|_| !self.kafka.gives_ids),
        }
    }

    pub fn probe(&self, log: &Log, probe: Probe) -> Probed {
        let found = probe.known.and_then(|known| log.fingerprint(known.offset));
        Probed {
            differs: found.is_some() && found != probe.known && self.keeps(Rule::Fingerprint),
            leader_epoch: found.and_then(|found| log.epoch_before(found.offset + 1)),
            last: probe.before.and_then(|end| log.fingerprint(end - 1)),
        }
    }

    /// Whether the row is about the topic as it is now.
    pub fn is_current(&self, log: &Log, row: &PartitionRow) -> bool {
        let is_there = |known: Fingerprint| known.digest >= self.kafka.first_number as u64;
        let is_short = row.next > log.end();
        row.topic_id == self.kafka.topic_id
            || (row.topic_id == NO_TOPIC_ID && !is_short && row.fingerprint.is_none_or(is_there))
    }

    /// With no ids, a new topic that ends just where the old one did shows only at its next record.
    pub fn outgrow_old_topic(&mut self) {
        let looks_loaded = |log: &Log| {
            let row = self.ledger.row(&log.id).filter(|row| row.lacks_topic_id() && row.next == log.end());
            row.is_some_and(|row| !self.is_current(log, row))
        };
        if self.keeps(Rule::Fingerprint) && self.kafka.logs.iter().any(looks_loaded) {
            self.produce();
        }
    }

    /// With no ids, a new topic is told from the old one only by a record that the ledger knows.
    pub fn can_tell_a_new_topic(&self) -> bool {
        self.kafka.logs.iter().all(|log| {
            let row = self.ledger.row(&log.id);
            let has_id = self.kafka.gives_ids && row.is_none_or(|row| row.is_placed() && !row.lacks_topic_id());
            let is_known = row.is_some_and(|row| row.fingerprint.is_some() && self.is_current(log, row));
            !self.scenario.has_old_brokers || (has_id && row.is_some()) || is_known || log.end() == 0
        })
    }
}
