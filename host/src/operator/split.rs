//! Finds the records that make the server refuse a block, by trying halves of it where nothing is stored.

use anyhow::{Result, bail};
use serde::Serialize;

use super::handle::PipelineHandle;
use super::report::progress;
use crate::commit::{Course, PartitionId, PendingBlock, Plan, Range, Records, Snapshot};
use crate::pipeline::{EncodedBlock, SplitRecords, fetch_json, rebuild, store_json};

/// With more than this many, the table is at fault, not the records.
const MAX_REFUSED: usize = 500;

#[derive(Clone, Serialize)]
pub struct RefusedRecord {
    #[serde(flatten)]
    pub id: PartitionId,
    pub offset: i64,
    pub reason: String,
}

pub struct SplitPlan {
    pub guilty: Vec<RefusedRecord>,
    pub delete: Vec<String>,
    plan: Plan,
    dead_letters: String,
}

pub async fn plan_split(handle: &PipelineHandle, view: &Snapshot, block: &PendingBlock) -> Result<SplitPlan> {
    let _shown = progress("looking for the guilty records", None);
    let topic_ids = view.topic_ids(&block.ranges);
    let (encoded, _) = rebuild(&handle.services, &handle.services.budget, block, &topic_ids).await?;
    let (dead_letters, _) = encoded.encoder.tables().last().expect("the dead letters are a table of each block");
    let mut guilty = Vec::new();
    for target in block.plan.targets.iter().filter(|it| it.course != Course::Landed && it.body != dead_letters) {
        bisect(handle, &encoded, &target.body, &mut guilty).await?;
    }
    guilty.sort_by(|a, b| (&a.id, a.offset).cmp(&(&b.id, b.offset)));
    guilty.dedup_by(|a, b| (&a.id, a.offset) == (&b.id, b.offset));
    if guilty.is_empty() {
        bail!(
            "the server refuses no single record of this block; if its table is mended, use --replay. A view with a \
             secret, such as a key for `decrypt`, is tried only if the server has display_secrets_in_show_and_select \
             and the user has the grant displaySecretsInShowAndSelect"
        );
    }
    let delete = delete_statements(handle, &encoded, &guilty).await?;
    Ok(SplitPlan { guilty, delete, plan: block.plan.clone(), dead_letters: dead_letters.to_owned() })
}

async fn bisect(
    handle: &PipelineHandle,
    encoded: &EncodedBlock,
    body: &str,
    guilty: &mut Vec<RefusedRecord>,
) -> Result<()> {
    let by_partition = encoded.block.rows_per_record(body);
    let all: Vec<_> = by_partition.iter().flat_map(|(id, rows)| rows.iter().map(move |row| (id, row.0))).collect();
    let mut suspects = vec![all.as_slice()];
    while let Some(group) = suspects.pop() {
        let mut records = Records::new();
        group.iter().for_each(|&(id, offset)| records.entry(id.clone()).or_default().push(offset));
        let Some(rows) = encoded.block.only(body, &records) else { continue };
        let Some(reason) = handle.services.server.rehearse(&rows).await? else { continue };
        if guilty.len() >= MAX_REFUSED {
            bail!("the server refuses over {MAX_GUILTY} records, so mend the table and use --replay: {reason}");
        } else if let &[(id, offset)] = group {
            guilty.push(RefusedRecord { id: id.clone(), offset, reason });
        } else {
            let (first, second) = group.split_at(group.len() / 2);
            suspects.extend([second, first]);
        }
    }
    Ok(())
}

/// A table takes its rows before its views do, and before other tables refuse theirs.
async fn delete_statements(
    handle: &PipelineHandle,
    encoded: &EncodedBlock,
    guilty: &[RefusedRecord],
) -> Result<Vec<String>> {
    let range = |it: &RefusedRecord| Range { partition: it.id.clone(), start: it.offset, end: it.offset + 1 };
    let (ranges, mut statements): (Vec<_>, _) = (guilty.iter().map(range).collect(), Vec::new());
    let tables = encoded.encoder.tables().filter_map(|(_, table)| handle.offsets(table).ok());
    for offsets in tables.collect::<Vec<_>>() {
        if handle.services.server.count_rows(&offsets, &ranges).await? > 0 {
            statements.push(offsets.delete(&ranges));
        }
    }
    Ok(statements)
}

impl SplitPlan {
    /// The tables keep their tokens: each part that landed holds all the innocent rows that a new one would.
    /// The dead letters gain rows, so theirs must go, and a count decides what to send.
    pub async fn store(self, handle: &PipelineHandle) -> Result<Plan> {
        let (server, mut plan) = (&handle.services.server, self.plan);
        let mut split = match &plan.split {
            Some(earlier) => fetch_json(server, earlier, "split").await?,
            None => SplitRecords::default(),
        };
        for target in plan.targets.iter_mut().filter(|target| target.body == self.dead_letters) {
            target.rows += self.guilty.len() as u64;
            target.course = Course::Count;
            target.salt = Some(fastrand::u64(..));
        }
        split.records.extend(self.guilty.into_iter().map(|it| (it.id, it.offset, it.reason)));
        plan.split = Some(store_json(server, &split).await?);
        Ok(plan)
    }
}
