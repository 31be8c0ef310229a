//! A person who pauses, rewinds, and ends each halt by its remedy, so that every run must finish.

use crate::clickhouse::Body;
use crate::commit::{Course, Edit, Halt, HaltKind, PartitionId, PendingBlock, Resolution, Snapshot};
use crate::kafka::{Record, index, last_epoch};
use crate::world::{Task, World};

impl World<'_> {
    pub fn operate(&mut self) {
        let delay = self.random.u64(200..3000);
        self.after(delay, Task::Operator);
        if self.ledger.pipeline().is_none_or(|row| row.halt.is_none() && !row.paused) {
            return;
        }
        let view = self.look();
        match view.halt() {
            Some(halt) => self.end_halt(&view, halt),
            // Waiting for this shows that paused hosts finish their blocks.
            None if view.is_paused() && view.partitions.values().all(|stamped| stamped.row.pending.is_none()) => {
                self.edit(&view, "resume", |edit| edit.resume());
            }
            None => {}
        }
    }

    fn end_halt(&mut self, view: &Snapshot, halt: &Halt) {
        let id = &halt.ranges[0].partition;
        match halt.kind {
            HaltKind::Unsure | HaltKind::Refused => self.resolve(view, halt),
            HaltKind::LogGap | HaltKind::LogTruncated | HaltKind::TopicRecreated => {
                if view.row(id).is_some_and(|row| row.pending.is_some()) {
                    self.edit(view, "resume", |edit| edit.resume());
                } else if halt.kind != HaltKind::LogGap || !self.skip_in_repair(view, id) {
                    self.rewind(view, id, 0);
                }
            }
            HaltKind::RowsLost => _ = self.edit(view, "resume", |edit| edit.resume()),
            HaltKind::TooManyRejections => {
                self.max_rejected_share = 1.0;
                (0..self.hosts.len()).for_each(|host| self.reconfigure(host));
                self.edit(view, "resume", |edit| edit.resume());
            }
            HaltKind::DeliveryChanged | HaltKind::ForeignOffsets | HaltKind::Unreadable => {
                unreachable!("the checker refuses these halts")
            }
        }
    }

    fn resolve(&mut self, view: &Snapshot, halt: &Halt) {
        let Some(block) = halt.token.as_ref().and_then(|token| view.pending_block(token)) else { return };
        let is_refused = halt.kind == HaltKind::Refused;
        let records = block.ranges.iter().flat_map(|range| self.kafka.records(range));
        let guilty: Vec<_> = records.filter(|record| self.clickhouse.refuses(record)).collect();
        if is_refused && block.plan.split.is_none() && !guilty.is_empty() && self.random.bool() {
            return self.split(view, block, &guilty);
        }
        self.clickhouse.is_refusing &= !is_refused;
        let (resolution, name) = if is_refused || self.random.bool() {
            (Resolution::Replay, "resolve --replay")
        } else {
            (Resolution::Landed, "resolve --landed")
        };
        if self.edit(view, name, |edit| edit.resolve(block.clone(), resolution)) {
            self.checker.resolved(&block, resolution);
        }
    }

    fn split(&mut self, view: &Snapshot, mut block: PendingBlock, guilty: &[Record]) {
        let numbers: Vec<_> = guilty.iter().map(|record| record.number.to_string()).collect();
        block.plan.split = Some(numbers.join(" "));
        block.ticket = self.random.u64(1..);
        // The tables lose rows, and so keep their tokens. The dead letters gain some, and so need a count.
        for target in block.plan.targets.iter_mut().filter(|target| target.body == Body::DeadLetters.name()) {
            target.rows += guilty.len() as u64;
            target.course = Course::Count;
            target.salt = Some(self.random.u64(..));
        }
        let split = |edit: &mut Edit| {
            edit.rewrite(&block);
            edit.pipeline().halt = None;
        };
        if self.edit(view, "resolve --split", split) {
            guilty.iter().for_each(|record| self.checker.split_off(record));
        }
    }

    pub fn pause(&mut self) {
        let view = self.look();
        if view.pipeline.is_some() {
            self.edit(&view, "pause", |edit| edit.pipeline().paused = true);
        }
    }

    /// Returns whether a repair goes on past the start of the log.
    fn skip_in_repair(&mut self, view: &Snapshot, id: &PartitionId) -> bool {
        let to = self.kafka.logs[index(id)].start;
        let goes_on = Edit::new(view, 0).skip_in_repair(id, to);
        let skip = |edit: &mut Edit| {
            assert!(edit.skip_in_repair(id, to));
            edit.pipeline().halt = None;
        };
        if goes_on && self.edit(view, "rewind", skip) {
            self.checker.given_up(index(id), 0, to);
        }
        goes_on
    }

    /// Without a pause first, which is the harder case.
    pub fn rewind_at_will(&mut self) {
        let view = self.look();
        let id = self.kafka.logs[self.random.usize(..self.kafka.logs.len())].id.clone();
        if view.pipeline.is_some() && view.halt().is_none() {
            let back = self.random.i64(1..5);
            self.rewind(&view, &id, back);
        }
    }

    /// To `back` offsets before the last that was loaded of the log as it now is.
    fn rewind(&mut self, view: &Snapshot, id: &PartitionId, back: i64) {
        let Some(row) = view.row(id).filter(|row| row.is_placed() && row.pending.is_none()) else { return };
        let (log, topic_id) = (&self.kafka.logs[index(id)], self.visible_topic_id().to_owned());
        let loaded = if self.is_current(log, row) { row.next.min(log.end_of(last_epoch(row))) } else { 0 };
        let to = (loaded - back).max(log.start);
        let position = self.position(log, to);
        let rewind = |edit: &mut Edit| {
            assert!(edit.rewind(id, position, &topic_id));
            edit.pipeline().halt = None;
        };
        if self.edit(view, "rewind", rewind) {
            self.checker.rewound(&self.kafka.logs[index(id)], loaded, to);
        }
    }

    fn look(&mut self) -> Snapshot {
        let server = self.balance();
        self.snapshot(server)
    }

    fn edit(&mut self, view: &Snapshot, command: &'static str, change: impl FnOnce(&mut Edit)) -> bool {
        let mut edit = Edit::new(view, self.random.u64(1..));
        change(&mut edit);
        let write = edit.finish();
        let applied = self.ledger.admits(&write);
        if applied {
            self.trace(format_args!("OPERATOR {command}: {write:?}"));
            self.coverage.add("operator", command);
            self.ledger.apply(&write, self.now);
        }
        applied
    }
}
