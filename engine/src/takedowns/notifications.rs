//! The topic on which the archive tells of each removal.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use rdkafka::Message as _;
use replay_common::Error;
use replay_common::text::printable;
use replay_kafka::{Cluster, Group, Partition, Record, Scanner, Spans};
use replay_model::{Swhid, Value};

use crate::journal::KafkaConfig;
use crate::journal::kafka::consumer_properties;
use crate::journal::owner::{field, text};

/// One call gives about this much, or one larger message.
const BYTES_AT_ONCE: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub struct Notification {
    pub identifier: String,
    pub reason: Option<String>,
    /// SWHIDs and URLs.
    pub requested: Vec<String>,
    pub removed: Vec<Swhid>,
}

impl Notification {
    /// A field that a later writer adds is passed over.
    pub fn decode(message: &Bytes) -> Result<Self, String> {
        let fields = Value::decode(message, Value::MAX_DEPTH).map_err(|error| error.to_string())?;
        let texts = |name: &str| {
            let wrong = || format!("`{name}` is no list of texts");
            let Some(Value::Array(items)) = field(&fields, name) else { return Err(wrong()) };
            let texts = items.iter().map(|item| if let Value::Str(text) = item { Some(&**text) } else { None });
            texts.collect::<Option<Vec<&str>>>().ok_or_else(wrong)
        };
        let swhid = |text| Swhid::parse(text).ok_or_else(|| format!("\"{}\" is no SWHID", printable(text)));
        Ok(Self {
            identifier: text(&fields, "removal_identifier").ok_or("`removal_identifier` is no text")?.to_owned(),
            reason: text(&fields, "reason").map(str::to_owned),
            requested: texts("requested")?.into_iter().map(str::to_owned).collect(),
            removed: texts("removed_objects")?.into_iter().map(swhid).collect::<Result<_, _>>()?,
        })
    }
}

/// Read from outside the group, on the journal's brokers. Its calls block, and do not wait out outages.
pub struct NotificationTopic {
    name: String,
    group: Group,
    scanner: Scanner,
}

impl NotificationTopic {
    pub fn new(name: &str, kafka: &KafkaConfig, memory_limit: usize) -> Result<Self, Error> {
        let properties = consumer_properties(kafka, memory_limit, None);
        let (group, scanner) = (Group::new(&properties, &kafka.group_id)?, Scanner::new(&properties, &kafka.group_id));
        Ok(Self { name: name.to_owned(), group, scanner })
    }

    /// What each partition holds now.
    pub fn spans(&self) -> Result<Spans, Error> {
        let listed = self.group.ask(Cluster::topics)?.remove(&self.name).filter(|partitions| !partitions.is_empty());
        let partitions = listed.ok_or_else(|| {
            let remedy = "Check `replayer.takedowns.notifications`, and that this user may read the topic.";
            Error::setup(format!("the brokers list no topic {}", self.name), remedy)
        })?;
        let (starts, ends) =
            self.group.ask(|cluster| Ok((cluster.starts(&partitions)?, cluster.ends(&partitions)?)))?;
        Ok(starts
            .into_iter()
            .filter_map(|(partition, start)| Some((partition.clone(), start..*ends.get(&partition)?)))
            .collect())
    }

    /// The first records of the span: at least two, unless it has fewer.
    pub fn read(&self, partition: &Partition, span: Range<i64>) -> Result<Vec<Record>, Error> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        self.scanner.scan(partition, span, |polled| {
            let (time, value) = (polled.timestamp().to_millis(), polled.payload().map(Bytes::copy_from_slice));
            records.push(Record { offset: polled.offset(), time, key: None, value });
            bytes += polled.payload_len();
            if bytes < BYTES_AT_ONCE || records.len() < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(records)
    }
}
