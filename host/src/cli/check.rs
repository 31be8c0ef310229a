//! `penstock check`

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use super::exit::Exit;
use crate::clickhouse::Finding;
use crate::config::{self, Config, ConfigError};
use crate::runtime::Host;
use crate::{kafka, sandbox};

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    file: PathBuf,
    /// Check only the file and what it names on this machine, without asking any server
    #[arg(long)]
    offline: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

/// The findings, or which server is down.
type Verdict = Result<Vec<Finding>, String>;

pub(super) async fn run(args: Args) -> anyhow::Result<Exit> {
    let config = config::load(&args.file)?;
    let unasked = config.pipelines.keys().map(|name| (name.clone(), Ok(Vec::new()))).collect();
    let host = load_host(config)?;
    let verdicts: Vec<(String, Verdict)> = if args.offline { unasked } else { host.check().await };

    let mut out = io::stdout().lock();
    if args.json {
        let pipelines: Vec<_> = verdicts.iter().map(|(name, verdict)| to_json(name, verdict)).collect();
        writeln!(out, "{:#}", json!({ "pipelines": pipelines }))?;
    } else {
        let note = if args.offline { " (no server was asked)" } else { "" };
        for (name, verdict) in &verdicts {
            writeln!(out, "{name}: {}{note}", summary(verdict).0)?;
            let details = match verdict {
                Ok(findings) => findings.iter().map(Finding::to_string).collect(),
                Err(outage) => vec![outage.clone()],
            };
            details.iter().flat_map(|detail| detail.lines()).try_for_each(|line| writeln!(out, "  {line}"))?;
        }
    }
    Ok(verdicts.iter().map(|(_, verdict)| summary(verdict).1).max_by_key(|exit| *exit as u8).unwrap_or(Exit::Done))
}

/// Faults in the config that only Kafka's client or the sandbox can see get their line here.
pub(super) fn load_host(config: Config) -> Result<Host, ConfigError> {
    kafka::check_options(&config.kafka).map_err(|problem| config::blame(&config, &["kafka", "options"], problem))?;
    for (name, pipeline) in &config.pipelines {
        sandbox::plugin_bytes(&pipeline.plugin, pipeline.plugin_sha256.as_deref())
            .map_err(|problem| config::blame(&config, &["pipelines", name, "plugin"], problem))?;
    }
    Host::new(config.clone()).map_err(|problem| config::blame(&config, &[], format!("{problem:#}")))
}

fn summary(verdict: &Verdict) -> (&'static str, Exit) {
    match verdict {
        Ok(findings) if findings.iter().any(|finding| finding.refusal) => ("refused", Exit::Refused),
        Ok(_) => ("ok", Exit::Done),
        Err(_) => ("unreachable", Exit::Failed),
    }
}

fn to_json(name: &str, verdict: &Verdict) -> serde_json::Value {
    let findings = verdict.iter().flatten();
    let findings: Vec<_> = findings
        .map(|found| json!({ "refusal": found.refusal, "problem": found.problem, "remedy": found.remedy }))
        .collect();
    json!({ "name": name, "verdict": summary(verdict).0, "findings": findings, "outage": verdict.as_ref().err() })
}
