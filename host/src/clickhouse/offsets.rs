//! Finds a pipeline's rows by their Kafka offsets, for audits and rewinds.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::client::Request;
use super::flow::Role;
use super::replication::Wanted;
use super::sql::{quote_table, show_table};
use super::{Error, Server};
use crate::block::quote_text;
use crate::commit::{PartitionId, Range};
use crate::config::{Config, Pipeline};
use crate::schema::{Table, TableName};

/// Without an index on the offsets, each query reads those columns whole.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Where a table keeps each row's topic, partition and offset.
pub struct Offsets {
    table: TableName,
    /// Picks the rows that are the pipeline's.
    scope: Option<String>,
    topic: Option<&'static str>,
    partition: &'static str,
    offset: &'static str,
}

impl Offsets {
    /// The error says what the table lacks.
    pub fn of_table(table: &Table, pipeline: &Pipeline, config: &Config) -> Result<Self, String> {
        let has = |name: &str| table.columns.iter().any(|column| column.name == name);
        let has_one_topic = matches!(pipeline.topics.as_slice(), [topic] if !topic.starts_with('^'));
        if !has("_partition") || !has("_offset") {
            return Err("it has no _partition and _offset columns".into());
        } else if !has("_topic") && !has_one_topic {
            return Err("several topics feed it, and it has no _topic column".into());
        }
        let looks_alike = |other: &&Pipeline| {
            let may_share = |topic: &String| topic.starts_with('^') || pipeline.topics.contains(topic);
            let shares_topics =
                other.topics.iter().any(may_share) || pipeline.topics.iter().any(|it| it.starts_with('^'));
            other.tables.iter().any(|(_, name)| *name == table.name) && (shares_topics || !has("_topic"))
        };
        if let Some(other) = config.pipelines.values().filter(|other| other.name != pipeline.name).find(looks_alike) {
            return Err(format!("the pipeline `{}` also fills it, with rows that may look alike", other.name));
        }
        let topic = has("_topic").then_some("_topic");
        Ok(Self { table: table.name.clone(), scope: None, topic, partition: "_partition", offset: "_offset" })
    }

    /// For a person to run.
    pub fn delete(&self, ranges: &[Range]) -> String {
        format!("DELETE FROM {} WHERE {}", show_table(&self.table), self.within(ranges))
    }

    pub(super) fn within(&self, ranges: &[Range]) -> String {
        let each = ranges.iter().map(|Range { partition: id, start, end }| {
            let topic = self.topic.map(|column| format!("{column} = {} AND ", quote_text(&id.topic)));
            let Self { partition, offset, .. } = self;
            let number = id.partition;
            format!(
                "({}{partition} = {number} AND {offset} BETWEEN {start} AND {})",
                topic.unwrap_or_default(),
                end - 1
            )
        });
        let any = each.collect::<Vec<_>>().join(" OR ");
        self.scope.as_ref().map_or(any.clone(), |scope| format!("{scope} AND ({any})"))
    }
}

impl Server {
    /// The pipeline's dead letters that have not been replayed.
    pub fn letter_offsets(&self, pipeline: &Pipeline) -> Offsets {
        let scope = format!("{} AND NOT {}", self.is_of(&pipeline.name), self.is_replayed(pipeline, None));
        let table = self.dead_letters();
        Offsets { table, scope: Some(scope), topic: Some("topic"), partition: "partition", offset: "offset" }
    }

    /// Gives the rows of each shard, from a replica that does not lag.
    async fn select_offsets<Row: DeserializeOwned>(
        &self,
        offsets: &Offsets,
        what: &str,
        ranges: &[Range],
        rest: &str,
    ) -> Result<Vec<Row>, Error> {
        let (flow, within) = (self.refreshed_flow("audit", &offsets.table).await?, offsets.within(ranges));
        let select = |table, is_chosen: &str| {
            format!("SELECT {what} FROM {} WHERE {is_chosen} AND ({within}) {rest}", quote_table(table))
        };
        let patient = |request: Request| request.time_limit(TIME_LIMIT);
        match flow.stores().find(|node| flow.view_above(node).is_none()) {
            Some(node) => self.read_caught_up("audit", node, Wanted::One, |it| select(&node.table, it), patient).await,
            None => self.client.arrays(patient(Request::new("audit", select(&offsets.table, "1")))).await,
        }
    }

    pub async fn count_rows(&self, offsets: &Offsets, ranges: &[Range]) -> Result<u64, Error> {
        let counts: Vec<(u64,)> = self.select_offsets(offsets, "count()", ranges, "").await?;
        Ok(counts.into_iter().map(|(count,)| count).sum())
    }

    pub async fn rows_by_offset(&self, offsets: &Offsets, range: &Range) -> Result<BTreeMap<i64, u64>, Error> {
        let (what, rest) = (format!("toInt64({}), count()", offsets.offset), format!("GROUP BY {}", offsets.offset));
        let mut rows = BTreeMap::new();
        for (offset, count) in
            self.select_offsets::<(i64, u64)>(offsets, &what, std::slice::from_ref(range), &rest).await?
        {
            *rows.entry(offset).or_default() += count;
        }
        Ok(rows)
    }

    /// Leaves out partitions that have no rows.
    pub async fn first_offsets(
        &self,
        offsets: &Offsets,
        partitions: &[PartitionId],
    ) -> Result<BTreeMap<PartitionId, i64>, Error> {
        let mut firsts = BTreeMap::new();
        for id in partitions {
            let all = [Range { partition: id.clone(), start: 0, end: i64::MAX }];
            let what = format!("toInt64(minOrNull({}))", offsets.offset);
            let each: Vec<(Option<i64>,)> = self.select_offsets(offsets, &what, &all, "").await?;
            firsts.extend(each.into_iter().filter_map(|(first,)| first).min().map(|first| (id.clone(), first)));
        }
        Ok(firsts)
    }

    /// Why the table may not hold every row that was inserted, if there is a reason.
    pub async fn why_rows_go(&self, table: &TableName) -> Result<Option<String>, Error> {
        let flow = self.flow("audit", table).await?;
        let on_shards = flow.nodes.iter().find(|node| node.parent == Some(0) && !matches!(node.role, Role::View));
        let kept = on_shards.unwrap_or(flow.root()).described();
        let engine = kept.engine.trim_start_matches("Replicated").trim_start_matches("Shared");
        Ok(if engine != "MergeTree" {
            Some(format!("its engine, {}, does not keep every row", kept.engine))
        } else {
            kept.ttl_removes_rows().then(|| "its TTL removes rows".into())
        })
    }
}
