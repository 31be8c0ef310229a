//! Runs a query on one server, or on each of a cluster.

use crate::clickhouse::client::Request;
use crate::sql::quote_text;

/// The servers that a statement is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// The one that takes the request.
    Local,
    Cluster(String),
}

impl Location {
    /// Runs `select` on each server, and adds the column `shard`.
    pub fn select(&self, select: &str) -> String {
        match self {
            Self::Local => format!("SELECT 1 AS shard, * FROM ({select})"),
            Self::Cluster(cluster) => {
                // `clusterAllReplicas` numbers the replicas as shards, in the order of the cluster's own list.
                format!(
                    "SELECT (SELECT arraySort(groupArray(shard_num)) FROM system.clusters WHERE cluster = {})[_shard_num] \
                     AS shard, * FROM {}",
                    quote_text(cluster),
                    all_replicas(cluster, select),
                )
            }
        }
    }

    /// The same, on the servers that answer.
    pub fn request(&self, step: &str, select: &str) -> Request {
        Request::new(step, self.select(select)).skip_unavailable()
    }
}

fn all_replicas(cluster: &str, select: &str) -> String {
    format!("clusterAllReplicas({}, view({select}))", quote_text(cluster))
}

pub fn on_every_replica(cluster: &str, select: &str) -> String {
    format!("SELECT * FROM {}", all_replicas(cluster, select))
}

/// Without a cluster, the query runs on the server that takes it.
pub fn on_peers(peers: Option<&str>, select: &str) -> String {
    peers.map_or_else(|| select.to_owned(), |cluster| on_every_replica(cluster, select))
}
