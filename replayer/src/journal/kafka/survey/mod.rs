//! Reads the topics from outside the group, up to the ends that they had when the survey began. Commits nothing.
//!
//! A tombstone comes after its object, and the objects do not fit in memory. So whoever must not act on a withdrawn
//! object reads twice: first to learn the tombstones, then [`Reading::Sifted`].

mod reader;
mod tombstones;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use replay_backends::kafka::Properties;
use replay_backends::{Error, Outages};
use replay_model::ObjectType;

use super::{Subscription, Wanted, consumer_properties};
use crate::config::KafkaConfig;
use crate::journal::{Event, Feed, LeaseId, Message};
use crate::kafka::{Answers, Cluster, Offsets, Partition, Unavailable};
use crate::lock;

pub(crate) use tombstones::{Place, Tombstones};

/// The offsets to read of each partition.
pub(crate) type Spans = BTreeMap<Partition, Range<i64>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// Learns the tombstones, and passes no message on.
    Tombstones,
    /// Learns the tombstones, and passes the other messages on.
    Whole,
    /// Passes the same messages on, ready for [`Survey::is_withdrawn`].
    Sifted,
}

/// What to do about a partition that has no leader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenOffline {
    /// For a job that brings objects back or passes them on: their tombstones may lie in any partition.
    Wait,
    LeaveOut,
}

pub(crate) struct Survey {
    /// Of every partition of the wanted topics that is not `offline`.
    pub spans: Spans,
    pub offline: Unavailable,
    subscription: Subscription,
    properties: Properties,
    group: String,
    cluster: Cluster,
    outages: Outages,
    tombstones: Mutex<Tombstones>,
    /// Those of the messages under way.
    withdrawn: Mutex<HashSet<(LeaseId, i64)>>,
    expired: AtomicU64,
}

impl Survey {
    /// Waits for the brokers if need be. Blocks.
    pub(crate) fn open(
        config: &KafkaConfig,
        wanted: &Wanted,
        since: Option<DateTime<Utc>>,
        when_offline: WhenOffline,
        memory_limit: usize,
        outages: Outages,
    ) -> anyhow::Result<Arc<Self>> {
        let properties = consumer_properties(config, memory_limit, None);
        let cluster = Cluster::new(&properties, &config.group_id)?;
        let subscription = wanted.select(&cluster.insist(&outages, Cluster::topics)?)?;
        let Answers { found: ends, unavailable: offline } = cluster.insist(&outages, |cluster| {
            let ends = cluster.available_ends(&subscription.partitions)?;
            if when_offline == WhenOffline::Wait || ends.unavailable.may_pass() {
                ends.unavailable.check()?;
            }
            Ok(ends)
        })?;
        if !offline.is_empty() {
            tracing::warn!("going on without {offline}");
        }
        let partitions = &offline.others(&subscription.partitions);
        let starts = cluster.insist(&outages, |cluster| match since {
            Some(since) => cluster.first_since(partitions, since),
            None => cluster.starts(partitions),
        })?;
        let span = |(partition, end): (Partition, i64)| {
            let start = starts.get(&partition).map_or(end, |start| end.min(*start));
            (partition, start..end)
        };
        let (spans, group) = (ends.into_iter().map(span).collect(), config.group_id.clone());
        let (tombstones, withdrawn, expired) = Default::default();
        Ok(Arc::new(Self {
            spans,
            offline,
            subscription,
            properties,
            group,
            cluster,
            outages,
            tombstones,
            withdrawn,
            expired,
        }))
    }

    pub(crate) fn type_of(&self, partition: &Partition) -> Option<ObjectType> {
        self.subscription.topics.get(&partition.topic).map(|topic| topic.object_type)
    }

    /// Where the logs end by now. Blocks.
    pub(crate) fn present_ends(&self) -> Result<Offsets, Error> {
        self.cluster.insist(&self.outages, |cluster| cluster.ends(&self.offline.others(&self.subscription.partitions)))
    }

    /// Reads type after type, in the order of [`ObjectType::ALL`].
    pub(crate) fn read(self: &Arc<Self>, spans: Spans, reading: Reading) -> Feed {
        let ((sender, feed), survey) = (Feed::new(), self.clone());
        std::thread::spawn(move || {
            // On success the reader says so itself, without waiting for its consumer to close.
            if let Err(error) = reader::run(&survey, spans, reading, &sender) {
                sender.blocking_send(Event::Ended(Err(error))).ok();
            }
        });
        feed
    }

    /// How many offsets left the log before a [`Reading::Sifted`] came to them.
    pub(crate) fn expired(&self) -> u64 {
        self.expired.load(Ordering::Relaxed)
    }

    /// Whether a later tombstone withdrew it. Ask exactly once for each message of a [`Reading::Sifted`].
    pub(crate) fn is_withdrawn(&self, message: &Message) -> bool {
        lock(&self.withdrawn).remove(&(message.lease.id, message.offset))
    }
}
