//! Asks ClickHouse about a block that may have been sent before.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::fault::{Fault, Party};
use super::seal::Cargo;
use crate::clickhouse::{PendingBody, Server};
use crate::commit::{Baseline, Proof, ProofOrder, query_id};
use crate::config::Pipeline;

/// Longer than a server waits for a sender that froze in mid-body.
const PATIENCE: Duration = Duration::from_secs(45);
const PAUSE: Duration = Duration::from_millis(200);

/// Waits until no sending of the block runs, and then takes the baseline of each of these bodies.
pub async fn survey(
    server: &Server,
    cargo: &Cargo,
    token: &str,
    bodies: &BTreeSet<String>,
    since: u64,
) -> Result<BTreeMap<String, Baseline>, Fault> {
    let query_ids: Vec<_> = bodies.iter().map(|body| query_id(token, body)).collect();
    let began = Instant::now();
    while server.prover().is_running(&query_ids).await? {
        wait(began, token).await?;
    }
    let mut baselines = BTreeMap::new();
    for body in bodies {
        baselines.insert(body.clone(), server.baselines().take_since(&cargo.table(body)?.name, since).await?);
    }
    Ok(baselines)
}

pub async fn prove(
    server: &Server,
    pipeline: &Pipeline,
    cargo: &Cargo,
    order: &ProofOrder,
    ticketed_at: Instant,
) -> Result<Proof, Fault> {
    let (table, expected) = (cargo.table(&order.body)?, cargo.block.rows_per_record(&order.body));
    let body = cargo.block.bodies().iter().find(|body| body.name == order.body);
    let tables: Vec<_> = cargo.encoder.tables().map(|(_, table)| table.clone()).collect();
    let ledger = &server.ledger(pipeline);
    let pending = PendingBody {
        pipeline: &pipeline.name,
        ledger,
        tables: &tables,
        table,
        block: &cargo.block,
        body,
        expected: &expected,
    };
    let began = Instant::now();
    loop {
        if let Some(proof) = server.prover().prove(order, &pending, ticketed_at.elapsed()).await? {
            return Ok(proof);
        }
        wait(began, &order.token).await?;
    }
}

async fn wait(began: Instant, token: &str) -> Result<(), Fault> {
    if began.elapsed() > PATIENCE {
        return Err(Fault::Outage(Party::ClickHouse, format!("an earlier insert of block {token} is still running")));
    }
    tokio::time::sleep(PAUSE).await;
    Ok(())
}
