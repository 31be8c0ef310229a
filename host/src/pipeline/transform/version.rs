//! A pipeline's settings, plugin and columns at one time, ready to turn chunks into rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::chunk_ids::chunk_ids;
use super::chunk_mirrors::{ChunkMirrors, chunk_mirrors};
use super::key_lookups::KeyLookups;
use super::lookup_fetcher::LookupFetcher;
use super::replay_inputs::ChunkInputs;
use super::timestamp_lookup::{TimestampLookup, if_it_matters};
use crate::block::{ChunkColumns, ENCODER_VERSION, Encoder, RECIPE_FORMAT, Recipe, UniqueKey};
use crate::commit::{Range, Reading, RecordId};
use crate::config::{Delivery, Pipeline, PluginSource, Unique, expand_json};
use crate::digest::sha256_hex;
use crate::evolve::may_be_added;
use crate::kafka::{Chunk, ChunkRule};
use crate::lookup::Sources;
use crate::pipeline::evolution::{Evolution, Needs, PipelineTables};
use crate::pipeline::{Activity, Component, Context, Fault, Services};
use crate::resources::{Lease, run_blocking};
use crate::sandbox::{Code, Log, Lookups, Mode, Plugin, plugin_bytes_for};
use crate::schema::Table;
use crate::telemetry::Stage;

pub struct Version {
    pub pipeline: Pipeline,
    pub recipe: Recipe,
    pub recipe_digest: String,
    pub encoder: Arc<Encoder>,
    pub tables: PipelineTables,
    evolution: Option<Evolution>,
    /// One for each table, if the pipeline has `unique`. A table has none until `evolve` has added the columns.
    unique_keys: Vec<Option<UniqueKey>>,
    code: Code,
    sources: Arc<Sources>,
    plugin: Plugin,
    lookups: LookupFetcher,
}

pub struct TransformedChunk {
    pub reading: Reading,
    pub version: Arc<Version>,
    pub range: Range,
    pub leader_epoch: Option<i32>,
    pub full: bool,
    pub records: u64,
    pub skipped: u64,
    pub newest_timestamp: Option<i64>,
    pub last_timestamp: Option<i64>,
    pub columns: ChunkColumns,
    pub inputs: ChunkInputs,
    pub ids: Vec<RecordId>,
    pub mirrors: ChunkMirrors,
    pub needs: Needs,
    /// For those three.
    pub lease: Lease,
}

impl TransformedChunk {
    /// About what it adds to a block, or to its ids while they are stored, if that is more.
    pub fn bytes(&self) -> u64 {
        self.columns.bytes().max(3 * held_bytes(&self.ids, &self.mirrors)) + self.needs.bytes()
    }
}

fn held_bytes(ids: &[RecordId], mirrors: &ChunkMirrors) -> u64 {
    (size_of_val(ids) + size_of_val(mirrors.rows.as_slice())) as u64
}

/// How many rows each record of a chunk gives.
pub struct ExpectedRows {
    pub offsets: Vec<i64>,
    /// For each table, for each record.
    pub rows: Vec<Vec<u32>>,
    pub rejected: Vec<bool>,
    pub skipped: Vec<bool>,
    /// The paths that the config names, and whether any of the records had each.
    pub paths: BTreeMap<String, bool>,
    /// For the caller to set, where it takes rows away.
    pub has_repeats: Vec<bool>,
}

impl Version {
    /// Reads the plugin, its files and the tables' columns as they are now.
    pub async fn load(services: &Services, pipeline: &Pipeline) -> Result<Arc<Self>, Fault> {
        let (sandbox, registry) = (services.sandbox.clone(), services.config.schema_registry.clone());
        let (wanted, runtime) = (pipeline.clone(), tokio::runtime::Handle::current());
        let (remote, manifests) = match &pipeline.plugin {
            PluginSource::Remote(remote) => {
                let found = services.remote_plugins.get(&services.server, pipeline, remote).await?;
                (Some(found.bytes), found.manifests)
            }
            _ => (None, Vec::new()),
        };
        let (code, sources) = run_blocking(move || {
            let local = || plugin_bytes_for(&wanted.plugin, wanted.plugin_sha256.as_deref(), &wanted.config);
            let bytes = remote.map_or_else(local, Ok).map_err(Fault::plugin)?;
            let code = sandbox.compile(bytes).map_err(|error| named(&wanted.plugin.to_string(), error.into()))?;
            let sources = Sources::new(registry.as_ref(), &wanted.files, runtime);
            Ok::<_, Fault>((code, sources.map_err(|error| Fault::plugin(format!("{error:#}")))?))
        })
        .await?;
        let tables = PipelineTables::read(services, pipeline).await?;
        Self::assemble(services, pipeline.clone(), code, manifests, Arc::new(sources), tables).await
    }

    /// The same plugin, if the tables have changed. With `evolve`, it first changes them as these records need.
    pub async fn for_present_tables(&self, services: &Services, needs: &Needs) -> Result<Option<Arc<Self>>, Fault> {
        let tables = match &self.evolution {
            Some(evolution) if !needs.is_empty() => match evolution.apply(services, needs).await? {
                true => Some(PipelineTables::read(services, &self.pipeline).await?),
                false => None,
            },
            _ => Some(PipelineTables::with_added(services, &self.pipeline, self.tables.added.clone()).await?)
                .filter(|tables| *tables != self.tables),
        };
        let Some(tables) = tables else { return Ok(None) };
        let (code, manifests) = (self.code.clone(), self.recipe.plugin_manifests.clone());
        Self::assemble(services, self.pipeline.clone(), code, manifests, self.sources.clone(), tables).await.map(Some)
    }

    async fn assemble(
        services: &Services,
        pipeline: Pipeline,
        code: Code,
        plugin_manifests: Vec<String>,
        sources: Arc<Sources>,
        tables: PipelineTables,
    ) -> Result<Arc<Self>, Fault> {
        let usual = ChunkRule::for_columns(tables.tables.iter().map(|table| table.columns.len()));
        let recipe = Recipe {
            format: RECIPE_FORMAT,
            encoder: ENCODER_VERSION,
            plugin: code.digest().to_owned(),
            plugin_name: pipeline.plugin.to_string(),
            plugin_manifests,
            config: pipeline.config.clone(),
            tables: tables.tables.clone(),
            dead_letters: services.server.dead_letters().table(),
            pipeline: pipeline.name.clone(),
            chunk: ChunkRule {
                max_records: pipeline.block.max_rows.clamp(1, usual.max_records.into()) as u32,
                max_bytes: pipeline.block.max_bytes.clamp(1, usual.max_bytes.into()) as u32,
            },
            limits: pipeline.limits.into(),
            wire: pipeline.block.format,
        };
        let key = |table: &Table, unique: &Unique| match pipeline.evolve {
            Some(_)
                if unique.by.iter().any(|name| may_be_added(table, name)) || tables.absent.contains(&table.name) =>
            {
                Ok(None)
            }
            _ => UniqueKey::new(table, unique).map(Some),
        };
        let keys = pipeline.unique.iter().flat_map(|unique| recipe.tables.iter().map(|table| key(table, unique)));
        let unique_keys = keys.collect::<Result<_, _>>().map_err(|why| Fault::Refusal(Component::ClickHouse, why))?;
        let source = Arc::new(KeyLookups::new(sources.clone(), services.server.clone(), &tables.listed_in(&pipeline)));
        let lookups = LookupFetcher::new(source.clone());
        let load = |lookups| {
            let (code, recipe) = (code.clone(), recipe.clone());
            run_blocking(move || load_plugin(&code, &recipe, lookups))
        };
        let copy = recipe.clone();
        let prepare = move || Encoder::new(&copy).map(|encoder| (Arc::new(encoder), sha256_hex(&copy.to_bytes())));
        let (encoder, recipe_digest) = run_blocking(prepare).await.map_err(Fault::plugin)?;
        let plugin = lookups.run_with_lookups(load).await?.with_lookups(source);
        Ok(Arc::new(Self {
            evolution: Evolution::new(&pipeline, &services.config.clickhouse.database, &tables),
            tables,
            pipeline,
            recipe,
            recipe_digest,
            encoder,
            unique_keys,
            code,
            sources,
            plugin,
            lookups,
        }))
    }

    /// Puts the plugin and the recipe where any host can find them.
    pub async fn store(&self, services: &Services) -> Result<(), Fault> {
        services.server.blobs().put_as(&self.recipe.plugin, || self.code.bytes().clone()).await?;
        Ok(services.server.blobs().put_as(&self.recipe_digest, || self.recipe.to_bytes().into()).await?)
    }

    /// Waits out whatever interrupts the plugin, since no record is to blame for that.
    /// `newest_before` is the greatest timestamp of the partition's earlier records.
    pub async fn transform(
        self: Arc<Self>,
        context: &Context,
        reading: Reading,
        chunk: Chunk,
        newest_before: Option<i64>,
    ) -> TransformedChunk {
        let chunk = Arc::new(chunk);
        context.faults.retry(Activity::Transform, || self.try_transform(context, reading, &chunk, newest_before)).await
    }

    /// The same, but it fails at an interruption.
    pub async fn try_transform(
        self: &Arc<Self>,
        context: &Context,
        reading: Reading,
        chunk: &Arc<Chunk>,
        newest_before: Option<i64>,
    ) -> Result<TransformedChunk, Fault> {
        let newest = if_it_matters(newest_before, chunk);
        let run = |others| {
            let lookups = Arc::new(TimestampLookup { others, newest });
            let (version, shared, chunk) = (self.clone(), context.clone(), chunk.clone());
            let job = move || version.run(&shared, reading, &chunk, lookups);
            context.services.workers.run_within(&context.budget, &self.pipeline.name, job)
        };
        self.lookups.run_with_lookups(run).await
    }

    pub fn evolve_warnings(&self) -> Vec<String> {
        self.evolution.as_ref().map(Evolution::warnings).unwrap_or_default()
    }

    pub fn expect(&self, chunk: &Chunk) -> Result<ExpectedRows, Fault> {
        let (output, count) = (self.plugin.transform(chunk, Mode::First)?, chunk.records.len());
        let mut rejected = vec![false; count];
        output.rows.rejections.iter().for_each(|&(record, _)| rejected[record as usize] = true);
        let rows = output.rows.tables.iter().map(|table| {
            let mut rows = vec![0; count];
            table.records.iter().for_each(|&record| rows[record as usize] += 1);
            rows
        });
        Ok(ExpectedRows {
            offsets: chunk.records.offsets.clone(),
            rows: rows.collect(),
            rejected,
            skipped: output.rows.skipped(count),
            paths: output.unplaced.paths,
            has_repeats: vec![false; count],
        })
    }

    fn run(
        self: Arc<Self>,
        context: &Context,
        reading: Reading,
        chunk: &Chunk,
        lookups: Arc<dyn Lookups>,
    ) -> Result<TransformedChunk, Fault> {
        let began = Instant::now();
        let output = self.plugin.with_lookups(lookups).transform(chunk, Mode::First)?;
        let columns = self.encoder.chunk_columns(chunk, &output.rows, &context.budget);
        let (ids, mirrors) = match self.pipeline.delivery {
            Delivery::ExactlyOnce => (
                chunk_ids(chunk, &columns, &output.events, &self.unique_keys),
                chunk_mirrors(chunk, &columns, &output.mirrors, &self.recipe.tables),
            ),
            Delivery::AtLeastOnce => Default::default(),
        };
        let columns = self.encoder.compact(columns, &context.budget);
        let needs = self.evolution.as_ref().map(|evolution| evolution.needs(&output)).unwrap_or_default();
        let lease = context.budget.lease(held_bytes(&ids, &mirrors) + needs.bytes());
        context.stats.time(Stage::Transform, began.elapsed());
        if !needs.adds() {
            output.counters.iter().for_each(|(name, count)| context.stats.plugin_counter(name, *count));
            context.stats.rejections(&output.rows.rejections, columns.first_reason());
            let database = &context.services.config.clickhouse.database;
            context.inbox.add(&self.recipe, &self.recipe_digest, database, output.unplaced, chunk.records.len());
        }
        Ok(TransformedChunk {
            reading,
            version: self,
            range: chunk.range.clone(),
            leader_epoch: chunk.leader_epoch,
            full: chunk.full,
            records: chunk.records.len() as u64,
            skipped: output.rows.count_skipped(chunk.records.len()),
            newest_timestamp: chunk.records.timestamps.iter().copied().max().filter(|&timestamp| timestamp >= 0),
            last_timestamp: chunk.records.timestamps.last().copied().filter(|&timestamp| timestamp >= 0),
            columns,
            ids,
            mirrors,
            needs,
            lease,
            inputs: ChunkInputs { lookups: output.lookups, host_rejected: output.host_rejected, cuts: output.cuts },
        })
    }
}

pub fn load_plugin(code: &Code, recipe: &Recipe, lookups: Arc<dyn Lookups>) -> Result<Plugin, Fault> {
    let config = expand_json(&recipe.config).map_err(Fault::plugin)?;
    Plugin::load(code, Log::to_host(&recipe.plugin_name), &config, &recipe.tables, recipe.limits, lookups)
        .map(|plugin| plugin.with_json_rules(recipe.json_rules()))
        .map_err(|error| named(&recipe.plugin_name, error.into()))
}

fn named(plugin: &str, fault: Fault) -> Fault {
    match fault {
        Fault::Refusal(component, cause) => Fault::Refusal(component, format!("plugin {plugin}: {cause}")),
        outage => outage,
    }
}
