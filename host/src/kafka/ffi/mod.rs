//! What the `rdkafka` crate does not offer of librdkafka. All `unsafe` code for Kafka is in here.

pub mod admin;
mod codecs;
mod envelope;
pub mod fetch;
pub mod gate;
mod handle;
mod list;
mod pointers;
pub mod topic_settings;
mod unpacked;

pub use handle::Handle;
pub use list::{Entry, List};
