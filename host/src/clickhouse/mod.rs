//! The ledger, inserts, schemas, proofs and the preflight. `docs/tables.md` says what they ask of a table.

mod baseline;
mod blobs;
mod client;
mod columns;
mod count;
mod count_proof;
mod ddl;
mod describe;
mod discover;
mod divergence;
mod error;
mod finding;
mod first_start;
mod flow;
mod functions;
mod hazards;
mod history;
mod insert;
mod inspect;
mod keys;
mod ledger;
mod letters;
mod offsets;
mod own_tables;
mod passing;
mod preflight;
mod probe;
mod proof;
mod reads;
mod refresh;
mod rehearse;
mod repair;
mod replicas;
mod replication;
mod reply;
mod row_values;
mod rules;
mod settings;
mod sql;
mod stability;
mod ttl;
mod view_query;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub use columns::with_zone;
pub use ddl::add_column;
pub use error::Error;
pub use finding::Finding;
pub use ledger::Ledger;
pub use letters::{LetterFilter, LetterKey, REPLAY_TOPIC, ReasonGroup};
pub use offsets::Offsets;
pub use proof::PendingBody;
pub use replication::behind;

use self::client::Client;
use crate::config;
use crate::schema::TableName;

/// One ClickHouse, or the replicas of one.
#[derive(Clone)]
pub struct Server {
    client: Client,
    config: Arc<config::ClickHouse>,
    learned: Arc<Mutex<Learned>>,
}

#[derive(Default)]
struct Learned {
    /// When each blob was last known to be stored.
    blobs: BTreeMap<String, Instant>,
    /// The clusters that inserts have been seen to reach.
    clusters: BTreeSet<String>,
    /// The one that the servers form, or that they form none, once that is known.
    cluster: Option<Option<String>>,
    /// The cluster of each database that replicates its own DDL, and when that was asked.
    databases: BTreeMap<String, (Instant, Option<String>)>,
    /// As each server described it: behind a balancer, any may answer next.
    flows: BTreeMap<TableName, Vec<refresh::KnownFlow>>,
    /// By the version of the server.
    functions: BTreeMap<String, Arc<functions::Functions>>,
    hazards: BTreeMap<TableName, hazards::KnownHazards>,
}

impl Server {
    pub fn new(config: &config::ClickHouse) -> Result<Self, Error> {
        Ok(Self { client: Client::new(config)?, config: Arc::new(config.clone()), learned: Arc::default() })
    }

    pub fn dead_letters(&self) -> TableName {
        self.own_table(own_tables::DEAD_LETTERS)
    }

    pub fn ledger(&self, pipeline: &config::Pipeline) -> Ledger {
        Ledger::new(self.client.clone(), &self.own_table(own_tables::LEDGER), &self.config.database, &pipeline.name)
    }

    fn own_table(&self, name: &str) -> TableName {
        TableName { database: self.config.state_database.clone(), name: name.to_owned() }
    }

    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
