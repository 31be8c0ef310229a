//! Asks ClickHouse about a block that may have been sent before.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::clickhouse::{PendingBody, Server};
use crate::commit::{Baseline, Proof, ProofOrder, query_id};
use crate::config::Pipeline;
use crate::pipeline::assembly::EncodedBlock;
use crate::pipeline::fault::{Component, Fault};

/// Longer than a server waits for a sender that froze in mid-body.
const PATIENCE: Duration = Duration::from_secs(45);
const PAUSE: Duration = Duration::from_millis(200);

/// Waits until no sending of the block runs, and then takes the baseline of each of these bodies.
pub async fn survey(
    server: &Server,
    encoded: &EncodedBlock,
    token: &str,
    bodies: &BTreeSet<String>,
    since: u64,
) -> Result<BTreeMap<String, Baseline>, Fault> {
    let query_ids: Vec<_> = bodies.iter().map(|body| query_id(token, body)).collect();
    let began = Instant::now();
    while server.is_running(&query_ids).await? {
        wait(began, token).await?;
    }
    let mut baselines = BTreeMap::new();
    for body in bodies {
        baselines.insert(body.clone(), server.baseline_since(&encoded.table(body)?.name, since).await?);
    }
    Ok(baselines)
}

pub async fn prove(
    server: &Server,
    pipeline: &Pipeline,
    encoded: &EncodedBlock,
    order: &ProofOrder,
    ticketed_at: Instant,
) -> Result<Proof, Fault> {
    let (table, expected) = (encoded.table(&order.body)?, encoded.block.rows_per_record(&order.body));
    let body = encoded.block.bodies().iter().find(|body| body.name == order.body);
    let tables: Vec<_> = encoded.encoder.tables().map(|(_, table)| table.clone()).collect();
    let ledger = &server.ledger(pipeline);
    let pending = PendingBody { pipeline: &pipeline.name, ledger, tables: &tables, table, body, expected: &expected };
    let began = Instant::now();
    loop {
        if let Some(proof) = server.prove(order, &pending, ticketed_at.elapsed()).await? {
            return Ok(proof);
        }
        wait(began, &order.token).await?;
    }
}

async fn wait(began: Instant, token: &str) -> Result<(), Fault> {
    if began.elapsed() > PATIENCE {
        return Err(Fault::Outage(
            Component::ClickHouse,
            format!("an earlier insert of block {token} is still running"),
        ));
    }
    tokio::time::sleep(PAUSE).await;
    Ok(())
}
