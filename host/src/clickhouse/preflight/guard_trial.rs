//! Tries the guarded insert on a scratch table, instead of trusting the server's version number or a proxy.

use bytes::Bytes;
use serde::Deserialize;

use crate::block::row_binary;
use crate::clickhouse::catalog::{Catalog, own_tables};
use crate::clickhouse::client::{Client, Error, Request, settings};
use crate::clickhouse::insert::{FENCED, InputQuery, Inserter, RENAMED, guard_condition, has_query_id};
use crate::clickhouse::safety::Finding;
use crate::clickhouse::state::Ledger;
use crate::commit::PartitionId;
use crate::config::Pipeline;
use crate::sql::{comma_separated, quote_table, quote_text, quote_texts};

pub const STEP: &str = "preflight";
const PASS_ALL: &str =
    "have the proxy pass on each parameter of the URL unchanged, or connect to ClickHouse without it";

/// Sends a guarded insert twice, and once more as if fenced. Its guard is about a row that no ledger has.
pub async fn try_guard(catalog: &Catalog, pipeline: &Pipeline) -> Result<Option<Finding>, Error> {
    #[derive(Deserialize)]
    struct Landed {
        copies: u64,
    }

    let (table, run) = (catalog.own_table(own_tables::PROBE), format!("{:032x}", fastrand::u128(..)));
    for (url, client) in catalog.client.each() {
        let changed = match changed_parameters(&client, &run).await {
            // The preflight warns of a URL that is away.
            Err(error) if error.is_outage() && catalog.config.urls.len() > 1 => continue,
            changed => changed?,
        };
        if !changed.is_empty() {
            let problem = format!("a proxy at {url} drops or rewrites {}", comma_separated(changed));
            return Ok(Some(Finding::refusal(problem).remedy(PASS_ALL)));
        }
    }
    let tickets =
        Ledger::new(catalog, pipeline).count_tickets(&PartitionId { topic: run.clone(), partition: -1 }, &run, 0);
    let selects = vec![("run".into(), "run".into())];
    let input = InputQuery { format: "Native", structure: "run String".into(), selects, ..InputQuery::default() };
    // Each row differs, or the server could tell a repeat by its bytes with no token at all.
    let send = async |wanted: u8, token: &str| {
        let id = format!("{run}-{:016x}", fastrand::u64(..));
        let guard = format!("{} AND {}", guard_condition(&tickets, wanted, u64::MAX, None), has_query_id(&id));
        let one_column_one_row = Bytes::from_static(&[1, 1]);
        let body = [one_column_one_row, row_binary(&[b"run", b"String", id.as_bytes()])];
        let request = Inserter { catalog }.request(STEP, input.insert_into(&table, Some(&guard)), &input);
        let request = request.set_all(settings::DEDUPLICATE).set("insert_deduplication_token", token);
        catalog.client.upload(request.query_id(id).trial(), &body).await
    };
    match send(0, &run).await {
        Err(error) if error.is_thrown(RENAMED) => {
            return Ok(Some(Finding::refusal("a proxy drops or rewrites the query_id of inserts").remedy(PASS_ALL)));
        }
        outcome => outcome?,
    }
    send(0, &run).await?;
    let is_fenced = match send(1, &format!("{run}-fenced")).await {
        Err(error) if error.is_thrown(FENCED) => true,
        outcome => outcome.map(|()| false)?,
    };
    let count =
        format!("SELECT count() AS copies FROM {} WHERE startsWith(run, {})", quote_table(&table), quote_text(&run));
    let Landed { copies } = catalog.client.row(Request::new(STEP, count)).await?;
    // A replica that lags may show none.
    let least = u64::from(catalog.clusters.peers(&table.database).await?.is_none());
    let fault = match copies {
        _ if !is_fenced => "an insert with a stale ticket was not stopped".to_owned(),
        copies if (least..=1).contains(&copies) => return Ok(None),
        copies => format!("an insert that was sent twice under one token left {copies} rows"),
    };
    let remedy = format!(
        "check the window of {table} or drop it, and check any proxy, the user's profile and the server's version"
    );
    Ok(Some(Finding::refusal(format!("in a trial on {table}, {fault}")).remedy(remedy)))
}

/// The parameters of a URL that the promise rests on, and that do not reach the server as they were sent.
async fn changed_parameters(client: &Client, run: &str) -> Result<Vec<String>, Error> {
    /// With this many rows of 64 KiB, a server that does not wait for the end has to begin its answer.
    const ROWS: u64 = 24;

    let token = [("insert_deduplication_token", run)];
    let sent = [settings::ALWAYS, settings::LEDGER_WRITE, settings::INSERT, settings::DEDUPLICATE, &token].concat();
    let names = quote_texts(sent.iter().map(|(name, _)| name));
    let sql = format!("SELECT name, value, queryID() FROM system.settings WHERE name IN ({names})");
    let request = Request::new(STEP, sql).set_all(&sent).query_id(run.to_owned());
    let found: Vec<(String, String, String)> = client.arrays(request).await?;
    let differing = found.iter().filter(|(name, value, _)| !sent.contains(&(name, value)));
    let mut changed: Vec<_> = differing.map(|(name, _, _)| name.clone()).collect();
    changed.extend(found.iter().any(|(_, _, id)| id != run).then(|| "query_id".to_owned()));

    let sql = format!("SELECT repeat('x', 65536) FROM numbers({ROWS})");
    let request = Request::new(STEP, sql).set("max_block_size", 1).set("output_format_parallel_formatting", 0);
    let read = client.rows_read_before_answer(request).await?;
    changed.extend(read.is_some_and(|read| read < ROWS).then(|| "wait_end_of_query".to_owned()));
    Ok(changed)
}
