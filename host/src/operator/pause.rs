//! `penstock pause` and `penstock resume`

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;

use super::Report;
use super::desk::Desk;
use super::text::progress;
use crate::commit::{Epoch, MAX_ROWS_PER_WRITE, PartitionRow, Snapshot};
use crate::pipeline::finish_pending_blocks;

/// Running hosts get this long to finish their own blocks, before the command does it for them.
const HOSTS_TURN: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Switched {
    pipeline: String,
    state: &'static str,
    /// The halt that was ended.
    ended_halt: Option<String>,
}

/// Returns once no block is pending, and none can be prepared.
pub async fn pause(desk: &Desk) -> Result<Switched> {
    desk.require_ledger("pause")?;
    set_paused(desk).await?;
    drain(desk).await?;
    Ok(Switched { pipeline: desk.pipeline.name.clone(), state: "paused", ended_halt: None })
}

pub async fn resume(desk: &Desk) -> Result<Switched> {
    desk.require_ledger("resume")?;
    let mut ended_halt = None;
    desk.change(|view, edit| {
        if view.is_paused() || view.halt().is_some() {
            ended_halt = view.halt().map(ToString::to_string);
            edit.resume();
        }
        Ok(())
    })
    .await?;
    Ok(Switched { pipeline: desk.pipeline.name.clone(), state: "resumed", ended_halt })
}

pub(super) async fn set_paused(desk: &Desk) -> Result<()> {
    desk.services.server.setup().create_tables(desk.pipeline.delivery).await?;
    desk.change(|view, edit| {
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
pub(super) async fn drain(desk: &Desk) -> Result<()> {
    let _shown = progress("draining", None);
    stop_replays(desk).await?;
    // A host that has not seen the pause, even a frozen one, must claim again before it prepares, and then sees it.
    let ids: Vec<_> = desk.read().await?.partitions.into_keys().collect();
    for ids in ids.chunks(MAX_ROWS_PER_WRITE - 1) {
        desk.change(|view, edit| {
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
        let view = desk.read().await?;
        if !has_pending(&view) {
            return Ok(());
        } else if let Some(halt) = view.halt() {
            let remedy = halt.remedy(&desk.services.config.path.display().to_string(), &desk.pipeline.name);
            bail!("the pipeline is paused, but a block stays pending because of a halt: {halt}; {remedy}");
        } else if !view.is_paused() {
            bail!("the pipeline was resumed by someone else");
        } else if began.elapsed() > HOSTS_TURN {
            let finished = finish_pending_blocks(desk.context(), &desk.pipeline).await;
            finished.map_err(|cause| anyhow!("the pipeline is paused, but a block stays pending: {cause:#}"))?;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A replay that is fenced chooses its letters anew, and then sees the pause.
async fn stop_replays(desk: &Desk) -> Result<()> {
    let (replays, began) = (desk.for_replays(), Instant::now());
    replays
        .change(|view, edit| {
            view.partitions.keys().for_each(|id| fence(edit.partition(id)));
            Ok(())
        })
        .await?;
    while has_pending(&replays.read().await?) {
        if began.elapsed() > 5 * HOSTS_TURN {
            let replay = desk.command("dead-letters replay");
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

impl Report for Switched {}

impl fmt::Display for Switched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.pipeline, self.state)?;
        match &self.ended_halt {
            Some(_) => writeln!(f, "Its halt is ended. If the cause remains, it will halt again."),
            None => Ok(()),
        }
    }
}
