//! Refuses a set-up that would break the promise, and says what mends it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::client::Request;
use super::describe::Place;
use super::error::{Error, code};
use super::flow::Flow;
use super::sql::{quote_table, quote_texts, show_name, show_table};
use super::{Finding, Server, rules, settings};
use crate::block::quote_name;
use crate::config::{Delivery, Pipeline};
use crate::schema::TableName;

const MIN_VERSION: [u32; 2] = [25, 8];
pub(super) const STEP: &str = "preflight";

impl Server {
    /// Makes Penstock's own tables too. An error is an outage, or a refused login: anything else is a finding.
    pub async fn preflight(&self, pipeline: &Pipeline) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        if let Err(error) = self.examine(pipeline, &mut findings).await {
            findings.push(self.explain(error)?);
        }
        let mut seen = BTreeSet::new();
        findings.retain(|finding| seen.insert(finding.problem.clone()));
        findings.sort_by_key(|finding| !finding.refusal);
        Ok(findings)
    }

    async fn examine(&self, pipeline: &Pipeline, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let catalog = self.client.catalog().await?;
        findings.extend(too_old(&catalog.version));
        findings.extend(self.config.settings.keys().filter_map(|name| bad_setting(name, &catalog.settings)));
        if let Some(cluster) = &self.config.cluster {
            self.replicas(STEP, cluster).await?;
        }
        if !findings.is_empty() {
            return Ok(());
        }
        for (_, table) in &pipeline.tables {
            match self.examine_table(pipeline, table, findings).await {
                Ok(Verdict::GoOn) => {}
                Ok(Verdict::Stop) => return Ok(()),
                Err(error) => findings.push(self.explain(error)?),
            }
        }
        self.create_own_tables(pipeline.delivery).await?;
        if pipeline.delivery == Delivery::AtLeastOnce {
            return Ok(());
        }
        self.ledger(pipeline).peek().await?;
        let dead_letters = self.flow(STEP, &self.dead_letters()).await?;
        findings.extend(self.examine_tokens(&dead_letters).await?);
        findings.extend(self.examine_servers(pipeline).await?);
        findings.extend(self.probe(pipeline).await?);
        findings.extend(self.examine_query_log().await?);
        // A grant that recovery needs is better missed now.
        self.is_running(&[STEP.to_owned()]).await?;
        Ok(())
    }

    async fn examine_table(
        &self,
        pipeline: &Pipeline,
        table: &TableName,
        findings: &mut Vec<Finding>,
    ) -> Result<Verdict, Error> {
        self.tables(&[(String::new(), table.clone())]).await?;
        if let Some(grant) = self.missing_grant("INSERT", table).await? {
            let problem = format!("the user `{}` may not insert into {table}", self.config.user);
            findings.push(Finding::refusal(problem).remedy(grant));
        }
        if pipeline.delivery == Delivery::AtLeastOnce {
            return Ok(Verdict::GoOn);
        }
        findings.extend(self.hidden_views(table).await?);
        let flow = self.flow(STEP, table).await?;
        let has_many_topics = pipeline.topics.len() > 1 || pipeline.topics.iter().any(|topic| topic.starts_with('^'));
        let has_quorum = flow.stores().any(|node| node.described().is_replicated()) && self.has_quorum().await?;
        findings.extend(self.examine_tokens(&flow).await?);
        findings.extend(rules::forfeits(&flow, has_many_topics, has_quorum));
        if let Some(refusal) = self.unknown_replicas(&flow).await? {
            findings.push(refusal);
            return Ok(Verdict::Stop);
        }
        Ok(Verdict::GoOn)
    }

    async fn has_quorum(&self) -> Result<bool, Error> {
        let quorum = self.effective_settings(&Place::Here, &["insert_quorum"]).await?;
        Ok(quorum.iter().any(|setting| !matches!(setting.value.as_str(), "0" | "1")))
    }

    async fn examine_tokens(&self, flow: &Flow) -> Result<Vec<Finding>, Error> {
        let unstable = self.replay_hazards(STEP, flow).await?;
        let mut findings = [rules::lossy(flow), rules::forgetful(flow), rules::windows(flow), unstable].concat();
        findings.extend(self.unshared_tokens(flow).await?);
        // A shard is sent only the settings that differ from this server's, so its own profile can win.
        let pinned = BTreeMap::from_iter([settings::INSERT, settings::DEDUPLICATE, &[("async_insert", "0")]].concat());
        for sharding in flow.shardings() {
            let place = Place::Cluster(sharding.cluster.clone());
            for found in self.effective_settings(&place, &Vec::from_iter(pinned.keys().copied())).await? {
                let Setting { shard, name, value } = found;
                if let Some(wanted) = pinned.get(name.as_str()).filter(|&&wanted| wanted != value) {
                    let problem = format!(
                        "shard {shard} of the cluster `{}` runs inserts with {name} = {value}",
                        sharding.cluster
                    );
                    findings.push(
                        Finding::refusal(problem)
                            .remedy(format!("set {name} = {wanted} in the profile of the cluster's user there")),
                    );
                }
            }
        }
        Ok(findings)
    }

    /// The values that an insert would have.
    async fn effective_settings(&self, place: &Place, names: &[&str]) -> Result<Vec<Setting>, Error> {
        let select = format!("SELECT name, value FROM system.settings WHERE name IN ({})", quote_texts(names));
        let request = self.with_user_settings(Request::new(STEP, place.select(&select)));
        self.client
            .rows(request.set_all(settings::INSERT).set_all(settings::DEDUPLICATE).set("skip_unavailable_shards", 1))
            .await
    }

    /// The statement that gives the grant, if the user lacks it.
    async fn missing_grant(&self, privilege: &str, table: &TableName) -> Result<Option<String>, Error> {
        let is_denied = self.lacks(&format!("{privilege} ON {}", quote_table(table))).await?;
        Ok(is_denied.then(|| format!("GRANT {privilege} ON {} TO {}", show_table(table), show_name(&self.config.user))))
    }

    /// Without the query log, a doubt is more likely to end in a halt.
    async fn examine_query_log(&self) -> Result<Option<Finding>, Error> {
        let log = TableName { database: "system".into(), name: "query_log".into() };
        let no_proof = "so the query log cannot prove that a block landed";
        if let Some(grant) = self.missing_grant("SELECT", &log).await? {
            return Ok(Some(Finding::warning(format!("the user may not read {log}, {no_proof}")).remedy(grant)));
        }
        let logging = self.effective_settings(&Place::Here, &["log_queries"]).await?;
        Ok(logging.iter().any(|setting| setting.value == "0").then(|| {
            Finding::warning(format!("inserts are not logged, {no_proof}"))
                .remedy("set `log_queries: 1` in clickhouse.settings")
        }))
    }

    /// ClickHouse leaves the views that a user may not see out of a table's dependents, so nothing would examine them.
    async fn hidden_views(&self, table: &TableName) -> Result<Option<Finding>, Error> {
        const SHOW: &str = "SHOW TABLES, SHOW COLUMNS";
        if !self.lacks(&format!("{SHOW} ON *.*")).await? {
            return Ok(None);
        }
        let user = &self.config.user;
        let problem =
            |views| format!("the user `{user}` cannot see {views}, so a replay could double their rows unnoticed");
        let finding = match self.lacks(&format!("{SHOW} ON {}.*", quote_name(&table.database))).await? {
            true => Finding::refusal(problem(format!("the views of {table}"))),
            false => Finding::warning(problem(format!("any views of {table} in other databases"))),
        };
        Ok(Some(finding.remedy(format!("GRANT {SHOW} ON *.* TO {}", show_name(user)))))
    }

    async fn lacks(&self, grant: &str) -> Result<bool, Error> {
        Ok(self.client.fetch(Request::new(STEP, format!("CHECK GRANT {grant}")), "TSV").await?.trim_ascii() == b"0")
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
        } else if let Some(grant) = wanted_grant(&error) {
            let user = &self.config.user;
            Finding::refusal(format!("the user `{user}` lacks the grant {grant}"))
                .remedy(format!("GRANT {grant} TO {}", show_name(user)))
        } else if error.code().is_some_and(|code| code::LOGIN.contains(&code)) {
            finding.remedy(
                "let the servers log in to each other: give their cluster a <secret>, or a Replicated database its \
                 collection_name",
            )
        } else if let Error::NoSuchTable(table) = &error {
            let (table, user) = (show_table(table), show_name(&self.config.user));
            finding.remedy(format!("create it (`penstock init` proposes a table), or GRANT SHOW ON {table} TO {user}"))
        } else if error.code() == Some(code::UNKNOWN_DATABASE) {
            finding.remedy(format!("CREATE DATABASE {}", show_name(&self.config.state_database)))
        } else if text.contains("SETTING_CONSTRAINT_VIOLATION") || text.contains("READONLY") {
            finding.remedy("lift that constraint from the user's profile: Penstock must choose this setting")
        } else {
            finding
        })
    }
}

const WITH_KEEPER: &str = "to the server's config and restart it, or set `delivery: at-least-once`";

enum Verdict {
    GoOn,
    /// Penstock's own tables must not be made yet.
    Stop,
}

#[derive(Deserialize)]
struct Setting {
    shard: u32,
    name: String,
    value: String,
}

fn too_old(version: &str) -> Option<Finding> {
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    let [year, month] = MIN_VERSION;
    (numbers.as_slice() < &MIN_VERSION[..]).then(|| {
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

fn wanted_grant(error: &Error) -> Option<&str> {
    let Error::Exception { code: code::ACCESS_DENIED, message } = error else { return None };
    let (_, rest) = message.split_once("have the grant ")?;
    rest.split(". ").next()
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
