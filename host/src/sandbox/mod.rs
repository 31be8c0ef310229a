//! A chunk in, validated columns out.

mod data;
pub mod import;

pub use data::{Answer, Interrupted, Limits, Lookups, Mode, Outage, Output, Rows, Values};
