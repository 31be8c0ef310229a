//! Runs the protocol for a command, which gives up where a host would wait.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::delivery::{Courier, Standing};
use super::exactly_once::{ExactlyOnce, Origin};
use super::services::Context;
use super::troubles::Troubles;
use crate::config::Pipeline;

/// How long one outage is waited out.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Errand {
    pub courier: ExactlyOnce,
    troubles: Troubles,
    well_at: Instant,
}

impl Errand {
    pub fn new(context: &Context, courier: ExactlyOnce) -> Self {
        Self { courier, troubles: context.troubles.clone(), well_at: Instant::now() }
    }

    pub async fn advance(&mut self) -> Result<()> {
        self.courier.advance().await;
        self.check_patience()
    }

    /// For work that waits out outages by itself.
    pub async fn within_patience<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                Ok(value) => return Ok(value),
                Err(_) => self.check_patience()?,
            }
        }
    }

    fn check_patience(&mut self) -> Result<()> {
        match self.troubles.first() {
            Some(trouble) if self.well_at.elapsed() > PATIENCE => {
                let when = if self.troubles.has_refusal() { "once that is mended" } else { "later" };
                bail!("{trouble}; run the command again {when}")
            }
            Some(_) => {}
            None => self.well_at = Instant::now(),
        }
        Ok(())
    }
}

/// Does a host's part for a paused pipeline. Returns when no block is pending, or at a halt.
pub async fn finish_pending_blocks(context: Context, pipeline: &Pipeline) -> Result<()> {
    let mut errand = Errand::new(&context, ExactlyOnce::new(context.clone(), pipeline, Origin::Topics));
    loop {
        errand.courier.orders();
        if errand.courier.is_idle() && !matches!(errand.courier.standing(), Standing::Starting) {
            return Ok(());
        }
        errand.advance().await?;
    }
}
