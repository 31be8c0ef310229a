//! One pipeline's loop, between its consumer, its intake and its courier.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, error, info, warn};

use crate::commit::{Halt, HaltKind, PartitionId};
use crate::config::Delivery;
use crate::kafka::{Consumer, Feed, Read, Unreadable};
use crate::pipeline::active_faults::Activity;
use crate::pipeline::assembly::{BlockBuilder, FlushConditions, FlushTimer, SealOutcome, seal};
use crate::pipeline::context::Context;
use crate::pipeline::delivery::{AtLeastOnce, BlockDelivery, DeliveryEvent, DeliveryStatus, ExactlyOnce, RecordSource};
use crate::pipeline::fault::{Component, Fault};
use crate::pipeline::preflight::{ReadyPipeline, StopCondition};
use crate::pipeline::transform::{ReplayInputs, Version};
use crate::resources::memory;
use crate::telemetry::{Incident, State};

const TICK: Duration = Duration::from_millis(50);
const REJOIN_PAUSE: Duration = Duration::from_secs(2);
/// How long a pipeline whose share of the memory has shrunk may take to get within it by delivering.
const SHRINK_TIMEOUT: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// A drain begins no block after the first, and gives up after the second. Kubernetes waits 30 s by default.
const DRAIN_NEW_BLOCKS: Duration = Duration::from_secs(5);
const DRAIN_LIMIT: Duration = Duration::from_secs(20);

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
    /// Absent while halted or paused, so that commands can set the group's offsets.
    member: Option<GroupMember>,
    leaving: JoinSet<()>,
    /// One at a time, so that blocks are offered in order.
    sealing: JoinSet<SealOutcome>,
    join_at: Instant,
    refresh_at: Instant,
    /// The share of the memory when it was last looked at, and when it shrank below what the pipeline holds.
    share: u64,
    shrunk_at: Option<Instant>,
    state: State,
    has_run: bool,
    /// At an unreadable batch, if there is no ledger to hold it.
    halt: Option<Halt>,
    drain: Option<Drain>,
}

struct GroupMember {
    consumer: Consumer,
    feed: mpsc::UnboundedReceiver<Feed>,
    /// Absent until the first rebalance.
    assigned: Option<BTreeMap<PartitionId, PartitionProgress>>,
}

#[derive(Default)]
struct PartitionProgress {
    next: Option<i64>,
    log_end: i64,
    newest_timestamp: Option<i64>,
    /// Becomes the runner's halt when `next` reaches it.
    unreadable: Option<Halt>,
}

struct Drain {
    began: Instant,
    is_flushed: bool,
}

impl Runner {
    pub fn new(context: Context, ReadyPipeline { version, stop_at }: ReadyPipeline, until_caught_up: bool) -> Self {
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
            sealing: JoinSet::new(),
            join_at: now,
            refresh_at: now,
            share: context.budget.limit(),
            shrunk_at: None,
            state: State::Starting,
            has_run: false,
            halt: None,
            drain: None,
            context,
            version,
            stop_at,
            until_caught_up,
            delivery,
        }
    }

    pub async fn run(mut self, mut versions: watch::Receiver<Arc<Version>>, stop: CancellationToken) -> RunOutcome {
        self.announce_version();
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let outcome = loop {
            self.follow_delivery();
            if self.follow_status() {
                continue;
            }
            self.move_blocks();
            let max_wait = self.version.pipeline.block.max_wait;
            tokio::select! {
                feed = next_feed(&mut self.member) => self.take_feed(feed),
                () = self.builder.advance() => {}
                () = self.delivery.advance() => {}
                Some(sealing) = self.sealing.join_next() => self.take_sealed(sealing.expect("sealing panicked")),
                Some(_) = self.leaving.join_next() => {}
                Ok(()) = versions.changed() => {
                    let version = versions.borrow_and_update().clone();
                    self.switch_to(version);
                }
                () = stop.cancelled(), if self.drain.is_none() => self.begin_drain(),
                () = self.flush_timer.until_due(max_wait) => {}
                _ = tick.tick() => {
                    self.context.stats.heartbeat();
                    self.follow_share();
                    if let Some(outcome) = self.outcome() {
                        break outcome;
                    }
                }
            }
        };
        self.leave();
        self.leaving.join_all().await;
        outcome
    }

    fn follow_delivery(&mut self) {
        for event in self.delivery.poll() {
            match event {
                DeliveryEvent::StartReading { partition, reading, from, leader_epoch, until } => {
                    let Some(member) = self.member.as_ref().filter(|_| self.drain.is_none()) else { continue };
                    let until = until.or(self.stop_at.as_ref().map(|stop_at| stop_at.end_of(&partition)));
                    self.builder.start(partition.clone(), reading, self.version.clone(), from, until);
                    if until.is_none_or(|until| from < until) {
                        let rule = self.version.recipe.chunk;
                        member.consumer.start(Read { partition, reading, from, leader_epoch, until, rule });
                    }
                }
                DeliveryEvent::StopReading(partition) => {
                    self.builder.stop(&partition);
                    self.progress(&partition, |progress| progress.unreadable = None);
                    self.member.iter().for_each(|member| member.consumer.stop(&partition));
                }
                DeliveryEvent::CommitOffsets(offsets, mark) => {
                    offsets.iter().for_each(|(id, next)| self.progress(id, |progress| progress.next = Some(*next)));
                    if let Some(member) = self.member.as_ref().filter(|_| !offsets.is_empty()) {
                        member.consumer.commit(offsets, &mark);
                    }
                }
                DeliveryEvent::BlockSettled { stats, newest_timestamps } => {
                    debug!(stats.records, stats.rows, stats.bytes, stats.dead_letters, "block settled");
                    self.context.stats.block_settled(stats);
                    self.flush_timer.settled();
                    for (id, newest) in newest_timestamps {
                        self.progress(&id, |progress| progress.newest_timestamp = Some(newest));
                    }
                }
            }
        }
    }

    fn progress(&mut self, id: &PartitionId, change: impl FnOnce(&mut PartitionProgress)) {
        let Some(progress) = self.member.as_mut().and_then(|member| member.assigned.as_mut()?.get_mut(id)) else {
            return;
        };
        change(progress);
        if let Some(halt) = progress.unreadable.take_if(|halt| progress.next == Some(halt.ranges[0].start)) {
            self.halt = Some(halt);
        }
        if let Some(next) = progress.next {
            let end = self.stop_at.as_ref().map_or(progress.log_end, |stop_at| stop_at.end_of(id));
            self.context.stats.set_partition(id, next, end.max(next), progress.newest_timestamp);
        }
    }

    /// Joins or leaves the group, and shows the state. Returns whether the courier has been told something new.
    fn follow_status(&mut self) -> bool {
        let waiting = self.context.faults.first().map(State::Waiting);
        let is_assigned = self.member.as_ref().is_some_and(|member| member.assigned.is_some());
        let (state, belongs) = match self.halt.as_ref().map_or(self.delivery.status(), DeliveryStatus::Halted) {
            DeliveryStatus::Starting => (waiting.unwrap_or(State::Starting), false),
            DeliveryStatus::Running => {
                (waiting.unwrap_or(if is_assigned { State::Running } else { State::Starting }), true)
            }
            DeliveryStatus::Paused => (State::Paused, false),
            DeliveryStatus::Halted(halt) => {
                let file = self.context.services.config.path.display().to_string();
                let remedy = match (self.version.pipeline.delivery, halt.kind) {
                    (Delivery::AtLeastOnce, HaltKind::TooManyRejections) => {
                        "mend the plugin or raise dead_letters.max_share; the reload ends the halt".to_owned()
                    }
                    (Delivery::AtLeastOnce, HaltKind::Unreadable) => format!(
                        "stop the hosts; mend the cause, or run `penstock rewind {file} --pipeline {} --partition {} \
                         --to {}` to go on without those records; start the hosts",
                        self.version.pipeline.name, halt.ranges[0].partition, halt.ranges[0].end
                    ),
                    _ => halt.remedy(&file, &self.version.pipeline.name),
                };
                (State::Halted { cause: halt.to_string(), remedy }, false)
            }
        };
        self.enter(state);
        if belongs && self.member.is_none() && self.drain.is_none() && self.join_at <= Instant::now() {
            self.join();
        }
        !belongs && self.leave()
    }

    fn enter(&mut self, state: State) {
        if state == self.state {
            return;
        }
        match &state {
            State::Running if !matches!(self.state, State::Waiting(_)) || !self.has_run => {
                self.has_run = true;
                info!("pipeline running");
            }
            State::Paused => info!("pipeline paused"),
            State::Finished => info!("pipeline finished"),
            State::Halted { cause, remedy } => {
                error!(cause, remedy, "pipeline halted");
                self.context.stats.count(Incident::Halt);
            }
            State::Starting | State::Running | State::Waiting(_) => {}
        }
        self.context.stats.set_state(state.clone());
        self.state = state;
    }

    fn join(&mut self) {
        self.join_at = Instant::now() + REJOIN_PAUSE;
        let Context { services, budget, faults, .. } = &self.context;
        let read_ahead = memory::read_ahead(services.config.threads);
        match Consumer::join(&services.config.kafka, &self.version.pipeline, budget.clone(), read_ahead) {
            Ok((consumer, feed)) => self.member = Some(GroupMember { consumer, feed, assigned: None }),
            Err(error) => faults.failed(Activity::Consume, error.into()),
        }
    }

    /// Returns whether it was in the group.
    fn leave(&mut self) -> bool {
        let Some(GroupMember { consumer, assigned, .. }) = self.member.take() else { return false };
        let partitions: Vec<_> = assigned.unwrap_or_default().into_keys().collect();
        partitions.iter().for_each(|id| self.context.stats.remove_partition(id));
        self.delivery.revoked(partitions);
        self.flush_timer.forget_flushes();
        self.drain.iter_mut().for_each(|drain| drain.is_flushed = true);
        self.leaving.spawn(consumer.leave());
        true
    }

    fn take_feed(&mut self, feed: Feed) {
        let Some(member) = &mut self.member else { return };
        let trouble = |cause| self.context.faults.failed(Activity::Consume, Fault::Outage(Component::Kafka, cause));
        match feed {
            Feed::Assigned(partitions) => {
                let assigned = member.assigned.get_or_insert_default();
                assigned.extend(partitions.iter().map(|id| (id.clone(), PartitionProgress::default())));
                if !partitions.is_empty() {
                    info!(added = partitions.len(), owned = assigned.len(), "partitions assigned");
                }
                self.context.faults.clear(Activity::Consume);
                self.delivery.assigned(partitions);
            }
            Feed::Revoked(partitions) => {
                for id in &partitions {
                    member.assigned.as_mut().map(|assigned| assigned.remove(id));
                    self.context.stats.remove_partition(id);
                }
                info!(removed = partitions.len(), "partitions revoked");
                self.delivery.revoked(partitions);
            }
            Feed::Chunk(..) if self.drain.as_ref().is_some_and(|drain| drain.is_flushed) => {}
            Feed::Chunk(reading, chunk) => {
                self.flush_timer.received(Instant::now(), chunk.full);
                self.builder.push(reading, chunk);
            }
            Feed::Flushed => {
                self.builder.close_after_these();
                let is_last = self.flush_timer.flushed();
                self.drain.iter_mut().for_each(|drain| drain.is_flushed |= is_last);
            }
            Feed::OutOfRange(id, reading) if self.builder.is_reading(&id, reading) => self.delivery.reread(id, None),
            Feed::Truncated(id, reading, offset) if self.builder.is_reading(&id, reading) => {
                self.delivery.reread(id, Some(offset));
            }
            Feed::Unreadable(Unreadable { reading, range, cause })
                if self.builder.is_reading(&range.partition, reading) =>
            {
                let halt = Halt::new(HaltKind::Unreadable, cause, std::slice::from_ref(&range));
                warn!(%halt, "reading has stopped at an unreadable batch");
                match self.version.pipeline.delivery {
                    Delivery::ExactlyOnce => self.delivery.unreadable(reading, halt),
                    Delivery::AtLeastOnce => {
                        self.progress(&range.partition, |progress| progress.unreadable = Some(halt))
                    }
                }
            }
            Feed::OutOfRange(..) | Feed::Truncated(..) | Feed::Unreadable(_) => {}
            Feed::LogEnds(ends) => {
                ends.iter().for_each(|(id, end)| self.progress(id, |progress| progress.log_end = *end))
            }
            Feed::Trouble(cause) => trouble(cause),
            Feed::Recovered => self.context.faults.clear(Activity::Consume),
            Feed::Failed(cause) => {
                trouble(cause);
                self.leave();
            }
        }
    }

    fn move_blocks(&mut self) {
        let may_begin = self.drain.as_ref().is_none_or(|drain| drain.began.elapsed() < DRAIN_NEW_BLOCKS);
        if may_begin
            && self.sealing.is_empty()
            && self.delivery.can_take()
            && let Some(parts) = self.builder.take_block()
        {
            self.sealing.spawn(seal(self.context.clone(), parts, ReplayInputs::default()).in_current_span());
        }
        let is_coming = !self.sealing.is_empty() || self.flush_timer.is_at_full_rate(Instant::now());
        self.delivery.expect_block(is_coming && self.drain.is_none() && self.member.is_some());
        let Some(member) = self.member.as_ref().filter(|_| self.drain.is_none()) else { return };
        let load = FlushConditions {
            is_backed_up: self.builder.has_block() || !self.sealing.is_empty() || !self.delivery.can_take(),
            is_stuck: self.context.budget.is_spent() && !self.builder.is_transforming() && self.delivery.is_idle(),
            has_end: self.stop_at.is_some(),
            is_nearly_full: self.builder.is_nearly_full(&self.version),
        };
        if self.flush_timer.should_flush(Instant::now(), self.version.pipeline.block.max_wait, load) {
            member.consumer.flush();
        }
    }

    fn take_sealed(&mut self, sealing: SealOutcome) {
        match sealing {
            SealOutcome::Done(sealed) => self.delivery.offer(*sealed),
            SealOutcome::Outdated(new) => {
                info!("the tables' columns have changed");
                self.switch_to(new);
            }
        }
    }

    /// Drops what is not yet in the ledger, and reads it again. A pending block keeps its own version.
    fn switch_to(&mut self, version: Arc<Version>) {
        (self.version, self.halt) = (version, None);
        self.announce_version();
        self.delivery.reconfigure(&self.version.pipeline);
        self.read_again();
    }

    /// A pipeline that is stalled would keep the memory that now belongs to a new one.
    fn follow_share(&mut self) {
        let (share, used) = (self.context.budget.limit(), self.context.budget.used());
        if share < std::mem::replace(&mut self.share, share) {
            self.shrunk_at = Some(Instant::now());
        }
        if self.shrunk_at.take_if(|at| used <= share || at.elapsed() > SHRINK_TIMEOUT).is_some() && used > share {
            info!(share, used, "the pipeline's share of the memory has shrunk; reading again what it has not sent");
            self.read_again();
        }
    }

    fn read_again(&mut self) {
        self.sealing = JoinSet::new();
        self.context.faults.clear(Activity::Seal);
        for id in self.member.iter().flat_map(|member| &member.assigned).flat_map(BTreeMap::keys) {
            self.builder.stop(id);
            self.delivery.reread(id.clone(), None);
        }
    }

    fn announce_version(&self) {
        let recipe = &self.version.recipe;
        info!(plugin = recipe.plugin_name, digest = recipe.plugin, "plugin loaded");
        self.context.stats.set_plugin(&recipe.plugin_name, &recipe.plugin);
    }

    fn begin_drain(&mut self) {
        info!("draining");
        self.drain = Some(Drain { began: Instant::now(), is_flushed: self.member.is_none() });
        if let Some(member) = &self.member {
            self.flush_timer.asked(Instant::now());
            member.consumer.flush();
        }
    }

    fn outcome(&mut self) -> Option<RunOutcome> {
        let is_halted = matches!(self.state, State::Halted { .. });
        let is_idle = self.sealing.is_empty() && self.delivery.is_idle();
        let outcome = if is_halted { RunOutcome::Halted } else { RunOutcome::Done };
        if let Some(drain) = &self.drain {
            // Whoever waits for the exit must not take it that all is loaded.
            let outcome = if self.until_caught_up { RunOutcome::Failed } else { outcome };
            let is_empty = drain.is_flushed && !self.builder.is_transforming() && !self.builder.has_block();
            if drain.began.elapsed() > DRAIN_LIMIT {
                warn!("stopping before all blocks are settled; the next owner finishes them");
                return Some(outcome);
            }
            return (is_idle && (is_empty || drain.began.elapsed() > DRAIN_NEW_BLOCKS)).then_some(outcome);
        }
        if is_halted {
            return self.until_caught_up.then_some(outcome);
        }
        (is_idle && self.has_reached_end()).then(|| {
            self.enter(State::Finished);
            outcome
        })
    }

    fn has_reached_end(&mut self) -> bool {
        let Some(stop_at) = &self.stop_at else { return false };
        // Its own partitions must have been checked against their logs, or a halt would go unseen.
        let Some(assigned) = self.member.as_ref().and_then(|member| member.assigned.as_ref()) else {
            return stop_at.is_empty();
        };
        let unreached = stop_at.unreached(|id, topic_id| self.delivery.position(id, topic_id));
        if unreached.is_empty() {
            return assigned.keys().all(|id| self.builder.has_started(id));
        }
        if unreached.iter().all(|id| !assigned.contains_key(id)) && self.refresh_at <= Instant::now() {
            self.refresh_at = Instant::now() + REFRESH_INTERVAL;
            self.delivery.refresh(unreached);
        }
        false
    }
}

async fn next_feed(member: &mut Option<GroupMember>) -> Feed {
    match member {
        Some(member) => member.feed.recv().await.unwrap_or_else(|| Feed::Failed("the consumer ended".into())),
        None => std::future::pending().await,
    }
}
