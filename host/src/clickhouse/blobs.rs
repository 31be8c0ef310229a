//! Recipes, plugins and looked-up schemas, stored by digest.

use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use serde::de::IgnoredAny;

use super::client::Request;
use super::describe::on_every_replica;
use super::sql::quote_table;
use super::{Error, Server, own_tables, settings};
use crate::block::quote_text;
use crate::digest::sha256_hex;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const REMEMBER_FOR: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: usize = 1024;

impl Server {
    /// Returns the digest once the bytes are on disk.
    pub async fn put_blob(&self, bytes: Bytes) -> Result<String, Error> {
        let digest = sha256_hex(&bytes);
        if self.learned().blobs.get(&digest).is_some_and(|stored| stored.elapsed() < REMEMBER_FOR) {
            return Ok(digest);
        }
        let (table, key) = (quote_table(&self.own_table(own_tables::BLOBS)), quote_text(&digest));
        let look = Request::new("blob", format!("SELECT 1 FROM {table} WHERE digest = {key} LIMIT 1"));
        if self.client.rows::<IgnoredAny>(look).await?.is_empty() {
            let sql = format!("INSERT INTO {table} (digest, bytes) FORMAT RowBinary");
            let request = self.with_user_settings(Request::new("blob", sql)).set_all(settings::KEEP_ALL);
            let request = self.with_second_copy(request, &self.own_table(own_tables::BLOBS)).await?;
            self.client.upload(request.time_limit(TIME_LIMIT), &[row_binary(&[digest.as_bytes(), &bytes])]).await?;
        }
        let remembered = &mut self.learned().blobs;
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(digest.clone(), Instant::now());
        Ok(digest)
    }

    pub async fn get_blob(&self, digest: &str) -> Result<Option<Bytes>, Error> {
        let table = quote_table(&self.own_table(own_tables::BLOBS));
        let select = format!("SELECT bytes FROM {table} WHERE digest = {} LIMIT 1", quote_text(digest));
        if let Some(bytes) = self.fetch_blob(Request::new("blob", &select), digest).await? {
            return Ok(Some(bytes));
        }
        // This replica may lag. That no replica has it is known only once all have answered.
        let Some(cluster) = self.peers(&self.config.state_database).await? else { return Ok(None) };
        let everywhere = || Request::new("blob", format!("{} LIMIT 1", on_every_replica(&cluster, &select)));
        match self.fetch_blob(everywhere().set("skip_unavailable_shards", 1), digest).await? {
            Some(bytes) => Ok(Some(bytes)),
            None => self.fetch_blob(everywhere(), digest).await,
        }
    }

    async fn fetch_blob(&self, request: Request, digest: &str) -> Result<Option<Bytes>, Error> {
        let bytes = self.client.fetch(request.time_limit(TIME_LIMIT), "RawBLOB").await?;
        if sha256_hex(&bytes) == digest {
            Ok(Some(bytes.into()))
        } else if bytes.is_empty() {
            Ok(None)
        } else {
            let table = self.own_table(own_tables::BLOBS);
            Err(Error::Unusable(format!("the bytes under {digest} in {table} do not have that digest")))
        }
    }
}

/// Strings as RowBinary and Native write them: each after its length.
pub(super) fn row_binary(strings: &[&[u8]]) -> Bytes {
    let mut encoded = BytesMut::with_capacity(strings.iter().map(|string| string.len() + 10).sum());
    for string in strings {
        let mut length = string.len();
        while length >= 0x80 {
            encoded.put_u8(length as u8 | 0x80);
            length >>= 7;
        }
        encoded.put_u8(length as u8);
        encoded.put_slice(string);
    }
    encoded.freeze()
}
