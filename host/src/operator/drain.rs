//! Brings a paused pipeline to a standstill, for `pause` and `rewind`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::handle::PipelineHandle;
use super::report::progress;
use crate::commit::DrainStatus;
use crate::pipeline::{Retry, finish_pending_blocks};

/// Running hosts get this long to finish their own blocks, before the command does it for them.
const HOSTS_TIMEOUT: Duration = Duration::from_secs(3);
const REPLAY_TIMEOUT: Duration = Duration::from_secs(15);
const READ_INTERVAL: Duration = Duration::from_millis(100);

/// Returns once no block is pending, and none can be prepared.
pub async fn drain(handle: &PipelineHandle) -> Result<()> {
    let _shown = progress("draining", None);
    stop_replays(handle).await?;
    let (fence, mut retry) = (fastrand::u64(1..), None);
    loop {
        match handle.change(|_, edit| edit.drain(fence)).await? {
            DrainStatus::Done => return Ok(()),
            DrainStatus::Fencing => {}
            DrainStatus::Resumed => bail!("the pipeline was resumed by someone else"),
            DrainStatus::Halted(halt) => {
                let remedy = handle.remedy(&halt);
                bail!("the pipeline is paused, but a block stays pending because of a halt: {halt}; {remedy}");
            }
            DrainStatus::Pending => {
                if !retry.get_or_insert_with(|| Retry::every(READ_INTERVAL, HOSTS_TIMEOUT)).wait().await {
                    let finished = finish_pending_blocks(handle.context(), &handle.pipeline).await;
                    finished
                        .map_err(|cause| anyhow!("the pipeline is paused, but a block stays pending: {cause:#}"))?;
                    retry = None;
                }
            }
        }
    }
}

/// A replay that is fenced chooses its dead letters anew, and then sees the pause.
async fn stop_replays(handle: &PipelineHandle) -> Result<()> {
    let (replays, mut retry) = (handle.for_replays(), Retry::every(READ_INTERVAL, REPLAY_TIMEOUT));
    replays.change(|view, edit| view.partitions.keys().for_each(|id| edit.fence(id, fastrand::u64(1..)))).await?;
    while replays.read().await?.has_pending() {
        if !retry.wait().await {
            let replay = handle.command("dead-letters replay");
            bail!("the pipeline is paused, but a replay was cut off; finish it with `{replay}`, and try again");
        }
    }
    Ok(())
}
