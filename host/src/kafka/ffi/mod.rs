//! The public functions of librdkafka that the `rdkafka` crate does not wrap. All `unsafe` code for Kafka is in here.

pub mod admin;
pub mod fetch;
pub mod handle;
pub mod list;
mod pointers;
