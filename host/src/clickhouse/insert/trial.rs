//! Tries rows on copies of a table and its views that keep nothing.

use std::collections::BTreeMap;

use super::{InputQuery, Inserter};
use crate::block::Body;
use crate::clickhouse::catalog::{Catalog, DescribedColumn, InsertGraph, Node};
use crate::clickhouse::client::{Error, Request, code, settings};
use crate::clickhouse::ddl::Ddl;
use crate::schema::TableName;
use crate::sql::{self, comma_separated, is_table_named, quote_name, quote_table};

const STEP: &str = "rehearse";
const PREFIX: &str = "penstock_rehearsal_";
/// What the server shows in place of a secret, such as the key that a view gives to `decrypt`.
const HIDDEN: &str = "'[HIDDEN]'";
/// Copies that are older were left by a command that was killed.
const ABANDONED_AFTER_SECONDS: u64 = 3600;

pub struct TrialInsert<'a> {
    pub(in crate::clickhouse) catalog: &'a Catalog,
}

impl TrialInsert<'_> {
    /// Gives the server's words if the table or one of its views would refuse these rows.
    pub async fn run(&self, body: &Body) -> Result<Option<String>, Error> {
        let input = Inserter { catalog: self.catalog }.fitted_input(body, false).await?;
        let graph = self.catalog.graph(STEP, &body.table.name).await?;
        let on_cluster = self.catalog.clusters.ddl_scope().await?.clause();
        let now = graph.root().described().server_time;
        let run = format!("{PREFIX}{now:08x}_{:08x}_", fastrand::u32(..));
        let name = &|index: usize| self.catalog.own_table(&format!("{run}{index:03}"));
        let tables =
            TrialTables { graph: &graph, queries: self.view_queries(&graph).await?, on_cluster: &on_cluster, name };
        let outcome = self.try_on(&tables, &input, body).await;
        let abandoned = format!("{PREFIX}{:08x}", now.saturating_sub(ABANDONED_AFTER_SECONDS));
        for table in self.catalog.own_tables(None).await?.iter().rev() {
            if table.name.starts_with(&run) || (table.name.starts_with(PREFIX) && table.name < abandoned) {
                let table = quote_table(&self.catalog.own_table(&table.name));
                Ddl { catalog: self.catalog }.run(format!("DROP TABLE IF EXISTS {table}{on_cluster}")).await?;
            }
        }
        outcome
    }

    /// By node. A view with a secret that the user may not see cannot be copied, and is left out.
    async fn view_queries(&self, graph: &InsertGraph) -> Result<BTreeMap<usize, String>, Error> {
        let mut queries = BTreeMap::new();
        for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.is_view()) {
            let mut shown = vec![(0_u32, node.described().as_select.clone())];
            if shown[0].1.contains(HIDDEN) {
                let select = format!("SELECT as_select FROM system.tables WHERE {}", is_table_named(&node.table));
                let request = Request::new(STEP, node.location.select(&select));
                shown = self.catalog.client.arrays(request.set("format_display_secrets_in_show_and_select", 1)).await?;
            }
            queries.extend(shown.pop().filter(|(_, query)| !query.contains(HIDDEN)).map(|(_, query)| (index, query)));
        }
        Ok(queries)
    }

    async fn try_on(&self, tables: &TrialTables<'_>, input: &InputQuery, body: &Body) -> Result<Option<String>, Error> {
        for statement in tables.statements() {
            Ddl { catalog: self.catalog }.run(statement).await?;
        }
        let send = async |condition: Option<&str>| {
            let sql = input.insert_into(&(tables.name)(0), condition);
            let request = Inserter { catalog: self.catalog }.request(STEP, sql, input);
            self.catalog.client.upload(request.set_all(settings::KEEP_ALL), &body.bytes).await
        };
        let Err(error) = send(None).await else { return Ok(None) };
        match error.exception() {
            Some((code, _)) if code::ROWS.contains(&code) => {}
            // The rows are to blame only if the insert works without them, and then fails with them again.
            Some((code, message)) if may_come_from_rows(code, message) => {
                send(Some("NOT materialize(1)")).await?;
                match send(None).await {
                    Err(again) if again.code() == Some(code) => {}
                    outcome => return outcome.map(|()| None),
                }
            }
            _ => return Err(error),
        }
        Ok(Some(tables.in_real_names(error.to_string())))
    }
}

fn may_come_from_rows(code: u32, message: &str) -> bool {
    [code::TIMEOUT_EXCEEDED, code::MEMORY_LIMIT_EXCEEDED].contains(&code)
        || !(code::is_transient(code, message) || code::blames_the_set_up(code, message))
}

/// Each node has a copy with its number: a `Null` table or a view.
struct TrialTables<'a> {
    graph: &'a InsertGraph,
    queries: BTreeMap<usize, String>,
    on_cluster: &'a str,
    name: &'a (dyn Fn(usize) -> TableName + Sync),
}

impl TrialTables<'_> {
    fn statements(&self) -> Vec<String> {
        let (nodes, on_cluster) = (&self.graph.nodes, self.on_cluster);
        let copy = |index: usize| quote_table(&(self.name)(index));
        let is_view = |index: usize| nodes[index].is_view();
        let mut statements = Vec::new();
        for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| !is_view(index)) {
            statements.push(format!("CREATE TABLE {}{on_cluster} ({}) ENGINE = Null", copy(index), elements(node)));
        }
        for (index, node) in nodes.iter().enumerate() {
            let Some(parent) = node.parent else { continue };
            let (view, select) = if is_view(index) {
                continue;
            } else if let (true, Some(source)) = (is_view(parent), nodes[parent].parent) {
                // A view that reads from a view reads what that one's target is given.
                let is_target = |other: &usize| nodes[*other].parent == Some(source) && !is_view(*other);
                let read = if is_view(source) { (0..nodes.len()).find(is_target).unwrap_or(source) } else { source };
                let Some(query) = self.queries.get(&parent) else { continue };
                (copy(parent), redirected(query, &nodes[source].table, &copy(read)))
            } else {
                debug_assert!(nodes[parent].sharding().is_some(), "no other table feeds one without a view");
                (copy(nodes.len() + index), format!("SELECT * FROM {}", copy(parent)))
            };
            statements.push(format!("CREATE MATERIALIZED VIEW {view}{on_cluster} TO {} AS {select}", copy(index)));
        }
        statements
    }

    fn in_real_names(&self, message: String) -> String {
        let nodes = self.graph.nodes.iter().enumerate();
        nodes.fold(message, |message, (index, node)| {
            message.replace(&(self.name)(index).to_string(), &node.table.to_string())
        })
    }
}

/// The columns and constraints, and one more that works out the keys and indexes.
fn elements(node: &Node) -> String {
    let described = node.described();
    let column = |DescribedColumn { name, type_name, default_kind, default }: &DescribedColumn| {
        format!("{} {type_name} {default_kind} {default}", quote_name(name))
    };
    let mut elements: Vec<_> = described.column_list.iter().map(column).collect();
    let mut computed = vec![described.partition_key.as_str(), &described.sorting_key];
    let create = &described.create_table_query;
    for item in sql::items(sql::first_bracketed(&sql::tokens(create))) {
        if item[0].is("CONSTRAINT") {
            elements.push(sql::source(create, item).to_owned());
        } else if item[0].is("INDEX") {
            let end = item.iter().rposition(|token| token.is("TYPE")).unwrap_or(0);
            computed.push(sql::source(create, item.get(2..end).unwrap_or_default()));
        }
    }
    computed.retain(|expression| !expression.is_empty());
    if !computed.is_empty() {
        elements.push(format!("CONSTRAINT keys_and_indexes CHECK byteSize({}) >= 0", comma_separated(computed)));
    }
    comma_separated(elements)
}

/// The view's query, reading from the copy under the name of the original.
fn redirected(select: &str, source: &TableName, copy: &str) -> String {
    let (tokens, mut replacements, mut next) = (sql::tokens(select), Vec::new(), 0);
    for (index, token) in tokens.iter().enumerate() {
        if sql::table_name(&tokens[index..]).as_ref() != Some(source) || index < next {
            continue;
        }
        let is_table = index > 0 && tokens[index - 1].is_any(&["FROM", "JOIN"]);
        let next_is = |text: &str| tokens.get(index + 3).is_some_and(|next| next.is(text));
        let replacement = match is_table {
            true if next_is("AS") => copy.to_owned(),
            true => format!("{copy} AS {}", quote_name(&source.name)),
            false if next_is(".") => quote_name(&source.name),
            false => continue,
        };
        replacements.push((token.span.start..tokens[index + 2].span.end, replacement));
        next = index + 3;
    }
    sql::replace(select, replacements)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_reads_the_copy_under_its_old_name() {
        let source = TableName { database: "d".into(), name: "t".into() };
        let redirect = |select| redirected(select, &source, "c");
        assert_eq!(redirect("SELECT d.t.x, 'd.t' FROM d.t JOIN d.u"), "SELECT `t`.x, 'd.t' FROM c AS `t` JOIN d.u");
        assert_eq!(redirect("SELECT s.x FROM d.`t` AS s"), "SELECT s.x FROM c AS s");
    }
}
