//! What a replay needs besides the recipe and the records, as stored blobs.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fault::{Fault, Party};
use crate::clickhouse::{DeadLetterKey, Server};
use crate::commit::{PartitionId, Range};
use crate::sandbox::Answer;

/// What the first run of one chunk met with.
#[derive(Debug, Default)]
pub struct Remarks {
    pub lookups: BTreeMap<String, Answer>,
    pub host_rejected: Vec<(i64, String)>,
    pub cuts: Vec<i64>,
}

/// The remarks of a block. Its format goes with the recipe's. When stored, an answer's bytes are a digest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notes<Found = Bytes> {
    /// The first answer to each name.
    lookups: BTreeMap<String, Result<Found, String>>,
    /// Only those chunks of which there is more to say.
    chunks: Vec<ChunkNotes<Found>>,
    /// The block's records, if it replays dead letters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub letters: Vec<DeadLetterKey>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ChunkNotes<Found> {
    partition: PartitionId,
    start: i64,
    /// The answers that differed from the first.
    lookups: BTreeMap<String, Result<Found, String>>,
    host_rejected: Vec<(i64, String)>,
    cuts: Vec<i64>,
}

/// The records that `resolve --split` turned into dead letters, each with its offset and reason.
/// A later release may have written it, whatever the recipe's format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub records: Vec<(PartitionId, i64, String)>,
}

impl<Found> Default for Notes<Found> {
    fn default() -> Self {
        Self { lookups: BTreeMap::new(), chunks: Vec::new(), letters: Vec::new() }
    }
}

impl<Found> Notes<Found> {
    fn found(&self) -> impl Iterator<Item = &Found> {
        self.lookups.values().chain(self.chunks.iter().flat_map(|chunk| chunk.lookups.values())).flatten()
    }

    fn map<Other>(&self, convert: impl Fn(&Found) -> Other) -> Notes<Other> {
        let lookups = |lookups: &BTreeMap<String, Result<Found, String>>| {
            let convert = |answer: &Result<Found, String>| answer.as_ref().map(&convert).map_err(String::clone);
            lookups.iter().map(|(name, answer)| (name.clone(), convert(answer))).collect()
        };
        let chunks = self.chunks.iter().map(|chunk| ChunkNotes {
            partition: chunk.partition.clone(),
            start: chunk.start,
            lookups: lookups(&chunk.lookups),
            host_rejected: chunk.host_rejected.clone(),
            cuts: chunk.cuts.clone(),
        });
        Notes { lookups: lookups(&self.lookups), chunks: chunks.collect(), letters: self.letters.clone() }
    }
}

impl Notes {
    pub fn of_letters(letters: Vec<DeadLetterKey>) -> Self {
        Self { letters, ..Self::default() }
    }

    pub fn add(&mut self, range: &Range, Remarks { mut lookups, host_rejected, cuts }: Remarks) {
        lookups.retain(|name, answer| self.lookups.entry(name.clone()).or_insert_with(|| answer.clone()) != answer);
        if !(lookups.is_empty() && host_rejected.is_empty() && cuts.is_empty()) {
            let (partition, start) = (range.partition.clone(), range.start);
            self.chunks.push(ChunkNotes { partition, start, lookups, host_rejected, cuts });
        }
    }

    /// Holds more than this chunk's own, as compaction may have moved the chunks' bounds.
    pub fn remarks(&self, range: &Range) -> Remarks {
        let mut remarks = Remarks { lookups: self.lookups.clone(), ..Remarks::default() };
        for chunk in self.chunks.iter().filter(|chunk| chunk.partition == range.partition) {
            remarks.host_rejected.extend_from_slice(&chunk.host_rejected);
            remarks.cuts.extend_from_slice(&chunk.cuts);
            if chunk.start == range.start {
                remarks.lookups.extend(chunk.lookups.clone());
            }
        }
        remarks
    }

    /// Returns the digest, unless there is nothing to store.
    pub async fn store(&self, server: &Server) -> Result<Option<String>, Fault> {
        if self.lookups.is_empty() && self.chunks.is_empty() && self.letters.is_empty() {
            return Ok(None);
        }
        let mut digests = BTreeMap::new();
        for bytes in self.found().cloned().collect::<Vec<_>>() {
            let digest = server.blobs().put(bytes.clone()).await?;
            digests.insert(bytes, digest);
        }
        Ok(Some(store_json(server, &self.map(|bytes| digests[bytes].clone())).await?))
    }

    pub async fn fetch(server: &Server, digest: &str) -> Result<Self, Fault> {
        let stored: Notes<String> = fetch_json(server, digest, "notes").await?;
        let mut blobs = BTreeMap::new();
        for digest in stored.found().cloned().collect::<Vec<_>>() {
            let bytes = fetch_blob(server, &digest, "lookup").await?;
            blobs.insert(digest, bytes);
        }
        Ok(stored.map(|digest| blobs[digest].clone()))
    }
}

pub async fn store_json(server: &Server, value: &impl Serialize) -> Result<String, Fault> {
    Ok(server.blobs().put(serde_json::to_vec(value).expect("only text keys a map").into()).await?)
}

pub async fn fetch_json<T: DeserializeOwned>(server: &Server, digest: &str, what: &str) -> Result<T, Fault> {
    serde_json::from_slice(&fetch_blob(server, digest, what).await?).map_err(|error| {
        Fault::Refusal(Party::ClickHouse, format!("the pending block's {what} {digest} cannot be read: {error}"))
    })
}

/// A replica may not have it yet, so its absence is an outage.
pub async fn fetch_blob(server: &Server, digest: &str, what: &str) -> Result<Bytes, Fault> {
    let absent = || Fault::Outage(Party::ClickHouse, format!("the pending block's {what} {digest} is not stored"));
    server.blobs().get(digest).await?.ok_or_else(absent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chunk_gets_back_the_answer_that_it_had() {
        let range = |start| Range { partition: PartitionId { topic: "t".into(), partition: 0 }, start, end: start + 5 };
        let answers: [Answer; 3] = [Err("not yet".into()), Ok("schema".into()), Err("not yet".into())];
        let mut notes = Notes::default();
        for (start, answer) in (0..).step_by(5).zip(&answers) {
            notes.add(&range(start), Remarks { lookups: [("a".into(), answer.clone())].into(), ..Remarks::default() });
        }
        assert_eq!([0, 5, 10].map(|start| notes.remarks(&range(start)).lookups["a"].clone()), answers);
        assert_eq!(notes.chunks.len(), 1);
    }
}
