//! Runs the protocol for a command, which gives up where a host would wait.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::active_faults::ActiveFaults;
use super::context::Context;
use super::delivery::{BlockDelivery, DeliveryStatus, ExactlyOnce};
use crate::commit::RecordSource;
use crate::config::Pipeline;

/// How long one outage is waited out.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);

pub struct OneShotRun {
    pub delivery: ExactlyOnce,
    faults: ActiveFaults,
    healthy_at: Instant,
}

impl OneShotRun {
    pub fn new(context: &Context, pipeline: &Pipeline, source: RecordSource) -> Self {
        let delivery = ExactlyOnce::new(context.clone(), pipeline, source);
        Self { delivery, faults: context.faults.clone(), healthy_at: Instant::now() }
    }

    pub async fn advance(&mut self) -> Result<()> {
        self.delivery.advance().await;
        self.check_outage_limit()
    }

    /// For work that waits out outages by itself.
    pub async fn with_outage_limit<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                Ok(value) => return Ok(value),
                Err(_) => self.check_outage_limit()?,
            }
        }
    }

    fn check_outage_limit(&mut self) -> Result<()> {
        match self.faults.first() {
            Some(fault) if self.healthy_at.elapsed() > OUTAGE_LIMIT => {
                let when = if self.faults.has_refusal() { "once that is fixed" } else { "later" };
                bail!("{fault}; run the command again {when}")
            }
            Some(_) => {}
            None => self.healthy_at = Instant::now(),
        }
        Ok(())
    }
}

/// Does a host's work for a paused pipeline. Returns when no block is pending, or at a halt.
pub async fn finish_pending_blocks(context: Context, pipeline: &Pipeline) -> Result<()> {
    let mut run = OneShotRun::new(&context, pipeline, RecordSource::Topics);
    loop {
        run.delivery.poll();
        if run.delivery.is_idle() && !matches!(run.delivery.status(), DeliveryStatus::Starting) {
            return Ok(());
        }
        run.advance().await?;
    }
}
