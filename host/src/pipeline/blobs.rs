//! Stores and fetches the blobs that a pending block names by their digests.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fault::{Component, Fault};
use crate::clickhouse::Server;

pub async fn store_json(server: &Server, value: &impl Serialize) -> Result<String, Fault> {
    Ok(server.blobs().put(serde_json::to_vec(value).expect("only text keys a map").into()).await?)
}

pub async fn fetch_json<T: DeserializeOwned>(server: &Server, digest: &str, what: &str) -> Result<T, Fault> {
    serde_json::from_slice(&fetch_blob(server, digest, what).await?).map_err(|error| {
        Fault::Refusal(Component::ClickHouse, format!("the pending block's {what} {digest} cannot be read: {error}"))
    })
}

/// A replica may not have it yet, so its absence is an outage.
pub async fn fetch_blob(server: &Server, digest: &str, what: &str) -> Result<Bytes, Fault> {
    let absent = || Fault::Outage(Component::ClickHouse, format!("the pending block's {what} {digest} is not stored"));
    server.blobs().get(digest).await?.ok_or_else(absent)
}
