//! Records in, cut into chunks.

mod client;
mod cluster;
mod consumer;
mod cutter;
mod error;
mod fetch_wait;
mod fetcher;
mod ffi;
mod groups;
mod headers;
mod locate;
mod member;
mod oauth;
mod options;
mod ranges;
mod records;
mod subscription;
mod unreadable;
mod watcher;
mod window;

pub use cluster::{At, Cluster, Topic};
pub use consumer::{Consumer, Feed, Read};
pub use cutter::{Chunk, ChunkRule, Cutter};
pub use error::Error;
pub use options::check_options;
pub use records::{Header, Record, Records, Slices};
pub use unreadable::Unreadable;
