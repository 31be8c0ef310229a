//! `/healthz` and `/readyz`. Each gives one line for each thing that is wrong.

use std::time::{Duration, Instant};

use super::host::Telemetry;
use super::stats::State;

pub(super) const MAX_SILENCE: Duration = Duration::from_secs(300);

/// What a restart could mend. It mends neither an outage nor a halt.
pub(super) fn stuck(telemetry: &Telemetry, now: Instant) -> Vec<String> {
    let faults = telemetry.pipelines().into_iter().filter_map(|(name, stats)| {
        let figures = stats.figures();
        let silence = now.saturating_duration_since(figures.heartbeat);
        let has_stopped = matches!(figures.state, State::Halted { .. } | State::Finished);
        (silence > MAX_SILENCE && !has_stopped).then(|| format!("{name}: stuck for {} s", silence.as_secs()))
    });
    faults.collect()
}

/// Pipelines that are not doing what they were asked to.
pub(super) fn unready(telemetry: &Telemetry) -> Vec<String> {
    let pipelines = telemetry.pipelines();
    if pipelines.is_empty() {
        return vec!["starting".to_owned()];
    }
    let faults = pipelines.into_iter().filter_map(|(name, stats)| match &stats.figures().state {
        State::Running | State::Paused | State::Finished => None,
        state => Some(format!("{name}: {}", state.name())),
    });
    faults.collect()
}
