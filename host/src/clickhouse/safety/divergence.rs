//! Whether a replay could leave the tables of one insert at odds with each other.
//!
//! After an insert that landed in part, each table partition has the rows of one sending or of the other. That does no
//! harm while all that can differ between the two ends in one table.

use super::expression::{Causes, ExpressionCheck, Unstable};
use super::finding::{Finding, never_replayed};
use super::stability::{key_cause, unstable_columns};
use super::view_query::ViewQuery;
use crate::clickhouse::catalog::{Functions, InsertGraph, Node, Role};

/// What can differ in a table or view because of one origin.
#[derive(Clone, Default)]
struct Difference {
    /// Why it can get other rows.
    rows: Option<String>,
    columns: Unstable,
}

impl Difference {
    fn cause(&self) -> Option<&String> {
        self.rows.as_ref().or(self.columns.values().next())
    }
}

pub fn divergent_tables(graph: &InsertGraph, functions: &Functions) -> Vec<Finding> {
    let of_origin = |origin: usize| {
        [Causes::OfValues, Causes::All].into_iter().find_map(|causes| {
            let differences = follow(graph, functions, origin, causes);
            disagreement(graph, &differences, causes).or_else(|| moved_aggregate(graph, functions, &differences))
        })
    };
    (0..graph.nodes.len()).filter_map(of_origin).collect()
}

/// For each node, what it gets of the causes that are in the origin's own query or defaults.
fn follow(graph: &InsertGraph, functions: &Functions, origin: usize, causes: Causes) -> Vec<Difference> {
    let mut differences = Vec::<Difference>::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let inherited = node.parent.map(|parent| differences[parent].clone()).unwrap_or_default();
        differences.push(if index == origin || inherited.cause().is_some() {
            let check =
                ExpressionCheck::new(graph, node, functions, if index == origin { causes } else { Causes::None });
            // One insert has one time, so `now()` in a `GROUP BY` leaves the groups as they are.
            let counts_groups = causes == Causes::OfValues;
            let rows = inherited.rows.or_else(|| unstable_rows(graph, node, &inherited.columns, check, counts_groups));
            Difference { rows, columns: unstable_columns(graph, node, &inherited.columns, check) }
        } else {
            inherited
        });
    }
    differences
}

fn unstable_rows(
    graph: &InsertGraph,
    node: &Node,
    inherited: &Unstable,
    check: ExpressionCheck,
    counts_groups: bool,
) -> Option<String> {
    let source = graph.parent(node).filter(|_| node.is_view())?;
    let within = format!(" in the view {}", node.table);
    ViewQuery::of_copies(node, source).find_map(|query| query.unstable_rows(inherited, check, counts_groups, &within))
}

/// Each table may keep its own time of loading, so under [`Causes::All`] only other rows count.
fn disagreement(graph: &InsertGraph, differences: &[Difference], causes: Causes) -> Option<Finding> {
    let is_kept =
        |node: &Node, name: &str| node.described().column(name).is_some_and(|column| column.default_kind != "ALIAS");
    let reached: Vec<_> = std::iter::zip(&graph.nodes, differences)
        .filter(|(node, _)| matches!(node.role, Role::Store))
        .filter(|(node, difference)| {
            difference.rows.is_some() || difference.columns.keys().any(|name| is_kept(node, name))
        })
        .collect();
    let &(last, difference) =
        reached.iter().rfind(|(_, difference)| causes == Causes::OfValues || difference.rows.is_some())?;
    let (other, _) = reached.iter().find(|(node, _)| !std::ptr::eq(*node, last))?;
    let problem = format!(
        "{} and {} both depend on {}, so a replay could give one of them other rows than the other has",
        other.table,
        last.table,
        difference.cause()?
    );
    Some(never_replayed(&problem, "use it only in a view whose target feeds no other view, or at query time"))
}

/// An aggregate over other rows is another value, which must then not choose a partition or shard.
fn moved_aggregate(graph: &InsertGraph, functions: &Functions, differences: &[Difference]) -> Option<Finding> {
    let mut views = graph.nodes.iter().enumerate().filter(|(_, node)| node.is_view());
    views.find_map(|(view, _)| {
        let why = differences[view].rows.as_ref()?;
        let aggregates = follow(graph, functions, view, Causes::Aggregates);
        graph.nodes.iter().zip(aggregates).find_map(|(node, difference)| {
            let check = ExpressionCheck { functions, causes: Causes::None, is_ordered: true };
            let (table, cause) = (&node.table, key_cause(node, &difference.columns, check)?);
            let problem = format!(
                "the key of {table} depends on {cause}, whose rows depend on {why}, so a replay could double them"
            );
            Some(never_replayed(&problem, "partition and shard it only by what the view groups by"))
        })
    })
}
