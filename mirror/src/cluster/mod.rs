//! The two ends of a link, as its threads and the commands question them. Every call blocks, and is one attempt.

mod claims;
pub(super) mod settings;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use replay_common::Error;
use replay_kafka::{
    Admin, Answers, Cluster, Group, Partition, Properties, Scanner, fences_by_generation, fetch_metadata,
};

use crate::Link;
use crate::copies::PartitionPair;
use crate::names::OWN_GROUPS;

/// About one listing. An admin client is not to be kept for long, and closing one takes 100 ms.
const ADMIN_LIFE: Duration = Duration::from_secs(5);
const SETTLING: Duration = Duration::from_secs(5);
const SETTLING_LOOK: Duration = Duration::from_millis(50);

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
    admin: Mutex<Option<(Instant, Arc<Admin>)>>,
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
        Ok(Self {
            given: given.clone(),
            properties,
            group: group.to_owned(),
            cluster,
            id,
            admin: Mutex::default(),
            scanner,
        })
    }

    pub(super) fn id(&self) -> Result<&str, Error> {
        if let Some(id) = self.id.get() {
            return Ok(id);
        }
        let unknown = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        let id = self.cluster.ask(|consumer, timeout| consumer.client().fetch_cluster_id(timeout).ok_or(unknown))?;
        Ok(self.id.get_or_init(|| id))
    }

    pub(crate) fn admin(&self) -> Result<Arc<Admin>, Error> {
        let mut kept = self.admin.lock();
        match &*kept {
            Some((made, admin)) if made.elapsed() < ADMIN_LIFE => Ok(admin.clone()),
            _ => Ok(kept.insert((Instant::now(), Arc::new(Admin::new(&self.properties)?))).1.clone()),
        }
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

    /// The same, of the partitions that answer.
    pub(crate) fn available_extents(&self, partitions: &[Partition]) -> Result<Answers<Range<i64>>, Error> {
        let starts = self.cluster.available_starts(partitions)?;
        let Answers { found, mut unavailable } = self.cluster.available_ends(&starts.unavailable.others(partitions))?;
        let found = found.into_iter().filter_map(|(it, end)| starts.found.get(&it).map(|start| (it, *start..end)));
        let found = found.collect();
        unavailable.0.extend(starts.unavailable.0);
        Ok(Answers { found, unavailable })
    }

    /// The extents, once the transactions that are open now have ended: committed records may lie behind them.
    pub(crate) fn settled_extents(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Error> {
        let written = self.cluster.written_ends(partitions)?;
        let deadline = Instant::now() + SETTLING;
        loop {
            let extents = self.extents(partitions)?;
            let is_open =
                |(it, extent): &(&Partition, &Range<i64>)| written.get(*it).is_none_or(|end| extent.end < *end);
            match partitions.iter().zip(&extents).find(is_open) {
                None => return Ok(extents),
                Some((it, _)) if Instant::now() >= deadline => {
                    return Err(self.located(crate::outage(format!("{it}: a transaction is open"))));
                }
                Some(_) => std::thread::sleep(SETTLING_LOOK),
            }
        }
    }

    /// Why a copy takes no records now, by its source's partition.
    pub(crate) fn unwritable(&self, pairs: &[PartitionPair]) -> Result<BTreeMap<Partition, String>, Error> {
        let metadata = self.cluster.ask(|client, timeout| fetch_metadata(client, None, timeout))?;
        let topics: BTreeMap<_, _> = metadata.topics().iter().map(|it| (it.name(), it.partitions())).collect();
        let why = |PartitionPair { target, source, min_in_sync, .. }: &PartitionPair| {
            let partition = topics.get(target.topic.as_str())?.iter().find(|it| it.id() == target.index)?;
            let (in_sync, needed) = (partition.isr().len(), partition.replicas().len().min(*min_in_sync));
            let why = match partition.leader() {
                ..0 => "has no leader".to_owned(),
                _ if in_sync < needed => format!("has {in_sync} of the {needed} replicas in sync that it needs"),
                _ => return None,
            };
            Some((source.clone(), format!("its copy in {} {why}", target.topic)))
        };
        Ok(pairs.iter().filter_map(why).collect())
    }

    /// Older brokers would let a worker commit after it has lost its partitions.
    pub(crate) fn check_fencing(&self) -> Result<(), Error> {
        if fences_by_generation(&self.properties)? {
            return Ok(());
        }
        let problem = "the target is older than Kafka 2.5, and cannot keep records from being copied twice";
        Err(self.located(Error::setup(problem, "Upgrade its brokers.")))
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
