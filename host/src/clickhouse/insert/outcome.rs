//! What an insert's error says of its rows.

use super::guard::{GUARD_MESSAGES, RENAMED};
use crate::clickhouse::client::{Error, code};
use crate::commit::Sent;
use crate::schema::TableName;

/// `limits_parts` if the window left room for only so many parts.
pub fn outcome_of(error: &Error, table: &TableName, limits_parts: bool) -> (Sent, Error) {
    let cause = match GUARD_MESSAGES.iter().find(|thrown| error.is_thrown(thrown)) {
        Some(thrown) => thrown.trim_start_matches("penstock: ").to_owned(),
        None => error.to_string(),
    };
    let text = format!("the insert into {table} failed: {cause}");
    let sent = classify(error, limits_parts, &text);
    let is_refusal = match sent {
        // The guard's errors, and this one, are part of the protocol.
        Sent::NotStarted if error.code().is_some() => error.is_thrown(RENAMED),
        Sent::TooManyParts => false,
        Sent::Unexplained(_) => true,
        _ => error.is_refusal(),
    };
    (sent, if is_refusal { Error::Unusable(text) } else { Error::Unavailable(text) })
}

/// A query id that is in use counts as unknown: a proxy that retries may have sent the one that runs.
fn classify(error: &Error, limits_parts: bool, text: &str) -> Sent {
    if error.is_unsent() || GUARD_MESSAGES.iter().any(|thrown| error.is_thrown(thrown)) {
        Sent::NotStarted
    } else if error.says(code::TOO_MANY_PARTS, "Too many partitions for single INSERT") {
        if limits_parts { Sent::TooManyParts } else { Sent::Refused(text.to_owned()) }
    } else if blames_the_block(error) {
        Sent::Refused(text.to_owned())
    } else {
        match error.exception() {
            Some((code, message)) if code::is_of_storage(code, message) => Sent::StorageFailed,
            Some((code, message)) if !code::is_transient(code, message) && !code::blames_the_set_up(code, message) => {
                Sent::Unexplained(text.to_owned())
            }
            _ => Sent::Unknown,
        }
    }
}

fn blames_the_block(error: &Error) -> bool {
    /// THERE_IS_NO_COLUMN, NOT_FOUND_COLUMN_IN_BLOCK, NO_SUCH_COLUMN_IN_TABLE, ILLEGAL_COLUMN, UNKNOWN_IDENTIFIER.
    const COLUMNS: [u32; 5] = [8, 10, 16, 44, 47];
    error.code().is_some_and(|code| code::ROWS.contains(&code) || COLUMNS.contains(&code))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clickhouse::insert::FENCED;

    fn outcome(code: u32, message: &str, limits_parts: bool) -> Sent {
        classify(&Error::answered(&format!("Code: {code}. DB::Exception: {message}")), limits_parts, "why")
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
