//! Finds the views and defaults that read a table which the same insert writes. In a replay they would see the rows
//! of the first sending.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::finding::{Finding, never_replayed};
use super::stability;
use crate::clickhouse::catalog::{Description, InsertGraph, Node};
use crate::clickhouse::client::{Client, Error};
use crate::schema::TableName;
use crate::sql::{self, Kind, Token, quote_text};

const MAX_LOOKUPS: usize = 64;
/// Their rows are their own, or another system's. So are those of the MergeTree, Log and System families.
const SEPARATE_ENGINES: &str = "Memory Join Set Null File EmbeddedRocksDB KeeperMap GenerateRandom Redis MySQL \
    PostgreSQL MaterializedPostgreSQL MongoDB SQLite ODBC JDBC URL S3 COSN OSS GCS AzureBlobStorage HDFS Hudi \
    DeltaLake Iceberg IcebergS3 IcebergAzure";
/// Any table that `view` and `dictionary` read is found among their arguments.
const SEPARATE_TABLE_FUNCTIONS: &str = "numbers numbers_mt zeros generate_series generateseries values format null \
    view dictionary file url s3 gcs azureblobstorage hdfs mysql postgresql mongodb redis sqlite odbc jdbc";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    Table(TableName),
    /// The tables of a `Merge` table.
    Matching {
        database: String,
        pattern: String,
    },
    /// What cannot be followed to its tables.
    Unknown(String),
}

pub async fn find(client: &Client, step: &str, graph: &InsertGraph) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for node in &graph.nodes {
        let (source, database) = (graph.parent(node), &node.table.database);
        let (reader, reads): (_, Vec<_>) = if node.is_view() {
            let block = source.map(|source| &source.table);
            ("the view", node.copies.iter().flat_map(|view| reads(&view.as_select, database, block)).collect())
        } else {
            let defaults = stability::defaults(node, source);
            ("a default of", defaults.flat_map(|(_, default)| reads(default, database, None)).collect())
        };
        if let Some(read) = own_rows_among(client, step, graph, node, reads).await? {
            let problem =
                format!("{reader} {} reads {read}, so a replay could see the rows of the first sending", node.table);
            let remedy = "read only tables that this insert does not fill; a ReplacingMergeTree drops repeated rows";
            findings.push(never_replayed(&problem, remedy));
        }
    }
    Ok(findings)
}

/// Follows plain views, dictionaries and the like, and describes the first read that can reach the insert's rows.
async fn own_rows_among(
    client: &Client,
    step: &str,
    graph: &InsertGraph,
    reader: &Node,
    mut waiting: Vec<Read>,
) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Found {
        database: String,
        name: String,
        uuid: String,
        engine: String,
        engine_full: String,
        create_table_query: String,
        as_select: String,
    }

    let mut seen = BTreeSet::new();
    while let Some(read) = waiting.pop() {
        if !seen.insert(read.clone()) {
            continue;
        }
        let (database, condition) = match &read {
            Read::Table(table) if graph.stores().any(|store| store.table == *table) => {
                if is_only_target(graph, reader, table) {
                    continue;
                }
                return Ok(Some(format!("{table}, which the same insert fills")));
            }
            Read::Unknown(what) => return Ok(Some(format!("{what}, whose tables are not known"))),
            _ if seen.len() > MAX_LOOKUPS => return Ok(Some(format!("over {MAX_LOOKUPS} tables"))),
            Read::Table(table) => (&table.database, format!("name = {}", quote_text(&table.name))),
            Read::Matching { database, pattern } => (database, format!("match(name, {})", quote_text(pattern))),
        };
        let select = format!(
            "SELECT database, name, uuid, engine, engine_full, create_table_query, as_select FROM system.tables \
             WHERE database = {} AND {condition}",
            quote_text(database)
        );
        let request = reader.location.request(step, &select);
        for found in client.rows(request).await? {
            let Found { database, name, uuid, engine, engine_full, create_table_query, as_select } = found;
            let table = TableName { database, name };
            let described =
                Description { uuid, engine, engine_full, create_table_query, as_select, ..Default::default() };
            waiting.extend(reads_behind(&table, &described));
            waiting.extend(graph.stores().any(|store| store.table == table).then_some(Read::Table(table)));
        }
    }
    Ok(None)
}

/// Whether all that the reader gives goes into one part of this table. If that part landed, a replay's is dropped, and
/// if not, there is nothing to see.
fn is_only_target(graph: &InsertGraph, reader: &Node, table: &TableName) -> bool {
    let is_below =
        |node: &&Node| std::iter::once(*node).chain(graph.ancestors(node)).any(|it| std::ptr::eq(it, reader));
    let below: Vec<_> = graph.stores().filter(is_below).collect();
    matches!(below[..], [only] if only.table == *table
        && graph.paths_to(only).count() == 1
        && only.shards().count() == 1
        && only.copies.iter().all(|copy| ["", "tuple()"].contains(&copy.partition_key.as_str())))
}

fn reads_behind(table: &TableName, described: &Description) -> Vec<Read> {
    let (engine, text) = (described.engine.as_str(), |index| described.engine_text(index));
    let named = |first: usize| {
        let database = text(first).filter(|database| !database.is_empty())?;
        Some(vec![Read::Table(TableName { database, name: text(first + 1)? })])
    };
    let is_separate = described.is_merge_tree() || engine.ends_with("Log") || engine.starts_with("System");
    let reads = match engine {
        _ if is_separate || SEPARATE_ENGINES.split(' ').any(|it| it == engine.trim_start_matches("Shared")) => {
            Some(Vec::new())
        }
        "View" => Some(reads(&described.as_select, &table.database, None)),
        "MaterializedView" => Some(Vec::from_iter(described.view_target(table).map(Read::Table))),
        "Distributed" => named(1),
        "Buffer" | "Alias" => named(0),
        "Merge" => text(0).zip(text(1)).map(|(database, pattern)| vec![Read::Matching { database, pattern }]),
        "Dictionary" => match described.engine_arguments().first() {
            Some(dictionary) => named_by(dictionary, &table.database).map(|name| vec![Read::Table(name)]),
            None => dictionary_source(&described.create_table_query, &table.database),
        },
        _ => None,
    };
    reads.unwrap_or_else(|| vec![Read::Unknown(table.to_string())])
}

fn dictionary_source(definition: &str, own_database: &str) -> Option<Vec<Read>> {
    let tokens = sql::tokens(definition);
    let source = tokens.iter().position(|token| token.is("SOURCE") && token.depth == 0)?;
    let (kind, rest) = sql::bracketed(&tokens[source + 1..]).split_first()?;
    if !kind.is("CLICKHOUSE") {
        return Some(Vec::new());
    }
    let value = |key: &str| sql::bracketed(rest).windows(2).find(|pair| pair[0].is(key)).map(|pair| &pair[1].text);
    value("TABLE").or(value("QUERY"))?;
    let databases = value("DB").map_or(vec![own_database, "default"], |database| vec![database]);
    let of_database = |database: &str| {
        let table = value("TABLE").map(|name| Read::Table(TableName { database: database.into(), name: name.clone() }));
        let queries = ["QUERY", "WHERE"].into_iter().filter_map(value);
        Vec::from_iter(queries.flat_map(|query| reads(query, database, None)).chain(table))
    };
    Some(databases.into_iter().flat_map(of_database).collect())
}

/// All that a query or expression may read. After `FROM`, a view's source stands for the `block` that is inserted.
///
/// A dictionary's query is as its author wrote it, so keywords may be in any case.
fn reads(text: &str, database: &str, block: Option<&TableName>) -> Vec<Read> {
    let (tokens, mut reads) = (sql::tokens(text), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let (before, rest) = (&tokens[..index], &tokens[index + 1..]);
        let lower = token.text.to_ascii_lowercase();
        if let Some(set) = sql::named_set(&tokens[index..]) {
            reads.extend(named_by(set, database).map(Read::Table));
        } else if sql::is_call(&tokens[index..]) && (lower.starts_with("dict") || lower.starts_with("joinget")) {
            let name = sql::items(sql::bracketed(rest)).next().and_then(|name| named_by(name, database));
            reads.push(name.map_or_else(|| Read::Unknown(format!("{}()", token.text)), Read::Table));
        } else if let Some(first) = rest.first().filter(|_| is_before_table(before, token)) {
            let table = sql::table_name(rest).or_else(|| named_by(&rest[..1], database));
            if sql::is_call(rest) {
                let is_separate = SEPARATE_TABLE_FUNCTIONS.split(' ').any(|it| first.text.eq_ignore_ascii_case(it));
                reads.extend((!is_separate).then(|| Read::Unknown(format!("{}()", first.text))));
            } else if !(token.is("FROM") && table.as_ref() == block) {
                reads.extend(table.map(Read::Table));
            }
        }
    }
    reads
}

fn is_before_table(before: &[Token], token: &Token) -> bool {
    const CLAUSES: &[&str] = &["SELECT", "FROM", "JOIN", "WHERE", "BY", "WITH", "SETTINGS", "WINDOW", "LIMIT"];
    if token.is(",") {
        let mut clause = before.iter().enumerate().rev().take_while(|(_, it)| it.depth >= token.depth);
        let start = clause.find(|(_, it)| it.depth == token.depth && it.is_word(CLAUSES));
        return start.is_some_and(|(index, start)| is_before_table(&before[..index], start));
    }
    token.is_word(&["FROM", "JOIN"]) && !before.last().is_some_and(|last| last.is_word(&["ARRAY", "DISTINCT"]))
}

/// The table in `name`, `database.name`, or a string with either.
fn named_by(tokens: &[Token], database: &str) -> Option<TableName> {
    let (database, name) = match tokens {
        [text] if text.kind == Kind::Text => text.text.split_once('.').unwrap_or((database, &text.text)),
        [only] => (database, only.name()?),
        _ => return sql::table_name(tokens).filter(|_| tokens.len() == 3),
    };
    let unquoted = |name: &str| name.trim_matches(['`', '"']).to_owned();
    Some(TableName { database: unquoted(database), name: unquoted(name) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_read_a_table_is_found() {
        let block = TableName { database: "d".into(), name: "t".into() };
        for (text, expected) in [
            ("SELECT s.a, s.b FROM d.t AS s ARRAY JOIN s.c, s.e WHERE a IN (1, 2) GROUP BY s.a, s.b", ""),
            ("SELECT (SELECT max(a) FROM d.t) FROM d.t, numbers(2) WHERE a IS DISTINCT FROM b", ""),
            ("SELECT a FROM d.t INNER JOIN d.t AS u USING (a), e.`v w`", "d.t e.v w"),
            ("SELECT a FROM d.t WHERE (a NOT IN (SELECT a FROM d.u)) AND (a IN (d.v)) AND nullIn(a, w)", "d.u d.v d.w"),
            ("dictGet(e.u, 'a', 1) + dictHas('v', 1) + joinGet('e.w', 'a', 1)", "e.u d.v e.w"),
            ("select a from u join e.v using a where a in w", "d.u e.v d.w"),
            ("SELECT dictGet(concat('a', 'b'), 'a', 1) FROM d.t, merge('d', '.')", "dictGet() merge()"),
        ] {
            let name = |read| match read {
                Read::Table(table) => table.to_string(),
                Read::Unknown(what) | Read::Matching { pattern: what, .. } => what,
            };
            assert_eq!(
                Vec::from_iter(reads(text, "d", Some(&block)).into_iter().map(name)).join(" "),
                expected,
                "{text}"
            );
        }
    }
}
