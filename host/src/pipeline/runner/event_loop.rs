//! One pipeline's loop, between its consumer, its block builder and its delivery.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, info, warn};

use super::idle::{IdleEvent, IdleTimer};
use super::member::{GroupMember, PartitionProgress};
use super::memory_share::MemoryShare;
use super::shutdown::Shutdown;
use super::state::ShownState;
use crate::commit::{Halt, HaltKind, PartitionId, RecordSource};
use crate::config::Delivery;
use crate::kafka::{CaughtUp, ConsumerCommand, ConsumerEvent, Unreadable};
use crate::pipeline::assembly::{BlockBuilder, BlockRows, FlushConditions, FlushTimer, SealOutcome, seal};
use crate::pipeline::delivery::{AtLeastOnce, BlockDelivery, DeliveryEvent, DeliveryStatus, ExactlyOnce};
use crate::pipeline::preflight::{ReadyPipeline, StopCondition};
use crate::pipeline::publishing::Publisher;
use crate::pipeline::recovery::BlobCleaner;
use crate::pipeline::report::{Reporter, RunLog};
use crate::pipeline::transform::{ReplayInputs, Version};
use crate::pipeline::{Activity, Component, Context, Fault};
use crate::telemetry::State;

const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_secs(5);
const REJOIN_PAUSE: Duration = Duration::from_secs(2);
/// How long a pipeline that was idle still counts as running while it joins its group again.
const REJOIN_LIMIT: Duration = Duration::from_secs(30);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// Of several pipelines' outcomes, the greatest is the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunOutcome {
    Done,
    Halted,
    Refused,
    Failed,
}

pub struct Runner {
    context: Context,
    version: Arc<Version>,
    stop_at: Option<StopCondition>,
    until_caught_up: bool,
    delivery: Box<dyn BlockDelivery>,
    builder: BlockBuilder,
    flush_timer: FlushTimer,
    /// Absent while halted or paused, so that commands can set the group's offsets, and while idle.
    member: Option<GroupMember>,
    leaving: JoinSet<()>,
    idle: IdleTimer,
    /// From when it goes idle until it has joined again: how far the partitions were that it had.
    left_at: Option<Vec<(PartitionId, i64)>>,
    /// One at a time, so that blocks are offered in order.
    sealing: JoinSet<SealOutcome>,
    /// A block was void, and its records have waited their `max_wait` already.
    is_overdue: bool,
    join_at: Instant,
    refresh_at: Instant,
    memory_share: MemoryShare,
    state: ShownState,
    log: RunLog,
    publisher: Publisher,
    cleaner: BlobCleaner,
    shutdown: Option<Shutdown>,
}

impl Runner {
    /// `pipelines` counts those that the host runs.
    pub fn new(
        context: Context,
        ReadyPipeline { version, stop_at }: ReadyPipeline,
        until_caught_up: bool,
        pipelines: Arc<AtomicUsize>,
    ) -> Self {
        let delivery: Box<dyn BlockDelivery> = match version.pipeline.delivery {
            Delivery::ExactlyOnce => {
                Box::new(ExactlyOnce::new(context.clone(), &version.pipeline, RecordSource::Topics))
            }
            Delivery::AtLeastOnce => Box::new(AtLeastOnce::new(context.clone(), &version.pipeline)),
        };
        let now = Instant::now();
        Self {
            builder: BlockBuilder::new(context.clone()),
            flush_timer: FlushTimer::new(now),
            member: None,
            leaving: JoinSet::new(),
            idle: IdleTimer::new(&context, pipelines),
            left_at: None,
            sealing: JoinSet::new(),
            is_overdue: false,
            join_at: now,
            refresh_at: now,
            memory_share: MemoryShare::new(&context.budget),
            state: ShownState::new(context.stats.clone()),
            log: RunLog::default(),
            publisher: Publisher::default(),
            cleaner: BlobCleaner::default(),
            shutdown: None,
            context,
            version,
            stop_at,
            until_caught_up,
            delivery,
        }
    }

    pub async fn run(mut self, mut versions: watch::Receiver<Arc<Version>>, stop: CancellationToken) -> RunOutcome {
        self.announce_version();
        self.report_on_version();
        self.publisher.follow(&self.context, &self.version.pipeline);
        self.cleaner.start_if_due(&self.context, &self.version.pipeline);
        let reporter = Reporter::start(self.context.clone());
        let mut ticked_at = Instant::now();
        let outcome = loop {
            self.follow_delivery();
            self.follow_quiet(&reporter);
            if self.follow_status() {
                continue;
            }
            self.move_blocks();
            let max_wait = self.version.pipeline.block.max_wait;
            let tick_at = ticked_at + if self.idle.caught_up().is_some() { IDLE_TICK } else { TICK };
            tokio::select! {
                event = GroupMember::next_event(&mut self.member) => self.take_event(event),
                () = self.builder.advance() => {}
                () = self.delivery.advance() => {}
                Some(sealing) = self.sealing.join_next() => self.take_sealed(sealing.expect("sealing panicked")),
                Some(_) = self.leaving.join_next() => {
                    if self.idle.caught_up().is_some() {
                        self.delivery.left_group();
                    }
                }
                event = self.idle.next_event() => match event {
                    IdleEvent::CaughtUp(caught_up) => self.go_idle(caught_up),
                    IdleEvent::Changed(change) => self.idle.end_for_change(&change),
                },
                Ok(()) = versions.changed() => {
                    let version = versions.borrow_and_update().clone();
                    self.switch_to(version);
                    self.announce_version();
                }
                () = stop.cancelled(), if self.shutdown.is_none() => self.begin_shutdown(),
                () = self.flush_timer.until_due(max_wait) => {}
                () = tokio::time::sleep_until(tick_at.into()) => {
                    ticked_at = Instant::now();
                    self.context.stats.heartbeat();
                    self.log.tick();
                    if self.memory_share.is_overdue(&self.context.budget) {
                        self.read_again();
                    }
                    if let Some(outcome) = self.outcome() {
                        break outcome;
                    }
                }
            }
        };
        self.leave();
        let (leaving, idle, pipeline) = (self.leaving, &self.idle, &self.version.pipeline);
        let left = async {
            leaving.join_all().await;
            idle.finish(pipeline).await;
        };
        let is_shutdown = self.shutdown.is_some();
        tokio::join!(left, reporter.finish(is_shutdown), self.publisher.stop(), self.cleaner.finish(is_shutdown));
        self.log.sum_up();
        outcome
    }

    fn follow_delivery(&mut self) {
        for event in self.delivery.poll() {
            match event {
                DeliveryEvent::StartReading(mut read, newest_timestamp) => {
                    let Some(member) = self.member.as_ref().filter(|_| self.shutdown.is_none()) else { continue };
                    read.until = read.until.or(self.stop_at.as_ref().map(|stop_at| stop_at.end_of(&read.partition)));
                    self.builder.start(&read, newest_timestamp, self.version.clone());
                    if read.until.is_none_or(|until| read.from < until) {
                        member.consumer.send(ConsumerCommand::Start(read, self.version.recipe.chunk));
                    }
                }
                DeliveryEvent::StopReading(partition) => {
                    self.builder.stop(&partition);
                    if let Some(member) = &self.member {
                        member.consumer.send(ConsumerCommand::Stop(partition));
                    }
                }
                DeliveryEvent::CommitOffsets(offsets, mark) => {
                    if let Some(member) = &mut self.member {
                        member.commit(offsets, mark);
                    }
                }
                DeliveryEvent::BlockSettled { stats, first_reason, newest_timestamps } => {
                    debug!(stats.records, stats.rows, stats.bytes, stats.dead_letters, stats.repeats, "block settled");
                    self.context.stats.block_settled(stats);
                    self.log.block_settled(stats, first_reason.as_deref());
                    self.flush_timer.settled();
                    self.cleaner.start_if_due(&self.context, &self.version.pipeline);
                    if stats.dead_letters > 0 {
                        self.publisher.wake();
                    }
                    for (id, newest) in newest_timestamps {
                        self.update(&id, |progress| progress.newest_timestamp = Some(newest));
                    }
                }
            }
        }
    }

    fn update(&mut self, id: &PartitionId, change: impl FnOnce(&mut PartitionProgress)) {
        if let Some(member) = &mut self.member {
            member.update(id, change);
        }
    }

    /// Lets the delivery stop asking ClickHouse, and the pipeline go idle or end that.
    fn follow_quiet(&mut self, reporter: &Reporter) {
        let (has_fault, runs_on) =
            (self.context.faults.first().is_some(), self.stop_at.is_none() && self.shutdown.is_none());
        let has_joined = self.member.as_ref().is_some_and(GroupMember::has_joined);
        // A command cannot reach a host that has trouble with Kafka. One that waits for its topic has nothing to load.
        self.delivery.allow_quiet(runs_on && (!has_fault || !has_joined), self.idle.caught_up().is_some());
        let is_quiet = self.delivery.is_quiet() && self.sealing.is_empty() && !self.builder.has_block();
        reporter.set_quiet(is_quiet);
        let is_running = runs_on && !has_fault && matches!(self.delivery.status(), DeliveryStatus::Running);
        match self.idle.caught_up() {
            None => self.idle.follow(is_quiet && is_running && has_joined && self.publisher.is_done(), &self.version),
            Some(_) if !runs_on => self.idle.end("it stops"),
            Some(_) if !is_running => self.idle.end("it is paused, halted or waiting"),
            Some(CaughtUp { ends, .. }) if self.leaving.is_empty() && self.delivery.needs_partitions(ends) => {
                self.idle.end_for_change("its progress is due for a check");
            }
            Some(_) => {}
        }
    }

    fn go_idle(&mut self, caught_up: Arc<CaughtUp>) {
        let Some(member) = self.member.as_ref().filter(|_| self.idle.begin(caught_up)) else { return };
        let offsets = member.note_idle();
        self.leave();
        offsets.iter().for_each(|(id, next)| self.context.stats.set_partition(id, *next, *next, None));
        self.left_at = Some(offsets);
    }

    /// Stops showing the partitions that it had when it went idle. Those that it has again show their lag at once,
    /// even if ClickHouse is down.
    fn forget_idle_partitions(&mut self) {
        for (id, next) in self.left_at.take().into_iter().flatten() {
            self.context.stats.remove_partition(&id);
            self.update(&id, |progress| progress.next = Some(next));
        }
    }

    /// Joins or leaves the group, and shows the state. Returns whether the delivery has been told something new.
    fn follow_status(&mut self) -> bool {
        let waiting = self.context.faults.first().map(State::Waiting);
        let has_joined = self.left_at.is_some() || self.member.as_ref().is_some_and(GroupMember::has_joined);
        let status = self.delivery.status();
        let belongs = matches!(status, DeliveryStatus::Running);
        self.state.enter(match status {
            DeliveryStatus::Running if has_joined => waiting.unwrap_or(State::Running),
            DeliveryStatus::Running | DeliveryStatus::Starting => waiting.unwrap_or(State::Starting),
            DeliveryStatus::Paused => State::Paused,
            DeliveryStatus::Halted(halt) => {
                let remedy = self.context.services.remedy(&self.version.pipeline, halt);
                State::Halted { cause: halt.to_string(), remedy }
            }
        });
        if !belongs || (self.member.is_some() && self.join_at + REJOIN_LIMIT <= Instant::now()) {
            self.forget_idle_partitions();
        }
        let may_join = self.shutdown.is_none() && self.idle.caught_up().is_none();
        if belongs && may_join && self.member.is_none() && self.join_at <= Instant::now() {
            self.join_at = Instant::now() + REJOIN_PAUSE;
            match GroupMember::join(&self.context, &self.version.pipeline) {
                Ok(member) => self.member = Some(member),
                Err(error) => self.context.faults.failed(Activity::Consume, error.into()),
            }
        }
        !belongs && self.leave()
    }

    /// Returns whether it was in the group.
    fn leave(&mut self) -> bool {
        let Some(mut member) = self.member.take() else { return false };
        let partitions = member.partitions();
        member.revoke(&partitions);
        self.delivery.revoked(partitions);
        self.flush_timer.forget_flushes();
        self.shutdown.iter_mut().for_each(|shutdown| shutdown.is_flushed = true);
        self.leaving.spawn(member.consumer.leave());
        true
    }

    fn take_event(&mut self, event: ConsumerEvent) {
        let Some(member) = &mut self.member else { return };
        let outage = |cause| self.context.faults.failed(Activity::Consume, Fault::Outage(Component::Kafka, cause));
        match event {
            ConsumerEvent::Assigned(partitions) => {
                member.assign(&partitions, self.stop_at.as_ref());
                self.forget_idle_partitions();
                self.context.faults.clear(Activity::Consume);
                self.delivery.assigned(partitions);
                self.publisher.wake();
            }
            ConsumerEvent::Revoked(partitions) => {
                member.revoke(&partitions);
                info!(removed = partitions.len(), "partitions revoked");
                self.delivery.revoked(partitions);
            }
            ConsumerEvent::Chunk(..) if self.shutdown.as_ref().is_some_and(|shutdown| shutdown.is_flushed) => {}
            ConsumerEvent::Chunk(reading, chunk) => {
                self.flush_timer.received(Instant::now(), chunk.full);
                self.idle.follow(false, &self.version);
                self.builder.push(reading, chunk);
            }
            ConsumerEvent::Flushed => {
                self.builder.close_after_these();
                let is_last = self.flush_timer.flushed();
                self.shutdown.iter_mut().for_each(|shutdown| shutdown.is_flushed |= is_last);
            }
            ConsumerEvent::OutOfRange(id, reading) if self.builder.is_reading(&id, reading) => {
                self.delivery.reread(id, None)
            }
            ConsumerEvent::Truncated(id, reading, offset) if self.builder.is_reading(&id, reading) => {
                self.delivery.reread(id, Some(offset));
            }
            ConsumerEvent::Unreadable(Unreadable { reading, range, cause })
                if self.builder.is_reading(&range.partition, reading) =>
            {
                let halt = Halt::new(HaltKind::Unreadable, cause, std::slice::from_ref(&range));
                warn!(%halt, "reading has stopped at an unreadable batch");
                self.delivery.unreadable(reading, halt);
            }
            ConsumerEvent::OutOfRange(..) | ConsumerEvent::Truncated(..) | ConsumerEvent::Unreadable(_) => {}
            ConsumerEvent::LogEnds(ends) => {
                ends.iter().for_each(|(id, end)| self.update(id, |progress| progress.log_end = *end))
            }
            ConsumerEvent::Problem(cause) => outage(cause),
            ConsumerEvent::Recovered => self.context.faults.clear(Activity::Consume),
            ConsumerEvent::Failed(cause) => {
                outage(cause);
                self.leave();
            }
        }
    }

    fn move_blocks(&mut self) {
        let may_begin = self.shutdown.as_ref().is_none_or(Shutdown::may_begin_block);
        if may_begin
            && self.sealing.is_empty()
            && self.delivery.can_take()
            && let Some(chunks) = self.builder.take_block()
        {
            self.is_overdue = false;
            let rows = BlockRows::join(&self.context, chunks, ReplayInputs::default());
            self.sealing.spawn(seal(self.context.clone(), rows, self.delivery.has_id_log()).in_current_span());
        }
        let has_blocks = self.builder.has_block() || !self.sealing.is_empty() || !self.delivery.is_idle();
        self.context.budget.set_delivering(has_blocks);
        let max_wait = self.version.pipeline.block.max_wait;
        let is_coming = !self.sealing.is_empty() || self.flush_timer.expects_block(Instant::now(), max_wait);
        self.delivery.expect_block(is_coming && self.shutdown.is_none() && self.member.is_some());
        let Some(member) = self.member.as_ref().filter(|_| self.shutdown.is_none()) else { return };
        let conditions = FlushConditions {
            is_backed_up: self.builder.has_block() || !self.sealing.is_empty() || !self.delivery.can_take(),
            is_stuck: self.context.budget.is_spent() && !self.builder.is_transforming() && self.delivery.is_idle(),
            is_at_end: self.builder.is_at_end() || self.is_overdue,
            is_nearly_full: self.builder.is_nearly_full(&self.version),
        };
        if self.flush_timer.should_flush(Instant::now(), max_wait, conditions) {
            member.consumer.send(ConsumerCommand::Flush);
        }
    }

    fn take_sealed(&mut self, sealing: SealOutcome) {
        match sealing {
            SealOutcome::Done(sealed) => self.delivery.offer(*sealed),
            SealOutcome::Unjudged(rows) => self.delivery.offer_unjudged(*rows),
            SealOutcome::Outdated(new) => {
                info!("the tables' columns have changed");
                self.switch_to(new);
                self.is_overdue = true;
            }
        }
    }

    /// Drops what is not yet in the ledger, and reads it again. A pending block keeps its own version.
    fn switch_to(&mut self, version: Arc<Version>) {
        self.version = version;
        self.delivery.reconfigure(&self.version.pipeline);
        self.publisher.follow(&self.context, &self.version.pipeline);
        self.report_on_version();
        self.read_again();
    }

    fn read_again(&mut self) {
        self.sealing = JoinSet::new();
        self.context.faults.clear(Activity::Seal);
        for id in self.member.iter().flat_map(GroupMember::partitions) {
            self.builder.stop(&id);
            self.delivery.reread(id, None);
        }
    }

    fn announce_version(&self) {
        let recipe = &self.version.recipe;
        info!(plugin = recipe.plugin_name, digest = recipe.plugin, "plugin loaded");
        self.context.stats.set_plugin(&recipe.plugin_name, &recipe.plugin);
    }

    fn report_on_version(&self) {
        let Version { pipeline, recipe, recipe_digest, .. } = &*self.version;
        self.context.inbox.follow(pipeline, recipe, recipe_digest, &self.context.services.config.clickhouse.database);
    }

    fn begin_shutdown(&mut self) {
        info!("draining");
        self.shutdown = Some(Shutdown { began: Instant::now(), is_flushed: self.member.is_none() });
        if let Some(member) = &self.member {
            self.flush_timer.asked(Instant::now());
            member.consumer.send(ConsumerCommand::Flush);
        }
    }

    fn outcome(&mut self) -> Option<RunOutcome> {
        let is_idle = self.sealing.is_empty() && self.delivery.is_idle();
        let outcome = if self.state.is_halted() { RunOutcome::Halted } else { RunOutcome::Done };
        if let Some(shutdown) = &self.shutdown {
            // Whoever waits for the exit must not take it that all is loaded.
            let outcome = if self.until_caught_up { RunOutcome::Failed } else { outcome };
            let has_records = self.builder.is_transforming() || self.builder.has_block();
            return shutdown.is_over(is_idle, has_records).then_some(outcome);
        }
        if self.state.is_halted() {
            return self.until_caught_up.then_some(outcome);
        }
        (is_idle && self.has_reached_end() && self.delivery.finish_checks() && self.publisher.finish()).then(|| {
            self.state.enter(State::Finished);
            outcome
        })
    }

    fn has_reached_end(&mut self) -> bool {
        let Some(stop_at) = &self.stop_at else { return false };
        // Its own partitions must have been checked against their logs, or a halt would go unseen.
        let Some(assigned) = self.member.as_ref().filter(|it| it.has_joined()).map(GroupMember::partitions) else {
            return stop_at.is_empty();
        };
        let unreached = stop_at.unreached(|id, topic_id| self.delivery.position(id, topic_id));
        if unreached.is_empty() {
            return assigned.iter().all(|id| self.builder.has_started(id));
        }
        if unreached.iter().all(|id| assigned.binary_search(id).is_err()) && self.refresh_at <= Instant::now() {
            self.refresh_at = Instant::now() + REFRESH_INTERVAL;
            self.delivery.refresh(unreached);
        }
        false
    }
}
