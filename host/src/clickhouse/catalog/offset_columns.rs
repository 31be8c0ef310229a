//! Picks a pipeline's rows out of a table by their Kafka offsets.

use crate::commit::Range;
use crate::config::{Config, Pipeline};
use crate::schema::{Table, TableName};
use crate::sql::{quote_name, quote_text, show_table};

/// Where a table keeps each row's topic, partition and offset.
pub struct OffsetColumns {
    pub table: TableName,
    /// Picks the rows that are the pipeline's.
    scope: Option<String>,
    topic: Option<&'static str>,
    partition: &'static str,
    pub offset: &'static str,
}

impl OffsetColumns {
    /// The error says what the table lacks.
    pub fn of_table(table: &Table, pipeline: &Pipeline, config: &Config) -> Result<Self, String> {
        let has = |name: &str| table.column(name).is_some();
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

    pub fn of_dead_letters(table: TableName, scope: String) -> Self {
        Self { table, scope: Some(scope), topic: Some("topic"), partition: "partition", offset: "offset" }
    }

    /// For a person to run.
    pub fn delete(&self, ranges: &[Range]) -> String {
        format!("DELETE FROM {} WHERE {}", show_table(&self.table), self.within(ranges))
    }

    pub fn within(&self, ranges: &[Range]) -> String {
        let each = ranges.iter().map(|Range { partition: id, start, end }| {
            let topic =
                self.topic.map(|column| format!("{column} = {} AND ", quote_text(&id.topic))).unwrap_or_default();
            let Self { partition, offset, .. } = self;
            format!("({topic}{partition} = {} AND {offset} BETWEEN {start} AND {})", id.partition, end - 1)
        });
        let any = each.collect::<Vec<_>>().join(" OR ");
        self.scope.as_ref().map_or(any.clone(), |scope| format!("{scope} AND ({any})"))
    }
}

/// The SQL for a row's topic, partition and offset. `only_topic` stands in where the table has no column for it.
pub fn record_expressions(table: &Table, is_dead_letters: bool, only_topic: &str) -> (String, String, String) {
    let has_topic = table.column("_topic").is_some();
    match is_dead_letters {
        true => (quote_name("topic"), quote_name("partition"), quote_name("offset")),
        false if has_topic => (quote_name("_topic"), quote_name("_partition"), quote_name("_offset")),
        false => (quote_text(only_topic), quote_name("_partition"), quote_name("_offset")),
    }
}
