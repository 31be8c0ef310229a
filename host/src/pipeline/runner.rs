//! One pipeline's loop, between its consumer, its intake and its courier.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, error, info, warn};

use super::at_least_once::AtLeastOnce;
use super::checks::Ready;
use super::delivery::{Courier, Order, Standing};
use super::exactly_once::{ExactlyOnce, Origin};
use super::fault::{Fault, Party};
use super::goal::Goal;
use super::host::Ending;
use super::intake::Intake;
use super::notes::Notes;
use super::pace::{Load, Pace};
use super::seal::{Sealing, seal};
use super::services::Context;
use super::troubles::Work;
use super::version::Version;
use crate::commit::{Halt, HaltKind, PartitionId};
use crate::config::Delivery;
use crate::kafka::{Consumer, ConsumerEvent, Read, Unreadable};
use crate::memory;
use crate::telemetry::{Incident, State};

const TICK: Duration = Duration::from_millis(50);
const REJOIN_PAUSE: Duration = Duration::from_secs(2);
/// How long a pipeline whose share of the memory has shrunk may take to get within it by delivering.
const SHRINK_PATIENCE: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// A drain begins no block after the first, and gives up after the second. Kubernetes waits 30 s by default.
const DRAIN_NEW_BLOCKS: Duration = Duration::from_secs(5);
const DRAIN_LIMIT: Duration = Duration::from_secs(20);

pub struct Runner {
    context: Context,
    version: Arc<Version>,
    goal: Option<Goal>,
    until_caught_up: bool,
    courier: Box<dyn Courier>,
    intake: Intake,
    pace: Pace,
    /// Absent while halted or paused, so that commands can set the group's offsets.
    member: Option<Member>,
    leaving: JoinSet<()>,
    /// One at a time, so that blocks are offered in order.
    sealing: JoinSet<Sealing>,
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

struct Member {
    consumer: Consumer,
    feed: mpsc::UnboundedReceiver<ConsumerEvent>,
    /// Absent until the first rebalance.
    assigned: Option<BTreeMap<PartitionId, Gauge>>,
}

#[derive(Default)]
struct Gauge {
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
    pub fn new(context: Context, Ready { version, goal }: Ready, until_caught_up: bool) -> Self {
        let courier: Box<dyn Courier> = match version.pipeline.delivery {
            Delivery::ExactlyOnce => Box::new(ExactlyOnce::new(context.clone(), &version.pipeline, Origin::Topics)),
            Delivery::AtLeastOnce => Box::new(AtLeastOnce::new(context.clone(), &version.pipeline)),
        };
        let now = Instant::now();
        Self {
            intake: Intake::new(context.clone()),
            pace: Pace::new(now),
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
            goal,
            until_caught_up,
            courier,
        }
    }

    pub async fn run(mut self, mut versions: watch::Receiver<Arc<Version>>, stop: CancellationToken) -> Ending {
        self.announce_version();
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ending = loop {
            self.follow_orders();
            if self.follow_standing() {
                continue;
            }
            self.move_blocks();
            let max_wait = self.version.pipeline.block.max_wait;
            tokio::select! {
                feed = next_feed(&mut self.member) => self.take_feed(feed),
                () = self.intake.advance() => {}
                () = self.courier.advance() => {}
                Some(sealing) = self.sealing.join_next() => self.take_sealed(sealing.expect("sealing panicked")),
                Some(_) = self.leaving.join_next() => {}
                Ok(()) = versions.changed() => {
                    let version = versions.borrow_and_update().clone();
                    self.switch_to(version);
                }
                () = stop.cancelled(), if self.drain.is_none() => self.begin_drain(),
                () = self.pace.until_due(max_wait) => {}
                _ = tick.tick() => {
                    self.context.stats.heartbeat();
                    self.follow_share();
                    if let Some(ending) = self.ending() {
                        break ending;
                    }
                }
            }
        };
        self.leave();
        self.leaving.join_all().await;
        ending
    }

    fn follow_orders(&mut self) {
        for order in self.courier.orders() {
            match order {
                Order::Start { partition, reading, from, leader_epoch, until } => {
                    let Some(member) = self.member.as_ref().filter(|_| self.drain.is_none()) else { continue };
                    let until = until.or(self.goal.as_ref().map(|goal| goal.end_of(&partition)));
                    self.intake.start(partition.clone(), reading, self.version.clone(), from, until);
                    if until.is_none_or(|until| from < until) {
                        let rule = self.version.recipe.chunk;
                        member.consumer.start(Read { partition, reading, from, leader_epoch, until, rule });
                    }
                }
                Order::Stop(partition) => {
                    self.intake.stop(&partition);
                    self.gauge(&partition, |gauge| gauge.unreadable = None);
                    self.member.iter().for_each(|member| member.consumer.stop(&partition));
                }
                Order::Progress(offsets, mark) => {
                    offsets.iter().for_each(|(id, next)| self.gauge(id, |gauge| gauge.next = Some(*next)));
                    if let Some(member) = self.member.as_ref().filter(|_| !offsets.is_empty()) {
                        member.consumer.commit(offsets, &mark);
                    }
                }
                Order::Settled { stats, newest_timestamps } => {
                    debug!(stats.records, stats.rows, stats.bytes, stats.dead_letters, "block settled");
                    self.context.stats.block_settled(stats);
                    self.pace.settled();
                    for (id, newest) in newest_timestamps {
                        self.gauge(&id, |gauge| gauge.newest_timestamp = Some(newest));
                    }
                }
            }
        }
    }

    fn gauge(&mut self, id: &PartitionId, change: impl FnOnce(&mut Gauge)) {
        let Some(gauge) = self.member.as_mut().and_then(|member| member.assigned.as_mut()?.get_mut(id)) else { return };
        change(gauge);
        if let Some(halt) = gauge.unreadable.take_if(|halt| gauge.next == Some(halt.ranges[0].start)) {
            self.halt = Some(halt);
        }
        if let Some(next) = gauge.next {
            let end = self.goal.as_ref().map_or(gauge.log_end, |goal| goal.end_of(id));
            self.context.stats.set_partition(id, next, end.max(next), gauge.newest_timestamp);
        }
    }

    /// Joins or leaves the group, and shows the state. Returns whether the courier has been told something new.
    fn follow_standing(&mut self) -> bool {
        let waiting = self.context.troubles.first().map(State::Waiting);
        let is_assigned = self.member.as_ref().is_some_and(|member| member.assigned.is_some());
        let (state, belongs) = match self.halt.as_ref().map_or(self.courier.standing(), Standing::Halted) {
            Standing::Starting => (waiting.unwrap_or(State::Starting), false),
            Standing::Running => (waiting.unwrap_or(if is_assigned { State::Running } else { State::Starting }), true),
            Standing::Paused => (State::Paused, false),
            Standing::Halted(halt) => {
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
        let Context { services, budget, troubles, .. } = &self.context;
        let read_ahead = memory::read_ahead(services.config.threads);
        match Consumer::join(&services.config.kafka, &self.version.pipeline, budget.clone(), read_ahead) {
            Ok((consumer, feed)) => self.member = Some(Member { consumer, feed, assigned: None }),
            Err(error) => troubles.failed(Work::Consume, error.into()),
        }
    }

    /// Returns whether it was in the group.
    fn leave(&mut self) -> bool {
        let Some(Member { consumer, assigned, .. }) = self.member.take() else { return false };
        let partitions: Vec<_> = assigned.unwrap_or_default().into_keys().collect();
        partitions.iter().for_each(|id| self.context.stats.remove_partition(id));
        self.courier.revoked(partitions);
        self.pace.forget_flushes();
        self.drain.iter_mut().for_each(|drain| drain.is_flushed = true);
        self.leaving.spawn(consumer.leave());
        true
    }

    fn take_feed(&mut self, feed: ConsumerEvent) {
        let Some(member) = &mut self.member else { return };
        let trouble = |cause| self.context.troubles.failed(Work::Consume, Fault::Outage(Party::Kafka, cause));
        match feed {
            ConsumerEvent::Assigned(partitions) => {
                let assigned = member.assigned.get_or_insert_default();
                assigned.extend(partitions.iter().map(|id| (id.clone(), Gauge::default())));
                if !partitions.is_empty() {
                    info!(added = partitions.len(), owned = assigned.len(), "partitions assigned");
                }
                self.context.troubles.clear(Work::Consume);
                self.courier.assigned(partitions);
            }
            ConsumerEvent::Revoked(partitions) => {
                for id in &partitions {
                    member.assigned.as_mut().map(|assigned| assigned.remove(id));
                    self.context.stats.remove_partition(id);
                }
                info!(removed = partitions.len(), "partitions revoked");
                self.courier.revoked(partitions);
            }
            ConsumerEvent::Chunk(..) if self.drain.as_ref().is_some_and(|drain| drain.is_flushed) => {}
            ConsumerEvent::Chunk(reading, chunk) => {
                self.pace.received(Instant::now(), chunk.full);
                self.intake.push(reading, chunk);
            }
            ConsumerEvent::Flushed => {
                self.intake.close_after_these();
                let is_last = self.pace.flushed();
                self.drain.iter_mut().for_each(|drain| drain.is_flushed |= is_last);
            }
            ConsumerEvent::OutOfRange(id, reading) if self.intake.is_reading(&id, reading) => {
                self.courier.reread(id, None)
            }
            ConsumerEvent::Truncated(id, reading, offset) if self.intake.is_reading(&id, reading) => {
                self.courier.reread(id, Some(offset));
            }
            ConsumerEvent::Unreadable(Unreadable { reading, range, cause })
                if self.intake.is_reading(&range.partition, reading) =>
            {
                let halt = Halt::new(HaltKind::Unreadable, cause, std::slice::from_ref(&range));
                warn!(%halt, "reading has stopped at an unreadable batch");
                match self.version.pipeline.delivery {
                    Delivery::ExactlyOnce => self.courier.unreadable(reading, halt),
                    Delivery::AtLeastOnce => self.gauge(&range.partition, |gauge| gauge.unreadable = Some(halt)),
                }
            }
            ConsumerEvent::OutOfRange(..) | ConsumerEvent::Truncated(..) | ConsumerEvent::Unreadable(_) => {}
            ConsumerEvent::LogEnds(ends) => {
                ends.iter().for_each(|(id, end)| self.gauge(id, |gauge| gauge.log_end = *end))
            }
            ConsumerEvent::Trouble(cause) => trouble(cause),
            ConsumerEvent::Recovered => self.context.troubles.clear(Work::Consume),
            ConsumerEvent::Failed(cause) => {
                trouble(cause);
                self.leave();
            }
        }
    }

    fn move_blocks(&mut self) {
        let may_begin = self.drain.as_ref().is_none_or(|drain| drain.began.elapsed() < DRAIN_NEW_BLOCKS);
        if may_begin
            && self.sealing.is_empty()
            && self.courier.can_take()
            && let Some(parts) = self.intake.take_block()
        {
            self.sealing.spawn(seal(self.context.clone(), parts, Notes::default()).in_current_span());
        }
        let is_coming = !self.sealing.is_empty() || self.pace.is_pouring(Instant::now());
        self.courier.expect_block(is_coming && self.drain.is_none() && self.member.is_some());
        let Some(member) = self.member.as_ref().filter(|_| self.drain.is_none()) else { return };
        let load = Load {
            is_backed_up: self.intake.has_block() || !self.sealing.is_empty() || !self.courier.can_take(),
            is_stuck: self.context.budget.is_spent() && !self.intake.is_transforming() && self.courier.is_idle(),
            has_end: self.goal.is_some(),
            is_nearly_full: self.intake.is_nearly_full(&self.version),
        };
        if self.pace.should_flush(Instant::now(), self.version.pipeline.block.max_wait, load) {
            member.consumer.flush();
        }
    }

    fn take_sealed(&mut self, sealing: Sealing) {
        match sealing {
            Sealing::Done(sealed) => self.courier.offer(*sealed),
            Sealing::Outdated(new) => {
                info!("the tables' columns have changed");
                self.switch_to(new);
            }
        }
    }

    /// Drops what is not yet in the ledger, and reads it again. A pending block keeps its own version.
    fn switch_to(&mut self, version: Arc<Version>) {
        (self.version, self.halt) = (version, None);
        self.announce_version();
        self.courier.reconfigure(&self.version.pipeline);
        self.read_again();
    }

    /// A pipeline that is stalled would keep the memory that now belongs to a new one.
    fn follow_share(&mut self) {
        let (share, used) = (self.context.budget.limit(), self.context.budget.used());
        if share < std::mem::replace(&mut self.share, share) {
            self.shrunk_at = Some(Instant::now());
        }
        if self.shrunk_at.take_if(|at| used <= share || at.elapsed() > SHRINK_PATIENCE).is_some() && used > share {
            info!(share, used, "the pipeline's share of the memory has shrunk; reading again what it has not sent");
            self.read_again();
        }
    }

    fn read_again(&mut self) {
        self.sealing = JoinSet::new();
        self.context.troubles.clear(Work::Seal);
        for id in self.member.iter().flat_map(|member| &member.assigned).flat_map(BTreeMap::keys) {
            self.intake.stop(id);
            self.courier.reread(id.clone(), None);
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
            self.pace.asked(Instant::now());
            member.consumer.flush();
        }
    }

    fn ending(&mut self) -> Option<Ending> {
        let is_halted = matches!(self.state, State::Halted { .. });
        let is_idle = self.sealing.is_empty() && self.courier.is_idle();
        let ending = if is_halted { Ending::Halted } else { Ending::Done };
        if let Some(drain) = &self.drain {
            // Whoever waits for the exit must not take it that all is loaded.
            let ending = if self.until_caught_up { Ending::Failed } else { ending };
            let is_empty = drain.is_flushed && !self.intake.is_transforming() && !self.intake.has_block();
            if drain.began.elapsed() > DRAIN_LIMIT {
                warn!("stopping before all blocks are settled; the next owner finishes them");
                return Some(ending);
            }
            return (is_idle && (is_empty || drain.began.elapsed() > DRAIN_NEW_BLOCKS)).then_some(ending);
        }
        if is_halted {
            return self.until_caught_up.then_some(ending);
        }
        (is_idle && self.has_reached_goal()).then(|| {
            self.enter(State::Finished);
            ending
        })
    }

    fn has_reached_goal(&mut self) -> bool {
        let Some(goal) = &self.goal else { return false };
        // Its own partitions must have been checked against their logs, or a halt would go unseen.
        let Some(assigned) = self.member.as_ref().and_then(|member| member.assigned.as_ref()) else {
            return goal.is_empty();
        };
        let unreached = goal.unreached(&*self.courier);
        if unreached.is_empty() {
            return assigned.keys().all(|id| self.intake.has_started(id));
        }
        if unreached.iter().all(|id| !assigned.contains_key(id)) && self.refresh_at <= Instant::now() {
            self.refresh_at = Instant::now() + REFRESH_INTERVAL;
            self.courier.refresh(unreached);
        }
        false
    }
}

async fn next_feed(member: &mut Option<Member>) -> ConsumerEvent {
    match member {
        Some(member) => member.feed.recv().await.unwrap_or_else(|| ConsumerEvent::Failed("the consumer ended".into())),
        None => std::future::pending().await,
    }
}
