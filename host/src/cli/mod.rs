//! The command line: arguments, exit codes and signals.

mod check;
mod operate;
mod plugin;
mod run;

use std::io::{self, Write};
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{self, ConfigError, NoSuchPipeline};
use crate::operator::Mistake;
use crate::telemetry::logs;

/// How long blocking work that nothing waits for any more may hold up the exit.
const EXIT_GRACE: Duration = Duration::from_secs(1);

#[derive(Parser)]
#[command(version, about, after_help = "Exit codes: 0 done, 1 failed or halted, 2 usage, 78 config or preflight.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How logs are written, on standard error
    #[arg(long, global = true, help_heading = "Logs", env = "PENSTOCK_LOG_FORMAT", default_value = "text")]
    log_format: logs::Format,
    /// The least severe lines to log
    #[arg(long, global = true, help_heading = "Logs", env = "PENSTOCK_LOG_LEVEL", default_value = "info")]
    log_level: logs::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Run the config's pipelines
    Run(run::Args),
    /// Check the config, the tables and the topics, and print what would mend them
    Check(check::Args),
    #[command(flatten)]
    Operate(operate::Command),
    /// Write, build and try a plugin, with no Kafka or ClickHouse
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the config's JSON Schema, for editors
    Schema,
}

impl Command {
    async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Run(args) => run::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Operate(command) => command.run().await,
            Self::Plugin(command) => command.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "penstock", &mut script);
                io::stdout().write_all(&script)?;
                Ok(Exit::Done)
            }
            Self::Schema => {
                writeln!(io::stdout(), "{:#}", config::json_schema().as_value())?;
                Ok(Exit::Done)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    /// Or halted.
    Failed = 1,
    Usage = 2,
    /// The config or the preflight.
    Refused = 78,
}

/// An argument that is wrong in a way that parsing cannot see. Exits with [`Exit::Usage`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn main() -> ! {
    let cli = Cli::parse();
    logs::init(cli.log_format, cli.log_level);
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run());
        runtime.shutdown_timeout(EXIT_GRACE);
        outcome
    });
    leave(outcome.unwrap_or_else(|error| report(&error, cli.log_format)))
}

/// Skips the C library's exit handlers: OpenSSL's frees state that librdkafka's threads may still be using.
fn leave(exit: Exit) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: it takes no pointer, and ends the process.
    unsafe { libc::_exit(exit as i32) }
}

fn report(error: &anyhow::Error, format: logs::Format) -> Exit {
    // A reader such as `head` has seen enough.
    let is_closed_pipe = error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe);
    match format {
        _ if is_closed_pipe => {}
        logs::Format::Text => eprintln!("error: {error:#}"),
        logs::Format::Json => tracing::error!("{error:#}"),
    }
    if error.is::<ConfigError>() {
        Exit::Refused
    } else if error.is::<Usage>() || error.is::<Mistake>() || error.is::<NoSuchPipeline>() {
        Exit::Usage
    } else {
        Exit::Failed
    }
}

/// The first SIGTERM or SIGINT cancels the token. A second exits at once, which is as safe as a crash.
fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                tracing::warn!("stopping at once; the next host finishes any pending block");
                leave(Exit::Failed);
            }
            tracing::info!("stopping once the work in hand is done; a second signal stops at once");
            stop.cancel();
        }
    });
    Ok(token)
}
