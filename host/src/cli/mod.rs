//! The command line.

mod check;
mod exit;
mod operate;
mod plugin;
mod run;

use std::io::{self, Write};
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::{Exit, leave, report};
use crate::config;
use crate::operator::UsageError;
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
    /// Check the config, the tables and the topics, and print what would fix them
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
