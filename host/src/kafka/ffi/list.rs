//! Lists of partitions. The crate's list knows no leader epochs, and panics at metadata that is not UTF-8.

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as c};

use super::pointers::{c_string, items, text};
use crate::commit::PartitionId;
use crate::kafka::error::Error;

/// One element of a list.
pub struct Entry {
    pub partition: PartitionId,
    /// Negative if there is none.
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    pub error: Option<Code>,
}

impl Entry {
    /// # Safety
    /// librdkafka made `element`.
    pub(super) unsafe fn read(element: &c::rd_kafka_topic_partition_t) -> Self {
        // SAFETY: such an element's topic is a C string, and its metadata is null or of the stated size.
        let (topic, metadata) = unsafe { (text(element.topic), items(element.metadata.cast(), element.metadata_size)) };
        Self {
            partition: PartitionId { topic, partition: element.partition },
            offset: element.offset,
            // SAFETY: the caller's promise.
            leader_epoch: unsafe { c::rd_kafka_topic_partition_get_leader_epoch(element) },
            metadata: String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned(),
            error: Some(element.err.into()).filter(|&code| code != Code::NoError),
        }
    }

    /// # Safety
    /// `list` is null, or a live list.
    pub(super) unsafe fn read_all(list: *const c::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        // SAFETY: a live list has `cnt` elements.
        let elements = unsafe { list.as_ref().and_then(|list| items(list.elems, list.cnt as usize)) };
        // SAFETY: librdkafka made them.
        elements.unwrap_or_default().iter().map(|element| unsafe { Self::read(element) }).collect()
    }
}

#[derive(Default)]
pub struct List(pub TopicPartitionList);

impl List {
    /// The same offset for each partition.
    pub fn of<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>, offset: i64) -> Result<Self, Error> {
        let mut list = Self::default();
        partitions.into_iter().try_for_each(|partition| list.add(partition, offset, ""))?;
        Ok(list)
    }

    pub fn add(&mut self, id: &PartitionId, offset: i64, metadata: &str) -> Result<(), Error> {
        // The crate would panic at a NUL.
        c_string(&id.topic)?;
        let mut element = self.0.add_partition(&id.topic, id.partition);
        if !metadata.is_empty() {
            element.set_metadata(metadata);
        }
        element.set_offset(Offset::from_raw(offset)).map_err(|error| Error::from_library(&format!("use {id}"), &error))
    }

    pub fn add_with_epoch(&mut self, id: &PartitionId, offset: i64, leader_epoch: i32) -> Result<(), Error> {
        self.add(id, offset, "")?;
        let last = self.0.count() - 1;
        // SAFETY: the list is ours, and has that element.
        unsafe { c::rd_kafka_topic_partition_set_leader_epoch((*self.0.ptr()).elems.add(last), leader_epoch) };
        Ok(())
    }

    pub fn entries(&self) -> Vec<Entry> {
        // SAFETY: the list is ours.
        unsafe { Entry::read_all(self.0.ptr()) }
    }
}
