//! Finds the cluster that lists a table's replicas, so that nobody has to name it.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::baseline::unless_refused;
use super::client::Request;
use super::describe::{Replication, on_every_replica};
use super::flow::Flow;
use super::sql::is_table;
use super::{Error, Server, own_tables};
use crate::block::quote_text;
use crate::schema::TableName;

const STEP: &str = "cluster";

#[derive(Deserialize)]
struct Member {
    /// Empty on a server that lacks the table.
    keeper_path: String,
    active_replicas: u64,
}

impl Server {
    /// `clickhouse.cluster`, or else the one that Penstock's own tables were made on.
    pub(super) async fn cluster(&self) -> Result<Option<String>, Error> {
        if let Some(known) = self.config.cluster.clone().map(Some).or_else(|| self.learned().cluster.clone()) {
            return Ok(known);
        }
        let own = self.own_tables(None).await?;
        // Until they are made, the preflight of another pipeline may still find one.
        let Some(letters) = own.iter().find(|table| table.name == own_tables::DEAD_LETTERS) else { return Ok(None) };
        let is_on_cluster = letters.engine_full.starts_with("Replicated")
            && self.replicating_cluster(&self.config.state_database).await?.is_none();
        let found = if is_on_cluster { self.cluster_of(&self.dead_letters()).await? } else { None };
        Ok(self.learned().cluster.get_or_insert(found).clone())
    }

    /// Before Penstock's own tables are made: the cluster is that of the first table that has replicas.
    pub(super) async fn discover_cluster(&self, flow: &Flow) -> Result<(), Error> {
        for node in flow.stores().filter(|node| node.described().replication() == Replication::Replicated) {
            if self.cluster().await?.is_some() || self.learned().cluster.is_some() {
                break;
            }
            if self.replicating_cluster(&self.config.state_database).await?.is_none()
                && let Some(found) = self.cluster_of(&node.table).await?
            {
                self.learned().cluster.get_or_insert(Some(found));
            }
        }
        Ok(())
    }

    /// For a table that is yet to be made: this server's largest cluster with replicas in which all have the database.
    pub(super) async fn cluster_for_new_table(&self, database: &str) -> Result<Option<String>, Error> {
        if let Some(cluster) = self.cluster().await? {
            return Ok(Some(cluster));
        } else if self.learned().cluster.is_some() {
            return Ok(None);
        }
        let select = format!("SELECT 1 FROM system.databases WHERE name = {}", quote_text(database));
        for (cluster, servers, _) in self.own_clusters().await?.into_iter().filter(|&(_, _, replicas)| replicas > 1) {
            let request = Request::new(STEP, on_every_replica(&cluster, &select)).set("skip_unavailable_shards", 1);
            if unless_refused(self.client.rows::<IgnoredAny>(request).await)?.len() as u64 == servers {
                return Ok(Some(cluster));
            }
        }
        Ok(None)
    }

    /// Those that this server is part of, from the largest. Each with its number of servers, and of a shard's replicas.
    async fn own_clusters(&self) -> Result<Vec<(String, u64, u32)>, Error> {
        let sql = "SELECT cluster, count() AS servers, max(replica_num) AS replicas FROM system.clusters GROUP BY cluster \
             HAVING max(is_local) AND servers > 1 AND uniqExact(host_name, port) = servers \
             ORDER BY servers DESC, replicas DESC, cluster LIMIT 32";
        unless_refused(self.client.arrays(Request::new(STEP, sql)).await)
    }

    /// The largest cluster of this server in which all have the table, and which has all its active replicas.
    async fn cluster_of(&self, table: &TableName) -> Result<Option<String>, Error> {
        let select = format!(
            "SELECT any(zookeeper_path) AS keeper_path, toUInt64(any(active_replicas)) AS active_replicas \
             FROM system.replicas WHERE {}",
            is_table(table)
        );
        let own: Member = self.client.row(Request::new(STEP, &select)).await?;
        for (cluster, servers, _) in self.own_clusters().await?.into_iter().filter(|_| !own.keeper_path.is_empty()) {
            let request = Request::new(STEP, on_every_replica(&cluster, &select)).set("skip_unavailable_shards", 1);
            let members: Vec<Member> = unless_refused(self.client.rows(request).await)?;
            let replicas = members.iter().filter(|member| member.keeper_path == own.keeper_path).count() as u64;
            let silent = servers.saturating_sub(members.len() as u64);
            if replicas > 0
                && members.iter().all(|it| !it.keeper_path.is_empty())
                && replicas + silent >= own.active_replicas
            {
                return Ok(Some(cluster));
            }
        }
        Ok(None)
    }
}
