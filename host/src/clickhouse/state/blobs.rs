//! Recipes, plugins and looked-up schemas, stored by digest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::block::row_binary;
use crate::clickhouse::catalog::{Catalog, on_every_replica, own_tables};
use crate::clickhouse::client::{Error, Request};
use crate::clickhouse::copies;
use crate::digest::sha256_hex;
use crate::resources::lock;
use crate::sql::{quote_table, quote_text};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const REMEMBER_FOR: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: usize = 1024;

pub struct Blobs {
    catalog: Arc<Catalog>,
    /// When each was last known to be stored.
    stored: Mutex<BTreeMap<String, Instant>>,
}

impl Blobs {
    pub(in crate::clickhouse) fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, stored: Mutex::default() }
    }

    /// Returns the digest once the bytes are on disk.
    pub async fn put(&self, bytes: Bytes) -> Result<String, Error> {
        let (digest, stored) = (sha256_hex(&bytes), || lock(&self.stored));
        if stored().get(&digest).is_some_and(|stored| stored.elapsed() < REMEMBER_FOR) {
            return Ok(digest);
        }
        let (table, key) = (quote_table(&self.catalog.own_table(own_tables::BLOBS)), quote_text(&digest));
        let look = Request::new("blob", format!("SELECT 1 FROM {table} WHERE digest = {key} LIMIT 1"));
        if !self.catalog.client.has_rows(look).await? {
            let sql = format!("INSERT INTO {table} (digest, bytes) FORMAT RowBinary");
            let request = copies::own_insert(&self.catalog, Request::new("blob", sql), own_tables::BLOBS).await?;
            let row = row_binary(&[digest.as_bytes(), &bytes]);
            self.catalog.client.upload(request.time_limit(TIME_LIMIT), &[row]).await?;
        }
        let remembered = &mut stored();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(digest.clone(), Instant::now());
        Ok(digest)
    }

    pub async fn get(&self, digest: &str) -> Result<Option<Bytes>, Error> {
        let table = quote_table(&self.catalog.own_table(own_tables::BLOBS));
        let select = format!("SELECT bytes FROM {table} WHERE digest = {} LIMIT 1", quote_text(digest));
        if let Some(bytes) = self.fetch(Request::new("blob", &select), digest).await? {
            return Ok(Some(bytes));
        }
        // This replica may lag. That no replica has it is known only once all have answered.
        let Some(cluster) = self.catalog.clusters.state_peers().await? else {
            return Ok(None);
        };
        let everywhere = || Request::new("blob", format!("{} LIMIT 1", on_every_replica(&cluster, &select)));
        match self.fetch(everywhere().skip_unavailable(), digest).await? {
            Some(bytes) => Ok(Some(bytes)),
            None => self.fetch(everywhere(), digest).await,
        }
    }

    async fn fetch(&self, request: Request, digest: &str) -> Result<Option<Bytes>, Error> {
        let bytes = self.catalog.client.fetch(request.time_limit(TIME_LIMIT), "RawBLOB").await?;
        if sha256_hex(&bytes) == digest {
            Ok(Some(bytes.into()))
        } else if bytes.is_empty() {
            Ok(None)
        } else {
            let table = self.catalog.own_table(own_tables::BLOBS);
            Err(Error::Unusable(format!("the bytes under {digest} in {table} do not have that digest")))
        }
    }
}
