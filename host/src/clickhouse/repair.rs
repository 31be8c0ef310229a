//! Finds the records whose rows were lost after they had landed, and fills one table without feeding its views.

use std::collections::{BTreeMap, BTreeSet};

use super::client::Request;
use super::count::{Counter, Expected, Found};
use super::describe::Place;
use super::flow::{Flow, Node, Role};
use super::proof::{PendingBody, STEP};
use super::sql::{self, comma_separated, quote_table};
use super::{Error, Server};
use crate::block::{dead_letter_table, quote_name, quote_text};
use crate::commit::{Proof, Records};
use crate::schema::Table;

/// The step of an insert that fills one table. That it finished does not prove that its block landed.
pub(super) const FILL_STEP: &str = "fill";
/// The oldest version that is known to apply `additional_table_filters` to what a view reads.
const FILTERS_VIEWS_SINCE: [u32; 2] = [26, 11];

impl Counter<'_> {
    pub fn why_not_repairable(&self, node: &Node) -> Option<String> {
        let rolls_up = node.copies.iter().any(|copy| copy.ttl_changes_rows(self.record_columns()));
        self.why_uncountable(node)
            .or_else(|| self.engine_removes_rows(node).then(|| format!("the engine of {} removes rows", node.table)))
            .or_else(|| rolls_up.then(|| format!("the TTL of {} changes rows", node.table)))
    }

    pub async fn why_removed_on_purpose(&self, node: &Node, since: u64) -> Result<Option<String>, Error> {
        if let Some(why) = self.server.why_deleted(STEP, node, since, 0).await? {
            return Ok(Some(why.to_owned()));
        }
        let statements = self.server.statements_since(STEP, self.flow, node, since).await?;
        Ok(statements.filter(|it| it.dropping > 0).map(|_| "someone has dropped parts of the table".to_owned()))
    }

    /// A table that cannot be counted, or that a person has deleted from, is left as it is: had it shown a sign of
    /// loss, the pipeline would have halted.
    pub async fn prove_repair(
        &self,
        pending: &PendingBody<'_>,
        since: u64,
        has_lost_rows: bool,
    ) -> Result<Proof, Error> {
        let PendingBody { pipeline, ledger, tables, expected, .. } = *pending;
        if let Some(why) = self.obstacle(ledger).await? {
            return Ok(if has_lost_rows { Proof::None(why) } else { Proof::Landed });
        }
        let mut missing = Vec::new();
        for node in self.flow.stores() {
            if self.why_not_repairable(node).is_some() {
                missing.push((node, None));
                continue;
            }
            let found = self.find(node, &self.scope(pipeline), 0).await?;
            let absent = absent(expected, &found);
            let is_whole = absent.as_ref().is_ok_and(Records::is_empty);
            let deleted = if is_whole { None } else { self.why_removed_on_purpose(node, since).await? };
            let records = match (absent, deleted) {
                (_, Some(why)) if has_lost_rows => {
                    return Ok(Proof::None(format!("{} lacks rows, but {why}", node.table)));
                }
                (_, Some(_)) => None,
                (Ok(records), None) => Some(records),
                (Err(why), None) => return Ok(Proof::None(format!("{} {why}", node.table))),
            };
            missing.push((node, records));
        }
        if missing.iter().any(|(_, records)| records.as_ref().is_some_and(|records| !records.is_empty())) {
            for found in self.found_elsewhere(pipeline, tables).await? {
                missing.iter_mut().filter_map(|(_, records)| records.as_mut()).for_each(|it| remove(it, &found));
            }
        }
        Ok(self.agree_or_fill(&missing))
    }

    /// Several databases may share the dead letters.
    fn scope(&self, pipeline: &str) -> String {
        if self.is_dead_letters() { self.server.is_of(pipeline) } else { "1".into() }
    }

    /// Today's plugin may accept a record that is a dead letter, or reject one that has rows. Each stays what it is.
    async fn found_elsewhere(&self, pipeline: &str, tables: &[Table]) -> Result<Vec<Found>, Error> {
        let (dead_letters, mut all) = ([dead_letter_table(self.server.dead_letters())], Vec::new());
        let others = if self.is_dead_letters() { tables } else { &dead_letters };
        for table in others.iter().filter(|table| table.name != self.table.name) {
            let flow = self.server.flow(STEP, &table.name).await?;
            let other = Counter { flow: &flow, table, ..*self };
            if let Some(node) = flow.stores().find(|node| other.has_offsets() && other.why_uncountable(node).is_none())
            {
                all.push(other.find(node, &other.scope(pipeline), 0).await?);
            }
        }
        Ok(all)
    }

    /// From what each store lacks, in the order of the flow. `None` is for one that must be left as it is.
    pub fn agree_or_fill(&self, missing: &[(&Node, Option<Records>)]) -> Proof {
        let lacking = missing.iter().find_map(|(node, it)| Some((node, it.as_ref().filter(|it| !it.is_empty())?)));
        let Some((node, records)) = lacking else { return Proof::Landed };
        let differing = missing.iter().find(|(_, others)| others.as_ref() != Some(records));
        let Some((other, _)) = differing else { return Proof::Missing(records.clone()) };
        let is_counted = |source: &Node| missing.iter().any(|(it, found)| it.table == source.table && found.is_some());
        let has_rows_to_give = self.flow.view_above(node).is_none_or(|(_, source)| is_counted(source));
        if has_rows_to_give && self.flow.can_skip_views_of(node) {
            Proof::MissingFrom(node.table.to_string(), records.clone())
        } else {
            Proof::None(format!("{} and {} do not have the same records of the block", node.table, other.table))
        }
    }
}

/// The records that have no row. One that has only some of its rows cannot be made whole.
fn absent(expected: &Expected, found: &Found) -> Result<Records, String> {
    let mut missing = Records::new();
    for (id, records) in expected {
        for &(offset, wanted) in records {
            match found.get(id).and_then(|offsets| offsets.get(&offset)) {
                None => missing.entry(id.clone()).or_default().push(offset),
                Some(&count) if count >= u64::from(wanted) => {}
                Some(count) => return Err(format!("has {count} of the {wanted} rows of {id} offset {offset}")),
            }
        }
    }
    Ok(missing)
}

fn remove(records: &mut Records, found: &Found) {
    records.retain(|id, offsets| {
        offsets.retain(|offset| found.get(id).is_none_or(|found| !found.contains_key(offset)));
        !offsets.is_empty()
    });
}

impl Flow {
    /// The nearest view that the node's rows come through, and the table that it reads.
    pub fn view_above<'a>(&'a self, node: &'a Node) -> Option<(&'a Node, &'a Node)> {
        let view = self.ancestors(node).find(|above| matches!(above.role, Role::View))?;
        Some((view, self.parent(view)?))
    }

    /// The tables whose views an insert into this node alone would feed.
    fn entered_for<'a>(&'a self, node: &'a Node) -> Vec<&'a Node> {
        let above = self.ancestors(node).filter(|_| self.view_above(node).is_none());
        above.chain([node]).collect()
    }

    fn can_skip_views_of(&self, node: &Node) -> bool {
        let entered = self.entered_for(node);
        let reads_entered =
            |view: &&Node| self.parent(view).is_some_and(|it| entered.iter().any(|e| e.table == it.table));
        let mut views = self.nodes.iter().filter(|view| matches!(view.role, Role::View)).filter(reads_entered);
        let gives_nothing_for_nothing = |view: &Node| {
            view.copies.iter().all(|copy| {
                let version: Vec<u32> = copy.server_version.split('.').map_while(|it| it.parse().ok()).collect();
                let words = ["UNION", "RIGHT", "FULL", "FILL", "TOTALS", "ROLLUP", "CUBE", "GROUPING", "SETTINGS"];
                let may_add_rows = sql::tokens(&copy.as_select).iter().any(|it| words.iter().any(|word| it.is(word)));
                version.as_slice() >= &FILTERS_VIEWS_SINCE[..] && !may_add_rows
            })
        };
        let is_beside_source = self.view_above(node).is_none_or(|(_, source)| source.place == node.place);
        is_beside_source && views.all(gives_nothing_for_nothing)
    }

    /// Makes the views of the tables that the insert enters read no rows.
    pub fn skipping_views(&self, node: &Node, request: Request) -> Request {
        let tables: BTreeSet<_> = self.entered_for(node).iter().map(|node| node.table.to_string()).collect();
        let filters = comma_separated(tables.iter().map(|table| format!("{}: '0'", quote_text(table))));
        request
            .set("additional_table_filters", format!("{{{filters}}}"))
            .set("empty_result_for_aggregation_by_empty_set", 1)
    }
}

impl Server {
    /// For each shard, or with 0 for the table here: an insert into a view's target of what the view gives for these
    /// records. The view passes each row on as it is, so its query ends with its source.
    pub(super) fn fills_from_view(
        &self,
        view: &Node,
        target: &Node,
        table: &Table,
        records: &Records,
        guard: &str,
    ) -> BTreeMap<u32, String> {
        let is_stored = |name: &&String| {
            target
                .described()
                .column(name)
                .is_some_and(|it| !matches!(it.default_kind.as_str(), "MATERIALIZED" | "ALIAS"))
        };
        let names = view.described().column_list.iter().map(|column| &column.name).filter(is_stored);
        let columns = comma_separated(names.map(|name| quote_name(name)));
        let (topic, partition, offset) = self.record_expressions(table, "");
        let each = records.iter().map(|(id, offsets)| {
            let of_topic = if topic == "''" { "1".into() } else { format!("{topic} = {}", quote_text(&id.topic)) };
            format!("({of_topic} AND {partition} = {} AND {offset} IN [{}])", id.partition, comma_separated(offsets))
        });
        let select = format!("{} WHERE {}", view.described().as_select, Vec::from_iter(each).join(" OR "));
        let Place::Cluster(cluster) = &target.place else {
            let into = quote_table(&target.table);
            return [(0, format!("INSERT INTO {into} ({columns}) SELECT {columns} FROM ({select}) WHERE {guard}"))]
                .into();
        };
        let [cluster, database, name] = [cluster, &target.table.database, &target.table.name].map(|it| quote_text(it));
        let on_shard = |shard: u32| {
            let rows = format!("SELECT {columns} FROM cluster({cluster}, view({select})) WHERE _shard_num = {shard}");
            let into = format!("FUNCTION cluster({cluster}, {database}, {name})");
            (shard, format!("INSERT INTO {into} ({columns}) SELECT * FROM ({rows}) WHERE {guard}"))
        };
        target.shards().map(|copies| on_shard(copies[0].shard)).collect()
    }
}
