//! Whether a replay's rows go to the same table partitions and shards, which is where their tokens are.

use std::collections::BTreeMap;

use super::expression::{Causes, ExpressionCheck, Unstable, propagate};
use super::{Finding, ViewQuery};
use crate::clickhouse::catalog::{Description, Functions, InsertGraph, Node, Role};
use crate::schema::HOST_COLUMNS;
use crate::sql::{self, Token};

pub fn unstable_keys(graph: &InsertGraph, functions: &Functions) -> Vec<Finding> {
    let (mut columns, mut findings) = (Vec::<Unstable>::new(), Vec::new());
    for node in &graph.nodes {
        let check = ExpressionCheck::new(graph, node, functions, Causes::All);
        let inherited = node.parent.map(|parent| columns[parent].clone()).unwrap_or_default();
        let unstable = unstable_columns(graph, node, &inherited, check);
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
pub fn unstable_columns(graph: &InsertGraph, node: &Node, inherited: &Unstable, check: ExpressionCheck) -> Unstable {
    match (&node.role, graph.parent(node)) {
        (Role::View, Some(source)) => {
            let within = format!(" in the view {}", node.table);
            ViewQuery::of_copies(node, source).flat_map(|query| query.unstable(inherited, check, &within)).collect()
        }
        (_, source) => with_defaults(node, source, inherited, check),
    }
}

pub fn key_cause(node: &Node, unstable: &Unstable, check: ExpressionCheck) -> Option<String> {
    node.copies.iter().find_map(|copy| check.cause(&key(node, copy), unstable, &|name| copy.column(name).is_some(), ""))
}

/// The default of each column that the table's key rests on.
pub fn defaults_behind_key(node: &Node, copy: &Description) -> BTreeMap<String, String> {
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
fn key(node: &Node, copy: &Description) -> Vec<Token> {
    match node.sharding() {
        Some(sharding) if sharding.is_random() || sharding.weights().len() == 1 => Vec::new(),
        Some(sharding) => sharding.key.clone(),
        None => sql::tokens(&copy.partition_key),
    }
}

fn with_defaults(node: &Node, source: Option<&Node>, inherited: &Unstable, check: ExpressionCheck) -> Unstable {
    let mut unstable = inherited.clone();
    unstable.retain(|name, _| is_supplied(source, name) && node.copies.iter().any(|copy| copy.column(name).is_some()));
    let definitions: Vec<_> = defaults(node, source).map(|(name, default)| (name, sql::tokens(default))).collect();
    let is_column = |name: &str| node.described().column(name).is_some();
    propagate(&mut unstable, &definitions, |name, expression, unstable| {
        check.cause(expression, unstable, &is_column, &format!(" in the default of `{name}` in {}", node.table))
    });
    unstable
}

/// Each column that the table may have to fill itself, with its expression.
pub fn defaults<'a>(node: &'a Node, source: Option<&'a Node>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let columns = node.copies.iter().flat_map(|copy| &copy.column_list).filter(|column| !column.default.is_empty());
    let defaulted = columns.filter(move |column| column.is_computed() || !is_supplied(source, &column.name));
    defaulted.map(|column| (column.name.as_str(), column.default.as_str()))
}

pub fn is_supplied(source: Option<&Node>, name: &str) -> bool {
    match source {
        Some(source) => source.described().column(name).is_some_and(|column| !column.is_computed()),
        // A plugin may leave any of its columns out.
        None => HOST_COLUMNS.contains(&name),
    }
}
