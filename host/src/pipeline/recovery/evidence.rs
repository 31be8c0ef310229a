//! Asks ClickHouse about a block that may have been sent before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::clickhouse::{PendingBody, Server};
use crate::commit::{Baseline, BaselineRequest, Proof, ProofRequest, query_id};
use crate::config::Pipeline;
use crate::pipeline::assembly::EncodedBlock;
use crate::pipeline::{Component, Fault, Retry};
use crate::resources::run_blocking;

/// Longer than a server waits for a sender that froze in mid-body.
const SENDING_TIMEOUT: Duration = Duration::from_secs(45);
const ASK_INTERVAL: Duration = Duration::from_millis(250);

/// Waits until no sending of the block runs, and then takes the baseline of each of its bodies.
pub async fn take_baselines(
    server: &Server,
    encoded: &EncodedBlock,
    request: &BaselineRequest,
) -> Result<BTreeMap<String, Baseline>, Fault> {
    let query_ids: Vec<_> = request.bodies.iter().map(|body| query_id(&request.token, body)).collect();
    let mut retry = Retry::every(ASK_INTERVAL, SENDING_TIMEOUT);
    while server.prover().is_running(&query_ids).await? {
        wait(&mut retry, &request.token).await?;
    }
    let mut baselines = BTreeMap::new();
    for body in &request.bodies {
        baselines.insert(body.clone(), server.baselines().take_since(&encoded.table(body)?.name, request.since).await?);
    }
    Ok(baselines)
}

pub async fn prove(
    server: &Server,
    pipeline: &Pipeline,
    encoded: &Arc<EncodedBlock>,
    request: &ProofRequest,
    ticketed_at: Instant,
) -> Result<Proof, Fault> {
    let (table, shared, name) = (encoded.table(&request.body)?, encoded.clone(), request.body.clone());
    let expected = run_blocking(move || shared.block.rows_per_record(&name)).await;
    let body = encoded.body(&request.body);
    let tables: Vec<_> = encoded.encoder.tables().map(|(_, table)| table.clone()).collect();
    let ledger = &server.ledger(pipeline);
    let pending = PendingBody {
        pipeline: &pipeline.name,
        ledger,
        tables: &tables,
        table,
        block: &encoded.block,
        body,
        expected: &expected,
    };
    let mut retry = Retry::every(ASK_INTERVAL, SENDING_TIMEOUT);
    loop {
        if let Some(proof) = server.prover().prove(request, &pending, ticketed_at.elapsed()).await? {
            return Ok(proof);
        }
        wait(&mut retry, &request.token).await?;
    }
}

async fn wait(retry: &mut Retry, token: &str) -> Result<(), Fault> {
    let cause = || format!("an earlier insert of block {token} is still running");
    retry.wait().await.then_some(()).ok_or_else(|| Fault::Outage(Component::ClickHouse, cause()))
}
