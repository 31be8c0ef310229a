//! ClickHouse types, and exact conversions into columns of them.
//!
//! A [`TableBuilder`] takes rows, a value at a time. A [`json::RowReader`] fills it from JSON text.

mod bitmap;
mod builder;
mod error;
pub mod json;
mod layout;
mod number;
mod table;
pub mod time;
mod type_name;
mod types;
mod value;
mod wide;

pub use builder::{Builder, Options, Shape};
pub use error::Error;
pub use layout::{Array, ColumnData, Layout, NULL_VARIANT};
pub use table::{Column, TableBuilder};
pub use time::{DateOrder, Unit, ZoneSource};
pub use type_name::{MAX_TYPE_DEPTH, TypeError};
pub use types::{Field, Geo, Type};
pub use value::Value;
pub use wide::Wide;
