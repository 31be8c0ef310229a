//! The operator's commands.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::exit::Exit;
use crate::config;
use crate::operator::{
    self, DeadLetterArgs, Init, OffsetSpec, PartitionArgs, PipelineHandle, Report, ResolveChoice, RewindOptions,
};
use crate::pipeline::Services;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sample a topic, and propose a table and a config
    Init(Init),
    /// Show each partition's owner, position, lag and pending block, and any halt
    Status(Target),
    /// Compare Kafka with the tables, and name missing and doubled offsets
    Audit {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        partitions: PartitionArgs,
        /// Begin at this offset or time
        #[arg(long, value_name = "PLACE")]
        from: Option<OffsetSpec>,
        /// Stop before this offset or time
        #[arg(long, value_name = "PLACE")]
        to: Option<OffsetSpec>,
    },
    /// Drain a pipeline on all hosts, and keep it still
    Pause(Target),
    /// End a pause or a halt
    Resume(Target),
    /// Move a pipeline backwards or forwards
    Rewind {
        #[command(flatten)]
        target: Target,
        /// An offset, a time, earliest, latest, start for the config's `start`, or group for the group's own offsets
        #[arg(long, value_name = "PLACE")]
        to: OffsetSpec,
        #[command(flatten)]
        partitions: PartitionArgs,
        /// Move only the partitions that are behind that place
        #[arg(long)]
        forward_only: bool,
        /// Do it, rather than print the plan
        #[arg(long)]
        yes: bool,
    },
    /// Show what is known of a halted block, and decide it
    Resolve {
        #[command(flatten)]
        target: Target,
        /// Take it as landed; risks loss
        #[arg(long, group = "choice")]
        landed: bool,
        /// Send it again; risks duplicates
        #[arg(long, group = "choice")]
        replay: bool,
        /// Make dead letters of the records that the server refuses, and send the rest
        #[arg(long, group = "choice")]
        split: bool,
        /// A pending block that is stuck without a halt, as `status` names it
        #[arg(long, value_name = "TOKEN")]
        block: Option<String>,
        /// Do it, rather than print the plan
        #[arg(long, requires = "choice")]
        yes: bool,
    },
    /// Show rejected records, or run them through today's plugin
    #[command(subcommand)]
    DeadLetters(DeadLetters),
}

#[derive(clap::Subcommand)]
pub enum DeadLetters {
    /// Count them by reason, and show the first
    List {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        selection: DeadLetterArgs,
        /// Include those that were replayed
        #[arg(long)]
        all: bool,
        /// Show the start of each value
        #[arg(long)]
        values: bool,
        /// Show so many
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(0..=100_000))]
        limit: u32,
    },
    /// Load those that today's plugin accepts, each once, and mark them as replayed
    Replay {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        selection: DeadLetterArgs,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The config file
    file: PathBuf,
    /// Which pipeline, if the config has several
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(super) async fn run(self) -> Result<Exit> {
        match self {
            Self::Init(options) => print(&operator::init(&options).await?, options.json),
            Self::Status(target) => target.print(operator::status(&target.handles()?).await?),
            Self::Audit { target, partitions, from, to } => {
                target.print(operator::audit(&target.handle()?, &partitions, from, to).await?)
            }
            Self::Pause(target) => target.print(operator::pause(&target.handle()?).await?),
            Self::Resume(target) => target.print(operator::resume(&target.handle()?).await?),
            Self::Rewind { target, to, partitions, forward_only, yes } => target.print(
                operator::rewind(&target.handle()?, &RewindOptions { to, partitions, forward_only, yes }).await?,
            ),
            Self::Resolve { target, landed, replay, split, block, yes } => {
                let choices =
                    [(landed, ResolveChoice::Landed), (replay, ResolveChoice::Replay), (split, ResolveChoice::Split)];
                let choice = choices.into_iter().find_map(|(is_given, choice)| is_given.then_some(choice));
                target.print(operator::resolve(&target.handle()?, block.as_deref(), choice, yes).await?)
            }
            Self::DeadLetters(DeadLetters::List { target, selection, all, values, limit }) => target
                .print(operator::list_dead_letters(&target.handle()?, &selection, all, values, limit as usize).await?),
            Self::DeadLetters(DeadLetters::Replay { target, selection }) => {
                target.print(operator::replay_dead_letters(&target.handle()?, &selection).await?)
            }
        }
    }
}

impl Target {
    fn services(&self) -> Result<Arc<Services>> {
        Ok(Arc::new(Services::new(config::load(&self.file)?)?))
    }

    fn handle(&self) -> Result<PipelineHandle> {
        let services = self.services()?;
        Ok(PipelineHandle::new(services.clone(), services.config.pipeline(self.pipeline.as_deref())?))
    }

    /// The chosen pipeline, or all.
    fn handles(&self) -> Result<Vec<PipelineHandle>> {
        if self.pipeline.is_some() {
            return Ok(vec![self.handle()?]);
        }
        let services = self.services()?;
        Ok(services.config.pipelines.values().map(|pipeline| PipelineHandle::new(services.clone(), pipeline)).collect())
    }

    fn print(&self, report: impl Report) -> Result<Exit> {
        print(&report, self.json)
    }
}

fn print(report: &impl Report, as_json: bool) -> Result<Exit> {
    let text = if as_json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if report.is_success() { Exit::Done } else { Exit::Failed })
}
