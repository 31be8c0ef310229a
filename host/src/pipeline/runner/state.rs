//! Shows a pipeline's state in the log, the metrics and the status page.

use tracing::{error, info};

use crate::telemetry::{Incident, PipelineStats, State};

pub struct ShownState {
    stats: PipelineStats,
    state: State,
    has_run: bool,
}

impl ShownState {
    pub fn new(stats: PipelineStats) -> Self {
        Self { stats, state: State::Starting, has_run: false }
    }

    pub fn is_halted(&self) -> bool {
        matches!(self.state, State::Halted { .. })
    }

    pub fn enter(&mut self, state: State) {
        if state == self.state {
            return;
        }
        match &state {
            State::Running if !matches!(self.state, State::Waiting(_)) || !self.has_run => {
                self.has_run = true;
                info!("pipeline running");
            }
            State::Paused => info!("pipeline paused"),
            State::Finished => info!("pipeline finished"),
            State::Halted { cause, remedy } => {
                error!(cause, remedy, "pipeline halted");
                self.stats.count(Incident::Halt);
            }
            State::Starting | State::Running | State::Waiting(_) => {}
        }
        self.stats.set_state(state.clone());
        self.state = state;
    }
}
