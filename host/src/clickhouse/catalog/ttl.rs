//! What a table's TTLs do to its rows.

use super::description::Description;
use crate::sql::{self, Token};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TtlRule<'a> {
    pub expiry: &'a str,
    pub condition: Option<&'a str>,
}

impl Description {
    /// Whether it deletes rows or rolls them up, as opposed to moving or recompressing them.
    pub fn ttl_removes_rows(&self) -> bool {
        !self.row_ttls().is_empty()
    }

    /// Whether it rolls rows up, or clears one of these columns.
    pub fn ttl_changes_rows(&self, columns: &[&str]) -> bool {
        let rolls_up = sql::tokens(&self.engine_full).iter().any(|token| token.depth == 0 && token.is("GROUP"));
        rolls_up || self.column_ttls().iter().any(|(name, _)| columns.contains(&name.as_str()))
    }

    /// Those that delete rows or roll them up, and those that clear these columns or what another rule reads.
    pub fn ttl_rules(&self, columns: &[&str]) -> Vec<TtlRule<'_>> {
        let (mut rules, mut unread) = (self.row_ttls(), self.column_ttls());
        let is_read = |name: &str, rules: &[TtlRule]| {
            let mut tokens =
                rules.iter().flat_map(|rule| [rule.expiry, rule.condition.unwrap_or_default()]).flat_map(sql::tokens);
            columns.contains(&name) || tokens.any(|token| token.name() == Some(name))
        };
        while let Some(index) = unread.iter().position(|(name, _)| is_read(name, &rules)) {
            rules.push(unread.remove(index).1);
        }
        rules
    }

    /// Not those that only move or recompress rows.
    fn row_ttls(&self) -> Vec<TtlRule<'_>> {
        let (text, tokens) = (&self.engine_full, sql::tokens(&self.engine_full));
        let outside = |word: &'static str| move |token: &Token| token.depth == 0 && token.is(word);
        let Some(start) = tokens.iter().position(outside("TTL")) else { return Vec::new() };
        let clause = tokens[start + 1..].split(outside("SETTINGS")).next().unwrap_or_default();
        let keeps = |pair: &[Token]| match pair {
            [to, location] if to.is("TO") => location.is("DISK") || location.is("VOLUME"),
            pair => pair[0].is("RECOMPRESS") && pair[1].is("CODEC"),
        };
        let (mut rules, mut is_rolling_up, mut is_in_keys) = (Vec::new(), false, false);
        for item in clause.split(outside(",")) {
            // The keys and assignments of a `GROUP BY` have commas too. The server takes all that it can for those.
            let (has_set, has_group) = (item.iter().any(outside("SET")), item.iter().any(outside("GROUP")));
            let is_assignment = item.get(1).is_some_and(|token| token.is("="));
            let is_key = || {
                sql::items(&sql::tokens(&self.sorting_key))
                    .any(|key| sql::source(&self.sorting_key, key) == sql::source(text, item))
            };
            if is_rolling_up && !has_group && (has_set || is_assignment || (is_in_keys && is_key())) {
                is_in_keys &= !has_set;
                continue;
            }
            (is_rolling_up, is_in_keys) = (has_group, has_group && !has_set);
            if !item.windows(2).any(keeps) {
                let mut parts =
                    item.split(|token| ["DELETE", "WHERE", "GROUP"].iter().any(|word| outside(word)(token)));
                let expiry = sql::source(text, parts.next().unwrap_or_default());
                let condition = item.iter().position(outside("WHERE")).map(|at| sql::source(text, &item[at + 1..]));
                rules.push(TtlRule { expiry, condition });
            }
        }
        rules
    }

    /// Each column with a TTL of its own, which resets its values.
    fn column_ttls(&self) -> Vec<(String, TtlRule<'_>)> {
        let tokens = sql::tokens(&self.create_table_query);
        let rule = |item: &[Token]| {
            let outside = |token: &Token, word: &str| token.depth == item[0].depth && token.is(word);
            let rest = &item[item.iter().position(|token| outside(token, "TTL"))? + 1..];
            let expiry = sql::source(&self.create_table_query, rest.split(|token| outside(token, "SETTINGS")).next()?);
            Some((item[0].name()?.to_owned(), TtlRule { expiry, condition: None }))
        };
        sql::items(sql::first_bracketed(&tokens)).filter_map(rule).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(rules: Vec<TtlRule>) -> Vec<String> {
        let text =
            |rule: &TtlRule| rule.condition.map_or(rule.expiry.into(), |only| format!("{} if {only}", rule.expiry));
        rules.iter().map(text).collect()
    }

    #[test]
    fn only_a_rule_that_moves_or_recompresses_keeps_every_row() {
        for (clauses, rules) in [
            ("SETTINGS merge_with_ttl_timeout = 1", &[][..]),
            ("TTL day + toIntervalDay(1) TO VOLUME 'cold' SETTINGS a = 1, b = 2", &[]),
            ("TTL addDays(day, 1) TO DISK 'd', day RECOMPRESS CODEC(ZSTD(1), LZ4)", &[]),
            ("TTL day + toIntervalDay(1)", &["day + toIntervalDay(1)"]),
            ("TTL day TO DISK 'd', day + 9 WHERE kind = 'TO DISK'", &["day + 9 if kind = 'TO DISK'"]),
            ("TTL day GROUP BY a, f(b), c SET d = sum(d), e = max(e), day + 9", &["day", "day + 9"]),
        ] {
            let engine_full = format!("MergeTree ORDER BY (a, f(b), c) {clauses}");
            let table = Description { engine_full, sorting_key: "a, f(b), c".into(), ..Default::default() };
            assert_eq!(texts(table.ttl_rules(&[])), rules, "{clauses}");
        }
    }

    #[test]
    fn a_columns_ttl_concerns_that_column_and_the_rules_that_read_it() {
        let create_table_query =
            "CREATE TABLE d.t (`a` Date TTL c + 1, `b` String TTL c + 2 SETTINGS (x = 1), `c` Date) ENGINE = MergeTree"
                .into();
        let mut table = Description { create_table_query, ..Default::default() };
        assert!(table.ttl_rules(&["c"]).is_empty());
        assert_eq!(texts(table.ttl_rules(&["b"])), ["c + 2"]);
        table.engine_full = "MergeTree TTL a + 3".into();
        assert_eq!(texts(table.ttl_rules(&["c"])), ["a + 3", "c + 1"]);
    }
}
