//! Starts the pipelines, keeps them in step with the config, and ends them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, error, error_span, info, warn};

use super::file_watcher::FileWatcher;
use super::first_check::FirstCheck;
use crate::clickhouse::Finding;
use crate::config::{self, Config, Pipeline};
use crate::pipeline::{
    ActiveFaults, CheckResult, Context, Fault, Purpose, ReadyPipeline, RunOutcome, Runner, Services, Version, check,
};
use crate::resources::Budget;
use crate::telemetry::{Incident, State, Telemetry};

const TICK: Duration = Duration::from_millis(50);
const WATCH_INTERVAL: Duration = Duration::from_millis(300);
/// So that a server which is only slow is not reported as down.
const CHECK_RETRIES: usize = 2;
/// A reload that met an outage is tried again after this long.
const RELOAD_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    pub until_caught_up: bool,
}

pub struct Host {
    services: Arc<Services>,
    telemetry: Telemetry,
    options: RunOptions,
    pipelines: BTreeMap<String, Running>,
    starting: BTreeMap<String, FirstCheck>,
    /// By their first check, and not loaded since.
    refused: BTreeSet<String>,
    stop: CancellationToken,
    watch: FileWatcher,
    reload_at: Option<Instant>,
    /// What is left of a reload that met an outage, and when to try that again.
    retry: Option<(Instant, Reload)>,
}

struct Reload {
    pipelines: Vec<Pipeline>,
    removed: Vec<String>,
}

struct Running {
    services: Arc<Services>,
    versions: watch::Sender<Arc<Version>>,
    stop: CancellationToken,
    task: JoinHandle<RunOutcome>,
}

impl Host {
    pub fn new(config: Config, telemetry: Telemetry) -> anyhow::Result<Self> {
        crate::resources::memory::trim_when_near(config.memory_limit)?;
        let mut watch = FileWatcher::default();
        watch.cover(&config);
        Ok(Self {
            services: Arc::new(Services::new(config)?),
            telemetry,
            options: RunOptions::default(),
            pipelines: BTreeMap::new(),
            starting: BTreeMap::new(),
            refused: BTreeSet::new(),
            stop: CancellationToken::new(),
            watch,
            reload_at: None,
            retry: None,
        })
    }

    /// Each pipeline's findings, or the outage that kept it from being checked.
    pub async fn check(&self) -> Vec<(String, Result<Vec<Finding>, String>)> {
        let mut results = Vec::new();
        for (name, pipeline) in &self.services.config.pipelines {
            let mut checked = check(&self.services, pipeline, Purpose::Check).await;
            for _ in 0..CHECK_RETRIES {
                if checked.is_err() {
                    checked = check(&self.services, pipeline, Purpose::Check).await;
                }
            }
            results.push((name.clone(), checked.map(|checked| checked.findings).map_err(|fault| fault.to_string())));
        }
        results
    }

    pub async fn run(mut self, options: RunOptions, stop: CancellationToken) -> RunOutcome {
        (self.options, self.stop) = (options, stop.child_token());
        let Ok(mut hangups) = signal(SignalKind::hangup()).inspect_err(|error| error!(%error, "cannot handle SIGHUP"))
        else {
            return RunOutcome::Failed;
        };
        match stop.run_until_cancelled(self.check_until_answered()).await {
            None => return if options.until_caught_up { RunOutcome::Failed } else { RunOutcome::Done },
            Some(_) if !self.refused.is_empty() => return RunOutcome::Refused,
            Some(all) => {
                // All shares are made first, so that no pipeline sizes its queues for a larger one.
                let shares: Vec<_> = all.iter().map(|_| self.services.budget.share()).collect();
                all.into_iter().zip(shares).for_each(|(ready, share)| self.start(ready, share));
            }
        }
        let mut watched_at = Instant::now();
        while !self.stop.is_cancelled() && !self.is_finished() {
            tokio::select! {
                () = tokio::time::sleep(TICK) => {}
                _ = hangups.recv() => self.reload_at = Some(Instant::now()),
            }
            for ready in self.finished_checks().await {
                self.start(ready, self.services.budget.share());
            }
            self.telemetry.set_memory(self.services.budget.used(), self.services.budget.limit());
            if watched_at.elapsed() > WATCH_INTERVAL {
                watched_at = Instant::now();
                self.reload_at = self.watch.has_changed().then_some(watched_at).or(self.reload_at);
            }
            if self.reload_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.reload().await;
            } else if let Some((_, rest)) = self.retry.take_if(|(at, _)| *at <= Instant::now()) {
                self.apply(rest).await;
            }
        }
        let mut outcome = if self.refused.is_empty() { RunOutcome::Done } else { RunOutcome::Refused };
        if options.until_caught_up && !self.starting.is_empty() {
            outcome = RunOutcome::Failed;
        }
        for running in std::mem::take(&mut self.pipelines).into_values() {
            outcome = outcome.max(running.task.await.unwrap_or(RunOutcome::Failed));
        }
        outcome
    }

    fn is_finished(&self) -> bool {
        self.starting.is_empty() && self.pipelines.values().all(|running| running.task.is_finished())
    }

    fn purpose(&self) -> Purpose {
        if self.options.until_caught_up { Purpose::CatchUp } else { Purpose::Run }
    }

    /// Waits out outages. No pipeline starts unless all can, but none waits for another's lookups: the check of such
    /// a pipeline goes on in `starting`.
    async fn check_until_answered(&mut self) -> Vec<ReadyPipeline> {
        let (services, purpose) = (&self.services, self.purpose());
        let start = |pipeline: &Pipeline| {
            let stats = self.telemetry.pipeline(&pipeline.name);
            (
                pipeline.name.clone(),
                span(&pipeline.name).in_scope(|| FirstCheck::start(services, pipeline, purpose, stats)),
            )
        };
        self.starting = services.config.pipelines.values().map(start).collect();
        loop {
            let checks = || self.starting.values();
            let is_answered = checks().all(|check| check.is_finished() || check.waits_for_lookup());
            if self.starting.is_empty() || (is_answered && checks().any(FirstCheck::is_finished)) {
                return self.finished_checks().await;
            }
            tokio::time::sleep(TICK / 10).await;
        }
    }

    /// Those that have passed since the last call.
    async fn finished_checks(&mut self) -> Vec<ReadyPipeline> {
        let mut passed = Vec::new();
        for (name, check) in Vec::from_iter(self.starting.extract_if(.., |_, check| check.is_finished())) {
            match check.outcome().await {
                Some(ready) => passed.push(ready),
                None => drop(self.refused.insert(name)),
            }
        }
        passed
    }

    /// Each pipeline that runs has an equal share of the memory, so that a stalled one starves no other.
    fn start(&mut self, ready: ReadyPipeline, budget: Budget) {
        let name = ready.version.pipeline.name.clone();
        let context = Context {
            services: self.services.clone(),
            budget,
            stats: self.telemetry.pipeline(&name),
            faults: ActiveFaults::default(),
        };
        context.stats.set_state(State::Starting);
        let ((versions, updates), stop) = (watch::channel(ready.version.clone()), self.stop.child_token());
        let run = Runner::new(context, ready, self.options.until_caught_up).run(updates, stop.clone());
        // A pipeline that panics ends the host, so that its supervisor starts it again.
        let on_panic = self.stop.clone().drop_guard();
        let run = async move {
            let outcome = run.await;
            on_panic.disarm();
            outcome
        };
        let task = tokio::spawn(run.instrument(span(&name)));
        self.pipelines.insert(name, Running { services: self.services.clone(), versions, stop, task });
    }

    async fn end(&mut self, name: &str) {
        self.starting.remove(name);
        self.refused.remove(name);
        if let Some(running) = self.pipelines.remove(name) {
            running.stop.cancel();
            let _ = running.task.await;
        }
    }

    async fn reload(&mut self) {
        let config = match self.reread_config() {
            Ok(config) => config,
            Err(error) => {
                error!(cause = format!("{error:#}"), "reload failed; the old config goes on");
                return self.pipelines.keys().for_each(|name| self.count(name, Incident::FailedReload));
            }
        };
        let names = self.pipelines.keys().chain(self.starting.keys()).chain(&self.refused);
        let removed: Vec<_> = names.filter(|name| !config.pipelines.contains_key(*name)).cloned().collect();
        self.apply(Reload { pipelines: config.pipelines.into_values().collect(), removed }).await;
    }

    async fn apply(&mut self, Reload { pipelines, removed }: Reload) {
        // Side by side, so that a pipeline whose check hangs holds up no other.
        let mut checks = JoinSet::new();
        for pipeline in pipelines {
            let (services, purpose, span) = (self.services.clone(), self.purpose(), span(&pipeline.name));
            checks.spawn(async move { (check(&services, &pipeline, purpose).await, pipeline) }.instrument(span));
        }
        let (mut failed, mut met_outage) = (Vec::new(), false);
        while !checks.is_empty() {
            let Some(Some(checked)) = self.stop.run_until_cancelled(checks.join_next()).await else { return };
            let (checked, pipeline) = checked.expect("a check panicked");
            met_outage |= checked.is_err();
            if !self.reload_pipeline(&pipeline, checked).instrument(span(&pipeline.name)).await {
                failed.push(pipeline);
            }
        }
        // A pipeline that was renamed with a mistake keeps running under its old name.
        for name in removed.iter().filter(|_| failed.is_empty()) {
            self.end(name).await;
            self.telemetry.remove(name);
            info!(pipeline = name, "pipeline removed");
        }
        // Only these, since a new version makes a pipeline read again what it has not sent.
        self.retry = met_outage.then(|| (Instant::now() + RELOAD_RETRY, Reload { pipelines: failed, removed }));
    }

    fn reread_config(&mut self) -> anyhow::Result<Config> {
        let old = &self.services.config;
        let config = config::load(&old.path)?;
        self.watch.cover(&config);
        let fixed = |config: &Config| (config.http, config.memory_limit, config.threads, config.cache_dir.clone());
        if fixed(&config) != fixed(old) {
            warn!("http, memory_limit, threads and cache_dir change only at a restart");
        }
        if (&config.kafka, &config.clickhouse, &config.schema_registry)
            != (&old.kafka, &old.clickhouse, &old.schema_registry)
        {
            let connections =
                Config { http: old.http, memory_limit: old.memory_limit, threads: old.threads, ..config.clone() };
            self.services = Arc::new(self.services.reconnected(connections)?);
        }
        Ok(config)
    }

    /// Returns whether the pipeline now runs as the config says.
    async fn reload_pipeline(&mut self, pipeline: &Pipeline, checked: Result<CheckResult, Fault>) -> bool {
        let name = &pipeline.name;
        let ready = match checked {
            Ok(CheckResult { ready: Some(ready), .. }) => ready,
            Ok(CheckResult { findings, .. }) => {
                let refusals = findings.iter().filter(|finding| finding.refusal).map(ToString::to_string);
                return self.reload_failed(name, &refusals.collect::<Vec<_>>().join("; "));
            }
            Err(outage) => return self.reload_failed(name, &outage.to_string()),
        };
        let same_member = self.pipelines.get(name).filter(|running| {
            Arc::ptr_eq(&running.services, &self.services) && reads_alike(&running.versions.borrow().pipeline, pipeline)
        });
        if let Some(running) = same_member {
            let old = running.versions.borrow().clone();
            if old.pipeline == *pipeline
                && old.recipe.plugin == ready.version.recipe.plugin
                && pipeline.files.is_empty()
                && !pipeline.config.to_string().contains("${file:")
            {
                return true;
            }
            running.versions.send_replace(ready.version);
        } else {
            self.end(name).await;
            self.start(ready, self.services.budget.share());
        }
        self.count(name, Incident::Reload);
        true
    }

    fn reload_failed(&self, name: &str, cause: &str) -> bool {
        error!(cause, "reload failed; the old version goes on");
        self.count(name, Incident::FailedReload);
        false
    }

    fn count(&self, name: &str, incident: Incident) {
        if self.pipelines.contains_key(name) {
            self.telemetry.pipeline(name).count(incident);
        }
    }
}

/// Whether a pipeline can go from one to the other without leaving its group.
fn reads_alike(a: &Pipeline, b: &Pipeline) -> bool {
    (&a.topics, &a.group, a.delivery, &a.end) == (&b.topics, &b.group, b.delivery, &b.end)
}

/// At the level of errors, so that every line names its pipeline.
fn span(pipeline: &str) -> Span {
    error_span!(parent: None, "pipeline", pipeline)
}
