//! All that is asked of ClickHouse. `docs/tables.md` says what that asks of a table.
//!
//! Each module uses only those before it: `client`, `catalog`, `safety`, `copies` and `ddl`, `state`, `insert`,
//! `schema_changes`, `dry_run`, `mirrors`, `recovery`, `preflight`.

mod catalog;
mod client;
mod copies;
mod ddl;
mod dry_run;
mod insert;
mod mirrors;
mod preflight;
mod recovery;
mod safety;
mod schema_changes;
mod state;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use self::catalog::Catalog;
use self::client::Client;
use self::ddl::Ddl;
use self::dry_run::{DryRun, Plan};
use self::insert::{Inserter, TrialInsert};
use self::mirrors::Mirrors;
use self::preflight::{Preflight, SharedChecks};
use self::recovery::{Baselines, FirstParts, Inspector, OffsetQueries, Prover};
use self::safety::ReplayRisks;
use self::schema_changes::SchemaChanges;
use self::state::{AddedTables, Blobs, DeadLetters, FirstStarts, Reports, SeenIds, Setup, UnusedBlobs};
use crate::config::{self, Pipeline};

pub use catalog::{OffsetColumns, replicas_behind, separates_arrays, with_zone};
pub use client::Error;
pub use mirrors::StaleRows;
pub use recovery::PendingBody;
pub use safety::Finding;
pub use state::{
    BatchRows, Cleaning, DeadLetter, DeadLetterFilter, DeadLetterKey, ID_BUCKETS, IdsError, Ledger, Published,
    PublishedMark, REPLAY_TOPIC, ReasonGroup, ReportKind, UnmarkedLetter, high_half,
};

/// One ClickHouse, or the replicas of one. It hands out a type for each job.
#[derive(Clone)]
pub struct Server {
    catalog: Arc<Catalog>,
    blobs: Arc<Blobs>,
    risks: Arc<ReplayRisks>,
    first_parts: Arc<FirstParts>,
    plan: Option<Arc<Mutex<Plan>>>,
    shared_checks: Arc<SharedChecks>,
}

impl Server {
    pub fn new(config: &config::ClickHouse) -> Result<Self, Error> {
        Ok(Self::with_client(Client::new(config)?, None))
    }

    /// It refuses to write, and has a [`DryRun`].
    pub fn for_preview(config: &config::ClickHouse) -> Result<Self, Error> {
        Ok(Self::with_client(Client::read_only(config)?, Some(Arc::default())))
    }

    fn with_client(client: Client, plan: Option<Arc<Mutex<Plan>>>) -> Self {
        let catalog = Arc::new(Catalog::new(client));
        let (blobs, risks) = (Blobs::new(catalog.clone()), ReplayRisks::new(catalog.clone()));
        let (first_parts, shared_checks) = Default::default();
        Self { catalog, blobs: Arc::new(blobs), risks: Arc::new(risks), first_parts, shared_checks, plan }
    }

    pub fn dry_run(&self) -> Option<DryRun<'_>> {
        Some(DryRun { catalog: &self.catalog, plan: self.plan.as_ref()? })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn ledger(&self, pipeline: &Pipeline) -> Ledger {
        Ledger::new(&self.catalog, pipeline)
    }

    pub fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    pub fn unused_blobs(&self) -> UnusedBlobs<'_> {
        UnusedBlobs { catalog: &self.catalog }
    }

    pub fn ddl(&self) -> Ddl<'_> {
        Ddl { catalog: &self.catalog }
    }

    pub fn schema_changes(&self) -> SchemaChanges<'_> {
        SchemaChanges { catalog: &self.catalog }
    }

    pub fn added_tables(&self) -> AddedTables<'_> {
        AddedTables { catalog: &self.catalog }
    }

    pub fn setup(&self) -> Setup<'_> {
        Setup { catalog: &self.catalog }
    }

    pub fn dead_letters(&self) -> DeadLetters<'_> {
        DeadLetters { catalog: &self.catalog }
    }

    pub fn published<'a>(&'a self, pipeline: &'a str) -> Published<'a> {
        Published { catalog: &self.catalog, pipeline }
    }

    pub fn first_starts(&self) -> FirstStarts<'_> {
        FirstStarts { catalog: &self.catalog }
    }

    pub fn reports(&self) -> Reports<'_> {
        Reports { catalog: &self.catalog }
    }

    pub fn seen_ids(&self) -> SeenIds<'_> {
        SeenIds { catalog: &self.catalog }
    }

    pub fn mirrors(&self) -> Mirrors<'_> {
        Mirrors { catalog: &self.catalog }
    }

    pub fn inserter(&self) -> Inserter<'_> {
        Inserter { catalog: &self.catalog }
    }

    pub fn trial_insert(&self) -> TrialInsert<'_> {
        TrialInsert { catalog: &self.catalog }
    }

    pub fn baselines(&self) -> Baselines<'_> {
        Baselines { catalog: &self.catalog, risks: &self.risks }
    }

    pub fn prover(&self) -> Prover<'_> {
        Prover { catalog: &self.catalog, blobs: &self.blobs, risks: &self.risks }
    }

    pub fn inspector(&self) -> Inspector<'_> {
        Inspector { catalog: &self.catalog, blobs: &self.blobs, first_parts: Some(&self.first_parts) }
    }

    pub fn offset_queries(&self) -> OffsetQueries<'_> {
        OffsetQueries { catalog: &self.catalog }
    }

    pub fn preflight(&self) -> Preflight<'_> {
        Preflight {
            catalog: &self.catalog,
            blobs: &self.blobs,
            risks: &self.risks,
            shared: &self.shared_checks,
            began: Instant::now(),
        }
    }
}
