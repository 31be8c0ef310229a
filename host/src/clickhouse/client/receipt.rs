//! Proof that a reply is ClickHouse's own whole answer to the request that was just sent.
//!
//! The client library takes any status 200 for success, and shows no header but the exception code. So each request
//! has a random receipt, which ClickHouse is asked to give back: after the last row of a result, or else as the text
//! of the exception code 0, which means "OK". A real exception's code takes the place of that.

use serde_json::value::RawValue;

use super::settings::Settings;
use crate::sql::{self, comma_separated, quote_text};

pub const HEADERS: &str = "http_response_headers";
/// For a header that only shows whether the settings in a URL arrive.
pub const ANY_HEADER: &str = "{'X-Penstock':'1'}";

pub struct Receipt(String);

/// One of ClickHouse's formats, as `CustomSeparated` writes it, which alone can end with a text of our choice.
#[derive(Clone, Copy)]
pub struct RowLayout {
    pub format: &'static str,
    escaping: &'static str,
    /// Before a row, between its fields, and after it.
    delimiters: [&'static str; 3],
}

impl RowLayout {
    pub const TSV: Self = Self { format: PLAIN, escaping: "Escaped", delimiters: ["", "\t", "\n"] };
    const ARRAYS: Self = Self { format: PLAIN, escaping: "JSON", delimiters: ["[", ",", "]\n"] };

    pub fn of(format: &str) -> Option<Self> {
        match format {
            "TSV" => Some(Self::TSV),
            "RawBLOB" => Some(Self { format: PLAIN, escaping: "Raw", delimiters: [""; 3] }),
            "JSONCompactEachRow" => Some(Self::ARRAYS),
            "JSONEachRow" => Some(Self { format: WITH_NAMES, ..Self::ARRAYS }),
            _ => None,
        }
    }

    /// The rows as the original format has them.
    pub fn restore(self, rows: Vec<u8>) -> serde_json::Result<Vec<u8>> {
        if self.escaping != "JSON" {
            return Ok(rows);
        }
        let text = String::from_utf8_lossy(&rows);
        if self.format == PLAIN {
            return Ok(text.into_owned().into_bytes());
        }
        let mut arrays = serde_json::Deserializer::from_str(&text).into_iter::<Vec<&RawValue>>();
        let (names, mut objects) = (arrays.next().transpose()?.unwrap_or_default(), String::new());
        for values in arrays {
            let fields = names.iter().zip(values?).map(|(name, value)| format!("{name}:{value}"));
            objects += &format!("{{{}}}\n", comma_separated(fields));
        }
        Ok(objects.into_bytes())
    }
}

const PLAIN: &str = "CustomSeparated";
const WITH_NAMES: &str = "CustomSeparatedWithNames";

impl Receipt {
    pub fn new() -> Self {
        Self(format!("#{:016x}", fastrand::u64(..)))
    }

    /// The settings that ask for it after the rows.
    pub fn after_rows(&self, layout: RowLayout) -> Settings {
        let [before, between, after] = layout.delimiters;
        let values = [
            ("escaping_rule", layout.escaping),
            ("row_before_delimiter", before),
            ("field_delimiter", between),
            ("row_after_delimiter", after),
            ("row_between_delimiter", ""),
            ("result_before_delimiter", ""),
            ("result_after_delimiter", &self.0),
        ];
        values.into_iter().map(|(name, value)| (format!("format_custom_{name}"), value.to_owned())).collect()
    }

    /// The value of `HEADERS` that asks for it in the header.
    pub fn in_header(&self) -> String {
        format!("{{'X-ClickHouse-Exception-Code':'0 {}'}}", self.0)
    }

    /// Removes it from the end of a result, if it is there.
    pub fn take_from(&self, answer: &mut Vec<u8>) -> bool {
        let is_there = answer.ends_with(self.0.as_bytes());
        answer.truncate(answer.len() - if is_there { self.0.len() } else { 0 });
        is_there
    }

    /// The library reports the header only if there is no body. A statement `ON CLUSTER` has rows.
    pub fn is_in(&self, error: &clickhouse::error::Error) -> bool {
        let clickhouse::error::Error::BadResponse(text) = error else { return false };
        text.strip_suffix(&self.0)
            .is_some_and(|before| before == "Code: 0 " || before.is_empty() || before.ends_with('\n'))
    }
}

/// The statement with a `SETTINGS` clause, which no proxy drops as it may those in the URL.
pub fn with_settings(statement: &str, settings: &Settings) -> String {
    let pairs = settings.iter().map(|(name, value)| format!("{name} = {}", quote_text(value)));
    let tokens = if statement.starts_with("INSERT") { sql::tokens(statement) } else { Vec::new() };
    let data = tokens.iter().find(|token| token.depth == 0 && (token.is("VALUES") || token.is("FORMAT")));
    let (head, data) = statement.split_at(data.map_or(statement.len(), |token| token.span.start));
    format!("{} SETTINGS {} {data}", head.trim_end(), comma_separated(pairs)).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_go_before_the_data() {
        let settings = Settings::from([("a".to_owned(), "1".to_owned())]);
        for (statement, wanted) in [
            ("INSERT INTO `VALUES` (x) VALUES (1)", "INSERT INTO `VALUES` (x) SETTINGS a = '1' VALUES (1)"),
            ("INSERT INTO t SELECT 'FORMAT' FORMAT CSV", "INSERT INTO t SELECT 'FORMAT' SETTINGS a = '1' FORMAT CSV"),
            ("SELECT 1", "SELECT 1 SETTINGS a = '1'"),
        ] {
            assert_eq!(with_settings(statement, &settings), wanted);
        }
    }

    #[test]
    fn only_its_own_receipt_counts() {
        let (own, other) = (Receipt::new(), Receipt::new());
        let is_taken = |text: String| own.is_in(&clickhouse::error::Error::BadResponse(text));
        assert!(is_taken(format!("Code: 0 {}", own.0)) && is_taken(format!("shard\t0\n{}", own.0)));
        assert!(!is_taken(format!("Code: 0 {}", other.0)) && !is_taken(format!("cannot serve {}", own.0)));
    }
}
