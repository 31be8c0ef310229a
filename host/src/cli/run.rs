//! `penstock run`

use std::path::PathBuf;

use anyhow::Context;

use super::check::load_host;
use super::exit::{Exit, stop_on_signal};
use crate::config;
use crate::pipeline::RunOutcome;
use crate::telemetry::{Progress, Telemetry};

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    file: PathBuf,
    /// Exit once all that is in the topics now is settled, or at a halt
    #[arg(long)]
    until_caught_up: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Exit> {
    let stop = stop_on_signal()?;
    let config = config::load(&args.file)?;
    let http = config.http;
    let telemetry = Telemetry::default();
    let host = load_host(config)?;
    if let Some(address) = http {
        let address = telemetry
            .serve(address)
            .await
            .with_context(|| format!("cannot listen on {address}, the config's `http`"))?;
        tracing::info!(url = %format_args!("http://{address}/"), "serving the status page");
    }
    let _progress = args.until_caught_up.then(|| Progress::show(telemetry.clone()));
    Ok(match host.run(telemetry, args.until_caught_up, stop).await {
        RunOutcome::Done => Exit::Done,
        RunOutcome::Halted | RunOutcome::Failed => Exit::Failed,
        RunOutcome::Refused => Exit::Refused,
    })
}
