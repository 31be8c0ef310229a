//! One statement, and how to run it.

use std::time::Duration;

use super::settings::{self, Settings};
use crate::config;

const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Request {
    pub(super) step: String,
    pub(super) sql: String,
    pub(super) settings: Settings,
    pub(super) query_id: Option<String>,
    pub(super) time_limit: Duration,
    pub(super) is_trial: bool,
}

impl Request {
    pub fn new(step: &str, sql: impl Into<String>) -> Self {
        Self { step: step.to_owned(), sql: sql.into(), time_limit: TIME_LIMIT, ..Self::default() }
    }

    /// A later value replaces an earlier one. A setting that the server does not list is left out.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn set_all(mut self, settings: &[(&str, &str)]) -> Self {
        self.settings.extend(settings::owned(settings));
        self
    }

    /// Those of `clickhouse.settings`, but for any that Penstock must choose itself.
    pub fn user_settings(self, config: &config::ClickHouse) -> Self {
        let allowed = config.settings.iter().filter(|(name, _)| !settings::is_pinned(name));
        allowed.fold(self, |request, (name, value)| request.set(name, value))
    }

    /// Leaves out the servers of a cluster that are away.
    pub fn skip_unavailable(self) -> Self {
        self.set("skip_unavailable_shards", 1)
    }

    pub fn query_id(self, id: String) -> Self {
        Self { query_id: Some(id), ..self }
    }

    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Leaves an insert's settings in the URL alone, to see whether they arrive.
    pub fn trial(self) -> Self {
        Self { is_trial: true, ..self }
    }

    /// For a statement `ON CLUSTER`, which a profile could have return before the servers have run it.
    pub fn on_every_server(self) -> Self {
        let seconds = self.time_limit.as_secs();
        self.set("distributed_ddl_output_mode", "throw").set("distributed_ddl_task_timeout", seconds)
    }
}
