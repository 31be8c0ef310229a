//! Notices a second ledger on the pipeline's consumer group.

use std::collections::BTreeMap;

use crate::clickhouse::Ledger;
use crate::commit::{
    AT_LEAST_ONCE_MARK, Edit, GroupOffset, Halt, HaltKind, PartitionId, PipelineRow, Range, Snapshot, Stamped, Step,
    ledger_mark,
};
use crate::config::Pipeline;
use crate::pipeline::context::Services;
use crate::pipeline::fault::Fault;
use crate::pipeline::offsets::partitions_of;

/// An offset that another ledger committed.
pub fn foreign_offset(
    committed: &BTreeMap<PartitionId, GroupOffset>,
    own: Option<&Stamped<PipelineRow>>,
) -> Option<Range> {
    let own = own.map(|pipeline| ledger_mark(&pipeline.row.ledger_id));
    let is_foreign = |mark: &str| mark != AT_LEAST_ONCE_MARK && Some(mark) != own.as_deref();
    let (partition, committed) = committed.iter().find(|(_, committed)| committed.mark().is_some_and(is_foreign))?;
    Some(Range { partition: partition.clone(), start: committed.offset, end: committed.offset })
}

/// `row` was read before the offsets are, and the halt requires it, so a rewind that marks them anew is not undone.
pub async fn halt_on_foreign_offsets(
    services: &Services,
    ledger: &Ledger,
    pipeline: &Pipeline,
    row: Option<Stamped<PipelineRow>>,
) -> Result<(), Fault> {
    let partitions = partitions_of(&services.cluster.topics(&pipeline.topics).await?);
    let committed = services.cluster.group_offsets(&pipeline.group, &partitions).await?;
    if let Some(range) = foreign_offset(&committed, row.as_ref()).filter(|_| row.is_some()) {
        let view = Snapshot { pipeline: row, ..Snapshot::default() };
        let mut edit = Edit::new(&view, fastrand::u64(1..));
        let cause = "a host with another ledger is in this `group`";
        edit.pipeline().halt = Some(Halt::new(HaltKind::ForeignOffsets, cause, &[range]));
        ledger.write(&edit.finish(), Step::Halt).await?;
    }
    Ok(())
}
