//! When a token still keeps a replay from landing twice.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a table's memory of tokens rests on, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// Seconds since 1970 by the server's clock, taken before the rest.
    pub server_time: u64,
    /// A digest of the UUIDs, names, engines and keys of the table, its views and their targets,
    /// the views' queries, the layout of the shards, and the server's version.
    pub definition: String,
    /// Each table that keeps rows of the insert, on each shard.
    pub stores: Vec<Store>,
    /// The weight of each shard, for a `Distributed` table that is sharded at random.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub random_shards: Vec<u32>,
    /// Where the baseline holds. The guard refuses a sending on any other server.
    #[serde(skip)]
    pub token_scope: Option<TokenScope>,
}

/// The servers that share a table's rows and tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenScope {
    /// One run of one server.
    Server(String),
    Replicas {
        database: String,
        table: String,
        keeper_path: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Store {
    pub name: String,
    /// Grows by at least one with each part that any writer inserts.
    pub parts_written: u64,
    pub window_parts: u64,
    /// For replicated tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_seconds: Option<u64>,
    /// For tables that are not replicated: changes with each start of their server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_run: Option<String>,
    /// When the table was last altered, and a digest of its columns.
    pub altered_at: u64,
    pub columns: String,
    /// Changes when a table that is not replicated is replaced.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub table_id: String,
    /// The id of the table partition with its newest part, if it is not replicated.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub newest_partition: String,
    /// Counts from 1. It is 0 for a table that is not behind a `Distributed` one.
    #[serde(default)]
    pub shard: u32,
    /// Whether its parts are on disk before an insert is acknowledged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_synced: bool,
    /// Both are 0 for a table that keeps no replicas of its own.
    #[serde(skip)]
    pub active_replicas: u32,
    #[serde(skip)]
    pub lost_parts: u64,
    /// The machine sets it from the ledger, so no insert goes without a quorum before the ledger says why.
    #[serde(skip)]
    pub is_lagging: bool,
    /// Only a replay looks for these.
    #[serde(skip)]
    pub history: History,
}

/// What has befallen a table since a block was prepared, besides the parts that it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Each has a token of its own, though many share a part.
    pub async_inserts: u64,
    /// A statement such as `DETACH PARTITION` may have made it forget tokens.
    pub forgot_tokens: bool,
    /// A statement has dropped or detached parts, which its count of parts may no longer show.
    pub dropped_parts: bool,
    /// Its active replicas lack a part, whose token would make a replay succeed without its rows.
    pub lacks_parts: bool,
}

/// Why a token proves nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    Restarted { store: String },
    BytesDiffer,
    Redefined,
    Altered { store: String },
    WindowPassed { store: String },
    TooManyParts,
    PartlySent,
    PartsLost,
}

impl Doubt {
    /// Whether a replay under the old token could be dropped although its rows are missing.
    pub(super) fn risks_loss(&self) -> bool {
        matches!(self, Self::Restarted { .. } | Self::BytesDiffer | Self::PartlySent | Self::PartsLost)
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restarted { store } => {
                write!(f, "the server of {store} restarted, and may have kept the token but lost the rows")
            }
            Self::BytesDiffer => f.write_str("the rebuilt block differs from the one that was prepared"),
            Self::Redefined => f.write_str("the table, its views, its shards or the server's version changed"),
            Self::Altered { store } => write!(f, "{store} was altered"),
            Self::WindowPassed { store } => write!(f, "the deduplication window of {store} may have passed"),
            Self::TooManyParts => f.write_str("the block has more parts than the deduplication window has room for"),
            Self::PartsLost => f.write_str("ClickHouse has lost parts since these records were loaded"),
            Self::PartlySent => {
                f.write_str("a part of the block was already sent under a new token, or met an error of the storage")
            }
        }
    }
}

impl Baseline {
    /// The definition, without the server's version.
    pub fn layout(&self) -> &str {
        self.definition.split('@').next().unwrap_or_default()
    }

    pub fn store(&self, name: &str) -> Option<&Store> {
        self.stores.iter().find(|store| store.name == name)
    }

    /// Whether the insert still reaches the same tables in the same way.
    pub fn has_layout_of(&self, now: &Baseline) -> bool {
        self.layout() == now.layout()
    }

    /// Whether no writer has added a part to the store between this baseline and `now`.
    pub fn is_untouched(&self, now: &Baseline, store: &str) -> bool {
        let Some((then, later)) = self.store(store).zip(now.store(store)) else { return false };
        // The log of a replicated table reads as 0 both when it is empty and with its first entry.
        let is_counted = (then.parts_written > 0 || later.server_run.is_some()) && !later.history.dropped_parts;
        self.has_layout_of(now) && is_counted && then.parts_written == later.parts_written
    }

    /// Whether a table or view that was last altered at `altered_at` is as it was at this baseline.
    pub fn is_unaltered(&self, name: &str, altered_at: u64) -> bool {
        altered_at < self.server_time || self.store(name).is_some_and(|store| store.altered_at == altered_at)
    }

    /// Those whose newest parts a power cut can take without a trace, each with the run of its server.
    pub fn unsynced_stores(&self) -> impl Iterator<Item = (&Store, &String)> {
        self.stores
            .iter()
            .filter(|store| !store.is_synced)
            .filter_map(|store| Some((store, store.server_run.as_ref()?)))
    }

    /// Compares the baseline with now. Returns how many parts a replay may write to each store.
    ///
    /// Only half of each window is relied on: the other half is for what lands between this look and the replay.
    pub fn room_for_replay(&self, now: &Baseline) -> Result<u64, Doubt> {
        let pairs = || self.stores.iter().map(|then| (then, now.store(&then.name)));
        // A restart is named before any other doubt, even of a store that was renamed: it alone needs a new token.
        let restarted = |(then, same): &(&Store, Option<&Store>)| match same {
            Some(same) => same.server_run != then.server_run,
            None => then.server_run.is_some() && now.stores.iter().all(|store| store.server_run != then.server_run),
        };
        if let Some((then, _)) = pairs().find(restarted) {
            return Err(Doubt::Restarted { store: then.name.clone() });
        }
        if self.definition != now.definition || self.stores.len() != now.stores.len() {
            return Err(Doubt::Redefined);
        }
        let elapsed = now.server_time.abs_diff(self.server_time);
        pairs().try_fold(u64::MAX, |room, (then, now)| Ok(room.min(then.room(now.ok_or(Doubt::Redefined)?, elapsed)?)))
    }
}

impl Store {
    fn room(&self, now: &Store, elapsed: u64) -> Result<u64, Doubt> {
        // A change of columns leaves tokens alone. Any other may have set the window to 0 and back.
        if now.history.forgot_tokens || (self.altered_at != now.altered_at && self.columns == now.columns) {
            return Err(Doubt::Altered { store: self.name.clone() });
        }
        let in_time =
            [self.window_seconds, now.window_seconds].into_iter().flatten().all(|window| elapsed < window / 2);
        // A count that went down means that parts were dropped, which hides how many were written.
        let growth = now.parts_written.checked_sub(self.parts_written).map(|parts| parts + now.history.async_inserts);
        growth
            .and_then(|growth| (self.window_parts.min(now.window_parts) / 2).checked_sub(growth + 1))
            .filter(|&room| in_time && room > 0)
            .ok_or_else(|| Doubt::WindowPassed { store: self.name.clone() })
    }
}
