//! The guarded insert, and what its outcome means.

use std::time::Duration;

use bytes::Bytes;

use super::client::Request;
use super::describe::SERVER_RUN;
use super::error::{Error, code};
use super::passing::{blames_a_function, is_of_storage, passes_by_waiting};
use super::repair::FILL_STEP;
use super::sql::{is_table, quote_table};
use super::{Ledger, Server, settings};
use crate::block::{Body, quote_text};
use crate::commit::{Copies, Home, InsertOrder, Sent, query_id};
use crate::schema::TableName;

/// Unless `clickhouse.settings` has a `max_execution_time`.
const TIME_LIMIT: Duration = Duration::from_secs(120);
pub(super) const FENCED: &str = "penstock: the ticket is no longer valid";
const LATE: &str = "penstock: the deadline of the insert has passed";
const UPGRADED: &str = "penstock: the version of the server has changed";
pub(super) const RENAMED: &str = "penstock: a proxy drops or rewrites the parameter query_id";
const ELSEWHERE: &str = "penstock: the server has restarted, or the URL leads to one that does not share the table";
const GUARD_MESSAGES: [&str; 5] = [FENCED, LATE, UPGRADED, RENAMED, ELSEWHERE];
const MAX_PARTITIONS: &str = "max_partitions_per_insert_block";

impl Server {
    /// Sends a body once, and gives any error. Without a guard there is no token either.
    pub async fn insert(&self, body: &Body, guard: Option<(&Ledger, &InsertOrder)>) -> (Sent, Option<Error>) {
        let (requests, copies) = match self.insert_requests(body, guard).await {
            Ok(requests) => requests,
            Err(error) => return (Sent::NotStarted, Some(error)),
        };
        for (sent_before, (request, bytes)) in requests.into_iter().enumerate() {
            let sent = if bytes.is_empty() {
                self.client.execute(request).await
            } else {
                self.client.upload(request, bytes).await
            };
            if let Err(error) = sent {
                let (sent, error) = self.failed(&error, body, guard);
                return (if sent == Sent::NotStarted && sent_before > 0 { Sent::Unknown } else { sent }, Some(error));
            }
        }
        if copies == Copies::Awaited
            && let Err(error) = self.await_copies(&body.table.name).await
        {
            let cause = format!("the insert into {} has no second copy yet: {error}", body.table.name);
            return (Sent::Unknown, Some(Error::Unavailable(cause)));
        }
        (Sent::Landed, None)
    }

    fn failed(&self, error: &Error, body: &Body, guard: Option<(&Ledger, &InsertOrder)>) -> (Sent, Error) {
        if error.is_thrown(UPGRADED) {
            self.client.forget_catalogs();
        }
        let is_rationed = guard.is_some_and(|(_, order)| order.max_parts.is_some());
        let cause = match GUARD_MESSAGES.iter().find(|thrown| error.is_thrown(thrown)) {
            Some(thrown) => thrown.trim_start_matches("penstock: ").to_owned(),
            None => error.to_string(),
        };
        let text = format!("the insert into {} failed: {cause}", body.table.name);
        let sent = classify(error, is_rationed, &text);
        let is_refusal = match sent {
            // The guard's errors, and this one, are part of the protocol.
            Sent::NotStarted if error.code().is_some() => error.is_thrown(RENAMED),
            Sent::TooManyParts => false,
            Sent::Unexplained(_) => true,
            _ => error.is_refusal(),
        };
        (sent, if is_refusal { Error::Unusable(text) } else { Error::Unavailable(text) })
    }

    /// Each with its data, and the copies to wait for. There are several only to fill a view's target on each shard.
    async fn insert_requests<'a>(
        &self,
        sent: &'a Body,
        guard: Option<(&Ledger, &InsertOrder)>,
    ) -> Result<(Vec<(Request, &'a [Bytes])>, Copies), Error> {
        let version = self.client.catalog().await?.version.clone();
        let (mut body, mut extra) = (sent.clone(), Vec::new());
        if let Some((_, order)) = guard.filter(|(_, order)| !order.is_first) {
            self.fit_to_table(&mut body, order.omit_gone_columns).await?;
        }
        if body.table.name == self.dead_letters() {
            extra.push(("database".into(), quote_text(&self.config.database)));
            extra.push(("token".into(), quote_text(guard.map_or("", |(_, order)| &order.token))));
        }
        let Some((ledger, order)) = guard else {
            let copies = self.unless_user_decides(self.copies_for(&body.table.name).await?).await?;
            let request = self.insert_with("insert", statement(&body.table.name, &body, &extra, None), &body);
            return Ok((vec![(self.with_copies(request.set_all(settings::KEEP_ALL), copies), &sent.bytes)], copies));
        };
        let (id, copies) = (query_id(&order.token, &order.body), self.unless_user_decides(order.copies).await?);
        let tickets = ledger.count_tickets(&order.partition, &order.token, order.ticket);
        let condition = guard_condition(&tickets, 1, order.deadline, Some(&version));
        let conditions = [condition, has_query_id(&id)].into_iter().chain(order.home.as_ref().map(is_at_home));
        let condition = Vec::from_iter(conditions).join(" AND ");
        let request = |step: &str, sql: String, shard: u32| {
            let request = self
                .insert_with(step, sql, &body)
                .set_all(settings::DEDUPLICATE)
                .set("insert_deduplication_token", &order.insert_token)
                .set("insert_shard_id", shard)
                .query_id(id.clone());
            let limit = self.configured_limit(MAX_PARTITIONS).map_or(u64::MAX, u64::from);
            let room = order.max_parts.map(|room| room.clamp(1, limit));
            self.with_copies(room.into_iter().fold(request, |request, room| request.set(MAX_PARTITIONS, room)), copies)
        };
        let whole = |step| {
            request(step, statement(&body.table.name, &body, &extra, Some(&condition)), order.shard.unwrap_or(0))
        };
        let Some((into, records)) = order.into.as_ref().zip(order.only.as_ref()) else {
            return Ok((vec![(whole("insert"), &sent.bytes)], copies));
        };
        let flow = self.flow(FILL_STEP, &body.table.name).await?;
        let node = flow.stores().find(|node| node.table.to_string() == *into);
        let node = node.ok_or_else(|| Error::Unavailable(format!("{} no longer feeds {into}", body.table.name)))?;
        let requests = match flow.view_above(node) {
            None => vec![(flow.skipping_views(node, whole(FILL_STEP)), &sent.bytes[..])],
            Some((view, _)) => {
                let fills = self.fills_from_view(view, node, &body.table, records, &condition).into_iter();
                fills.map(|(shard, sql)| (flow.skipping_views(node, request(FILL_STEP, sql, shard)), &[][..])).collect()
            }
        };
        Ok((requests, copies))
    }

    /// Readies a body for a table that may have been altered since the body was built.
    pub(super) async fn fit_to_table(&self, body: &mut Body, omit_gone_columns: bool) -> Result<(), Error> {
        if body.table.name == self.dead_letters() {
            return Ok(());
        }
        for now in self.tables(&[(String::new(), body.table.name.clone())]).await? {
            if omit_gone_columns {
                body.selects.retain(|(name, _)| now.columns.iter().any(|column| column.name == *name));
            }
            body.refuse_lossy_conversions(&now);
        }
        Ok(())
    }

    pub(super) fn insert_with(&self, step: &str, sql: String, body: &Body) -> Request {
        let request = Request::new(step, sql).time_limit(self.insert_time_limit()).set(MAX_PARTITIONS, 0);
        self.with_user_settings(request).set_all(&body.settings).set_all(settings::INSERT)
    }

    pub(super) fn insert_time_limit(&self) -> Duration {
        self.configured_limit("max_execution_time").map_or(TIME_LIMIT, |seconds| Duration::from_secs(seconds.into()))
    }

    fn configured_limit(&self, name: &str) -> Option<u32> {
        self.config.settings.get(name)?.parse().ok().filter(|&limit| limit > 0)
    }

    pub(super) fn with_user_settings(&self, request: Request) -> Request {
        let allowed = self.config.settings.iter().filter(|(name, _)| !settings::is_pinned(name));
        allowed.fold(request, |request, (name, value)| request.set(name, value))
    }
}

/// `extra` has further columns, each with its expression.
pub(super) fn statement(into: &TableName, body: &Body, extra: &[(String, String)], guard: Option<&str>) -> String {
    let guard = guard.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
    format!("INSERT INTO {} {}{guard} FORMAT {}", quote_table(into), body.source(extra), body.format)
}

/// A scalar subquery, which the server runs once the query id is taken and before it reads a row.
///
/// The version is part of it because the settings were chosen for that version, and another may need more.
pub(super) fn guard_condition(count_tickets: &str, wanted: u8, deadline: u64, version: Option<&str>) -> String {
    let [fenced, late, upgraded] = [FENCED, LATE, UPGRADED].map(quote_text);
    let version = version.map_or_else(|| "version()".to_owned(), quote_text);
    format!(
        "(SELECT throwIf(({count_tickets}) != {wanted}, {fenced}) \
         + throwIf(toUnixTimestamp(now()) > {deadline}, {late}) + throwIf(version() != {version}, {upgraded})) = 0"
    )
}

/// Under another id, a replay could not see that this sending still runs.
pub(super) fn has_query_id(id: &str) -> String {
    format!("(SELECT throwIf(queryID() != {}, {})) = 0", quote_text(id), quote_text(RENAMED))
}

/// Elsewhere, the baseline would say nothing of this sending.
fn is_at_home(home: &Home) -> String {
    let (found, wanted) = match home {
        Home::Server(server_run) => (SERVER_RUN.to_owned(), server_run),
        Home::Replicas { database, table, keeper_path } => {
            let is_table = is_table(&TableName { database: database.clone(), name: table.clone() });
            (format!("(SELECT any(zookeeper_path) FROM system.replicas WHERE {is_table})"), keeper_path)
        }
    };
    format!("(SELECT throwIf({found} != {}, {})) = 0", quote_text(wanted), quote_text(ELSEWHERE))
}

/// A query id that is in use counts as unknown: a proxy that retries may have sent the one that runs.
fn classify(error: &Error, is_rationed: bool, text: &str) -> Sent {
    if error.is_unsent() || GUARD_MESSAGES.iter().any(|thrown| error.is_thrown(thrown)) {
        Sent::NotStarted
    } else if error.says(code::TOO_MANY_PARTS, "Too many partitions for single INSERT") {
        if is_rationed { Sent::TooManyParts } else { Sent::Refused(text.to_owned()) }
    } else if blames_the_block(error) {
        Sent::Refused(text.to_owned())
    } else {
        match error.exception() {
            Some((code, message)) if is_of_storage(code, message) => Sent::StorageFailed,
            Some((code, message)) if !passes_by_waiting(code, message) && !blames_the_set_up(code, message) => {
                Sent::Unexplained(text.to_owned())
            }
            _ => Sent::Unknown,
        }
    }
}

/// A missing table or grant is not the block's fault: it goes in once they are back.
pub(super) fn blames_the_set_up(code: u32, message: &str) -> bool {
    (code::SET_UP.contains(&code) || code::LOGIN.contains(&code)) && !blames_a_function(message)
}

fn blames_the_block(error: &Error) -> bool {
    /// THERE_IS_NO_COLUMN, NOT_FOUND_COLUMN_IN_BLOCK, NO_SUCH_COLUMN_IN_TABLE, ILLEGAL_COLUMN, UNKNOWN_IDENTIFIER.
    const COLUMNS: [u32; 5] = [8, 10, 16, 44, 47];
    error.code().is_some_and(|code| code::ROWS.contains(&code) || COLUMNS.contains(&code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(code: u32, message: &str, is_rationed: bool) -> Sent {
        classify(&Error::answered(&format!("Code: {code}. DB::Exception: {message}")), is_rationed, "why")
    }

    #[test]
    fn only_our_own_guard_and_login_mean_that_nothing_started() {
        assert_eq!(outcome(395, &format!("{FENCED}: while executing"), false), Sent::NotStarted);
        assert_eq!(outcome(516, "me: Authentication failed", false), Sent::NotStarted);
        assert_eq!(outcome(395, &format!("bad row '{FENCED}'"), false), Sent::Refused("why".into()));
        assert_eq!(
            outcome(516, "Received from shard:9000. DB::Exception: me: Authentication failed", false),
            Sent::Unknown
        );
    }

    #[test]
    fn what_may_pass_is_not_a_refusal() {
        for code in [3, 33, 60, 159, 210, 216, 241, 242, 252, 319, 285, 286, 289, 394, 497, 667, 722, 999] {
            assert_eq!(outcome(code, "Too many parts (3001)", true), Sent::Unknown, "{code}");
        }
    }

    #[test]
    fn what_is_on_no_list_or_comes_from_a_function_is_unexplained() {
        let thrown = "bad: while executing 'FUNCTION f(s)': while pushing to view v";
        for (code, message) in [(4242, "new"), (32, thrown), (62, thrown), (130, thrown), (427, thrown), (454, thrown)]
        {
            assert_eq!(outcome(code, message, false), Sent::Unexplained("why".into()), "{code}");
        }
    }

    #[test]
    fn too_many_partitions_is_a_refusal_unless_the_window_set_the_limit() {
        let message = "Too many partitions for single INSERT block (more than 7)";
        assert_eq!(outcome(252, message, true), Sent::TooManyParts);
        assert_eq!(outcome(252, message, false), Sent::Refused("why".into()));
    }
}
