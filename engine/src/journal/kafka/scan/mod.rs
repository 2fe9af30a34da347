//! Reads the topics from outside the group, up to the ends that they had when the scan began. Commits nothing.
//!
//! A tombstone comes after its object, and the objects do not fit in memory. So whoever must not act on a withdrawn
//! object reads twice: first to learn the tombstones, then [`Reading::MarkingWithdrawn`].

mod reader;
mod tombstones;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use replay_common::{Error, Outages};
use replay_kafka::{Answers, Cluster, Offsets, Partition, Properties, Spans, Unavailable};
use replay_model::{ObjectType, Value};
pub use tombstones::{MessagePosition, Tombstones};

use super::{Subscription, TopicSelector, consumer_properties};
use crate::journal::withdrawn::Withdrawn;
use crate::journal::{Event, Feed, KafkaConfig, LeaseId, Message};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Learns the tombstones, and passes no message on.
    Tombstones,
    /// Learns the tombstones, and passes the other messages on.
    Whole,
    /// Passes the same messages on, ready for [`JournalScan::is_withdrawn`].
    MarkingWithdrawn,
    /// Passes every message on, as a worker's journal does.
    Everything,
}

/// What to do about a partition that has no leader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenOffline {
    /// For a job that brings objects back or passes them on: their tombstones may lie in any partition.
    Wait,
    LeaveOut,
}

pub struct JournalScan {
    /// Of every partition of the wanted topics that is not `offline`.
    pub spans: Spans,
    pub offline: Unavailable,
    subscription: Subscription,
    properties: Properties,
    group: String,
    cluster: Cluster,
    outages: Outages,
    tombstones: Mutex<Tombstones>,
    /// The messages passed on that a tombstone withdraws, until [`Self::is_withdrawn`] asks for them.
    withdrawn: Mutex<HashSet<(LeaseId, i64)>>,
    expired: Mutex<Vec<(Partition, Range<i64>)>>,
}

impl JournalScan {
    /// Waits for the brokers if need be. Blocks.
    pub fn open(
        config: &KafkaConfig,
        wanted: &TopicSelector,
        since: Option<DateTime<Utc>>,
        when_offline: WhenOffline,
        memory_limit: usize,
        outages: Outages,
    ) -> anyhow::Result<Arc<Self>> {
        let properties = consumer_properties(config, memory_limit, None);
        let cluster = Cluster::new(&properties, &config.group_id)?;
        let (subscription, Answers { found: ends, unavailable: offline }) = loop {
            let subscription = wanted.select(&cluster.retry(&outages, Cluster::topics)?)?;
            let ends = cluster.retry(&outages, |cluster| {
                let ends = cluster.available_ends(&subscription.partitions)?;
                if when_offline == WhenOffline::Wait || ends.unavailable.may_be_electing() {
                    ends.unavailable.check()?;
                }
                Ok(ends)
            })?;
            // A topic that came back only after the listing may have more partitions than were assumed.
            if ends.found.keys().all(|partition| subscription.answering.contains(&partition.topic)) {
                break (subscription, ends);
            }
        };
        if !offline.is_empty() {
            tracing::warn!("going on without {offline}");
        }
        let partitions = &offline.others(&subscription.partitions);
        let starts = cluster.retry(&outages, |cluster| match since {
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

    pub fn type_of(&self, partition: &Partition) -> Option<ObjectType> {
        self.subscription.topics.get(&partition.topic).map(|topic| topic.object_type)
    }

    /// Where the logs end by now. Blocks.
    pub fn present_ends(&self) -> Result<Offsets, Error> {
        self.cluster.retry(&self.outages, |cluster| cluster.ends(&self.offline.others(&self.subscription.partitions)))
    }

    /// Reads type after type, in the order of [`ObjectType::ALL`].
    pub fn read(self: &Arc<Self>, spans: Spans, reading: Reading) -> Feed {
        let ((sender, feed), scan) = (Feed::new(), self.clone());
        std::thread::spawn(move || {
            // On success the reader says so itself, without waiting for its consumer to close.
            if let Err(error) = reader::run(&scan, spans, reading, &sender) {
                sender.blocking_send(Event::Ended(Err(error))).ok();
            }
        });
        feed
    }

    /// The offsets that left their log before a [`Reading::MarkingWithdrawn`] or [`Reading::Everything`] came to them.
    pub fn expired_spans(&self) -> Vec<(Partition, Range<i64>)> {
        self.expired.lock().clone()
    }

    /// How many those are.
    pub fn expired(&self) -> u64 {
        self.expired.lock().iter().map(|(_, span)| span.end.abs_diff(span.start)).sum()
    }

    /// The places of the tombstones read so far whose key is `wanted`.
    pub fn tombstones(&self, wanted: impl Fn(&Value) -> bool) -> Vec<(Partition, i64)> {
        self.tombstones.lock().find(wanted)
    }

    /// What the tombstones read so far name, but for the objects that were written again.
    pub fn standing_tombstones(&self) -> Vec<(ObjectType, Withdrawn)> {
        self.tombstones.lock().standing()
    }

    /// Whether a later tombstone withdrew it. Ask exactly once for each message of a [`Reading::MarkingWithdrawn`].
    pub fn is_withdrawn(&self, message: &Message) -> bool {
        self.withdrawn.lock().remove(&(message.lease.id, message.offset))
    }
}
