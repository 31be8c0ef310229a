//! Gets sealed blocks into ClickHouse, exactly once or at least once.

mod acknowledged;
mod at_least_once;
mod exactly_once;
mod foreign_offsets;
mod incidents;
mod interface;
mod replay_ledger;

pub use at_least_once::AtLeastOnce;
pub use exactly_once::{ExactlyOnce, RecordSource};
pub use foreign_offsets::foreign_offset;
pub use interface::{BlockDelivery, DeliveryEvent, DeliveryStatus};
pub use replay_ledger::{replay_ledger, replay_partition, replay_pipeline};
