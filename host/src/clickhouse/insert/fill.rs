//! Fills one table of a graph without feeding its views.

use std::collections::{BTreeMap, BTreeSet};

use crate::clickhouse::catalog::{InsertGraph, Location, Node, is_at_least, record_expressions};
use crate::clickhouse::client::Request;
use crate::commit::Records;
use crate::schema::Table;
use crate::sql::{self, comma_separated, quote_name, quote_table, quote_text};

/// The step of an insert that fills one table. That it finished does not prove that its block landed.
pub const STEP: &str = "fill";
/// The oldest version that is known to apply `additional_table_filters` to what a view reads.
const FILTERS_VIEWS_SINCE: [u32; 2] = [26, 11];

/// The tables whose views an insert into this node alone would feed.
fn entered_for<'a>(graph: &'a InsertGraph, node: &'a Node) -> Vec<&'a Node> {
    let above = graph.ancestors(node).filter(|_| graph.view_above(node).is_none());
    above.chain([node]).collect()
}

pub fn can_skip_views_of(graph: &InsertGraph, node: &Node) -> bool {
    let entered = entered_for(graph, node);
    let reads_entered = |view: &&Node| graph.parent(view).is_some_and(|it| entered.iter().any(|e| e.table == it.table));
    let mut views = graph.nodes.iter().filter(|view| view.is_view()).filter(reads_entered);
    let gives_nothing_for_nothing = |view: &Node| {
        view.copies.iter().all(|copy| {
            let words = ["UNION", "RIGHT", "FULL", "FILL", "TOTALS", "ROLLUP", "CUBE", "GROUPING", "SETTINGS"];
            let may_add_rows = sql::tokens(&copy.as_select).iter().any(|it| it.is_any(&words));
            is_at_least(&copy.server_version, FILTERS_VIEWS_SINCE) && !may_add_rows
        })
    };
    let is_beside_source = graph.view_above(node).is_none_or(|(_, source)| source.location == node.location);
    is_beside_source && views.all(gives_nothing_for_nothing)
}

/// Makes the views of the tables that the insert enters read no rows.
pub fn skipping_views(graph: &InsertGraph, node: &Node, request: Request) -> Request {
    let tables: BTreeSet<_> = entered_for(graph, node).iter().map(|node| node.table.to_string()).collect();
    let filters = comma_separated(tables.iter().map(|table| format!("{}: '0'", quote_text(table))));
    request
        .set("additional_table_filters", format!("{{{filters}}}"))
        .set("empty_result_for_aggregation_by_empty_set", 1)
}

/// For each shard, or with 0 for the table here: an insert into a view's target of what the view gives for these
/// records. The view passes each row on as it is, so its query ends with its source.
pub fn from_view(
    view: &Node,
    target: &Node,
    table: &Table,
    is_dead_letters: bool,
    records: &Records,
    guard: &str,
) -> BTreeMap<u32, String> {
    let is_stored = |name: &&String| target.described().column(name).is_some_and(|it| !it.is_computed());
    let names = view.described().column_list.iter().map(|column| &column.name).filter(is_stored);
    let columns = comma_separated(names.map(|name| quote_name(name)));
    let (topic, partition, offset) = record_expressions(table, is_dead_letters, "");
    let each = records.iter().map(|(id, offsets)| {
        let of_topic = if topic == "''" { "1".into() } else { format!("{topic} = {}", quote_text(&id.topic)) };
        format!("({of_topic} AND {partition} = {} AND {offset} IN [{}])", id.partition, comma_separated(offsets))
    });
    let select = format!("{} WHERE {}", view.described().as_select, Vec::from_iter(each).join(" OR "));
    let Location::Cluster(cluster) = &target.location else {
        let into = quote_table(&target.table);
        return [(0, format!("INSERT INTO {into} ({columns}) SELECT {columns} FROM ({select}) WHERE {guard}"))].into();
    };
    let [cluster, database, name] = [cluster, &target.table.database, &target.table.name].map(|it| quote_text(it));
    let on_shard = |shard: u32| {
        let rows = format!("SELECT {columns} FROM cluster({cluster}, view({select})) WHERE _shard_num = {shard}");
        let into = format!("FUNCTION cluster({cluster}, {database}, {name})");
        (shard, format!("INSERT INTO {into} ({columns}) SELECT * FROM ({rows}) WHERE {guard}"))
    };
    target.shards().map(|copies| on_shard(copies[0].shard)).collect()
}
