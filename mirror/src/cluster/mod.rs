//! The two ends of a link, as its threads and the commands question them. Every call blocks, and is one attempt.

mod claims;
pub(super) mod settings;

use std::ops::Range;
use std::sync::OnceLock;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use replay_common::Error;
use replay_kafka::{Cluster, Group, Partition, Properties, Scanner};

use crate::Link;
use crate::names::OWN_GROUPS;

pub(super) struct Sides {
    pub source: Side,
    pub target: Side,
}

pub(super) struct Side {
    /// The librdkafka properties as the config has them.
    pub given: Properties,
    /// `given`, adjusted for consumers.
    pub properties: Properties,
    /// On the target, the link's group. On the source it is never joined, but librdkafka needs one.
    pub group: String,
    pub cluster: Cluster,
    id: OnceLock<String>,
    pub scanner: Scanner,
}

impl Sides {
    pub(super) fn new(link: &Link, memory_limit: usize) -> Result<Self, Error> {
        let group = format!("{OWN_GROUPS}{}.{}", link.source.alias, link.target.alias);
        let source = &link.source.properties;
        Ok(Self {
            source: Side::new(source, source.get("group.id").unwrap_or(&group), memory_limit)?,
            target: Side::new(&link.target.properties, &group, memory_limit)?,
        })
    }
}

impl Side {
    fn new(given: &Properties, group: &str, memory_limit: usize) -> Result<Self, Error> {
        let properties = settings::consumer(given, memory_limit);
        let cluster = Cluster::new(&properties, group)?;
        let (id, scanner) = (OnceLock::new(), Scanner::new(&properties, group));
        Ok(Self { given: given.clone(), properties, group: group.to_owned(), cluster, id, scanner })
    }

    pub(super) fn id(&self) -> Result<&str, Error> {
        if let Some(id) = self.id.get() {
            return Ok(id);
        }
        let unknown = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        let id = self.cluster.ask(|consumer, timeout| consumer.client().fetch_cluster_id(timeout).ok_or(unknown))?;
        Ok(self.id.get_or_init(|| id))
    }

    /// The offsets that a `read_committed` reader finds in each log.
    pub(crate) fn extents(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Error> {
        let (starts, ends) = (self.cluster.starts(partitions)?, self.cluster.ends(partitions)?);
        let extent = |partition| match (starts.get(partition), ends.get(partition)) {
            (Some(&start), Some(&end)) => Ok(start..end),
            _ => Err(self.located(crate::outage(format!("{partition}: the end of its log is not known")))),
        };
        partitions.iter().map(extent).collect()
    }

    /// In order.
    pub(super) fn groups(&self) -> Result<Vec<String>, Error> {
        let listed = self.cluster.ask(|consumer, timeout| consumer.fetch_group_list(None, timeout))?;
        let mut names: Vec<String> = listed.groups().iter().map(|group| group.name().to_owned()).collect();
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// A client for the commits of another group, which it does not join.
    pub(super) fn as_group(&self, group: &str) -> Result<Group, Error> {
        Group::new(&self.properties, group)
    }

    /// Says which cluster an error is from.
    pub(super) fn located(&self, error: Error) -> Error {
        error.context(format!("brokers {}", self.properties.brokers()))
    }
}
