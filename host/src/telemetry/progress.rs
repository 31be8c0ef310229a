//! The progress bar of `run --until-caught-up`.

use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::task::JoinHandle;

use super::host::Telemetry;
use super::logs::BARS;
use super::stats::State;

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
const TEMPLATE: &str = "{elapsed_precise} {bar:24.cyan/blue} {human_pos}/{human_len} records  {wide_msg}";

/// Shows until it is dropped.
pub struct Progress {
    bar: ProgressBar,
    redrawing: JoinHandle<()>,
}

impl Progress {
    /// Nothing where standard error is not a terminal, or takes JSON.
    pub fn show(telemetry: Telemetry) -> Option<Self> {
        if BARS.is_hidden() {
            return None;
        }
        let bar = BARS.add(ProgressBar::no_length().with_style(ProgressStyle::with_template(TEMPLATE).ok()?));
        let redrawing = tokio::spawn(redraw(bar.clone(), telemetry));
        Some(Self { bar, redrawing })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.redrawing.abort();
        self.bar.finish_and_clear();
    }
}

async fn redraw(bar: ProgressBar, telemetry: Telemetry) {
    loop {
        let (mut settled, mut lag, mut holdup) = (0, 0, None);
        for (name, stats) in telemetry.pipelines() {
            let figures = stats.figures();
            settled += figures.totals.records;
            lag = figures.lag().saturating_add(lag);
            if !matches!(figures.state, State::Running | State::Finished) {
                holdup = Some(format!("{name} is {}", figures.state.name()));
            }
        }
        // A length of zero would draw a full bar before any partition is assigned.
        match settled.saturating_add(lag) {
            0 => bar.unset_length(),
            length => bar.set_length(length),
        }
        bar.set_position(settled);
        bar.set_message(holdup.unwrap_or_else(|| format!("{}/s", HumanCount(bar.per_sec() as u64))));
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}
