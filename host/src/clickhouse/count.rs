//! Proof by counting the rows that carry a block's offsets.
//!
//! Each table that keeps rows says which records it has. There is proof only if all can say, and all say the same.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::baseline::same_layout;
use super::client::Request;
use super::describe::{Place, Replication};
use super::error::code;
use super::flow::{Flow, Node, Role};
use super::proof::STEP;
use super::sql::{self, is_table, quote_table};
use super::view_query::ViewQuery;
use super::{Error, Ledger, Server};
use crate::block::{Body, Recipe, quote_name, quote_text};
use crate::commit::{Baseline, PartitionId, Proof, ProofOrder, Records};
use crate::schema::Table;

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Rows that were deleted or changed in passing did land.
const AS_INSERTED: &[(&str, &str)] = &[
    ("apply_deleted_mask", "0"),
    ("apply_patch_parts", "0"),
    ("apply_mutations_on_fly", "0"),
    ("distributed_group_by_no_merge", "0"),
    ("optimize_skip_unused_shards", "0"),
    ("optimize_use_projections", "0"),
];

pub(super) struct Census<'a> {
    pub server: &'a Server,
    pub flow: &'a Flow,
    pub order: &'a ProofOrder,
    pub table: &'a Table,
    pub body: Option<&'a Body>,
    pub expected: &'a BTreeMap<PartitionId, Vec<(i64, u32)>>,
}

/// The records that a table lacks, or why that cannot be known.
type Verdict = Result<Records, String>;

/// How many rows each record has.
type Found = BTreeMap<PartitionId, BTreeMap<i64, u64>>;

impl Census<'_> {
    pub async fn take(&self) -> Result<Proof, Error> {
        if let Some(why) = self.obstacle().await? {
            return Ok(Proof::None(why));
        }
        let now = self.flow.baseline(&[]);
        let (mut agreed, mut is_counted) = (None::<(&Node, Records)>, false);
        for node in self.flow.stores() {
            let verdict = match self.why_uncountable(node) {
                None => {
                    is_counted = true;
                    self.count(node, &now).await?
                }
                Some(_) if node.parent.is_some() && self.is_untouched(node, &now) => Ok(self.all_records()),
                Some(why) => Err(why),
            };
            match (verdict, &agreed) {
                (Err(why), _) => return Ok(Proof::None(why)),
                (Ok(missing), Some((first, agreed))) if missing != *agreed => {
                    let (first, second) = (&first.table, &node.table);
                    return Ok(Proof::None(format!("{first} and {second} do not have the same records of the block")));
                }
                (Ok(missing), _) => agreed = Some((node, missing)),
            }
        }
        Ok(match agreed {
            Some((_, missing)) if is_counted && missing.is_empty() => Proof::Landed,
            Some((_, missing)) if is_counted => Proof::Missing(missing),
            _ => Proof::None(format!("no table that {} fills has rows that can be counted", self.table.name)),
        })
    }

    fn is_dead_letters(&self) -> bool {
        self.table.name == self.server.dead_letters()
    }

    /// The columns that name a row's record: its topic, if there is one, then its partition and offset.
    fn record_columns(&self) -> &'static [&'static str] {
        if self.is_dead_letters() {
            &["token", "topic", "partition", "offset"]
        } else if self.fills("_topic") {
            &["_topic", "_partition", "_offset"]
        } else {
            &["_partition", "_offset"]
        }
    }

    fn fills(&self, column: &str) -> bool {
        self.table.columns.iter().any(|filled| filled.name == column)
    }

    fn all_records(&self) -> Records {
        let offsets = |(id, rows): (&PartitionId, &Vec<(i64, u32)>)| {
            (id.clone(), rows.iter().map(|&(offset, _)| offset).collect())
        };
        self.expected.iter().filter(|(_, rows)| !rows.is_empty()).map(offsets).collect()
    }

    async fn obstacle(&self) -> Result<Option<String>, Error> {
        let table = &self.table.name;
        if let Some(node) = self.flow.nodes.iter().find(|node| matches!(node.role, Role::Unsupported)) {
            return Ok(Some(format!("the rows of {} cannot be counted", node.table)));
        }
        if self.order.counts_are_void.is_some() || self.is_dead_letters() {
            return Ok(self.order.counts_are_void.clone());
        }
        if !(self.fills("_partition") && self.fills("_offset")) {
            return Ok(Some(format!("{table} has no `_partition` and `_offset` columns to count by")));
        }
        let topics: BTreeSet<_> = self.order.ranges.iter().map(|range| &range.partition.topic).collect();
        if topics.len() > 1 && !self.fills("_topic") {
            return Ok(Some(format!("several topics feed {table}, which has no `_topic` column")));
        }
        self.rival(&topics).await
    }

    /// Looks for another topic or pipeline whose rows could be taken for this block's.
    async fn rival(&self, topics: &BTreeSet<&String>) -> Result<Option<String>, Error> {
        let ledger = Ledger::new(self.server.client.clone(), &self.server.own_table(super::own_tables::LEDGER), "", "");
        let (mut recipes, mut roots) = (BTreeSet::new(), BTreeSet::new());
        for feeder in ledger.feeders(&self.order.token).await? {
            let is_told_apart = if topics.contains(&feeder.topic) { feeder.has_block } else { self.fills("_topic") };
            if is_told_apart || !recipes.insert(feeder.recipe.clone()) {
                continue;
            }
            let recipe = self.server.get_blob(&feeder.recipe).await?.and_then(|bytes| Recipe::from_bytes(&bytes).ok());
            let Some(recipe) = recipe else {
                return Ok(Some(format!("the recipe that loads the topic {} cannot be read", feeder.topic)));
            };
            for root in recipe.tables.into_iter().map(|table| table.name).filter(|root| roots.insert(root.clone())) {
                let theirs = match self.server.flow(STEP, &root).await {
                    Err(Error::NoSuchTable(gone)) if gone == root => continue,
                    flow => flow?,
                };
                if let Some(node) = self.flow.stores().find(|ours| theirs.stores().any(|node| node.table == ours.table))
                {
                    let (pipeline, topic, table) = (&recipe.pipeline, &feeder.topic, &node.table);
                    return Ok(Some(format!(
                        "the pipeline `{pipeline}` also fills {table} from {topic}, with rows that look alike"
                    )));
                }
            }
        }
        Ok(None)
    }

    /// `None` if the table gets each row of the block once, and keeps its offsets.
    fn why_uncountable(&self, node: &Node) -> Option<String> {
        let (table, columns) = (&node.table, self.record_columns());
        if self.flow.arrivals(node).count() > 1 {
            return Some(format!("several views fill {table}"));
        }
        for step in std::iter::once(node).chain(self.flow.ancestors(node)) {
            let keeps = |column: &&str| {
                let root = self.flow.root().described().column(column).map(|column| &column.type_name);
                step.copies.iter().all(|copy| {
                    copy.column(column).is_some_and(|found| {
                        Some(&found.type_name) == root && matches!(found.default_kind.as_str(), "" | "DEFAULT")
                    })
                })
            };
            if !columns.iter().all(keeps) {
                return Some(format!("{} does not keep the columns {}", step.table, columns.join(", ")));
            }
            if let (Role::View, Some(source)) = (&step.role, self.flow.parent(step))
                && !step
                    .copies
                    .iter()
                    .all(|view| ViewQuery::new(view, &source.table.name, source.described()).passes_on(columns))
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

    /// Whether no writer has added a part since before the block was first sent.
    fn is_untouched(&self, node: &Node, now: &Baseline) -> bool {
        let written = |baseline: &Baseline, name: &str| {
            baseline.stores.iter().find(|store| store.name == name).map(|store| store.parts_written)
        };
        // The log of a replicated table reads as 0 both when it is empty and with its first entry.
        let least = u64::from(node.described().is_replicated());
        let is_same = |name: String| {
            written(&self.order.then, &name).is_some_and(|then| then >= least && Some(then) == written(now, &name))
        };
        same_layout(&self.order.then, now)
            && node.described().replication() != Replication::Shared
            && node.copies.iter().all(|copy| is_same(node.store_name(copy.shard)))
    }

    async fn count(&self, node: &Node, now: &Baseline) -> Result<Verdict, Error> {
        let table = &node.table;
        if let Some(why) = self.sync(node).await? {
            return Ok(Err(why));
        }
        let found = match self.find(node).await {
            Err(error) if error.code() == Some(code::TIMEOUT_EXCEEDED) => {
                return Ok(Err(format!("counting the rows of {table} took over {} s", TIME_LIMIT.as_secs())));
            }
            found => found?,
        };
        let missing = match self.compare(node, &found) {
            Ok(missing) if !missing.is_empty() => missing,
            verdict => return Ok(verdict),
        };
        if !same_layout(&self.order.then, now) {
            return Ok(Err(format!("{table} lacks records of the block, which may be in the table that it replaced")));
        }
        // Looked at after the count, so that it covers all that could have changed the count.
        Ok(match self.why_rows_vanish(node).await? {
            Some(why) if !(missing == self.all_records() && self.is_untouched(node, now)) => {
                Err(format!("{table} lacks records of the block, but {why}"))
            }
            _ => Ok(missing),
        })
    }

    fn compare(&self, node: &Node, found: &Found) -> Verdict {
        let table = &node.table;
        let (mut missing, mut matched, mut rows) = (Records::new(), 0, 0);
        for (id, records) in self.expected {
            for &(offset, wanted) in records {
                rows += u64::from(wanted);
                match found.get(id).and_then(|offsets| offsets.get(&offset)) {
                    None => missing.entry(id.clone()).or_default().push(offset),
                    Some(&count) if count == u64::from(wanted) => matched += 1,
                    Some(count) => {
                        return Err(format!("{table} has {count} rows of {id} offset {offset}, not {wanted} or none"));
                    }
                }
            }
        }
        // A block that has shrunk, or that has two bodies of dead letters, accounts for other rows in its ranges.
        let has_others = found.values().map(BTreeMap::len).sum::<usize>() > matched;
        if has_others && rows == self.order.rows && !self.is_dead_letters() {
            return Err(format!("{table} has rows with these offsets, or later ones, that the block does not have"));
        }
        Ok(missing)
    }

    /// Without `_topic` it also looks just past each range, where only another topic's rows can be.
    async fn find(&self, node: &Node) -> Result<Found, Error> {
        #[derive(Deserialize)]
        struct Group {
            of_topic: String,
            of_partition: i32,
            offsets: Vec<i64>,
            counts: Vec<u64>,
        }

        let ranges = &self.order.ranges;
        let only_topic = ranges.first().map_or("", |range| &range.partition.topic);
        let (topic, partition, offset, overshoot) = match self.record_columns() {
            [.., topic, partition, offset] => (quote_name(topic), quote_name(partition), quote_name(offset), 0),
            _ => (quote_text(only_topic), quote_name("_partition"), quote_name("_offset"), 1000),
        };
        let in_range = ranges.iter().map(|range| {
            let PartitionId { topic: name, partition: number } = &range.partition;
            let (name, start, end) = (quote_text(name), range.start, range.end.saturating_add(overshoot));
            format!("({topic} = {name} AND {partition} = {number} AND {offset} >= {start} AND {offset} < {end})")
        });
        let mut condition = format!("({})", Vec::from_iter(in_range).join(" OR "));
        if self.is_dead_letters() {
            condition += &format!(" AND token = {}", quote_text(&self.order.token));
        }
        let sql = format!(
            "SELECT of_topic, of_partition, groupArray(of_offset) AS offsets, groupArray(of_rows) AS counts FROM (\
             SELECT toString({topic}) AS of_topic, toInt32({partition}) AS of_partition, toInt64({offset}) AS of_offset, \
             count() AS of_rows FROM {} WHERE {condition} GROUP BY of_topic, of_partition, of_offset) \
             GROUP BY of_topic, of_partition",
            one_replica_of_each_shard(node),
        );
        let is_shared = node.described().replication() == Replication::Shared;
        let request =
            Request::new(STEP, sql).set_all(AS_INSERTED).set("select_sequential_consistency", u8::from(is_shared));
        let groups: Vec<Group> = self.server.client.rows(request.time_limit(TIME_LIMIT)).await?;
        let entry = |group: Group| {
            let id = PartitionId { topic: group.of_topic, partition: group.of_partition };
            (id, group.offsets.into_iter().zip(group.counts).collect())
        };
        Ok(groups.into_iter().map(entry).collect())
    }

    /// Makes each replica fetch what the others have, or says why that cannot be done.
    async fn sync(&self, node: &Node) -> Result<Option<String>, Error> {
        let described = node.described();
        if described.replication() != Replication::Replicated {
            return Ok(None);
        }
        let cluster = match &node.place {
            Place::Cluster(cluster) => Some(cluster.clone()),
            Place::Here => self.server.peers(&node.table.database).await?,
        };
        if cluster.is_none() && described.storage.replicas > 1 {
            return Ok(Some(format!(
                "the other replicas of {} cannot be asked without clickhouse.cluster",
                node.table
            )));
        }
        let on_cluster = cluster.map(|cluster| format!(" ON CLUSTER {}", quote_name(&cluster))).unwrap_or_default();
        let sql = format!("SYSTEM SYNC REPLICA{on_cluster} {} LIGHTWEIGHT", quote_table(&node.table));
        self.server
            .client
            .execute(Request::new(STEP, sql).time_limit(TIME_LIMIT).on_every_server())
            .await
            .map(|()| None)
    }

    /// Why a record that has no row may have landed all the same.
    async fn why_rows_vanish(&self, node: &Node) -> Result<Option<&'static str>, Error> {
        let described = node.described();
        let arguments = described.engine_arguments();
        let own_arguments = arguments.iter().filter(|argument| argument[0].kind != sql::Kind::Text).count();
        // A second argument names the column that marks rows as deleted.
        let keeps_each_record = described.merging() == "Replacing" && own_arguments < 2 && self.sorts_by_record(node);
        if !described.merging().is_empty() && !keeps_each_record {
            return Ok(Some("its engine removes rows"));
        }
        if self.server.ttl_may_have_touched(self.flow, node, self.body, &self.order.then, self.record_columns()).await?
        {
            return Ok(Some("a TTL may have removed them"));
        }
        let (is_table, since) = (is_table(&node.table), self.order.then.server_time);
        let stores = self
            .order
            .then
            .stores
            .iter()
            .filter(|store| node.copies.iter().any(|copy| store.name == node.store_name(copy.shard)));
        let first_new_part =
            if described.is_replicated() { 0 } else { stores.map(|store| store.parts_written).min().unwrap_or(0) };
        for (select, why) in [
            (
                format!("SELECT 1 FROM system.mutations WHERE {is_table} AND toUnixTimestamp(create_time) >= {since}"),
                "a mutation may have removed them",
            ),
            (
                format!(
                    "SELECT 1 FROM system.detached_parts WHERE {is_table} AND reason = '' AND max_block_number >= {first_new_part}"
                ),
                "they may be in a detached part",
            ),
        ] {
            if !self.server.client.rows::<IgnoredAny>(Request::new(STEP, node.place.select(&select))).await?.is_empty()
            {
                return Ok(Some(why));
            }
        }
        Ok(self.has_row_policy(node).await?.then_some("a row policy may hide them"))
    }

    /// Reads the plan, as the list of policies needs a grant that few users have.
    async fn has_row_policy(&self, node: &Node) -> Result<bool, Error> {
        let plan = format!(
            "SELECT explain FROM (EXPLAIN optimize = 0, actions = 1 SELECT count() FROM {})",
            quote_table(&node.table)
        );
        let select = format!("SELECT 1 FROM ({plan}) WHERE match(explain, '(?i)row.level')");
        let request = Request::new(STEP, node.place.select(&select)).set("optimize_trivial_count_query", 0);
        Ok(!self.server.client.rows::<IgnoredAny>(request).await?.is_empty())
    }
}

fn one_replica_of_each_shard(node: &Node) -> String {
    let table = &node.table;
    match &node.place {
        Place::Here => quote_table(table),
        Place::Cluster(cluster) => {
            format!("cluster({}, {}, {})", quote_text(cluster), quote_text(&table.database), quote_text(&table.name))
        }
    }
}
