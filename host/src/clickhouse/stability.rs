//! Whether a replay's rows go to the same table partitions and shards, which is where their tokens are.
//!
//! This reads tokens, not a syntax tree. Where that leaves doubt, a column counts as unstable.

use std::collections::BTreeMap;

use super::describe::Description;
use super::flow::{Flow, Node, Role};
use super::functions::{Determinism, Functions};
use super::sql::{self, Token};
use super::view_query::{ViewQuery, is_keyword};
use super::{Finding, reads};
use crate::schema::HOST_COLUMNS;

/// Each takes the name of an aggregate function as a string.
const TAKE_AN_AGGREGATE: &[&str] = &["arrayReduce", "arrayReduceInRanges", "initializeAggregation"];

/// Each column whose value can differ in a replay, with what it depends on.
pub(super) type Unstable = BTreeMap<String, String>;

/// What makes an expression unstable, besides an unstable column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Causes {
    All,
    /// Not what describes the insert itself, such as `now()`, nor an aggregate, which still stands for the same rows.
    OfValues,
    /// For a view whose rows can differ.
    Aggregates,
    None,
}

#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub functions: &'a Functions,
    pub causes: Causes,
    /// Whether rows arrive in the order that they have in the block.
    pub is_ordered: bool,
}

pub(super) fn unstable_keys(flow: &Flow, functions: &Functions) -> Vec<Finding> {
    let (mut columns, mut findings) = (Vec::<Unstable>::new(), Vec::new());
    for node in &flow.nodes {
        let check = Check::new(flow, node, functions, Causes::All);
        let inherited = node.parent.map(|parent| columns[parent].clone()).unwrap_or_default();
        let unstable = unstable_columns(flow, node, &inherited, check);
        if let Some(cause) = key_cause(node, &unstable, check) {
            let (kind, moves) =
                if node.sharding().is_some() { ("sharding", "shard") } else { ("partition", "partition") };
            let problem = format!(
                "the {kind} key of {} depends on {cause}, so a replay could put rows in another {moves} and double them",
                node.table
            );
            findings.push(Finding::refusal(problem).remedy(format!(
                "re-create it with a {kind} key that comes from the record alone, such as one on `_timestamp`, and \
                 whose columns have no such DEFAULT"
            )));
        }
        columns.push(unstable);
    }
    findings
}

/// Those of a table or view, given those of its parent.
pub(super) fn unstable_columns(flow: &Flow, node: &Node, inherited: &Unstable, check: Check) -> Unstable {
    match (&node.role, flow.parent(node)) {
        (Role::View, Some(source)) => {
            let within = format!(" in the view {}", node.table);
            let queries = node.copies.iter().map(|view| ViewQuery::new(view, &source.table.name, source.described()));
            queries.flat_map(|query| query.unstable(inherited, check, &within)).collect()
        }
        (_, source) => with_defaults(node, source, inherited, check),
    }
}

pub(super) fn key_cause(node: &Node, unstable: &Unstable, check: Check) -> Option<String> {
    node.copies.iter().find_map(|copy| check.cause(&key(node, copy), unstable, &|name| copy.column(name).is_some(), ""))
}

/// The default of each column that the table's key rests on.
pub(super) fn defaults_behind_key(node: &Node, copy: &Description) -> BTreeMap<String, String> {
    let (mut defaults, mut waiting) = (BTreeMap::new(), key(node, copy));
    while let Some(token) = waiting.pop() {
        if let Some(column) = token.name().and_then(|name| copy.column(name))
            && defaults.insert(column.name.clone(), column.default.clone()).is_none()
        {
            waiting.extend(sql::tokens(&column.default));
        }
    }
    defaults
}

/// A block goes whole to one shard if the key is random, so such a key is never used.
pub(super) fn key(node: &Node, copy: &Description) -> Vec<Token> {
    match node.sharding() {
        Some(sharding) if sharding.is_random() || sharding.weights().len() == 1 => Vec::new(),
        Some(sharding) => sharding.key.clone(),
        None => sql::tokens(&copy.partition_key),
    }
}

fn with_defaults(node: &Node, source: Option<&Node>, inherited: &Unstable, check: Check) -> Unstable {
    let mut unstable = inherited.clone();
    unstable.retain(|name, _| is_supplied(source, name) && node.copies.iter().any(|copy| copy.column(name).is_some()));
    let definitions: Vec<_> = defaults(node, source).map(|(name, default)| (name, sql::tokens(default))).collect();
    let is_column = |name: &str| node.described().column(name).is_some();
    spread(&mut unstable, &definitions, |name, expression, unstable| {
        check.cause(expression, unstable, &is_column, &format!(" in the default of `{name}` in {}", node.table))
    });
    unstable
}

/// Each column that the table may have to fill itself, with its expression.
pub(super) fn defaults<'a>(node: &'a Node, source: Option<&'a Node>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let columns = node.copies.iter().flat_map(|copy| &copy.column_list).filter(|column| !column.default.is_empty());
    let defaulted =
        columns.filter(move |column| is_computed(&column.default_kind) || !is_supplied(source, &column.name));
    defaulted.map(|column| (column.name.as_str(), column.default.as_str()))
}

pub(super) fn is_computed(default_kind: &str) -> bool {
    matches!(default_kind, "MATERIALIZED" | "ALIAS")
}

pub(super) fn is_supplied(source: Option<&Node>, name: &str) -> bool {
    match source {
        Some(source) => source.described().column(name).is_some_and(|column| !is_computed(&column.default_kind)),
        // A plugin may leave any of its columns out.
        None => HOST_COLUMNS.contains(&name),
    }
}

/// Adds each name whose definition is unstable, until no more are.
pub(super) fn spread<Expression: AsRef<[Token]>>(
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

impl<'a> Check<'a> {
    pub fn new(flow: &Flow, node: &Node, functions: &'a Functions, causes: Causes) -> Self {
        let count = |node: &Node, word: &str| {
            let tokens = sql::tokens(&node.described().as_select);
            let is_array_join = |index: usize| index > 0 && tokens[index - 1].is("ARRAY");
            (0..tokens.len()).filter(|&index| tokens[index].is(word) && !is_array_join(index)).count()
        };
        let reorders = |node: &Node| count(node, "JOIN") + count(node, "UNION") + count(node, "GROUP");
        // A view's own last `GROUP BY` comes after its aggregates.
        let own_grouping = usize::from(count(node, "GROUP") > 0 && count(node, "SELECT") == 1);
        let is_ordered = reorders(node) == own_grouping && flow.ancestors(node).all(|above| reorders(above) == 0);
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
            if is_subquery || reads::named_set(&expression[index..]).is_some_and(is_table) {
                self.counts_tables().then(|| format!("another table{within}"))
            } else if sql::is_call(&expression[index..]) {
                let called = if TAKE_AN_AGGREGATE.contains(&name) { aggregate_named(rest) } else { name };
                let determinism = match self.functions.called(called) {
                    // An array has its own order.
                    Determinism::Aggregate | Determinism::OrderedAggregate if called != name => return None,
                    determinism => determinism,
                };
                self.counts(determinism).then(|| format!("{name}(){within}"))
            } else if let Some(cause) = unstable.get(name) {
                Some(cause.clone())
            } else if let Some(cause) = dotted(&expression[index..]).find_map(|name| unstable.get(&name)) {
                Some(cause.clone())
            } else if is_value(name) || is_keyword(token) || follows(".") || rest.first().is_some_and(|it| it.is(".")) {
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

/// For `a.b.c`: `a.b` and `a.b.c`, each of which can name a column.
fn dotted(tokens: &[Token]) -> impl Iterator<Item = String> {
    let parts = tokens[1..].chunks_exact(2).map_while(|pair| pair[1].name().filter(|_| pair[0].is(".")));
    parts.scan(tokens[0].text.clone(), |name, part| {
        *name = format!("{name}.{part}");
        Some(name.clone())
    })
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
