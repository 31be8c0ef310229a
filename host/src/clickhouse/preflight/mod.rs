//! Refuses a set-up that would break the promise, and says what fixes it.

mod evolve;
mod guard_trial;
mod servers;
mod shared;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Instant;

use futures_util::future::join_all;
use serde::Deserialize;

use self::guard_trial::{STEP, try_guard};
use self::servers::{check_own_tables, check_urls, unknown_replicas, unshared_tokens};
pub use self::shared::SharedChecks;
use super::catalog::{Catalog, InsertGraph, Location, Sharding, is_at_least};
use super::client::{Error, Request, code, settings};
use super::recovery::{Inspector, Prover};
use super::safety::{Finding, ReplayRisks, rules, wrong_sums};
use super::state::{Blobs, Ledger, Setup};
use crate::config::{Delivery, Pipeline};
use crate::schema::TableName;
use crate::sql::{quote_name, quote_table, quote_texts, show_name, show_table};

const MIN_VERSION: [u32; 2] = [25, 8];
/// Tables that are checked side by side share their queries.
const TABLES_AT_ONCE: usize = 32;

pub struct Preflight<'a> {
    pub(in crate::clickhouse) catalog: &'a Catalog,
    pub(in crate::clickhouse) blobs: &'a Blobs,
    pub(in crate::clickhouse) risks: &'a ReplayRisks,
    pub(in crate::clickhouse) shared: &'a SharedChecks,
    pub(in crate::clickhouse) began: Instant,
}

impl Preflight<'_> {
    /// Makes Penstock's own tables too. An error is an outage, or a refused login: anything else is a finding.
    pub async fn run(&self, pipeline: &Pipeline) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        if let Err(error) = self.check(pipeline, &mut findings).await {
            findings.push(self.explain(error)?);
        }
        let mut seen = BTreeSet::new();
        findings.retain(|finding| seen.insert(finding.problem.clone()));
        findings.sort_by_key(|finding| !finding.refusal);
        Ok(findings)
    }

    async fn check(&self, pipeline: &Pipeline, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let Self { catalog, blobs, .. } = *self;
        // One pipeline learns what the server is, so that not all ask at once.
        self.once("connection", async { catalog.client.server_info().await.map(|_| Vec::new()) }).await?;
        let info = self.catalog.client.server_info().await?;
        findings.extend(too_old(&info.version));
        findings.extend(self.catalog.config.settings.keys().filter_map(|name| bad_setting(name, &info.settings)));
        if let Some(cluster) = &self.catalog.config.cluster {
            self.once("cluster", async { catalog.reader().cluster_members(STEP, cluster).await.map(|_| Vec::new()) })
                .await?;
        }
        if !findings.is_empty() {
            return Ok(());
        }
        let mut samples = Samples::default();
        for tables in pipeline.tables.chunks(TABLES_AT_ONCE) {
            let check = |index: usize| async move {
                let mut found = Vec::new();
                (self.check_table(pipeline, &tables[index].1, &mut found).await, found)
            };
            for (checked, found) in join_all((0..tables.len()).map(check)).await {
                findings.extend(found);
                match checked {
                    Ok(ControlFlow::Continue(graph)) => graph.iter().for_each(|graph| samples.add(graph)),
                    Ok(ControlFlow::Break(())) => return Ok(()),
                    Err(error) => findings.push(self.explain(error)?),
                }
            }
        }
        let create = async { Setup { catalog }.create_tables(pipeline).await.map(|()| Vec::new()) };
        let cluster = catalog.clusters.cluster().await?;
        self.once(&format!("own tables for {:?} on {cluster:?}", pipeline.delivery), create).await?;
        if pipeline.delivery == Delivery::AtLeastOnce {
            return Ok(());
        }
        Ledger::new(catalog, pipeline).peek().await?;
        findings.extend(self.once(&format!("own tables on {cluster:?}"), self.check_own_tables()).await?);
        findings.extend(check_urls(catalog, pipeline).await?);
        findings.extend(self.once("guard", async { try_guard(catalog, pipeline).await.map(Vec::from_iter) }).await?);
        findings.extend(self.once("proofs", self.check_proofs()).await?);
        if findings.iter().all(|finding| !finding.refusal) {
            // What an inspection asks, and so the grants that it needs, depends only on the kinds of tables.
            let inspect = async {
                Inspector { catalog, blobs, first_parts: None }.inspect(&samples.of(pipeline)).await?;
                self.check_detached_parts().await.map(Vec::from_iter)
            };
            findings.extend(self.once(&format!("inspection of {:?}", samples.0.keys()), inspect).await?);
        }
        Ok(())
    }

    /// For a check that is the same for all pipelines.
    async fn once(
        &self,
        name: &str,
        check: impl Future<Output = Result<Vec<Finding>, Error>>,
    ) -> Result<Vec<Finding>, Error> {
        self.shared.run(name, self.began, Box::pin(check)).await
    }

    async fn check_own_tables(&self) -> Result<Vec<Finding>, Error> {
        let dead_letters = self.catalog.graph(STEP, &self.catalog.dead_letters()).await?;
        Ok([self.check_tokens(&dead_letters).await?, check_own_tables(self.catalog).await?].concat())
    }

    async fn check_proofs(&self) -> Result<Vec<Finding>, Error> {
        let finding = self.check_query_log().await?;
        let Self { catalog, blobs, risks, .. } = *self;
        // A grant that recovery needs is better missed now.
        Prover { catalog, blobs, risks }.is_running(&[STEP.to_owned()]).await?;
        Ok(Vec::from_iter(finding))
    }

    /// Breaks if Penstock's own tables must not be made yet.
    async fn check_table(
        &self,
        pipeline: &Pipeline,
        table: &TableName,
        findings: &mut Vec<Finding>,
    ) -> Result<ControlFlow<(), Option<InsertGraph>>, Error> {
        self.catalog.table(table).await?;
        if let Some(grant) = self.missing_grant("INSERT", table).await? {
            let problem = format!("the user `{}` may not insert into {table}", self.catalog.config.user);
            findings.push(Finding::refusal(problem).remedy(grant));
        }
        if pipeline.delivery == Delivery::AtLeastOnce {
            return Ok(ControlFlow::Continue(None));
        }
        findings.extend(self.hidden_views(table).await?);
        let graph = self.catalog.graph(STEP, table).await?;
        self.catalog.clusters.discover(&graph).await?;
        let has_many_topics = pipeline.topics.len() > 1 || pipeline.topics.iter().any(|topic| topic.starts_with('^'));
        findings.extend(self.check_tokens(&graph).await?);
        findings.extend(rules::narrower_on_shards(&graph));
        findings.extend(rules::warnings(&graph, has_many_topics));
        if pipeline.plugin.is_debezium() {
            findings.extend(wrong_sums(&graph));
        }
        if let Some(refusal) = unknown_replicas(self.catalog, &graph).await? {
            findings.push(refusal);
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(Some(graph)))
    }

    async fn check_tokens(&self, graph: &InsertGraph) -> Result<Vec<Finding>, Error> {
        let unstable = self.risks.find(STEP, graph).await?;
        let mut findings =
            [rules::token_collisions(graph), rules::missing_tokens(graph), rules::windows(graph), unstable].concat();
        findings.extend(unshared_tokens(self.catalog, graph).await?);
        // A shard is sent only the settings that differ from this server's, so its own profile can win.
        let pinned = BTreeMap::from_iter([settings::INSERT, settings::DEDUPLICATE, &[("async_insert", "0")]].concat());
        let names = Vec::from_iter(pinned.keys().copied());
        for Sharding { cluster, .. } in graph.shardings() {
            let location = Location::Cluster(cluster.clone());
            for Setting { shard, name, value } in self.effective_settings(&location, &names).await? {
                if let Some(wanted) = pinned.get(name.as_str()).filter(|&&wanted| wanted != value) {
                    let problem =
                        format!("shard {shard} of the cluster `{cluster}` runs inserts with {name} = {value}");
                    let remedy = format!("set {name} = {wanted} in the profile of the cluster's user there");
                    findings.push(Finding::refusal(problem).remedy(remedy));
                }
            }
        }
        Ok(findings)
    }

    /// The values that an insert would have.
    async fn effective_settings(&self, location: &Location, names: &[&str]) -> Result<Vec<Setting>, Error> {
        let select = format!("SELECT name, value FROM system.settings WHERE name IN ({})", quote_texts(names));
        let request = location.request(STEP, &select).user_settings(&self.catalog.config);
        self.catalog.client.rows(request.set_all(settings::INSERT).set_all(settings::DEDUPLICATE)).await
    }

    /// The statement that gives the grant, if the user lacks it.
    async fn missing_grant(&self, privilege: &str, table: &TableName) -> Result<Option<String>, Error> {
        let is_denied = self.lacks(&format!("{privilege} ON {}.*", quote_name(&table.database))).await?
            && self.lacks(&format!("{privilege} ON {}", quote_table(table))).await?;
        Ok(is_denied
            .then(|| format!("GRANT {privilege} ON {} TO {}", show_table(table), show_name(&self.catalog.config.user))))
    }

    async fn check_detached_parts(&self) -> Result<Option<Finding>, Error> {
        let list = TableName { database: "system".into(), name: "detached_parts".into() };
        let problem = format!("the user may not read {list}, so rows that a power cut takes can go unnoticed");
        Ok(self.missing_grant("SELECT", &list).await?.map(|grant| Finding::warning(problem).remedy(grant)))
    }

    /// Without the query log, a doubt is more likely to end in a halt.
    async fn check_query_log(&self) -> Result<Option<Finding>, Error> {
        let log = TableName { database: "system".into(), name: "query_log".into() };
        let no_proof = "so the query log cannot prove that a block landed";
        if let Some(grant) = self.missing_grant("SELECT", &log).await? {
            return Ok(Some(Finding::warning(format!("the user may not read {log}, {no_proof}")).remedy(grant)));
        }
        let logging = self.effective_settings(&Location::Local, &["log_queries"]).await?;
        Ok(logging.iter().any(|setting| setting.value == "0").then(|| {
            Finding::warning(format!("inserts are not logged, {no_proof}"))
                .remedy("set `log_queries: 1` in clickhouse.settings")
        }))
    }

    /// ClickHouse leaves the views that a user may not see out of a table's dependents, so nothing would check them.
    async fn hidden_views(&self, table: &TableName) -> Result<Option<Finding>, Error> {
        const SHOW: &str = "SHOW TABLES, SHOW COLUMNS";
        if !self.lacks(&format!("{SHOW} ON *.*")).await? {
            return Ok(None);
        }
        let user = &self.catalog.config.user;
        let problem =
            |views| format!("the user `{user}` cannot see {views}, so a replay could double their rows unnoticed");
        let finding = match self.lacks(&format!("{SHOW} ON {}.*", quote_name(&table.database))).await? {
            true => Finding::refusal(problem(format!("the views of {table}"))),
            false => Finding::warning(problem(format!("any views of {table} in other databases"))),
        };
        Ok(Some(finding.remedy(format!("GRANT {SHOW} ON *.* TO {}", show_name(user)))))
    }

    async fn lacks(&self, grant: &str) -> Result<bool, Error> {
        // A preview's user need not have the grants of a run.
        if self.catalog.client.is_read_only {
            return Ok(false);
        }
        let sql = format!("CHECK GRANT {grant}");
        let check = async {
            let answer = self.catalog.client.fetch(Request::new(STEP, &sql), "TSV").await?;
            Ok(Vec::from_iter((answer.trim_ascii() == b"0").then(|| Finding::refusal(grant))))
        };
        Ok(!self.once(&sql, check).await?.is_empty())
    }

    fn explain(&self, error: Error) -> Result<Finding, Error> {
        if error.is_outage() || error.is_unsent() {
            return Err(error);
        }
        let text = error.to_string();
        let finding = Finding::refusal(&text);
        Ok(if text.contains("keeper_map_path_prefix") {
            Finding::refusal("the server has no keeper_map_path_prefix, which the ledger needs").remedy(format!(
                "add <keeper_map_path_prefix>/keeper_map_tables</keeper_map_path_prefix> {WITH_KEEPER}"
            ))
        } else if text.contains("no Zookeeper configuration") || text.contains("no ZooKeeper configuration") {
            Finding::refusal("the server has no Keeper, which the ledger needs")
                .remedy(format!("add a <zookeeper> section {WITH_KEEPER}"))
        } else if let Some(grant) = error.wanted_grant() {
            let user = &self.catalog.config.user;
            Finding::refusal(format!("the user `{user}` lacks the grant {grant}"))
                .remedy(format!("GRANT {grant} TO {}", show_name(user)))
        } else if error.code().is_some_and(|code| code::LOGIN.contains(&code)) {
            finding.remedy(
                "let the servers log in to each other: give their cluster a <secret>, or a Replicated database its \
                 collection_name",
            )
        } else if let Error::NoSuchTable(table) = &error {
            let (table, user) = (show_table(table), show_name(&self.catalog.config.user));
            finding.remedy(format!("create it (`penstock init` proposes a table), or GRANT SHOW ON {table} TO {user}"))
        } else if error.code() == Some(code::UNKNOWN_DATABASE) {
            finding.remedy(format!("CREATE DATABASE {}", show_name(&self.catalog.config.state_database)))
        } else if text.contains("SETTING_CONSTRAINT_VIOLATION") || text.contains("READONLY") {
            finding.remedy("lift that constraint from the user's profile: Penstock must choose this setting")
        } else {
            finding
        })
    }
}

/// For each kind of store that a pipeline fills, and its place: a table that reaches one.
#[derive(Default)]
struct Samples(BTreeMap<String, TableName>);

impl Samples {
    fn add(&mut self, graph: &InsertGraph) {
        for node in graph.stores() {
            let peers = node.has_other_replicas().then_some(&node.table.database);
            let kind = format!("{:?} {:?} {peers:?}", node.described().replication(), node.location);
            self.0.entry(kind).or_insert_with(|| graph.root().table.clone());
        }
    }

    /// The pipeline with these tables alone.
    fn of(&self, pipeline: &Pipeline) -> Pipeline {
        let mut tables = pipeline.tables.clone();
        tables.retain(|(_, table)| self.0.values().any(|sample| sample == table));
        Pipeline { tables, ..pipeline.clone() }
    }
}

const WITH_KEEPER: &str = "to the server's config and restart it, or set `delivery: at-least-once`";

#[derive(Deserialize)]
struct Setting {
    shard: u32,
    name: String,
    value: String,
}

fn too_old(version: &str) -> Option<Finding> {
    let [year, month] = MIN_VERSION;
    (!is_at_least(version, MIN_VERSION)).then(|| {
        Finding::refusal(format!("ClickHouse {version} is too old"))
            .remedy(format!("upgrade to {year}.{month} or later"))
    })
}

fn bad_setting(name: &str, listed: &BTreeSet<String>) -> Option<Finding> {
    let problem = if settings::is_pinned(name) {
        "which Penstock must choose itself"
    } else if !listed.contains(name) {
        "which the server does not list in system.settings"
    } else {
        return None;
    };
    Some(Finding::refusal(format!("clickhouse.settings has `{name}`, {problem}")).remedy("remove it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let refused = ["24.12.1", "25.3.6.56", "25.8.1.1", "25.10.2", "26.1"].map(|version| too_old(version).is_some());
        assert_eq!(refused, [true, true, false, false, false]);
    }
}
