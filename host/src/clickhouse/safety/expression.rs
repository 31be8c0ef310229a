//! Whether an expression can have another value in a replay.
//!
//! This reads tokens, not a syntax tree. Where that leaves doubt, it counts as unstable.

use std::collections::BTreeMap;

use crate::clickhouse::catalog::{Determinism, Functions, InsertGraph, Node};
use crate::sql::{self, Token};

/// Each takes the name of an aggregate function as a string.
const TAKE_AN_AGGREGATE: &[&str] = &["arrayReduce", "arrayReduceInRanges", "initializeAggregation"];

/// Each column whose value can differ in a replay, with what it depends on.
pub type Unstable = BTreeMap<String, String>;

/// What makes an expression unstable, besides an unstable column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Causes {
    All,
    /// Not what describes the insert itself, such as `now()`, nor an aggregate, which still stands for the same rows.
    OfValues,
    /// For a view whose rows can differ.
    Aggregates,
    None,
}

#[derive(Clone, Copy)]
pub struct ExpressionCheck<'a> {
    pub functions: &'a Functions,
    pub causes: Causes,
    /// Whether rows arrive in the order that they have in the block.
    pub is_ordered: bool,
}

/// Adds each name whose definition is unstable, until no more are.
pub fn propagate<Expression: AsRef<[Token]>>(
    unstable: &mut Unstable,
    definitions: &[(&str, Expression)],
    cause: impl Fn(&str, &[Token], &Unstable) -> Option<String>,
) {
    while let Some((name, cause)) = definitions
        .iter()
        .filter(|(name, _)| !unstable.contains_key(*name))
        .find_map(|(name, expression)| Some((name, cause(name, expression.as_ref(), unstable)?)))
    {
        unstable.insert((*name).to_owned(), cause);
    }
}

impl<'a> ExpressionCheck<'a> {
    pub fn new(graph: &InsertGraph, node: &Node, functions: &'a Functions, causes: Causes) -> Self {
        let count = |node: &Node, word: &str| {
            let tokens = sql::tokens(&node.described().as_select);
            let is_array_join = |index: usize| index > 0 && tokens[index - 1].is("ARRAY");
            (0..tokens.len()).filter(|&index| tokens[index].is(word) && !is_array_join(index)).count()
        };
        let reorders = |node: &Node| count(node, "JOIN") + count(node, "UNION") + count(node, "GROUP");
        // A view's own last `GROUP BY` comes after its aggregates.
        let own_grouping = usize::from(count(node, "GROUP") > 0 && count(node, "SELECT") == 1);
        let is_ordered = reorders(node) == own_grouping && graph.ancestors(node).all(|above| reorders(above) == 0);
        Self { functions, causes, is_ordered }
    }

    pub fn counts_tables(&self) -> bool {
        matches!(self.causes, Causes::All | Causes::OfValues)
    }

    fn counts(&self, determinism: Determinism) -> bool {
        match (self.causes, determinism) {
            (Causes::All, Determinism::Deterministic | Determinism::Aggregate) | (Causes::None, _) => false,
            (Causes::All, Determinism::OrderedAggregate) => !self.is_ordered,
            (Causes::All, _) => true,
            (Causes::OfValues, _) => determinism == Determinism::Unstable,
            (Causes::Aggregates, _) => determinism.is_aggregate(),
        }
    }

    /// `is_column` tells columns and aliases from functions without brackets, and from tables.
    pub fn cause(
        &self,
        expression: &[Token],
        unstable: &Unstable,
        is_column: &dyn Fn(&str) -> bool,
        within: &str,
    ) -> Option<String> {
        let own_names = own_names(expression);
        let is_value = |name: &str| is_column(name) || own_names.contains(&name);
        expression.iter().enumerate().find_map(|(index, token)| {
            let (name, before, rest) = (token.name()?, &expression[..index], &expression[index + 1..]);
            let follows = |text: &str| before.last().is_some_and(|last| last.is(text));
            let is_subquery = token.is("FROM") && !follows("DISTINCT");
            let is_table = |set: &[Token]| set.len() > 1 || !set[0].name().is_some_and(is_value);
            if is_subquery || sql::named_set(&expression[index..]).is_some_and(is_table) {
                self.counts_tables().then(|| format!("another table{within}"))
            } else if sql::is_call(&expression[index..]) {
                let called = if TAKE_AN_AGGREGATE.contains(&name) { aggregate_named(rest) } else { name };
                let determinism = match self.functions.called(called) {
                    // An array has its own order.
                    Determinism::Aggregate | Determinism::OrderedAggregate if called != name => return None,
                    determinism => determinism,
                };
                self.counts(determinism).then(|| format!("{name}(){within}"))
            } else if let Some(cause) =
                sql::dotted_names(&expression[index..]).iter().find_map(|name| unstable.get(name))
            {
                Some(cause.clone())
            } else if is_value(name)
                || sql::is_keyword(token)
                || follows(".")
                || rest.first().is_some_and(|it| it.is("."))
            {
                None
            } else {
                // As in `CURRENT_TIMESTAMP`, or `arrayMap(rand, list)`.
                let bare = self.functions.listed(name).filter(|determinism| !determinism.is_aggregate())?;
                self.counts(bare).then(|| format!("{name}{within}"))
            }
        })
    }
}

/// The function in the string that a call's arguments begin with. Empty if they begin with anything else.
fn aggregate_named(arguments: &[Token]) -> &str {
    match sql::items(sql::bracketed(arguments)).next() {
        Some([text]) if text.kind == sql::Kind::Text => text.text.split('(').next().unwrap_or_default(),
        _ => "",
    }
}

/// The aliases and the parameters of lambdas that an expression has.
fn own_names(expression: &[Token]) -> Vec<&str> {
    let mut names = Vec::new();
    for (index, window) in expression.windows(2).enumerate() {
        if window[0].is("AS") {
            names.extend(window[1].name());
        } else if let (true, Some((last, before))) =
            (window[0].is("-") && window[1].is(">"), expression[..index].split_last())
        {
            let listed = before.iter().rev().take_while(|token| last.is(")") && token.depth > last.depth);
            names.extend(listed.chain([last]).filter_map(Token::name));
        }
    }
    names
}
