//! Where logs start and end, and what they hold just before an offset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use tracing::warn;
use xxhash_rust::xxh3::Xxh3;

use super::chunker::ChunkRule;
use super::cluster::Cluster;
use super::error::Error;
use super::records::Record;
use super::requests::{At, Topic, offsets};
use crate::commit::{Fingerprint, LogFacts, NO_TOPIC_ID, PartitionId, Position, Probe, Probed, Range};
use crate::config::Pipeline;
use crate::resources::Budget;

/// How far back a record is looked for. The last offsets may be markers or aborted records.
const LOOK_BACK: i64 = 16;
/// Sizes the queues of the client that reads those few records.
const READ_BUDGET: u64 = 16 << 20;
const ID_TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    /// Leaves out partitions that do not exist, or whose leader does not answer.
    pub async fn log_facts(
        &self,
        pipeline: &Pipeline,
        partitions: &[PartitionId],
    ) -> Result<BTreeMap<PartitionId, LogFacts>, Error> {
        let names: BTreeSet<_> = partitions.iter().map(|id| id.topic.clone()).collect();
        let topics = self.topics(&Vec::from_iter(names)).await?;
        let exists = |id: &&PartitionId| topics.get(&id.topic).is_some_and(|topic| id.partition < topic.partitions);
        let partitions: Vec<_> = partitions.iter().filter(exists).cloned().collect();

        let mut committed = self.group_offsets(&pipeline.group, &partitions).await?;
        let asked = BTreeSet::from_iter(partitions.clone());
        let (starts, ends) = self
            .ask(move |client| {
                // The end comes last, so that no other offset lies beyond it.
                Ok((offsets(client, &asked, At::Earliest)?.found, offsets(client, &asked, At::HighWatermark)?.found))
            })
            .await?;

        let facts = partitions.into_iter().filter_map(|id| {
            let facts = LogFacts {
                topic_id: topics[&id.topic].id.clone(),
                log_start: *starts.get(&id)?,
                log_end: *ends.get(&id)?,
                committed: committed.remove(&id),
                probed: Probed::default(),
            };
            Some((id, facts))
        });
        Ok(facts.collect())
    }

    /// The same, with the answers to these probes.
    pub async fn probed_log_facts(
        &self,
        pipeline: &Pipeline,
        partitions: &[PartitionId],
        probes: &BTreeMap<PartitionId, Probe>,
    ) -> Result<BTreeMap<PartitionId, LogFacts>, Error> {
        let mut facts = self.log_facts(pipeline, partitions).await?;
        let (mut lasts, mut knowns) = (Vec::new(), Vec::new());
        for (id, probe) in probes {
            let Some(log) = facts.get(id).map(|facts| facts.log_start..facts.log_end) else { continue };
            let below = |end: i64, count: i64| {
                let range = Range { partition: id.clone(), start: log.start.max(end - count), end };
                log.contains(&(end - 1)).then_some(range)
            };
            lasts.extend(probe.before.and_then(|end| below(end, LOOK_BACK)));
            knowns.extend(probe.known.and_then(|known| below(known.offset + 1, 1)));
        }
        let ranges = [lasts.as_slice(), &knowns].concat();
        let mut ends = vec![None; ranges.len()];
        self.read_ends(&ranges, &mut ends).await?;
        for (index, (range, end)) in ranges.iter().zip(ends).enumerate() {
            let (Some(LogFacts { probed, .. }), Some(end)) = (facts.get_mut(&range.partition), end) else { continue };
            if index < lasts.len() {
                probed.last = end.fingerprint;
            } else {
                probed.differs = end.fingerprint.is_some() && end.fingerprint != probes[&range.partition].known;
                probed.leader_epoch = end.leader_epoch;
            }
        }
        Ok(facts)
    }

    /// Reads the record before each offset, where the log has it.
    ///
    /// One that cannot be read is only warned of, since stepping over such a record is what a rewind may be for.
    pub async fn positions(
        &self,
        topics: &BTreeMap<String, Topic>,
        offsets: &BTreeMap<PartitionId, i64>,
    ) -> Result<BTreeMap<PartitionId, Position>, Error> {
        let partitions = Vec::from_iter(offsets.keys().cloned());
        let (starts, stable) =
            (self.offsets(&partitions, At::Earliest).await?, self.offsets(&partitions, At::LastStable).await?);
        let lacks_id = |id: &PartitionId| topics.get(&id.topic).is_some_and(|topic| topic.id == NO_TOPIC_ID);
        let ranges = offsets.iter().filter(|&(id, &end)| starts[id] < end && end <= stable[id]).map(|(id, &end)| {
            let start = starts[id].max(end - if lacks_id(id) { LOOK_BACK } else { 1 });
            Range { partition: id.clone(), start, end }
        });
        let ranges: Vec<_> = ranges.collect();
        let mut ends = vec![None; ranges.len()];
        if let Err(error) = self.read_ends(&ranges, &mut ends).await {
            warn!("a truncation of the log may go unnoticed until a block is loaded: {error}");
        }
        let bare = |(id, &offset): (&PartitionId, _)| (id.clone(), Position { offset, ..Position::default() });
        let read = ranges.into_iter().zip(ends).filter_map(|(Range { partition, .. }, end)| {
            let end = Position { fingerprint: end?.fingerprint.filter(|_| lacks_id(&partition)), ..end? };
            Some((partition, end))
        });
        Ok(offsets.iter().map(bare).chain(read).collect())
    }

    /// The cluster's id, or the brokers' addresses if it gives none.
    pub async fn id(&self) -> Result<String, Error> {
        self.ask(|client| {
            let began = Instant::now();
            match client.native.client().fetch_cluster_id(ID_TIMEOUT) {
                Some(id) => Ok(id),
                None if began.elapsed() < ID_TIMEOUT / 2 => Ok(client.brokers.clone()),
                None => Err(Error::outage(format!("cannot ask for the cluster's id at {}: no answer", client.brokers))),
            }
        })
        .await
    }

    /// Fills in the position at the end of each range. One partition's ranges are read in their order.
    async fn read_ends(&self, ranges: &[Range], ends: &mut [Option<Position>]) -> Result<(), Error> {
        if ranges.is_empty() {
            return Ok(());
        }
        let mut unread = BTreeMap::<_, VecDeque<_>>::new();
        for (index, range) in ranges.iter().enumerate() {
            unread.entry(range.partition.clone()).or_default().push_back((index, None));
        }
        let mut reader = self.read(ranges.to_vec(), ChunkRule::default(), Budget::new(READ_BUDGET))?;
        while let Some(chunk) = reader.next().await? {
            let Some(queue) = unread.get_mut(&chunk.range.partition) else { continue };
            let Some((index, last)) = queue.front_mut() else { continue };
            *last = chunk.records.iter().next_back().map(fingerprint).or(*last);
            if chunk.range.end == ranges[*index].end {
                let leader_epoch = chunk.leader_epoch.filter(|&epoch| epoch >= 0);
                ends[*index] = Some(Position { offset: chunk.range.end, leader_epoch, fingerprint: *last });
                queue.pop_front();
            }
        }
        Ok(())
    }
}

/// Ledgers store it, so it must stay the same in every release.
fn fingerprint(record: Record<'_>) -> Fingerprint {
    let mut hasher = Xxh3::new();
    hasher.update(&record.timestamp.to_le_bytes());
    for part in [record.key, record.value] {
        hasher.update(&part.map_or(-1, |bytes| bytes.len() as i64).to_le_bytes());
        hasher.update(part.unwrap_or_default());
    }
    Fingerprint { offset: record.offset, digest: hasher.digest() }
}
