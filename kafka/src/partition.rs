//! Partitions, and lists of their offsets.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use rdkafka::error::KafkaResult;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

/// An offset for each partition that has one.
pub type Offsets = BTreeMap<Partition, i64>;

/// The offsets to read of each partition.
pub type Spans = BTreeMap<Partition, Range<i64>>;

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {}, partition {}", self.topic, self.index)
    }
}

impl From<&TopicPartitionListElem<'_>> for Partition {
    fn from(element: &TopicPartitionListElem<'_>) -> Self {
        Self { topic: element.topic().to_owned(), index: element.partition() }
    }
}

/// librdkafka's form of a list of partitions.
pub fn native_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.index).set_offset(offset)?;
    }
    Ok(list)
}

/// The real offsets of a list. Fails if a partition has an error.
pub fn offsets_of(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert((&element).into(), offset);
        }
    }
    Ok(offsets)
}
