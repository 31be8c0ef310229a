//! `penstock pause` and `penstock resume`

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;

use super::handle::PipelineHandle;
use super::report::{Report, progress};
use crate::commit::{Epoch, MAX_ROWS_PER_WRITE, PartitionRow, Snapshot};
use crate::pipeline::finish_pending_blocks;

/// Running hosts get this long to finish their own blocks, before the command does it for them.
const HOSTS_TURN: Duration = Duration::from_secs(3);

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
    set_paused(handle).await?;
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
                edit.resume();
            }
            Ok(())
        })
        .await?;
    Ok(PauseReport { pipeline: handle.pipeline.name.clone(), state: "resumed", ended_halt })
}

pub(super) async fn set_paused(handle: &PipelineHandle) -> Result<()> {
    handle.services.server.create_own_tables(handle.pipeline.delivery).await?;
    handle
        .change(|view, edit| {
            if view.pipeline.is_none() {
                edit.pipeline().ledger_id = format!("{:016x}", fastrand::u64(..));
            }
            if !view.is_paused() {
                edit.pipeline().paused = true;
            }
            Ok(())
        })
        .await
}

/// For a pipeline that is marked as paused.
pub(super) async fn drain(handle: &PipelineHandle) -> Result<()> {
    let _shown = progress("draining", None);
    stop_replays(handle).await?;
    // A host that has not seen the pause, even a frozen one, must claim again before it prepares, and then sees it.
    let ids: Vec<_> = handle.read().await?.partitions.into_keys().collect();
    for ids in ids.chunks(MAX_ROWS_PER_WRITE - 1) {
        handle
            .change(|view, edit| {
                if !view.is_paused() {
                    bail!("the pipeline was resumed by someone else");
                }
                edit.require_pipeline();
                ids.iter().for_each(|id| fence(edit.partition(id)));
                Ok(())
            })
            .await?;
    }
    let began = Instant::now();
    loop {
        let view = handle.read().await?;
        if !has_pending(&view) {
            return Ok(());
        } else if let Some(halt) = view.halt() {
            let remedy = halt.remedy(&handle.services.config.path.display().to_string(), &handle.pipeline.name);
            bail!("the pipeline is paused, but a block stays pending because of a halt: {halt}; {remedy}");
        } else if !view.is_paused() {
            bail!("the pipeline was resumed by someone else");
        } else if began.elapsed() > HOSTS_TURN {
            let finished = finish_pending_blocks(handle.context(), &handle.pipeline).await;
            finished.map_err(|cause| anyhow!("the pipeline is paused, but a block stays pending: {cause:#}"))?;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A replay that is fenced chooses its letters anew, and then sees the pause.
async fn stop_replays(handle: &PipelineHandle) -> Result<()> {
    let (replays, began) = (handle.for_replays(), Instant::now());
    replays
        .change(|view, edit| {
            view.partitions.keys().for_each(|id| fence(edit.partition(id)));
            Ok(())
        })
        .await?;
    while has_pending(&replays.read().await?) {
        if began.elapsed() > 5 * HOSTS_TURN {
            let replay = handle.command("dead-letters replay");
            bail!("the pipeline is paused, but a replay was cut off; finish it with `{replay}`, and try again");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

fn fence(row: &mut PartitionRow) {
    row.epoch = Epoch { count: row.epoch.count + 1, nonce: fastrand::u64(1..) };
}

fn has_pending(view: &Snapshot) -> bool {
    view.partitions.values().any(|stamped| stamped.row.pending.is_some())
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
