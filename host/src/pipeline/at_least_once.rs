//! Delivery with no ledger: insert, then commit the group's offsets. Its halts last only while their cause does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::acknowledged::Acknowledged;
use super::delivery::{Courier, Order, Standing};
use super::fault::{Fault, Party};
use super::seal::Sealed;
use super::services::Context;
use super::troubles::Work;
use crate::block::Body;
use crate::commit::{
    AT_LEAST_ONCE_MARK, Backoff, Halt, HaltKind, LogFacts, PartitionId, Probe, Range, Reading, Sent, Share, Tally,
    may_be_same_topic,
};
use crate::config::Pipeline;
use crate::telemetry::{Incident, Stage};

const LOCATE_INTERVAL: Duration = Duration::from_millis(500);
/// A table that refuses rows may keep some of them each time, as when one of its views throws.
const REFUSED: Backoff = Backoff::new(LOCATE_INTERVAL, Duration::from_secs(30));

pub struct AtLeastOnce {
    context: Context,
    pipeline: Arc<Pipeline>,
    /// The assigned partitions, each with its reading once it has one.
    seats: BTreeMap<PartitionId, Option<Reading>>,
    /// How far this host is. A partition's entry goes when it is revoked.
    positions: BTreeMap<PartitionId, i64>,
    committed: BTreeMap<PartitionId, i64>,
    /// As of each partition's last reading.
    topic_ids: BTreeMap<PartitionId, String>,
    acknowledged: Acknowledged,
    refusals: Backoff,
    /// For the partitions of a block that was refused.
    read_at: BTreeMap<PartitionId, Instant>,
    last_reading: Reading,
    waiting: Option<Sealed>,
    is_inserting: bool,
    /// Absent while Kafka is being asked.
    locate_at: Option<Instant>,
    is_refreshing: bool,
    tally: Tally,
    halt: Option<Halt>,
    orders: Vec<Order>,
    tasks: JoinSet<Answer>,
}

enum Answer {
    Located(Located),
    Refreshed(BTreeMap<PartitionId, i64>),
    /// With the bodies that were refused.
    Inserted(Box<Sealed>, Vec<String>),
}

/// Each partition's log, and where it starts if the group has no offset for it.
type Located = BTreeMap<PartitionId, (LogFacts, i64)>;

impl AtLeastOnce {
    pub fn new(context: Context, pipeline: &Pipeline) -> Self {
        Self {
            context,
            pipeline: Arc::new(pipeline.clone()),
            seats: BTreeMap::new(),
            positions: BTreeMap::new(),
            committed: BTreeMap::new(),
            topic_ids: BTreeMap::new(),
            acknowledged: Acknowledged::default(),
            refusals: REFUSED,
            read_at: BTreeMap::new(),
            last_reading: 0,
            waiting: None,
            is_inserting: false,
            locate_at: Some(Instant::now()),
            is_refreshing: false,
            tally: Tally::default(),
            halt: None,
            orders: Vec::new(),
            tasks: JoinSet::new(),
        }
    }

    fn is_current(&self, share: &Share) -> bool {
        self.seats.get(&share.range.partition) == Some(&Some(share.reading))
    }

    /// Those that have no reading yet, or during a halt, those that it names.
    fn to_locate(&self) -> Vec<PartitionId> {
        match &self.halt {
            Some(halt) if halt.kind == HaltKind::TooManyRejections => Vec::new(),
            Some(halt) => halt.ranges.iter().map(|range| range.partition.clone()).collect(),
            None => {
                let is_due = |id: &&PartitionId| self.read_at.get(*id).is_none_or(|at| *at <= Instant::now());
                let unread = self.seats.iter().filter(|(_, reading)| reading.is_none()).map(|(id, _)| id);
                unread.filter(is_due).cloned().collect()
            }
        }
    }

    fn locate(&mut self) {
        let partitions = self.to_locate();
        if partitions.is_empty() || self.is_inserting || self.locate_at.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let (context, pipeline) = (self.context.clone(), self.pipeline.clone());
        let task = async move {
            let facts = locate(&context, &pipeline, &partitions).await;
            Answer::Located(context.troubles.note(Work::Locate, facts).unwrap_or_default())
        };
        self.tasks.spawn(task.in_current_span());
    }

    fn located(&mut self, facts: Located) {
        self.locate_at = Some(Instant::now() + LOCATE_INTERVAL);
        let mut started = Vec::new();
        for (partition, (facts, first_offset)) in facts {
            let known = self.topic_ids.insert(partition.clone(), facts.topic_id.clone());
            if known.is_some_and(|known| !may_be_same_topic(&known, &facts.topic_id)) {
                self.positions.remove(&partition);
                self.acknowledged.forget(&partition);
            }
            let committed = facts.committed.as_ref().map(|committed| committed.offset);
            let from = self.positions.get(&partition).copied().or(committed).unwrap_or(first_offset);
            if let Some(halt) = judge(&partition, from, &facts) {
                self.halt = Some(halt);
                break;
            }
            self.halt.take_if(|halt| halt.kind != HaltKind::TooManyRejections);
            if let Some(seat @ None) = self.seats.get_mut(&partition) {
                self.last_reading += 1;
                *seat = Some(self.last_reading);
                started.push((partition.clone(), from));
                self.orders.push(Order::Start {
                    partition,
                    reading: self.last_reading,
                    from,
                    leader_epoch: None,
                    until: None,
                });
            }
        }
        self.progress(started);
    }

    fn progress(&mut self, offsets: Vec<(PartitionId, i64)>) {
        offsets.iter().for_each(|(id, next)| self.acknowledged.forget_below(id, *next));
        self.positions.extend(offsets.clone());
        self.orders.push(Order::Progress(offsets, AT_LEAST_ONCE_MARK.to_owned()));
    }

    fn send(&mut self, sealed: Sealed) {
        if !sealed.shares.iter().all(|share| self.is_current(share)) {
            return self.discard(&sealed.shares);
        }
        match self.tally.after(sealed.cargo.tally, self.pipeline.dead_letters.max_share) {
            Ok(tally) => self.tally = tally,
            Err(Tally { records, rejected }) => {
                let example = sealed.first_reason.unwrap_or_default();
                let cause = format!("the plugin rejected {rejected} of the last {records} records, such as: {example}");
                let ranges: Vec<_> = sealed.shares.iter().map(|share| share.range.clone()).collect();
                self.halt = Some(Halt::new(HaltKind::TooManyRejections, cause, &ranges));
                return self.discard(&sealed.shares);
            }
        }
        self.is_inserting = true;
        let (context, bodies) = (self.context.clone(), self.acknowledged.unsent(&sealed.cargo.block));
        let task = async move {
            let landed = join_all(bodies.iter().map(|body| insert(&context, body))).await;
            let refused = bodies.into_iter().zip(landed).filter(|(_, landed)| !landed);
            Answer::Inserted(Box::new(sealed), refused.map(|(body, _)| body.name).collect())
        };
        self.tasks.spawn(task.in_current_span());
    }

    fn discard(&mut self, shares: &[Share]) {
        for share in shares {
            if self.is_current(share) {
                self.reread(share.range.partition.clone(), None);
            }
        }
    }

    fn inserted(&mut self, sealed: &Sealed, refused: &[String]) {
        self.is_inserting = false;
        if !refused.is_empty() {
            let is_held = |share: &&Share| self.positions.get(&share.range.partition) == Some(&share.range.start);
            let held = BTreeSet::from_iter(sealed.shares.iter().filter(is_held).map(|share| &share.range.partition));
            for body in sealed.cargo.block.bodies().iter().filter(|body| !refused.contains(&body.name)) {
                self.acknowledged.add(&sealed.cargo.block, &body.name, |id| held.contains(id));
            }
            let again = Instant::now() + self.refusals.fail(&mut fastrand::Rng::new());
            self.read_at.extend(held.into_iter().map(|id| (id.clone(), again)));
            return self.discard(&sealed.shares);
        }
        sealed.shares.iter().for_each(|share| _ = self.read_at.remove(&share.range.partition));
        if self.read_at.is_empty() {
            self.refusals.reset();
            self.context.troubles.clear(Work::Block);
        }
        let ranges = sealed.shares.iter().map(|share| &share.range);
        let moved = ranges.filter(|range| self.positions.get(&range.partition) == Some(&range.start));
        self.progress(moved.map(|range| (range.partition.clone(), range.end)).collect());
        self.orders.push(Order::settled(&sealed.cargo));
    }
}

impl Courier for AtLeastOnce {
    fn assigned(&mut self, partitions: Vec<PartitionId>) {
        self.seats.extend(partitions.into_iter().map(|partition| (partition, None)));
    }

    fn revoked(&mut self, partitions: Vec<PartitionId>) {
        for partition in partitions {
            self.seats.remove(&partition);
            self.positions.remove(&partition);
            self.topic_ids.remove(&partition);
            self.read_at.remove(&partition);
            self.acknowledged.forget(&partition);
            self.orders.push(Order::Stop(partition));
        }
    }

    fn reread(&mut self, partition: PartitionId, truncated_at: Option<i64>) {
        if self.seats.get_mut(&partition).and_then(Option::take).is_some() {
            if let Some((position, offset)) = self.positions.get_mut(&partition).zip(truncated_at) {
                *position = offset.min(*position);
                self.acknowledged.forget(&partition);
            }
            self.orders.push(Order::Stop(partition));
        }
    }

    fn reconfigure(&mut self, pipeline: &Pipeline) {
        self.pipeline = Arc::new(pipeline.clone());
        self.tally = Tally::default();
        self.refusals.reset();
        self.read_at.clear();
        self.halt.take_if(|halt| halt.kind == HaltKind::TooManyRejections);
    }

    fn offer(&mut self, sealed: Sealed) {
        self.waiting = Some(sealed);
    }

    fn can_take(&self) -> bool {
        self.waiting.is_none()
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_none() && !self.is_inserting
    }

    fn standing(&self) -> Standing<'_> {
        self.halt.as_ref().map_or(Standing::Running, Standing::Halted)
    }

    fn position(&self, partition: &PartitionId, _: &str) -> Option<i64> {
        self.positions.get(partition).or(self.committed.get(partition)).copied()
    }

    fn refresh(&mut self, partitions: Vec<PartitionId>) {
        if !std::mem::replace(&mut self.is_refreshing, true) {
            let (services, group) = (self.context.services.clone(), self.pipeline.group.clone());
            self.tasks.spawn(async move {
                let offsets = services.cluster.group_offsets(&group, &partitions).await.unwrap_or_default();
                Answer::Refreshed(offsets.into_iter().map(|(id, committed)| (id, committed.offset)).collect())
            });
        }
    }

    fn orders(&mut self) -> Vec<Order> {
        if let Some(sealed) = self.waiting.take_if(|_| !self.is_inserting) {
            self.send(sealed);
        }
        self.locate();
        std::mem::take(&mut self.orders)
    }

    fn advance(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            match self.tasks.join_next().await.map(|answer| answer.expect("a task of the delivery panicked")) {
                Some(Answer::Located(facts)) => self.located(facts),
                Some(Answer::Refreshed(offsets)) => (self.committed, self.is_refreshing) = (offsets, false),
                Some(Answer::Inserted(sealed, refused)) => self.inserted(&sealed, &refused),
                None => tokio::time::sleep(LOCATE_INTERVAL).await,
            }
        })
    }
}

/// A partition that has no offset is new, or its offset has expired. It starts where it did at the pipeline's first
/// start, or else where its log does, so that nothing is skipped.
async fn locate(context: &Context, pipeline: &Pipeline, partitions: &[PartitionId]) -> Result<Located, Fault> {
    let (server, cluster) = (&context.services.server, &context.services.cluster);
    let mut facts = cluster.log_facts(pipeline, partitions).await?;
    let mut firsts = BTreeMap::new();
    if facts.values().any(|facts| facts.committed.is_none()) {
        let absent = "the offsets of the pipeline's first start are not stored, or this replica lags";
        let first = server.first_start(pipeline).await?.ok_or(Fault::Outage(Party::ClickHouse, absent.into()))?;
        let uncommitted = facts.iter().filter(|(_, facts)| facts.committed.is_none());
        firsts.extend(uncommitted.filter_map(|(id, facts)| Some((id.clone(), first.position(id, &facts.topic_id)?))));
    }
    let probes = firsts.iter().filter(|(_, first)| first.fingerprint.is_some());
    let probes: BTreeMap<_, _> =
        probes.map(|(id, first)| (id.clone(), Probe { known: first.fingerprint, before: None })).collect();
    if !probes.is_empty() {
        facts = cluster.probed_log_facts(pipeline, partitions, &probes).await?;
    }
    let located = facts.into_iter().map(|(id, facts)| {
        let first = firsts.get(&id).filter(|_| !facts.probed.differs).map_or(facts.log_start, |first| first.offset);
        (id, (facts, first))
    });
    Ok(located.collect())
}

/// Waits out outages. Returns false if the server refuses the rows, which a new plugin or new columns may mend.
async fn insert(context: &Context, body: &Body) -> bool {
    let attempt = || async {
        let began = Instant::now();
        let (sent, error) = context.services.server.insert(body, None).await;
        context.stats.time(Stage::Insert, began.elapsed());
        match sent {
            Sent::Landed => Ok(None),
            Sent::Refused(cause) => Ok(Some(cause)),
            _ => {
                context.stats.count(Incident::Retry);
                Err(error.expect("an insert that did not land has an error").into())
            }
        }
    };
    let Some(cause) = context.troubles.persist(Work::Write, attempt).await else { return true };
    context.troubles.failed(Work::Block, Fault::Refusal(Party::ClickHouse, cause));
    false
}

fn judge(partition: &PartitionId, from: i64, facts: &LogFacts) -> Option<Halt> {
    let halt = |kind, cause, start, end| Halt::new(kind, cause, &[Range { partition: partition.clone(), start, end }]);
    if facts.committed.as_ref().and_then(|committed| committed.mark()).is_some_and(|mark| mark != AT_LEAST_ONCE_MARK) {
        Some(halt(HaltKind::DeliveryChanged, "the group was last run with `delivery: exactly-once`", from, from))
    } else if from < facts.log_start && facts.committed.is_none() {
        let cause = "Kafka has deleted these records, and the group has no offset to show that they were loaded";
        Some(halt(HaltKind::LogGap, cause, from, facts.log_start))
    } else if from < facts.log_start {
        Some(halt(HaltKind::LogGap, "Kafka deleted these records before they were loaded", from, facts.log_start))
    } else if from > facts.log_end {
        Some(halt(HaltKind::LogTruncated, "these records were loaded, but Kafka has lost them", facts.log_end, from))
    } else {
        None
    }
}
