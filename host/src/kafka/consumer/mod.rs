//! A pipeline's reader: one thread that stays in the group, and fetches the partitions that it is told to.

mod member;
mod monitor;

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use self::member::Member;
use self::monitor::{TopicMonitor, TopicStatus};
use super::chunker::ChunkRule;
use super::client::{Client, Role, refresh_interval, spawn};
use super::error::Error;
use super::events::{ConsumerCommand, ConsumerEvent, Unreadable};
use super::fetch::{Fetcher, extend_to_batch_end};
use super::requests::Subscription;
use crate::config::{Kafka, Pipeline};
use crate::resources::{Budget, lock};

const IDLE_WAIT: Duration = Duration::from_millis(100);
/// How long records are taken before commands and the group get a turn.
const TURN: Duration = Duration::from_millis(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const LAST_COMMITS_LIMIT: Duration = Duration::from_secs(3);
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

/// Dropping it also leaves the group, but does not wait.
pub struct Consumer {
    commands: Sender<ConsumerCommand>,
    thread: Thread,
    left: oneshot::Receiver<()>,
}

impl Consumer {
    /// No records are taken while the budget is spent, or while the chunks that it gave out hold `read_ahead` full ones.
    /// It does not block: the clients are made on the consumer's thread.
    pub fn join(
        kafka: &Kafka,
        pipeline: &Pipeline,
        budget: Budget,
        read_ahead: u64,
    ) -> Result<(Self, UnboundedReceiver<ConsumerEvent>), Error> {
        let subscription = Subscription::new(&pipeline.topics)?;
        let (commands, received) = mpsc::channel();
        let (events, receiver) = unbounded_channel();
        let (leaving, left) = oneshot::channel();
        let (kafka, group, max_wait) = (kafka.clone(), pipeline.group.clone(), pipeline.block.max_wait);
        let thread = spawn("kafka-consumer", move || {
            let run = || {
                let fetcher = Fetcher::new(&kafka, budget.clone(), Some(max_wait))?;
                let mut driver = Driver {
                    kafka: &kafka,
                    member: Member::new(Client::new(&kafka, Role::Member(&group))?, group),
                    monitor: TopicMonitor::start(fetcher.client(), subscription, refresh_interval(&kafka))?,
                    fetcher,
                    budget: budget.child(read_ahead * u64::from(ChunkRule::default().max_bytes)),
                    read_ahead,
                    events: &events,
                    status: TopicStatus::default(),
                    reported_problem: None,
                };
                match driver.run(&received) {
                    Ok(()) => finish_commits(&mut driver.member),
                    Err(error) => driver.send(ConsumerEvent::Failed(error.to_string())),
                }
                drop(driver.member);
                drop(leaving);
                Ok(())
            };
            run().unwrap_or_else(|error: Error| drop(events.send(ConsumerEvent::Failed(error.to_string()))));
        })?;
        Ok((Self { commands, thread, left }, receiver))
    }

    /// Finishes commits and leaves the group, or gives up after a few seconds.
    pub async fn leave(self) {
        drop(self.commands);
        self.thread.unpark();
        drop(tokio::time::timeout(LEAVE_LIMIT, self.left).await);
    }

    pub fn send(&self, command: ConsumerCommand) {
        // If the thread has ended, its events say so.
        drop(self.commands.send(command));
        self.thread.unpark();
    }
}

fn finish_commits(member: &mut Member) {
    let deadline = Instant::now() + LAST_COMMITS_LIMIT;
    member.serve();
    while member.is_committing() && Instant::now() < deadline {
        thread::park_timeout(IDLE_WAIT);
        member.serve();
    }
}

struct Driver<'a> {
    kafka: &'a Kafka,
    member: Member,
    fetcher: Fetcher,
    monitor: TopicMonitor,
    /// The share for chunks that have been given out.
    budget: Budget,
    read_ahead: u64,
    events: &'a UnboundedSender<ConsumerEvent>,
    /// What the monitor last found.
    status: TopicStatus,
    reported_problem: Option<String>,
}

impl Driver<'_> {
    fn run(&mut self, commands: &Receiver<ConsumerCommand>) -> Result<(), Error> {
        let mut next_report = Instant::now();
        loop {
            self.fetcher.client().serve();
            self.follow_monitor()?;
            loop {
                match commands.try_recv() {
                    Ok(command) => self.execute(command),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.follow_group()?;
            let busy = self.fetch();
            if Instant::now() >= next_report {
                next_report = Instant::now() + REPORT_INTERVAL;
                self.report();
                self.fetcher.adapt_if_stuck(|partition| self.status.stable_ends.get(partition).copied());
            }
            if !busy {
                thread::park_timeout(IDLE_WAIT);
            }
        }
    }

    fn execute(&mut self, command: ConsumerCommand) {
        match command {
            ConsumerCommand::Start(read, rule) if self.member.assigned().contains(&read.partition) => {
                self.budget.set_limit(self.read_ahead * u64::from(rule.max_bytes.max(ChunkRule::default().max_bytes)));
                self.fetcher.start(read, rule)
            }
            ConsumerCommand::Start(..) => {}
            ConsumerCommand::Stop(partition) => self.fetcher.stop(&partition),
            ConsumerCommand::Flush => self.flush(),
            ConsumerCommand::Commit(offsets, mark) => self.member.commit(offsets, &mark),
        }
    }

    fn follow_monitor(&mut self) -> Result<(), Error> {
        self.monitor.set_client(self.fetcher.client());
        let Ok(status) = self.monitor.statuses.try_recv() else { return Ok(()) };
        self.status = status;
        self.status.topics.take().map_or(Ok(()), |topics| self.member.subscribe(topics))
    }

    fn follow_group(&mut self) -> Result<(), Error> {
        for change in self.member.serve() {
            match &change {
                ConsumerEvent::Failed(reason) => return Err(Error::outage(reason)),
                ConsumerEvent::Revoked(partitions) => {
                    partitions.iter().for_each(|partition| self.fetcher.stop(partition))
                }
                _ => {}
            }
            self.monitor.set_partitions(self.member.assigned());
            self.send(change);
        }
        Ok(())
    }

    /// Says whether more records may be taken at once.
    fn fetch(&mut self) -> bool {
        let began = Instant::now();
        while !self.budget.is_spent() {
            let busy = self.fetcher.poll();
            self.forward();
            if !busy || began.elapsed() >= TURN {
                return busy;
            }
        }
        self.budget.unpark_when_freed();
        !self.budget.is_spent()
    }

    fn flush(&mut self) {
        self.fetcher.flush();
        self.forward();
        self.send(ConsumerEvent::Flushed);
    }

    fn report(&mut self) {
        let ends = self.member.assigned().iter().filter_map(|partition| {
            let end = self.fetcher.high_watermark(partition).max(self.status.ends.get(partition).copied());
            Some((partition.clone(), end?))
        });
        self.send(ConsumerEvent::LogEnds(ends.collect()));

        let own = || self.member.problem().or(self.fetcher.problem()).map(Error::to_string);
        let problem = self.status.problem.clone().or_else(own);
        if problem != self.reported_problem {
            self.send(problem.clone().map_or(ConsumerEvent::Recovered, ConsumerEvent::Problem));
            self.reported_problem = problem;
        }
    }

    fn forward(&mut self) {
        for mut event in self.fetcher.take_events() {
            if let ConsumerEvent::Chunk(_, chunk) = &mut event {
                chunk.lease = self.budget.lease(chunk.records.footprint() as u64);
            }
            match event {
                ConsumerEvent::Unreadable(unreadable) => self.report_unreadable(unreadable),
                event => self.send(event),
            }
        }
    }

    /// With a thread and a client of its own, as finding the batch's end takes many fetches. One such search runs at
    /// a time, since each fetch may fill the memory.
    fn report_unreadable(&self, mut unreadable: Unreadable) {
        static SEARCH: Mutex<()> = Mutex::new(());
        let (kafka, budget, events) = (self.kafka.clone(), self.budget.clone(), self.events.clone());
        let search = move || {
            let _turn = lock(&SEARCH);
            if !events.is_closed() {
                extend_to_batch_end(&mut unreadable.range, &kafka, &budget);
            }
            drop(events.send(ConsumerEvent::Unreadable(unreadable)));
        };
        if let Err(error) = spawn("kafka-batch-end", search) {
            self.send(ConsumerEvent::Failed(error.to_string()));
        }
    }

    fn send(&self, event: ConsumerEvent) {
        // The receiver may be dropped before the consumer is.
        drop(self.events.send(event));
    }
}
