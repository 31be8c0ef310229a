//! How many copies an insert waits for.

use super::trust::Baseline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copies {
    /// No table that it reaches has a second replica that is in sync.
    One,
    /// All the replicated ones have, so it uses a quorum of two.
    Quorum,
    /// Only some have. A quorum would fail for the others, so the sender itself waits for the second copies.
    Awaited,
}

impl Baseline {
    /// For an insert that goes to this shard, or else to all.
    pub fn copies(&self, shard: Option<u32>) -> Copies {
        let reached = self.stores.iter().filter(|store| store.shard == 0 || shard.is_none_or(|it| it == store.shard));
        let replicated: Vec<_> = reached.filter(|store| store.active_replicas > 0).collect();
        match replicated.iter().filter(|store| store.active_replicas > 1 && !store.is_lagging).count() {
            0 => Copies::One,
            all if all == replicated.len() => Copies::Quorum,
            _ => Copies::Awaited,
        }
    }
}
