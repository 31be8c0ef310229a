//! `penstock pause` and `penstock resume`

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::drain::drain;
use super::handle::PipelineHandle;
use super::report::Report;

#[derive(Serialize)]
pub struct PauseReport {
    pipeline: String,
    state: &'static str,
    /// The halt that was ended.
    ended_halt: Option<String>,
}

/// Returns once no block is pending, and none can be prepared.
pub async fn pause(handle: &PipelineHandle) -> Result<PauseReport> {
    handle.require_ledger("pause")?;
    handle.services.server.setup().create_tables(handle.pipeline.delivery).await?;
    handle.change(|_, edit| edit.pause()).await?;
    drain(handle).await?;
    Ok(PauseReport { pipeline: handle.pipeline.name.clone(), state: "paused", ended_halt: None })
}

pub async fn resume(handle: &PipelineHandle) -> Result<PauseReport> {
    handle.require_ledger("resume")?;
    let mut ended_halt = None;
    handle
        .change(|view, edit| {
            if view.is_paused() || view.halt().is_some() {
                ended_halt = view.halt().map(ToString::to_string);
            }
            edit.resume();
        })
        .await?;
    Ok(PauseReport { pipeline: handle.pipeline.name.clone(), state: "resumed", ended_halt })
}

impl Report for PauseReport {}

impl fmt::Display for PauseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.pipeline, self.state)?;
        match &self.ended_halt {
            Some(_) => writeln!(f, "Its halt is ended. If the cause remains, it will halt again."),
            None => Ok(()),
        }
    }
}
