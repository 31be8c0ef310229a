//! The records whose rows one table has taken while another refused theirs. Their block is read again, since a new
//! plugin or new columns may fix it, and those rows are then left out.

use std::collections::BTreeMap;

use crate::block::{Block, Body};
use crate::commit::{PartitionId, Records};

/// Holds only offsets from each partition's position on, so at most those of one block for each.
#[derive(Clone, Default)]
pub struct Acknowledged(BTreeMap<String, Records>);

impl Acknowledged {
    /// The rows of the block that no table has taken yet.
    pub fn unsent(&self, block: &Block) -> Vec<Body> {
        let unsent = |body: &Body| {
            let Some(taken) = self.0.get(&body.name) else { return Some(body.clone()) };
            let mut records = records_of(block, &body.name);
            for (id, offsets) in &mut records {
                offsets.retain(|offset| taken.get(id).is_none_or(|taken| taken.binary_search(offset).is_err()));
            }
            block.only(&body.name, &records)
        };
        block.bodies().iter().filter_map(unsent).collect()
    }

    /// Records that a table has all its rows of the block, in the partitions that `is_held`.
    pub fn add(&mut self, block: &Block, body: &str, is_held: impl Fn(&PartitionId) -> bool) {
        for (id, offsets) in records_of(block, body).into_iter().filter(|(id, _)| is_held(id)) {
            let taken = self.0.entry(body.to_owned()).or_default().entry(id).or_default();
            taken.extend(offsets);
            taken.sort_unstable();
            taken.dedup();
        }
    }

    pub fn forget_below(&mut self, id: &PartitionId, end: i64) {
        self.0.retain(|_, records| {
            records.entry(id.clone()).and_modify(|offsets| offsets.retain(|&offset| offset >= end));
            records.retain(|_, offsets| !offsets.is_empty());
            !records.is_empty()
        });
    }

    pub fn forget(&mut self, id: &PartitionId) {
        self.forget_below(id, i64::MAX);
    }
}

fn records_of(block: &Block, body: &str) -> Records {
    let counted = block.rows_per_record(body).into_iter();
    counted.map(|(id, records)| (id, records.into_iter().map(|(offset, _)| offset).collect())).collect()
}
