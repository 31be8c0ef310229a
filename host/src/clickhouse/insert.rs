//! The guarded insert, and what its outcome means.

use std::time::Duration;

use super::client::Request;
use super::error::{Error, code};
use super::passing::{blames_a_function, is_of_storage, passes_by_waiting};
use super::sql::quote_table;
use super::{Ledger, Server, settings};
use crate::block::{Body, quote_text};
use crate::commit::{InsertOrder, Sent, query_id};
use crate::schema::TableName;

/// Unless `clickhouse.settings` has a `max_execution_time`.
const TIME_LIMIT: Duration = Duration::from_secs(120);
pub(super) const FENCED: &str = "penstock: the ticket is no longer valid";
const LATE: &str = "penstock: the deadline of the insert has passed";
const UPGRADED: &str = "penstock: the version of the server has changed";
pub(super) const RENAMED: &str = "penstock: a proxy drops or rewrites the parameter query_id";
const GUARD_MESSAGES: [&str; 4] = [FENCED, LATE, UPGRADED, RENAMED];
const MAX_PARTITIONS: &str = "max_partitions_per_insert_block";

impl Server {
    /// Sends a body once, and gives the text of any error. Without a guard there is no token either.
    pub async fn insert(&self, body: &Body, guard: Option<(&Ledger, &InsertOrder)>) -> (Sent, Option<String>) {
        let request = match self.insert_request(body, guard).await {
            Ok(request) => request,
            Err(error) => return (Sent::NotStarted, Some(error.to_string())),
        };
        let Err(error) = self.client.upload(request, &body.bytes).await else { return (Sent::Landed, None) };
        if error.is_thrown(UPGRADED) {
            self.client.forget_catalogs();
        }
        let is_rationed = guard.is_some_and(|(_, order)| order.max_parts.is_some());
        let cause = match GUARD_MESSAGES.iter().find(|thrown| error.is_thrown(thrown)) {
            Some(thrown) => thrown.trim_start_matches("penstock: ").to_owned(),
            None => error.to_string(),
        };
        let text = format!("the insert into {} failed: {cause}", body.table.name);
        (classify(&error, is_rationed, &text), Some(text))
    }

    async fn insert_request(&self, body: &Body, guard: Option<(&Ledger, &InsertOrder)>) -> Result<Request, Error> {
        let version = self.client.catalog().await?.version.clone();
        let (mut body, mut extra) = (body.clone(), Vec::new());
        if let Some((_, order)) = guard.filter(|(_, order)| !order.is_first) {
            self.fit_to_table(&mut body, order.omit_gone_columns).await?;
        }
        if body.table.name == self.dead_letters() {
            extra.push(("database".into(), quote_text(&self.config.database)));
            extra.push(("token".into(), quote_text(guard.map_or("", |(_, order)| &order.token))));
        }
        let Some((ledger, order)) = guard else {
            let sql = statement(&body.table.name, &body, &extra, None);
            return Ok(self.insert_with("insert", sql, &body).set_all(settings::KEEP_ALL));
        };
        let tickets = ledger.count_tickets(&order.partition, &order.token, order.ticket);
        let condition = guard_condition(&tickets, 1, order.deadline, Some(&version));
        let condition = format!("{condition} AND {}", has_query_id(&query_id(&order.token, &order.body)));
        let mut request = self
            .insert_with("insert", statement(&body.table.name, &body, &extra, Some(&condition)), &body)
            .set_all(settings::DEDUPLICATE)
            .set("insert_deduplication_token", &order.insert_token)
            .set("insert_shard_id", order.shard.unwrap_or(0))
            .query_id(query_id(&order.token, &order.body));
        if let Some(room) = order.max_parts {
            let limit = self.configured_limit(MAX_PARTITIONS).map_or(u64::MAX, u64::from);
            request = request.set(MAX_PARTITIONS, room.clamp(1, limit));
        }
        Ok(request)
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
        let time_limit = self
            .configured_limit("max_execution_time")
            .map_or(TIME_LIMIT, |seconds| Duration::from_secs(seconds.into()));
        let request = Request::new(step, sql).time_limit(time_limit).set(MAX_PARTITIONS, 0);
        self.with_user_settings(request).set_all(&body.settings).set_all(settings::INSERT)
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
