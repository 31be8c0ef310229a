//! A chunk in, validated columns out.

mod data;

pub use data::{Answer, Interrupted, Limits, Lookups, Mode, Outage, Output, Rows, Values};
