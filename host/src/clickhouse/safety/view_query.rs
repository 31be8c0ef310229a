//! What a materialized view's `SELECT` does to the columns of its source.

use super::expression::{ExpressionCheck, Unstable, propagate};
use crate::clickhouse::catalog::{Description, Node};
use crate::sql::{self, Kind, Token};

pub struct ViewQuery<'a> {
    tokens: Vec<Token>,
    view: &'a Description,
    source_name: &'a str,
    source: &'a Description,
}

impl<'a> ViewQuery<'a> {
    pub fn new(view: &'a Description, source_name: &'a str, source: &'a Description) -> Self {
        Self { tokens: sql::tokens(&view.as_select), view, source_name, source }
    }

    /// As each server that has the view defines it.
    pub fn of_copies(view: &'a Node, source: &'a Node) -> impl Iterator<Item = Self> {
        view.copies.iter().map(|copy| Self::new(copy, &source.table.name, source.described()))
    }

    /// Whether it gives exactly one row for each row, with these columns as they were.
    pub fn passes_on(&self, columns: &[&str]) -> bool {
        let Some(from) = self.tokens.iter().position(|token| token.is("FROM")) else { return false };
        let (list, table) = (&self.tokens[..from], &self.tokens[from + 1..]);
        let Some((_, list)) = list.split_first().filter(|(first, _)| first.is("SELECT")) else { return false };
        let changes_rows = |token: &Token| {
            token.is_any(&["DISTINCT", "TOP", "APPLY", "REPLACE", "EXCEPT"])
                || ["arrayjoin", "unnest"].contains(&token.text.to_ascii_lowercase().as_str())
        };
        let is_selected = |column: &str| {
            sql::items(list).any(|item| matches!(item, [only] if only.is("*") || only.name() == Some(column)))
        };
        let is_kept = |column: &&str| {
            let types = [self.view, self.source].map(|side| side.column(column).map(|column| &column.type_name));
            is_selected(column) && types[0].is_some() && types[0] == types[1]
        };
        // An aggregate could not stand beside those columns without a `GROUP BY`.
        table.len() == 3
            && sql::table_name(table).is_some()
            && !list.iter().any(changes_rows)
            && columns.iter().all(is_kept)
            && self.definitions().iter().all(|(name, _)| !columns.contains(name))
    }

    /// Those of the view's own columns that are unstable, given those of its source.
    pub fn unstable(&self, inherited: &Unstable, check: ExpressionCheck, within: &str) -> Unstable {
        let names = self.unstable_names(inherited, check, within);
        // The later branches of a union give their columns no names.
        let branches = self.tokens.split(|token| token.is("UNION")).skip(1);
        let mut lists = branches.filter_map(|branch| branch.split(|token| token.is("FROM")).next());
        let in_union = lists.find_map(|list| self.cause(list, &names, check, within));
        let cause = |name: &str| {
            // An expression without an alias is its own name.
            let tokens = sql::tokens(name);
            let of_expression = || self.cause(&tokens, &names, check, within).filter(|_| sql::is_call(&tokens));
            names.get(name).or(in_union.as_ref()).cloned().or_else(of_expression)
        };
        self.outputs().filter_map(|name| Some((name.to_owned(), cause(name)?))).collect()
    }

    /// What can make the view give other rows in a replay, and not only other values in them.
    pub fn unstable_rows(
        &self,
        inherited: &Unstable,
        check: ExpressionCheck,
        counts_groups: bool,
        within: &str,
    ) -> Option<String> {
        let tokens = &self.tokens;
        let keeps_each_row = |join: usize| {
            let has = |word: &str| tokens[join.saturating_sub(2)..join].iter().any(|token| token.is(word));
            has("LEFT") && (has("ANY") || has("ASOF"))
        };
        let joined = self.tables().filter(|&(_, _, is_joined)| is_joined).count();
        let subtracts = |pair: &[Token]| {
            (pair[0].is("EXCEPT") || pair[0].is("INTERSECT")) && pair[1..].iter().any(|token| token.is("SELECT"))
        };
        if check.counts_tables() && tokens.windows(4).any(subtracts) {
            return Some(format!("another table{within}"));
        } else if check.counts_tables() && joined > self.joins().filter(|&join| keeps_each_row(join)).count() {
            return Some(format!("a join{within}"));
        }
        let names = self.unstable_names(inherited, check, within);
        let has_limit = tokens.iter().any(|token| token.is("LIMIT") || token.is("TOP"));
        (0..tokens.len()).find_map(|index| {
            let token =
                Some(&tokens[index]).filter(|token| sql::is_keyword(token) || sql::is_call(&tokens[index..]))?;
            let clause = clause(&tokens[index..]);

            let has_keys =
                (token.is("GROUP") && counts_groups) || token.is("LIMIT") || (token.is("ORDER") && has_limit);
            let is_by_position = |token: &Token| token.is("ALL") || token.kind == Kind::Number;
            let by = clause.iter().position(|token| token.is("BY")).map_or(&[][..], |by| &clause[by + 1..]);
            let is_distinct = token.is("DISTINCT") && index > 0 && tokens[index - 1].is("SELECT");
            let is_array_join = token.is("JOIN") && !self.introduces_table(index);
            if is_distinct || (has_keys && sql::items(by).any(|item| is_by_position(&item[0]))) {
                self.outputs().find_map(|name| names.get(name).cloned())
            } else if has_keys || is_array_join || token.is_any(&["PREWHERE", "WHERE", "HAVING", "QUALIFY"]) {
                self.cause(clause, &names, check, within)
            } else if ["arrayjoin", "unnest"].contains(&token.text.to_ascii_lowercase().as_str()) {
                self.cause(sql::bracketed(&tokens[index + 1..]), &names, check, within)
            } else {
                None
            }
        })
    }

    /// The SQL that an alias stands for.
    pub fn definition(&self, alias: &str) -> Option<&str> {
        let (_, expression) = self.definitions().into_iter().find(|&(name, _)| name == alias)?;
        Some(sql::source(&self.view.as_select, expression))
    }

    fn outputs(&self) -> impl Iterator<Item = &str> {
        self.view.column_list.iter().map(|column| column.name.as_str())
    }

    fn cause(&self, expression: &[Token], names: &Unstable, check: ExpressionCheck, within: &str) -> Option<String> {
        let is_alias = |name: &str| self.tokens.windows(2).any(|pair| pair[0].is("AS") && pair[1].name() == Some(name));
        check.cause(expression, names, &|name| self.source.column(name).is_some() || is_alias(name), within)
    }

    /// The unstable columns and aliases anywhere in the query.
    fn unstable_names(&self, inherited: &Unstable, check: ExpressionCheck, within: &str) -> Unstable {
        // What a joined subquery defines is of the other side too.
        let mut definitions = self.definitions();
        definitions
            .retain(|(_, expression)| !expression.first().is_some_and(|first| self.is_in_joined_subquery(first)));
        let is_defined = |name: &str| definitions.iter().any(|&(defined, _)| defined == name);
        let mut names = inherited.clone();
        if check.counts_tables() && self.tables().any(|(_, _, is_joined)| is_joined) {
            // What the source does not have, and the query does not define, comes from the other side.
            let mentioned = self.tokens.iter().filter(|token| !sql::is_keyword(token)).filter_map(Token::name);
            let is_foreign =
                |name: &&str| self.source.column(name).is_none() && !is_defined(name) && !self.names_source(name);
            let foreign = mentioned.chain(self.outputs()).filter(is_foreign).chain(self.foreign_tables());
            names.extend(foreign.map(|name| (name.to_owned(), format!("a join{within}"))));
        }
        propagate(&mut names, &definitions, |_, expression, names| self.cause(expression, names, check, within));
        names
    }

    /// Each `expression AS name`, and each `table.name` that is selected as it is.
    fn definitions(&self) -> Vec<(&str, &[Token])> {
        let mut definitions = Vec::new();
        for (index, token) in self.tokens.iter().enumerate() {
            let Some(name) = self.tokens.get(index + 1).and_then(Token::name) else { continue };
            let ends_item = self.tokens.get(index + 2).is_some_and(|next| next.is(",") || next.is("FROM"));
            if !(token.is("AS") || (token.is(".") && ends_item)) {
                continue;
            }
            let is_boundary = |before: &Token| {
                before.depth < token.depth
                    || (before.depth == token.depth && before.is_any(&[",", "SELECT", "WITH", "FROM", "JOIN", "BY"]))
            };
            let start = self.tokens[..index].iter().rposition(is_boundary).map_or(0, |boundary| boundary + 1);
            let is_table = start > 0 && self.introduces_table(start - 1);
            if !is_table {
                definitions.push((name, &self.tokens[start..index + if token.is(".") { 2 } else { 0 }]));
            }
        }
        definitions
    }

    fn introduces_table(&self, index: usize) -> bool {
        let (token, follows) = (&self.tokens[index], |word: &str| index > 0 && self.tokens[index - 1].is(word));
        (token.is("FROM") && !follows("DISTINCT")) || (token.is("JOIN") && !follows("ARRAY"))
    }

    /// Each table after `FROM` or `JOIN`, or after a comma there, with its alias. A subquery has no name.
    fn tables(&self) -> impl Iterator<Item = (Option<&str>, Option<&str>, bool)> {
        let starts = (0..self.tokens.len()).filter(|&index| self.introduces_table(index));
        starts.flat_map(|index| {
            let is_joined = self.tokens[index].is("JOIN");
            let (depth, rest) = (self.tokens[index].depth, &self.tokens[index + 1..]);
            let is_inside = |token: &&Token| {
                token.depth > depth || (token.depth == depth && (token.is("AS") || !sql::is_keyword(token)))
            };
            sql::items(&rest[..rest.iter().take_while(is_inside).count()]).enumerate().map(move |(position, item)| {
                let (table, alias) = match item {
                    [table @ .., word, alias] if word.is("AS") => (table, alias.name()),
                    table => (table, None),
                };
                (table.last().and_then(Token::name), alias, is_joined || position > 0)
            })
        })
    }

    /// The place of each `JOIN` but an `ARRAY JOIN`.
    fn joins(&self) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(|&index| self.tokens[index].is("JOIN") && self.introduces_table(index))
    }

    fn is_in_joined_subquery(&self, token: &Token) -> bool {
        self.joins().flat_map(|join| sql::bracketed(&self.tokens[join + 1..])).any(|inside| inside == token)
    }

    fn foreign_tables(&self) -> impl Iterator<Item = &str> {
        let joined = self.tables().filter(|&(_, _, is_joined)| is_joined);
        joined.filter_map(|(name, alias, _)| alias.or(name))
    }

    fn names_source(&self, name: &str) -> bool {
        name == self.source_name || self.tables().any(|(_, alias, is_joined)| !is_joined && alias == Some(name))
    }
}

/// What follows the keyword that `tokens` begins with, up to the next clause.
fn clause(tokens: &[Token]) -> &[Token] {
    const NEXT: &[&str] = &[
        "ARRAY",
        "JOIN",
        "PREWHERE",
        "WHERE",
        "GROUP",
        "HAVING",
        "WINDOW",
        "QUALIFY",
        "ORDER",
        "LIMIT",
        "SETTINGS",
        "UNION",
        "EXCEPT",
        "INTERSECT",
    ];
    let (depth, rest) = (tokens[0].depth, &tokens[1..]);
    let is_inside = |token: &&Token| token.depth > depth || (token.depth == depth && !token.is_any(NEXT));
    &rest[..rest.iter().take_while(is_inside).count()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clickhouse::catalog::{DescribedColumn, Functions};
    use crate::clickhouse::safety::expression::Causes;

    fn described(columns: &[&str], select: &str) -> Description {
        let column =
            |&name: &&str| DescribedColumn { name: name.into(), type_name: "Int64".into(), ..Default::default() };
        let column_list = columns.iter().map(column).collect();
        Description { column_list, as_select: select.into(), ..Default::default() }
    }

    /// What the view's column `day` depends on. The source's column `seen` is unstable.
    fn cause_of_day(select: &str) -> Option<String> {
        let (view, source) = (described(&["day"], select), described(&["id", "at", "seen", "list", "user"], ""));
        let inherited = [("seen".to_owned(), "seen".to_owned())].into();
        let check = ExpressionCheck { functions: &Functions::sample(), causes: Causes::All, is_ordered: false };
        ViewQuery::new(&view, "t", &source).unstable(&inherited, check, "").remove("day")
    }

    #[test]
    fn only_what_picks_or_multiplies_rows_makes_them_unstable() {
        let functions = Functions::sample();
        let (source, check) = (
            described(&["id", "list"], ""),
            ExpressionCheck { functions: &functions, causes: Causes::OfValues, is_ordered: true },
        );
        for (select, cause) in [
            ("SELECT rand() AS x FROM d.t WHERE id IN (1, 2) ORDER BY x", None),
            ("SELECT x FROM d.t ANY LEFT JOIN d.o ON t.id = o.id WHERE id IS DISTINCT FROM 1", None),
            ("SELECT id, rand() AS x FROM d.t ARRAY JOIN list", None),
            ("SELECT rand() AS x FROM d.t WHERE x > 1", Some("rand()")),
            ("SELECT rand() AS x FROM d.t ORDER BY x LIMIT 1", Some("rand()")),
            ("SELECT rand() AS x, count() FROM d.t GROUP BY ALL", Some("rand()")),
            ("SELECT DISTINCT rand() AS x FROM d.t", Some("rand()")),
            ("SELECT arrayJoin(range(rand())) AS x FROM d.t", Some("rand()")),
            ("SELECT x FROM d.t ARRAY JOIN dictGet('d.o', 'x', id) AS x", Some("dictGet()")),
            ("SELECT x FROM d.t LEFT JOIN d.o USING (id)", Some("a join")),
            ("SELECT x FROM d.t ANY LEFT JOIN d.o USING (id) WHERE x > 1", Some("a join")),
            ("WITH c AS (SELECT id FROM d.o) SELECT id FROM d.t WHERE id IN (c)", Some("another table")),
            ("SELECT id FROM (SELECT id FROM d.t EXCEPT SELECT id FROM d.o)", Some("another table")),
        ] {
            let view = described(&["x"], select);
            let found = ViewQuery::new(&view, "t", &source).unstable_rows(&Unstable::new(), check, true, "");
            assert_eq!(found.as_deref(), cause, "{select}");
        }
    }

    #[test]
    fn instability_reaches_a_column_by_any_path() {
        for (select, cause) in [
            ("SELECT toDate(now()) AS day FROM d.t", "now()"),
            ("SELECT toDate(NOW) AS day FROM d.t", "NOW"),
            ("SELECT arrayMap(rand, list) AS day FROM d.t", "rand"),
            ("SELECT arrayMap(x -> my_program(x), list) AS day FROM d.t", "my_program()"),
            ("SELECT arrayReduce('groupArraySample(1)', list) AS day FROM d.t", "arrayReduce()"),
            ("SELECT anyIf(at, id > 1) AS day FROM d.t", "anyIf()"),
            ("SELECT nullIn(id, d.other) AS day FROM d.t", "another table"),
            ("SELECT toDate(seen) AS day FROM d.t", "seen"),
            ("WITH today() AS x SELECT id, x + 1 AS day FROM d.t", "today()"),
            ("SELECT day FROM (SELECT rand() AS day FROM d.t)", "rand()"),
            ("SELECT dictGet('d.x', 'day', id) AS day FROM d.t", "dictGet()"),
            ("SELECT (SELECT max(at) FROM d.other) AS day FROM d.t", "another table"),
            ("SELECT id IN (d.other) AS day FROM d.t", "another table"),
            ("SELECT at AS day FROM d.t UNION ALL SELECT now() FROM d.t", "now()"),
            ("SELECT born AS day FROM d.t INNER JOIN d.other USING (id)", "a join"),
            ("SELECT o.at AS day FROM d.t AS s LEFT JOIN d.other AS o ON s.id = o.id", "a join"),
            ("SELECT other.at AS day FROM d.t, d.other", "a join"),
            ("SELECT o.day FROM d.t INNER JOIN (SELECT id, at AS day FROM d.other) AS o USING (id)", "a join"),
            ("SELECT day FROM d.t INNER JOIN (SELECT id, at AS day FROM d.other) AS o USING (id)", "a join"),
            ("SELECT * FROM d.t INNER JOIN d.other USING (id)", "a join"),
        ] {
            assert_eq!(cause_of_day(select).as_deref(), Some(cause), "{select}");
        }
    }

    #[test]
    fn instability_elsewhere_in_the_query_does_no_harm() {
        for select in [
            "SELECT toDate(at) AS day, now() AS loaded, seen FROM d.t WHERE at < now()",
            "SELECT 'now()' AS day FROM d.t",
            "SELECT arrayMap((version, now) -> (version + now), list, list)[user] AS day FROM d.t",
            "SELECT minIf(at, (id IN (1, 2)) AND (NOT (id IN (list)))) AS day FROM d.t",
            "SELECT arrayReduce('any', list) AS day FROM d.t",
            "SELECT item AS day FROM d.t ARRAY JOIN list AS item",
            "SELECT toDate(s.at) AS day, o.name AS name FROM d.t AS s LEFT JOIN d.other AS o ON s.id = o.id",
            "SELECT toDate(at) AS day, name FROM d.t ANY LEFT JOIN d.other USING (id)",
        ] {
            assert_eq!(cause_of_day(select), None, "{select}");
        }
    }

    #[test]
    fn only_a_plain_selection_passes_rows_on() {
        let passes = |select: &str| {
            let (view, source) = (described(&["id"], select), described(&["id", "list"], ""));
            ViewQuery::new(&view, "t", &source).passes_on(&["id"])
        };
        assert!(passes("SELECT id, length(list) AS n FROM d.t") && passes("SELECT * FROM d.t"));
        for select in [
            "SELECT id FROM d.t WHERE id > 1",
            "SELECT DISTINCT id FROM d.t",
            "SELECT id, arrayJoin(list) AS item FROM d.t",
            "SELECT id + 1 AS id FROM d.t",
            "SELECT *, 1 AS id FROM d.t",
            "SELECT id FROM d.t GROUP BY id",
            "SELECT id FROM (SELECT id FROM d.t LIMIT 1)",
        ] {
            assert!(!passes(select), "{select}");
        }
    }
}
