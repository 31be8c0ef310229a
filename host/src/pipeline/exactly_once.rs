//! Gives the commit protocol its I/O and its clock.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tracing::{Instrument, info, warn};

use super::checks::halt_on_foreign_offsets;
use super::delivery::{Courier, Order, Standing};
use super::inquiry::{prove, survey};
use super::letters;
use super::rebuild::rebuild;
use super::seal::{Cargo, Sealed};
use super::services::Context;
use super::troubles::Work;
use crate::clickhouse::{Ledger, behind};
use crate::commit::{
    Action, BlockId, Built, Draft, Event, Incident, InsertOrder, Inspection, Machine, PartitionId, Sent, Settings,
    Step, Write, ledger_mark, may_be_same_topic,
};
use crate::config::{Pipeline, WhenUnsure};
use crate::telemetry::{self, Stage};

/// How often the group's offsets are looked at for another ledger's mark.
const GROUP_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A failed write that is still wanted is tried again within this time.
const WRITE_RETRY: Duration = Duration::from_secs(5);

/// How long a landed block waits for the next, so that one write settles the first and prepares the second.
const SETTLE_DELAY: Duration = Duration::from_secs(1);

/// Where the blocks' records come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Topics,
    DeadLetters,
}

pub struct ExactlyOnce {
    origin: Origin,
    context: Context,
    pipeline: Arc<Pipeline>,
    ledger: Ledger,
    machine: Machine,
    born: Instant,
    has_news: bool,
    wrote_at: Duration,
    tasks: JoinSet<Answer>,
    held: BTreeMap<BlockId, Held>,
    /// Absent while a check runs.
    check_group_at: Option<Instant>,
    expects_block: bool,
    /// News of inserts that landed, kept from the machine until then. To the protocol, the reply is merely slow.
    withheld: Vec<(Instant, Event)>,
}

#[derive(Clone)]
struct Held {
    cargo: Arc<Cargo>,
    /// Those that are planned or built.
    bodies: BTreeSet<String>,
    /// The server's time at the oldest of its baselines.
    since: u64,
}

enum Answer {
    Event(Event),
    Rebuilt(BlockId, Held, Built),
    GroupChecked,
}

impl ExactlyOnce {
    pub fn new(context: Context, pipeline: &Pipeline, origin: Origin) -> Self {
        // The standard library keys its hashers with the system's randomness.
        let seed = RandomState::new().hash_one(std::process::id());
        Self {
            ledger: context.services.server.ledger(pipeline),
            machine: Machine::new(settings(pipeline, origin), seed),
            pipeline: Arc::new(pipeline.clone()),
            born: Instant::now(),
            has_news: true,
            wrote_at: Duration::ZERO,
            tasks: JoinSet::new(),
            held: BTreeMap::new(),
            check_group_at: (origin == Origin::Topics).then(|| Instant::now() + GROUP_CHECK_INTERVAL / 2),
            expects_block: false,
            withheld: Vec::new(),
            origin,
            context,
        }
    }

    fn handle(&mut self, event: Event) {
        self.machine.handle(event, self.born.elapsed());
        self.has_news = true;
    }

    fn awaits_block(&self) -> bool {
        self.expects_block && !self.machine.has_draft() && self.can_take()
    }

    fn release_withheld(&mut self) {
        if !self.awaits_block() || self.withheld.first().is_some_and(|(until, _)| *until <= Instant::now()) {
            std::mem::take(&mut self.withheld).into_iter().for_each(|(_, event)| self.handle(event));
        }
    }

    fn spawn(&mut self, task: impl Future<Output = Event> + Send + 'static) {
        self.tasks.spawn(task.map(Answer::Event).in_current_span());
    }

    fn carry_out(&mut self, action: Action, orders: &mut Vec<Order>) {
        let (context, ledger) = (self.context.clone(), self.ledger.clone());
        let Context { services, troubles, .. } = self.context.clone();
        match action {
            Action::Read => {
                self.spawn(async move { Event::Read(troubles.note(Work::Ledger, ledger.read().await.map(Box::new))) })
            }
            Action::Peek => {
                self.spawn(async move { Event::Peeked(troubles.note(Work::Ledger, ledger.peek().await.map(Box::new))) })
            }
            Action::Write { write, step } => {
                self.wrote_at = self.born.elapsed();
                let (notes, pipeline) = (self.letters_settled_by(step), self.pipeline.clone());
                self.spawn(async move {
                    if let Some(notes) = notes
                        && troubles.note(Work::Write, letters::mark(&services, &pipeline.name, &notes).await).is_none()
                    {
                        return Event::Written { applied: false };
                    }
                    write_ledger(context, ledger, write, step).await
                });
            }
            Action::Locate { request, .. } if self.origin == Origin::DeadLetters => {
                self.spawn(async move { Event::Located { request, facts: letters::log_facts() } });
            }
            Action::Locate { request, partitions } => {
                let (pipeline, probes) = (self.pipeline.clone(), self.machine.probes(&partitions));
                self.spawn(async move {
                    let facts = services.cluster.probed_log_facts(&pipeline, &partitions, &probes).await;
                    let facts = troubles.note(Work::Locate, facts);
                    Event::Located { request, facts: facts.unwrap_or_default() }
                });
            }
            Action::Start { partition, reading, from, leader_epoch, until } => {
                orders.push(Order::Start { partition, reading, from, leader_epoch, until });
            }
            Action::Stop(partition) => orders.push(Order::Stop(partition)),
            Action::Rebuild { block, pending, topic_ids } => {
                let task = async move {
                    let began = Instant::now();
                    let rebuilt = rebuild(&services, &context.budget, &pending, &topic_ids).await;
                    let Some((cargo, built)) = troubles.note(Work::Block, rebuilt) else {
                        return Answer::Event(Event::Rebuilt(block, None));
                    };
                    context.stats.time(Stage::Rebuild, began.elapsed());
                    let identical = built.digest == pending.plan.digest;
                    info!(token = pending.token, digest = built.digest, identical, "block rebuilt");
                    let since =
                        pending.plan.targets.iter().map(|target| target.baseline.server_time).min().unwrap_or(0);
                    let planned = pending.plan.targets.into_iter().map(|target| target.body);
                    let bodies = planned.chain(built.rows.keys().cloned()).collect();
                    Answer::Rebuilt(block, Held { cargo: Arc::new(cargo), bodies, since }, built)
                };
                self.tasks.spawn(task.in_current_span());
            }
            Action::Survey { block, token } => {
                let Held { cargo, bodies, since } = self.held[&block].clone();
                self.spawn(async move {
                    let baselines = survey(&services.server, &cargo, &token, &bodies, since).await;
                    let mut stores = baselines.iter().flat_map(BTreeMap::values).flat_map(|baseline| &baseline.stores);
                    if let Some(store) = stores.find(|store| store.history.lacks_parts) {
                        troubles.failed(Work::Block, behind(&store.name).into());
                    }
                    Event::Surveyed(block, baselines.map_err(|fault| troubles.failed(Work::Block, fault)).ok())
                });
            }
            Action::Prove(mut order) => {
                if self.origin == Origin::DeadLetters {
                    order.counts_are_void =
                        Some("the block replays dead letters, which are no range of offsets".into());
                }
                let (cargo, ticketed_at) = (self.held[&order.block].cargo.clone(), self.born + order.ticketed_at);
                let pipeline = self.pipeline.clone();
                self.spawn(async move {
                    let proof = prove(&services.server, &pipeline, &cargo, &order, ticketed_at).await;
                    let proof = proof.map_err(|fault| troubles.failed(Work::Block, fault)).ok();
                    Event::Proved { block: order.block, body: order.body, proof }
                });
            }
            Action::Insert(order) => self.spawn(insert(context, ledger, self.held[&order.block].cargo.clone(), order)),
            Action::Inspect => self.spawn(inspect(context, self.pipeline.clone())),
            Action::Assess(order) => {
                let pipeline = self.pipeline.clone();
                self.spawn(async move {
                    Event::Assessed(troubles.note(Work::Inspect, services.server.assess(&pipeline, &order).await))
                });
            }
            Action::Progress(offsets) => {
                let mark = self.machine.view().pipeline.as_ref().map(|pipeline| ledger_mark(&pipeline.row.ledger_id));
                orders.extend(mark.map(|mark| Order::Progress(offsets, mark)));
            }
            Action::Release { block, settled } => {
                troubles.clear(Work::Block);
                orders.extend(self.held.remove(&block).filter(|_| settled).map(|held| Order::settled(&held.cargo)));
            }
            Action::Report(incident) => report(&context, incident),
        }
    }

    /// The notes that name the dead letters whose block this step settles.
    fn letters_settled_by(&self, step: Step) -> Option<String> {
        let settles = self.origin == Origin::DeadLetters && matches!(step, Step::Settle | Step::SettleAndPrepare);
        let row = self.machine.view().partitions.values().next().filter(|_| settles)?;
        row.row.pending.as_ref()?.plan.as_ref()?.notes.clone()
    }

    /// Two ledgers that start at once on one group would each load half of the partitions.
    fn check_group(&mut self) {
        let view = self.machine.view();
        if !self.machine.is_stopped() && self.check_group_at.take_if(|at| *at <= Instant::now()).is_some() {
            let (services, ledger, pipeline) =
                (self.context.services.clone(), self.ledger.clone(), self.pipeline.clone());
            let row = view.pipeline.clone();
            self.tasks.spawn(async move {
                // An outage is reported by the work that it holds up.
                let _ = halt_on_foreign_offsets(&services, &ledger, &pipeline, row).await;
                Answer::GroupChecked
            });
        }
    }
}

impl Courier for ExactlyOnce {
    fn assigned(&mut self, partitions: Vec<PartitionId>) {
        self.handle(Event::Assigned(partitions));
    }

    fn revoked(&mut self, partitions: Vec<PartitionId>) {
        self.context.troubles.clear(Work::Locate);
        self.context.troubles.clear(Work::Inspect);
        // Their next owner waits for the block.
        self.expects_block = false;
        self.handle(Event::Revoked(partitions));
    }

    fn reread(&mut self, partition: PartitionId, truncated_at: Option<i64>) {
        self.handle(match truncated_at {
            Some(offset) => Event::Truncated(partition, offset),
            None => Event::Reread(partition),
        });
    }

    fn unreadable(&mut self, reading: crate::commit::Reading, halt: crate::commit::Halt) {
        self.handle(Event::Unreadable(reading, halt));
    }

    fn reconfigure(&mut self, pipeline: &Pipeline) {
        self.machine.reconfigure(settings(pipeline, self.origin));
        self.pipeline = Arc::new(pipeline.clone());
    }

    fn offer(&mut self, Sealed { cargo, recipe, first_reason, shares, papers }: Sealed) {
        let bodies = papers.bodies.iter().map(|body| body.name.clone()).collect();
        let since = papers.bodies.iter().map(|body| body.baseline.server_time).min().unwrap_or(0);
        let id = self.machine.offer(Draft {
            shares,
            recipe,
            notes: papers.notes,
            digest: cargo.block.digest().to_owned(),
            bodies: papers.bodies,
            surveyed_at: papers.surveyed_at.saturating_duration_since(self.born),
            tally: cargo.tally,
            first_reason,
        });
        self.held.insert(id, Held { cargo: Arc::new(cargo), bodies, since });
        self.has_news = true;
    }

    /// Blocks on other partitions do not wait for each other, so their number needs its own bound.
    fn can_take(&self) -> bool {
        !self.machine.has_draft() && self.held.len() <= self.context.services.config.threads.max(2)
    }

    fn expect_block(&mut self, is_expected: bool) {
        self.expects_block = is_expected;
    }

    fn is_idle(&self) -> bool {
        self.machine.is_idle()
    }

    fn standing(&self) -> Standing<'_> {
        let view = self.machine.view();
        match view.halt() {
            Some(halt) => Standing::Halted(halt),
            None if view.is_paused() => Standing::Paused,
            None if view.pipeline.is_none() => Standing::Starting,
            None => Standing::Running,
        }
    }

    fn position(&self, partition: &PartitionId, topic_id: &str) -> Option<i64> {
        self.machine
            .view()
            .row(partition)
            .filter(|row| may_be_same_topic(&row.topic_id, topic_id) && self.machine.is_intact(partition))
            .map(|row| row.next)
    }

    fn refresh(&mut self, _: Vec<PartitionId>) {
        self.handle(Event::Refresh);
    }

    fn orders(&mut self) -> Vec<Order> {
        let mut orders = Vec::new();
        self.release_withheld();
        if std::mem::take(&mut self.has_news) {
            for action in self.machine.poll(self.born.elapsed()) {
                self.carry_out(action, &mut orders);
            }
            if self.machine.is_idle() && self.tasks.is_empty() && self.born.elapsed() > self.wrote_at + WRITE_RETRY {
                // The write that failed was applied after all, or is no longer wanted.
                self.context.troubles.clear(Work::Write);
            }
            self.check_group();
        }
        orders
    }

    fn advance(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            tokio::select! {
                Some(answer) = self.tasks.join_next() => match answer.expect("a task of the protocol panicked") {
                    Answer::Event(event @ Event::Inserted { sent: Sent::Landed, .. }) => {
                        self.withheld.push((Instant::now() + SETTLE_DELAY, event));
                    }
                    Answer::Event(event) => self.handle(event),
                    Answer::Rebuilt(block, held, built) => {
                        self.held.insert(block, held);
                        self.handle(Event::Rebuilt(block, Some(built)));
                    }
                    Answer::GroupChecked => self.check_group_at = Some(Instant::now() + GROUP_CHECK_INTERVAL),
                },
                () = tokio::time::sleep_until((self.born + self.machine.wake_at()).into()) => self.has_news = true,
            }
        })
    }
}

fn settings(pipeline: &Pipeline, origin: Origin) -> Settings {
    let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    Settings {
        pipeline: pipeline.name.clone(),
        owner: format!("{}:{}", machine.as_deref().unwrap_or("host").trim(), std::process::id()),
        replay_when_unsure: pipeline.when_unsure == WhenUnsure::Replay,
        max_rejected_share: pipeline.dead_letters.max_share,
        repairs_losses: origin == Origin::Topics,
    }
}

async fn write_ledger(context: Context, ledger: Ledger, write: Write, step: Step) -> Event {
    let began = Instant::now();
    let applied = context.troubles.note(Work::Write, ledger.write(&write, step).await) == Some(true);
    match step {
        Step::Prepare | Step::SettleAndPrepare => context.stats.time(Stage::Prepare, began.elapsed()),
        Step::Settle => context.stats.time(Stage::Settle, began.elapsed()),
        _ => {}
    }
    Event::Written { applied }
}

async fn inspect(context: Context, pipeline: Arc<Pipeline>) -> Event {
    let inspection = context.services.server.inspect(&pipeline).await;
    let lacking = inspection.iter().flat_map(Inspection::replicated).find(|(_, state)| state.lacks_parts());
    let Some(error) = lacking.map(|(store, _)| behind(store)) else {
        return Event::Inspected(context.troubles.note(Work::Inspect, inspection));
    };
    context.troubles.failed(Work::Inspect, error.into());
    Event::Inspected(inspection.ok())
}

async fn insert(context: Context, ledger: Ledger, cargo: Arc<Cargo>, order: InsertOrder) -> Event {
    let body = match &order.only {
        Some(records) => cargo.block.only(&order.body, records),
        None => cargo.block.bodies().iter().find(|body| body.name == order.body).cloned(),
    };
    let began = Instant::now();
    let (sent, error) = match &body {
        Some(body) => context.services.server.insert(body, Some((&ledger, &order))).await,
        None => (Sent::Refused(format!("the block has no rows for {} that could be sent", order.body)), None),
    };
    context.stats.time(Stage::Insert, began.elapsed());
    // A refusal is told by the halt that follows.
    if let Some(error) = error.filter(|_| !matches!(sent, Sent::Refused(_))) {
        context.troubles.failed(Work::Block, error.into());
    }
    let after = match body.filter(|_| order.recount && sent == Sent::Landed) {
        Some(body) => {
            let after = context.services.server.recount(&body.table.name).await;
            after.map_err(|error| context.troubles.failed(Work::Block, error.into())).ok().map(Box::new)
        }
        None => None,
    };
    Event::Inserted { block: order.block, body: order.body, sent, after }
}

fn report(context: &Context, incident: Incident) {
    let counted = match incident {
        Incident::Fenced(partition) => {
            warn!(%partition, "fenced: another host or a command took the partition; claiming it again shortly");
            telemetry::Incident::Fencing
        }
        Incident::LostTicket { token } => {
            info!(token, "fenced: another host took over the pending block");
            telemetry::Incident::Fencing
        }
        Incident::TookOver { token, ranges } => {
            let first = ranges.first().map(ToString::to_string);
            info!(token, partitions = ranges.len(), first, "finishing a pending block");
            telemetry::Incident::Takeover
        }
        Incident::Retry { token } => {
            tracing::debug!(token, "trying the block again");
            telemetry::Incident::Retry
        }
        Incident::Proved { token, body, doubt, missing } => {
            info!(token, table = body, doubt, missing, "found proof of what landed");
            telemetry::Incident::Proof
        }
        Incident::PartsLost { signs } => {
            warn!(signs, "ClickHouse has lost parts; the offsets at risk are read again to find what is missing");
            telemetry::Incident::Loss
        }
        Incident::Repaired { token, body, missing } => {
            warn!(token, table = body, missing, "loading records again whose rows ClickHouse had lost");
            telemetry::Incident::Repair
        }
        Incident::UnsureReplay { token, body, doubt } => {
            warn!(token, table = body, doubt, "replaying without proof: rows may be doubled");
            telemetry::Incident::UnsureReplay
        }
    };
    context.stats.count(counted);
}
