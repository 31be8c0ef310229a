//! Writes SQL for the values that a body's rows got in a table, through defaults and views that pass each row on.

use std::cell::Cell;

use crate::clickhouse::catalog::{DescribedColumn, Determinism, Functions, InsertGraph, Node};
use crate::clickhouse::insert::InputQuery;
use crate::clickhouse::safety::{ViewQuery, is_supplied};
use crate::schema::Table;
use crate::sql::{self, Kind, Token, cast, quote_name, quote_text};

/// Each mention of a column is written out, so this bounds both the recursion and the SQL.
const MAX_EXPRESSIONS: usize = 200;
/// A later time never gives these an earlier result.
const MONOTONIC: &str = "CAST toDate toDate32 toDateTime toDateTime64 toTimeZone toTimezone toUnixTimestamp toUInt32 \
    toUInt64 toInt64 toMonday toStartOfSecond toStartOfMinute toStartOfHour toStartOfDay toStartOfWeek toStartOfMonth \
    toStartOfQuarter toStartOfYear toStartOfInterval addSeconds addMinutes addHours addDays addWeeks addMonths \
    addQuarters addYears plus least greatest";

pub struct RowValues<'a> {
    graph: &'a InsertGraph,
    table: &'a Table,
    input: &'a InputQuery,
    functions: &'a Functions,
    /// No sending began before this.
    earliest: u64,
    expressions: Cell<usize>,
}

struct Value {
    sql: String,
    /// It rises with the time of the insert, and is given for the earliest.
    reads_clock: bool,
}

impl<'a> RowValues<'a> {
    pub fn new(
        graph: &'a InsertGraph,
        table: &'a Table,
        input: &'a InputQuery,
        functions: &'a Functions,
        earliest: u64,
    ) -> Self {
        Self { graph, table, input, functions, earliest, expressions: Cell::new(0) }
    }

    /// The least that an expression over the table's columns can be. `None` if that is not known.
    pub fn at_least(&self, table: &Node, expression: &str) -> Option<String> {
        self.in_table(table, expression).map(|value| value.sql)
    }

    pub fn exactly(&self, table: &Node, expression: &str) -> Option<String> {
        self.in_table(table, expression).filter(|value| !value.reads_clock).map(|value| value.sql)
    }

    /// One column, from what the other methods gave, for each row of the body.
    pub fn select(&self, value: &str, name: &str) -> String {
        let (with, structure) = (self.at_earliest(&self.input.with), quote_text(&self.input.structure));
        format!("{with}SELECT {value} AS {name} FROM input({structure})")
    }

    fn in_table(&self, table: &Node, expression: &str) -> Option<Value> {
        self.expand(expression, &|name| self.column(table, name))
    }

    fn column(&self, node: &Node, name: &str) -> Option<Value> {
        let (column, source) = (node.described().column(name)?, self.graph.parent(node));
        let is_same = |its: &DescribedColumn| (&its.type_name, &its.default) == (&column.type_name, &column.default);
        let select = &node.described().as_select;
        let is_alike =
            node.copies.iter().all(|copy| copy.as_select == *select && copy.column(name).is_some_and(is_same));
        let sent = self.input.selects.iter().find(|(sent, _)| sent == name).filter(|_| source.is_none());
        let value = match (source, sent) {
            _ if !is_alike => return None,
            (Some(source), _) if node.is_view() => self.in_view(node, source, name)?,
            (Some(source), _) if is_supplied(Some(source), name) && !column.is_computed() => {
                self.column(source, name)?
            }
            // An alias, which has the default for rows without a value.
            (_, Some((_, sql))) if *sql == quote_name(name) && !column.default.is_empty() => {
                Value { sql: sql.clone(), reads_clock: self.in_table(node, &column.default)?.reads_clock }
            }
            (_, Some((_, sql))) => Value { sql: sql.clone(), reads_clock: false },
            _ if !column.default.is_empty() => self.in_table(node, &column.default)?,
            // The insert of dead letters has columns that their body lacks.
            (None, _) if self.table.column(name).is_none() => return None,
            _ => Value { sql: sql::type_default(&column.type_name), reads_clock: false },
        };
        Some(Value { sql: cast(&value.sql, &column.type_name), ..value })
    }

    fn in_view(&self, view: &Node, source: &Node, name: &str) -> Option<Value> {
        if source.is_view() {
            return None;
        }
        match ViewQuery::new(view.described(), &source.table.name, source.described()).definition(name) {
            Some(expression) => self.expand(expression, &|other| {
                if other == name { self.column(source, other) } else { self.in_view(view, source, other) }
            }),
            None => self.column(source, name),
        }
    }

    /// Puts each column's value in the place of its name.
    fn expand(&self, expression: &str, column: &dyn Fn(&str) -> Option<Value>) -> Option<Value> {
        if self.expressions.replace(self.expressions.get() + 1) >= MAX_EXPRESSIONS {
            return None;
        }
        let tokens = sql::tokens(expression);
        let (mut values, mut reads_clock, mut is_monotonic) = (Vec::new(), false, true);
        for (index, token) in tokens.iter().enumerate() {
            let (rest, next) = (&tokens[index..], tokens.get(index + 1));
            match token.name() {
                None if token.is("-") && next.is_some_and(|next| next.is(">")) => return None,
                None if token.is("-") => is_monotonic &= next.is_some_and(|_| is_fixed_amount(&rest[1..])),
                None => is_monotonic &= token.kind != Kind::Symbol || token.is_any(&["(", ")", ",", "+"]),
                Some(_) if sql::is_call(rest) && clock(token).is_some() => reads_clock = true,
                Some(_) if is_bare_clock(rest) => reads_clock = true,
                Some(name) if sql::is_call(rest) => {
                    if self.functions.called(name) != Determinism::Deterministic || name.starts_with("arrayReduce") {
                        return None;
                    }
                    is_monotonic &= name.starts_with("toInterval") || MONOTONIC.split(' ').any(|known| known == name);
                }
                Some(_) if sql::is_keyword(token) || (index > 0 && tokens[index - 1].is(".")) => is_monotonic = false,
                Some(name) => {
                    let value = column(name)?;
                    reads_clock |= value.reads_clock;
                    values.push((token.span.clone(), format!("({})", value.sql)));
                }
            }
        }
        let sql = self.at_earliest(&sql::replace(expression, values));
        (is_monotonic || !reads_clock).then_some(Value { sql, reads_clock })
    }

    /// Puts the earliest time in the place of each call that reads the clock.
    fn at_earliest(&self, text: &str) -> String {
        let (tokens, earliest) = (sql::tokens(text), format!("toDateTime({})", self.earliest));
        let fixed = tokens.iter().enumerate().filter_map(|(index, token)| {
            if is_bare_clock(&tokens[index..]) {
                return Some((token.span.clone(), earliest.clone()));
            }
            let (conversion, unless_given) = clock(token).filter(|_| sql::is_call(&tokens[index..]))?;
            let arguments = if sql::bracketed(&tokens[index + 1..]).is_empty() { unless_given } else { ", " };
            Some((token.span.start..tokens[index + 1].span.end, format!("{conversion}({earliest}{arguments}")))
        });
        sql::replace(text, fixed)
    }
}

/// The function that turns a time into what this one gives, and the arguments that it needs if this one has none.
fn clock(function: &Token) -> Option<(&'static str, &'static str)> {
    match function.text.as_str() {
        "now" => Some(("toDateTime", "")),
        "now64" => Some(("toDateTime64", ", 3")),
        "today" => Some(("toDate", "")),
        _ => None,
    }
}

fn is_bare_clock(tokens: &[Token]) -> bool {
    tokens[0].is("CURRENT_TIMESTAMP") && !sql::is_call(tokens)
}

/// Whether `tokens` begins with a number, or an interval of one.
fn is_fixed_amount(tokens: &[Token]) -> bool {
    let is_number = |tokens: &[Token]| matches!(tokens, [only] if only.kind == Kind::Number);
    is_number(&tokens[..1]) || (tokens[0].text.starts_with("toInterval") && is_number(sql::bracketed(&tokens[1..])))
}
