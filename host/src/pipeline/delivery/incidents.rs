//! Logs and counts what the commit protocol reports.

use tracing::{info, warn};

use crate::commit::Incident;
use crate::pipeline::Context;
use crate::telemetry;

pub fn report_incident(context: &Context, incident: Incident) {
    let counted = match incident {
        Incident::Fenced(partition) => {
            warn!(%partition, "fenced: another host or a command took the partition; claiming it again shortly");
            telemetry::Incident::Fencing
        }
        Incident::LostTicket { token } => {
            info!(token, "fenced: another host took over the pending block");
            telemetry::Incident::Fencing
        }
        Incident::TookOver { token, ranges } => {
            let first = ranges.first().map(ToString::to_string);
            info!(token, partitions = ranges.len(), first, "finishing a pending block");
            telemetry::Incident::Takeover
        }
        Incident::Retry { token } => {
            tracing::debug!(token, "trying the block again");
            telemetry::Incident::Retry
        }
        Incident::Proved { token, body, doubt, missing } => {
            info!(token, table = body, doubt, missing, "found proof of what landed");
            telemetry::Incident::Proof
        }
        Incident::PartsLost { signs } => {
            warn!(signs, "ClickHouse has lost parts; the offsets at risk are read again to find what is missing");
            telemetry::Incident::Loss
        }
        Incident::Repaired { token, body, missing } => {
            warn!(token, table = body, missing, "loading records again whose rows ClickHouse had lost");
            telemetry::Incident::Repair
        }
        Incident::UnsureReplay { token, body, doubt } => {
            warn!(token, table = body, doubt, "replaying without proof: rows may be doubled");
            telemetry::Incident::UnsureReplay
        }
    };
    context.stats.count(counted);
}
