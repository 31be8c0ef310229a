//! Counts a table's rows by the records that they came from, and says where that shows nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::TableHistory;
use crate::block::{Block, Body, Recipe};
use crate::clickhouse::catalog::{Catalog, InsertGraph, Node, RequiredReplicas, Role, record_expressions};
use crate::clickhouse::client::{Error, Request};
use crate::clickhouse::insert::fill;
use crate::clickhouse::safety::ViewQuery;
use crate::clickhouse::state::{Blobs, Ledger};
use crate::commit::{PartitionId, Proof, Range, Records};
use crate::schema::Table;
use crate::sql::{self, quote_table, quote_text};

pub const TIME_LIMIT: Duration = Duration::from_secs(300);

pub const STEP: &str = "prove";

/// Rows that were deleted or changed in passing did land.
const AS_INSERTED: &[(&str, &str)] = &[
    ("apply_deleted_mask", "0"),
    ("apply_patch_parts", "0"),
    ("apply_mutations_on_fly", "0"),
    ("distributed_group_by_no_merge", "0"),
    ("optimize_skip_unused_shards", "0"),
    ("optimize_use_projections", "0"),
];

/// The offsets of the records that have rows in a body, each with its number of rows.
pub type Expected = BTreeMap<PartitionId, Vec<(i64, u32)>>;

/// How many rows each record has.
pub type Found = BTreeMap<PartitionId, BTreeMap<i64, u64>>;

/// One body of a pending block, as its host has built it.
pub struct PendingBody<'a> {
    pub pipeline: &'a str,
    pub ledger: &'a Ledger,
    /// All of the recipe's, and the one that it is for.
    pub tables: &'a [Table],
    pub table: &'a Table,
    pub block: &'a Block,
    /// Absent if it has no rows any more.
    pub body: Option<&'a Body>,
    pub expected: &'a Expected,
}

/// For the tables that an insert into `table` reaches, and the records of these ranges.
#[derive(Clone, Copy)]
pub struct RowCounter<'a> {
    pub catalog: &'a Catalog,
    pub blobs: &'a Blobs,
    pub graph: &'a InsertGraph,
    pub table: &'a Table,
    pub ranges: &'a [Range],
}

impl RowCounter<'_> {
    pub fn is_dead_letters(&self) -> bool {
        self.table.name == self.catalog.dead_letters()
    }

    /// The columns that name a row's record: its topic, if there is one, then its partition and offset.
    pub fn record_columns(&self) -> &'static [&'static str] {
        if self.is_dead_letters() {
            &["token", "topic", "partition", "offset"]
        } else if self.fills("_topic") {
            &["_topic", "_partition", "_offset"]
        } else {
            &["_partition", "_offset"]
        }
    }

    pub fn fills(&self, column: &str) -> bool {
        self.table.column(column).is_some()
    }

    pub fn has_offsets(&self) -> bool {
        self.is_dead_letters() || (self.fills("_partition") && self.fills("_offset"))
    }

    /// Why none of the tables can be counted.
    pub async fn obstacle(&self, ledger: &Ledger) -> Result<Option<String>, Error> {
        let table = &self.table.name;
        if let Some(node) = self.graph.nodes.iter().find(|node| matches!(node.role, Role::Unsupported)) {
            return Ok(Some(format!("the rows of {} cannot be counted", node.table)));
        }
        if self.is_dead_letters() {
            return Ok(None);
        }
        if !self.has_offsets() {
            return Ok(Some(format!("{table} has no `_partition` and `_offset` columns to count by")));
        }
        let topics: BTreeSet<_> = self.ranges.iter().map(|range| &range.partition.topic).collect();
        if topics.len() > 1 && !self.fills("_topic") {
            return Ok(Some(format!("several topics feed {table}, which has no `_topic` column")));
        }
        self.other_writer(ledger, &topics).await
    }

    /// Looks for another topic or pipeline whose rows could be taken for this block's.
    async fn other_writer(&self, ledger: &Ledger, topics: &BTreeSet<&String>) -> Result<Option<String>, Error> {
        let (mut recipes, mut roots) = (BTreeSet::new(), BTreeSet::new());
        for loaded in ledger.loaded_topics().await? {
            let is_told_apart = if topics.contains(&loaded.topic) { loaded.is_own } else { self.fills("_topic") };
            if is_told_apart || !recipes.insert(loaded.recipe.clone()) {
                continue;
            }
            let recipe = self.blobs.get(&loaded.recipe).await?.and_then(|bytes| Recipe::from_bytes(&bytes).ok());
            let Some(recipe) = recipe else {
                return Ok(Some(format!("the recipe that loads the topic {} cannot be read", loaded.topic)));
            };
            for root in recipe.tables.into_iter().map(|table| table.name).filter(|root| roots.insert(root.clone())) {
                let theirs = match self.catalog.graph(STEP, &root).await {
                    Err(Error::NoSuchTable(gone)) if gone == root => continue,
                    graph => graph?,
                };
                if let Some(node) =
                    self.graph.stores().find(|ours| theirs.stores().any(|node| node.table == ours.table))
                {
                    let (pipeline, topic, table) = (&recipe.pipeline, &loaded.topic, &node.table);
                    return Ok(Some(format!(
                        "the pipeline `{pipeline}` also fills {table} from {topic}, with rows that look alike"
                    )));
                }
            }
        }
        Ok(None)
    }

    /// `None` if the table gets each row of the block once, and keeps its offsets.
    pub fn why_uncountable(&self, node: &Node) -> Option<String> {
        let (table, columns) = (&node.table, self.record_columns());
        if self.graph.paths_to(node).count() > 1 {
            return Some(format!("several views fill {table}"));
        }
        for step in std::iter::once(node).chain(self.graph.ancestors(node)) {
            let keeps = |column: &&str| {
                let root = self.graph.root().described().column(column).map(|column| &column.type_name);
                step.copies.iter().all(|copy| {
                    copy.column(column).is_some_and(|found| {
                        Some(&found.type_name) == root && matches!(found.default_kind.as_str(), "" | "DEFAULT")
                    })
                })
            };
            if !columns.iter().all(keeps) {
                return Some(format!("{} does not keep the columns {}", step.table, columns.join(", ")));
            }
            if let (Role::View, Some(source)) = (&step.role, self.graph.parent(step))
                && !ViewQuery::of_copies(step, source).all(|query| query.passes_on(columns))
            {
                return Some(format!("the view {} does not pass each row on as it is", step.table));
            }
        }
        let keeps_rows_whole =
            matches!(node.described().merging(), "" | "Replacing" | "Collapsing" | "VersionedCollapsing");
        (!keeps_rows_whole && !self.sorts_by_record(node))
            .then(|| format!("{table} merges the rows of different records"))
    }

    fn sorts_by_record(&self, node: &Node) -> bool {
        node.copies.iter().all(|copy| {
            let key = sql::tokens(&copy.sorting_key);
            let has =
                |column: &&str| sql::items(&key).any(|item| matches!(item, [only] if only.name() == Some(column)));
            self.record_columns().iter().all(has)
        })
    }

    pub fn engine_removes_rows(&self, node: &Node) -> bool {
        let described = node.described();
        let arguments = described.engine_arguments();
        let own_arguments = arguments.iter().filter(|argument| argument[0].kind != sql::Kind::Text).count();
        // A second argument names the column that marks rows as deleted.
        let keeps_each_record = described.merging() == "Replacing" && own_arguments < 2 && self.sorts_by_record(node);
        !described.merging().is_empty() && !keeps_each_record
    }

    pub fn why_not_repairable(&self, node: &Node) -> Option<String> {
        let rolls_up = node.copies.iter().any(|copy| copy.ttl_changes_rows(self.record_columns()));
        self.why_uncountable(node)
            .or_else(|| self.engine_removes_rows(node).then(|| format!("the engine of {} removes rows", node.table)))
            .or_else(|| rolls_up.then(|| format!("the TTL of {} changes rows", node.table)))
    }

    pub fn history<'a>(&'a self, node: &'a Node, since: u64) -> TableHistory<'a> {
        TableHistory { catalog: self.catalog, step: STEP, graph: self.graph, node, since }
    }

    /// From what each store lacks, in the order of the graph. `None` is for one that must be left as it is.
    pub fn agree_or_fill(&self, missing: &[(&Node, Option<Records>)]) -> Proof {
        let lacking = missing.iter().find_map(|(node, it)| Some((node, it.as_ref().filter(|it| !it.is_empty())?)));
        let Some((node, records)) = lacking else { return Proof::Landed };
        let differing = missing.iter().find(|(_, others)| others.as_ref() != Some(records));
        let Some((other, _)) = differing else { return Proof::Missing(records.clone()) };
        let is_counted = |source: &Node| missing.iter().any(|(it, found)| it.table == source.table && found.is_some());
        let has_rows_to_give = self.graph.view_above(node).is_none_or(|(_, source)| is_counted(source));
        if has_rows_to_give && fill::can_skip_views_of(self.graph, node) {
            Proof::MissingFrom(node.table.to_string(), records.clone())
        } else {
            Proof::None(format!("{} and {} do not have the same records of the block", node.table, other.table))
        }
    }

    /// Of the rows that meet the condition `scope`, up to `overshoot` offsets past each range.
    pub async fn find(&self, node: &Node, scope: &str, overshoot: i64) -> Result<Found, Error> {
        let only_topic = self.ranges.first().map_or("", |range| &range.partition.topic);
        let (topic, partition, offset) = record_expressions(self.table, self.is_dead_letters(), only_topic);
        let in_range = self.ranges.iter().map(|range| {
            let PartitionId { topic: name, partition: number } = &range.partition;
            let (name, start, end) = (quote_text(name), range.start, range.end.saturating_add(overshoot));
            format!("({topic} = {name} AND {partition} = {number} AND {offset} >= {start} AND {offset} < {end})")
        });
        let (table, in_range) = (quote_table(&node.table), Vec::from_iter(in_range).join(" OR "));
        let select = |is_chosen: &str| {
            format!(
                "SELECT of_topic, of_partition, groupArray(of_offset) AS offsets, groupArray(of_rows) AS counts FROM (\
                 SELECT toString({topic}) AS of_topic, toInt32({partition}) AS of_partition, toInt64({offset}) AS of_offset, \
                 count() AS of_rows FROM {table} WHERE {is_chosen} AND {scope} AND ({in_range}) \
                 GROUP BY of_topic, of_partition, of_offset) GROUP BY of_topic, of_partition"
            )
        };
        let as_inserted = |request: Request| request.set_all(AS_INSERTED).time_limit(TIME_LIMIT);
        let groups: Vec<(String, i32, Vec<i64>, Vec<u64>)> =
            self.catalog.replicas().read_caught_up(STEP, node, RequiredReplicas::Two, select, as_inserted).await?;
        let mut found = Found::new();
        for (topic, partition, offsets, counts) in groups {
            let rows = found.entry(PartitionId { topic, partition }).or_default();
            offsets.into_iter().zip(counts).for_each(|(offset, count)| *rows.entry(offset).or_default() += count);
        }
        Ok(found)
    }
}

/// An error that waiting will not fix is a reason why there is no proof.
pub fn or_reason<T>(outcome: Result<T, Error>) -> Result<Result<T, String>, Error> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.is_outage() || error.is_unsent() => Err(error),
        Err(error) => Ok(Err(format!("the rows cannot be counted ({error})"))),
    }
}

/// The records that have no row. The error is the first whose count does not `fit`, with that and the expected one.
pub fn absent_records(
    expected: &Expected,
    found: &Found,
    fits: fn(u64, u64) -> bool,
) -> Result<Records, (String, u64, u32)> {
    let mut missing = Records::new();
    for (id, records) in expected {
        for &(offset, wanted) in records {
            match found.get(id).and_then(|offsets| offsets.get(&offset)) {
                None => missing.entry(id.clone()).or_default().push(offset),
                Some(&count) if fits(count, wanted.into()) => {}
                Some(&count) => return Err((format!("{id} offset {offset}"), count, wanted)),
            }
        }
    }
    Ok(missing)
}
