//! ClickHouse types, and exact conversions into columns of them.

mod layout;
mod type_name;
mod types;
mod wide;

pub use layout::{Array, ColumnData, Layout, NULL_VARIANT};
pub use type_name::{MAX_TYPE_DEPTH, TypeError};
pub use types::{Field, Geo, Type};
pub use wide::Wide;
