//! The check of a pipeline when its host starts, which waits out outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::task::JoinHandle;
use tracing::{Instrument, error, warn};

use super::checks::{Checked, Purpose, Ready, check};
use super::fault::Party;
use super::services::Services;
use super::troubles::{Troubles, Work};
use crate::config::Pipeline;
use crate::telemetry::{PipelineStats, State};

const SHOW_INTERVAL: Duration = Duration::from_millis(300);

/// Dropping it ends the check.
pub struct FirstCheck {
    task: JoinHandle<Option<Ready>>,
    waits_for_lookup: Arc<AtomicBool>,
}

impl FirstCheck {
    pub fn start(services: &Arc<Services>, pipeline: &Pipeline, purpose: Purpose, stats: PipelineStats) -> Self {
        let waits_for_lookup = Arc::<AtomicBool>::default();
        let (services, pipeline, waits) = (services.clone(), pipeline.clone(), waits_for_lookup.clone());
        let task = async move {
            let troubles = Troubles::default();
            let checked = troubles.persist(Work::Start, || async {
                let checked = check(&services, &pipeline, purpose).await;
                checked.inspect_err(|outage| waits.store(outage.party() == Party::Lookup, SeqCst))
            });
            let shown = async {
                loop {
                    stats.set_state(troubles.first().map_or(State::Starting, State::Waiting));
                    tokio::time::sleep(SHOW_INTERVAL).await;
                }
            };
            let Checked { findings, ready } = tokio::select! { checked = checked => checked, never = shown => never };
            for finding in findings {
                if finding.refusal {
                    error!("{finding}");
                    let remedy = "mend it, and send the host SIGHUP".to_owned();
                    stats.set_state(State::Halted { cause: finding.to_string(), remedy });
                } else {
                    warn!("{finding}");
                }
            }
            ready
        };
        Self { task: tokio::spawn(task.in_current_span()), waits_for_lookup }
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    pub fn waits_for_lookup(&self) -> bool {
        self.waits_for_lookup.load(SeqCst)
    }

    /// `None` for a pipeline that is refused.
    pub async fn outcome(mut self) -> Option<Ready> {
        (&mut self.task).await.expect("a check panicked")
    }
}

impl Drop for FirstCheck {
    fn drop(&mut self) {
        self.task.abort();
    }
}
