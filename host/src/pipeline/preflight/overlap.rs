//! Finds other pipelines that load the same offsets into the same table.
//!
//! Two with one plugin and one `config` make the same rows of a record. Any other two may fill a table together.

use std::collections::BTreeMap;

use super::registration::Registration;
use super::start::{LoadedOffsets, ranges_ahead, some_of};
use crate::clickhouse::{Finding, Offsets};
use crate::commit::{PartitionId, Range, Snapshot};
use crate::config::{Config, Delivery, End, Pipeline, Start};
use crate::kafka::At;
use crate::pipeline::context::Services;
use crate::pipeline::fault::Fault;
use crate::pipeline::offsets::{partitions_of, start_offsets};
use crate::schema::TableName;

/// Rows are looked for in so many of the ranges, so that the query stays short.
const MAX_COUNTED_RANGES: usize = 200;

/// Another pipeline that has loaded, or will load, offsets that lie ahead of this one.
pub struct Overlap {
    pub finding: Option<Finding>,
    /// If it is about offsets that are loaded: the other's key in the ledger, and the sum of its offsets.
    pub loaded_by: Option<(String, i64)>,
}

struct OtherRanges {
    /// With any pending block.
    loaded: Vec<Range>,
    /// False if it is not known where `loaded` begins, so that it is taken to begin at 0.
    is_sure: bool,
    ahead: Vec<Range>,
}

struct OtherPipeline {
    key: String,
    registration: Registration,
    view: Snapshot,
    /// If it is in the same file.
    sibling: Option<Pipeline>,
}

/// One pipeline, as it is about to run.
pub struct OverlapCheck<'a> {
    pub services: &'a Services,
    pub pipeline: &'a Pipeline,
    pub registration: &'a Registration,
    pub view: &'a Snapshot,
    /// What it will load.
    pub ahead: Vec<Range>,
}

impl OverlapCheck<'_> {
    pub async fn overlaps(&self) -> Result<Vec<Overlap>, Fault> {
        let mut overlaps = Vec::new();
        for other in self.others().await? {
            match self.overlap(&other).await {
                // What is wrong with the other pipeline is for its own check to say.
                Err(Fault::Refusal(..)) if other.sibling.is_some() => {}
                overlap => overlaps.extend(overlap?),
            }
        }
        Ok(overlaps)
    }

    fn shared_tables<'t>(&'t self, other: &'t Registration) -> impl Iterator<Item = &'t TableName> {
        other.tables.iter().filter(|table| self.registration.tables.contains(table))
    }

    /// Those that read the same cluster into one of the same tables, with the same plugin.
    async fn others(&self) -> Result<Vec<OtherPipeline>, Fault> {
        let (Self { services, pipeline, registration: own, .. }, mut found) = (self, BTreeMap::new());
        let has_ledger = services.server.has_ledger().await?;
        let registered = if has_ledger { services.server.ledger(pipeline).registrations().await? } else { Vec::new() };
        for (ledger, registration) in registered {
            if let Ok(registration) = serde_json::from_value::<Registration>(registration) {
                found.insert(ledger.key().to_owned(), (ledger, registration, None));
            }
        }
        // After a reload this is the file as the host first read it. Pipelines that have changed since have registered.
        let pipelines = &services.config.pipelines;
        let siblings = pipelines.values().filter(|_| pipelines.get(&pipeline.name) == Some(pipeline));
        for sibling in siblings.filter(|it| it.name != pipeline.name) {
            let ledger = services.server.ledger(sibling);
            found.remove(ledger.key());
            if sibling.tables.iter().any(|(_, table)| own.tables.contains(table)) {
                match Registration::of(services, sibling).await {
                    Err(Fault::Refusal(..)) => {}
                    theirs => drop(found.insert(ledger.key().to_owned(), (ledger, theirs?, Some(sibling.clone())))),
                }
            }
        }
        let mut others = Vec::new();
        for (key, (ledger, registration, sibling)) in found {
            let shares = registration.cluster == own.cluster && self.shared_tables(&registration).next().is_some();
            if shares && registration.has_plugin_of(own) {
                let view = if has_ledger { ledger.read().await? } else { Snapshot::default() };
                others.push(OtherPipeline { key, registration, view, sibling });
            }
        }
        Ok(others)
    }

    async fn overlap(&self, other: &OtherPipeline) -> Result<Option<Overlap>, Fault> {
        let (theirs, name) = (&other.registration, &other.registration.name);
        let OtherRanges { loaded, is_sure, ahead } = self.ranges_of(other).await?;
        let (loaded, ahead) = (self.common(&loaded).await?, self.common(&ahead).await?);
        let table = self.shared_tables(theirs).next().expect("the two share a table");
        let both_wait_for = theirs.topics.iter().find(|topic| self.registration.topics.contains(topic));
        let both_wait_for = both_wait_for.filter(|_| !theirs.has_end() && !self.registration.has_end());
        if theirs.config != self.registration.config {
            let shared = if loaded.is_empty() { &ahead } else { &loaded };
            let problem = format!(
                "the pipeline `{name}` also loads {} into {table}, with the same plugin and another `config`; \
                 a record that both take gives rows twice",
                named(shared)
            );
            let finding = Some(Finding::warning(problem));
            return Ok((!shared.is_empty()).then_some(Overlap { finding, loaded_by: None }));
        }

        if (!ahead.is_empty() || both_wait_for.is_some()) && self.may_run(other).await? {
            let what = both_wait_for.filter(|_| ahead.is_empty()).cloned().unwrap_or_else(|| named(&ahead));
            let problem = format!("the pipeline `{name}` also loads {what} into {table}, so rows would be doubled");
            let remedy = format!(
                "give the two a `start` and an `end` that keep them apart, or stop `{name}` for good; \
                 it counts as running while it is in this file, paused or halted"
            );
            return Ok(Some(Overlap { finding: Some(Finding::refusal(problem).remedy(remedy)), loaded_by: None }));
        }

        let sum = other.view.partitions.values().fold(0, |sum: i64, stamped| sum.wrapping_add(stamped.row.next));
        let allowed = self.view.pipeline.as_ref().and_then(|own| own.row.allowed_overlaps.get(&other.key));
        if loaded.is_empty() || allowed == Some(&sum) {
            return Ok(None);
        }
        let (mut finding, ranges) = (None, named(&loaded));
        for table in self.shared_tables(theirs) {
            let holds = self.holds(table, &loaded).await?;
            if holds.unwrap_or(is_sure) {
                let (file, own) = (self.services.config.path.display(), &self.pipeline.name);
                let problem =
                    format!("the pipeline `{name}` has loaded {ranges} into {table}, so rows would be doubled");
                finding = Some(Finding::refusal(problem).remedy(format!(
                    "choose a `start` and an `end` that leave those out, or move this pipeline with \
                     `penstock rewind {file} --pipeline {own} --to OFFSET`: past them, or into them to load them again"
                )));
                break;
            } else if holds.is_none() {
                finding = Some(Finding::warning(format!(
                    "it is not known where the pipeline `{name}` began, so it may have loaded {ranges} into {table}"
                )));
            }
        }
        Ok(Some(Overlap { finding, loaded_by: Some((other.key.clone(), sum)) }))
    }

    async fn ranges_of(&self, other: &OtherPipeline) -> Result<OtherRanges, Fault> {
        let (services, theirs) = (self.services, &other.registration);
        let mut topics = services.cluster.topics(&self.pipeline.topics).await?;
        topics.retain(|name, _| crate::config::is_subscribed(&theirs.topics, name));
        let so_far = match other.sibling.as_ref().filter(|sibling| sibling.delivery == Delivery::AtLeastOnce) {
            Some(sibling) => {
                let committed = services.cluster.group_offsets(&sibling.group, &partitions_of(&topics)).await?;
                LoadedOffsets::of_group(topics, services.server.first_start(sibling).await?, &committed)
            }
            None => LoadedOffsets::of_ledger(topics, &other.view),
        };
        let ahead = if let Some(sibling) = &other.sibling {
            let choice = so_far.choose(services, sibling, &mut Vec::new()).await?;
            ranges_ahead(services, sibling, &so_far, &choice).await?
        } else {
            let offsets = theirs.has_end().then(|| End::Offsets(theirs.end_offsets.iter().cloned().collect()));
            let like = Pipeline { end: theirs.end_time.map(End::Time).or(offsets), ..self.pipeline.clone() };
            ranges_ahead(services, &like, &so_far, &so_far.unchanged()).await?
        };

        let unknown: Vec<_> = so_far.loaded.iter().filter(|(_, it)| it.from.is_none()).map(|it| it.0.clone()).collect();
        let starts = match theirs.start_time {
            Some(time) if !unknown.is_empty() => start_offsets(services, &Start::Time(time), &unknown).await?,
            _ => BTreeMap::new(),
        };
        let mut loaded = Vec::new();
        for (id, it) in &so_far.loaded {
            let row = other.view.row(id);
            let end = row.and_then(|row| row.pending.as_ref()).map_or(it.next, |pending| pending.end);
            let last = (it.from.or(starts.get(id).copied()).unwrap_or(0), end);
            let ranges = row.iter().flat_map(|row| row.loaded_earlier.iter().copied()).chain([last]);
            loaded.extend(ranges.map(|(start, end)| Range { partition: id.clone(), start, end }));
        }
        Ok(OtherRanges { loaded, is_sure: unknown.len() == starts.len(), ahead })
    }

    /// The parts of these ranges that lie ahead of this pipeline too, and that Kafka has not deleted.
    async fn common(&self, theirs: &[Range]) -> Result<Vec<Range>, Fault> {
        let own: BTreeMap<_, _> = self.ahead.iter().map(|range| (&range.partition, range)).collect();
        let common = theirs.iter().filter_map(|range| {
            let own = own.get(&range.partition)?;
            Some(Range { start: own.start.max(range.start), end: own.end.min(range.end), ..range.clone() })
        });
        let mut common: Vec<_> = common.filter(|range| range.start < range.end).collect();
        let partitions: Vec<_> = common.iter().map(|range| range.partition.clone()).collect();
        let log_starts = self.services.cluster.offsets(&partitions, At::Earliest).await?;
        common.iter_mut().for_each(|range| range.start = range.start.max(log_starts[&range.partition]));
        common.retain(|range| range.start < range.end);
        Ok(common)
    }

    /// A pipeline that is merely stopped may be gone for good. If it starts again, its own check finds the overlap.
    async fn may_run(&self, OtherPipeline { registration, view, sibling, .. }: &OtherPipeline) -> Result<bool, Fault> {
        if sibling.is_some() || view.is_paused() || view.halt().is_some() || registration.is_joining(view) {
            return Ok(true);
        }
        match self.services.cluster.group_is_active(&registration.group).await {
            Ok(is_active) => Ok(is_active && registration.group != self.pipeline.group),
            Err(error) if error.is_outage() => Err(error.into()),
            // Kafka's ACLs hide the group.
            Err(_) => Ok(true),
        }
    }

    /// Whether the table has rows of these ranges, if that can be told. They are gone from one that was made anew.
    async fn holds(&self, table: &TableName, ranges: &[Range]) -> Result<Option<bool>, Fault> {
        let server = &self.services.server;
        match server.has_rows(table).await? {
            Some(true) if ranges.len() <= MAX_COUNTED_RANGES => {}
            has_rows => return Ok(has_rows.filter(|has_rows| !has_rows)),
        }
        // Rows of any pipeline count.
        let alone = Config { pipelines: BTreeMap::new(), ..self.services.config.clone() };
        let described = server.tables(&[(table.name.clone(), table.clone())]).await?;
        match described.first().and_then(|table| Offsets::of_table(table, self.pipeline, &alone).ok()) {
            Some(offsets) => Ok(Some(server.count_rows(&offsets, ranges).await? > 0)),
            None => Ok(None),
        }
    }
}

fn named(ranges: &[Range]) -> String {
    let name = |range: &Range| match range.end {
        i64::MAX => format!("{} from offset {}", range.partition, range.start),
        _ => range.to_string(),
    };
    some_of(&ranges.iter().map(name).collect::<Vec<_>>())
}

/// What other pipelines have loaded, or will, of all that lies ahead once these partitions are moved.
pub async fn overlaps_after(
    services: &Services,
    pipeline: &Pipeline,
    view: &Snapshot,
    moved: &BTreeMap<PartitionId, i64>,
) -> Result<Vec<Overlap>, Fault> {
    let so_far = LoadedOffsets::of_ledger(services.cluster.topics(&pipeline.topics).await?, view);
    let mut ahead = ranges_ahead(services, pipeline, &so_far, &so_far.unchanged()).await?;
    ahead.retain_mut(|range| moved.get(&range.partition).inspect(|&&to| range.start = to).is_some());
    let registration = &Registration::of(services, pipeline).await?;
    OverlapCheck { services, pipeline, registration, view, ahead }.overlaps().await
}
