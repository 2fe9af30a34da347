//! What the Kafka journal's threads know in common.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use replay_common::{Error, Tally};
use replay_kafka::{Cluster, Partition};
use replay_model::ObjectType;
use tokio::sync::mpsc::UnboundedSender;

use super::assigned::Assigned;
use super::commits::Commits;
use super::problems::PartitionProblems;
use super::watched::Watched;
use super::{GrowingSubscription, Subscription};
use crate::Statsd;
use crate::journal::{Event, KafkaConfig, OnEof};

/// Where the journal tells how it is doing.
#[derive(Clone)]
pub struct Reports {
    pub tally: Arc<Tally>,
    pub statsd: Arc<Statsd>,
    pub problems: Arc<PartitionProblems>,
}

pub(super) struct Shared {
    pub config: KafkaConfig,
    topics: Mutex<GrowingSubscription>,
    pub cluster: Cluster,
    pub tally: Arc<Tally>,
    pub statsd: Arc<Statsd>,
    pub problems: Arc<PartitionProblems>,

    pub requests: Watched<PollerRequests>,
    pub commits: Commits,
    /// Changed only on the poller's thread.
    pub assignment: Mutex<BTreeMap<Partition, Arc<Assigned>>>,
    /// Ours too, but not read: their start cannot be chosen until they answer.
    pub deferred: Mutex<BTreeSet<Partition>>,
    /// Since when polls have come back empty, with nothing paused.
    pub idle_since: Mutex<Option<Instant>>,
    /// A fetch failed in a way that may mean a message that can never be fetched.
    pub fetch_is_suspect: AtomicBool,
    events: UnboundedSender<Event>,
}

/// What the engine and the monitor have asked of the poller.
#[derive(Default)]
pub(super) struct PollerRequests {
    pub wanted: bool,
    pub held_types: Vec<ObjectType>,
    pub released: bool,
    pub closing: bool,
    /// Leave the group and join it, so that each partition's start is chosen again.
    pub rejoin: bool,
    /// End the journal with this, after all that has been polled.
    pub end: Option<Error>,
}

impl Shared {
    pub(super) fn new(
        config: KafkaConfig,
        topics: GrowingSubscription,
        cluster: Cluster,
        Reports { tally, statsd, problems }: Reports,
        events: UnboundedSender<Event>,
    ) -> Self {
        Self {
            config,
            topics: Mutex::new(topics),
            cluster,
            tally,
            statsd,
            problems,
            events,
            requests: Watched::default(),
            commits: Commits::default(),
            assignment: Mutex::default(),
            deferred: Mutex::default(),
            idle_since: Mutex::default(),
            fetch_is_suspect: AtomicBool::new(false),
        }
    }

    pub(super) fn subscription(&self) -> Arc<Subscription> {
        self.topics.lock().subscription.clone()
    }

    /// The first partition of each topic that does not answer. The group assigns those to nobody, so every member watches them.
    pub(super) fn silent_topics(&self) -> Vec<Partition> {
        self.topics.lock().silent.clone()
    }

    /// Looks for new topics and partitions. Returns whether there were any.
    pub(super) fn list_topics(&self) -> Result<bool, Error> {
        let mut listed = self.cluster.topics()?;
        let mut topics = self.topics.lock();
        let earlier = topics.subscription.clone();
        // A run that stops at the end reads only the topics that it started with.
        if self.config.on_eof == OnEof::Stop {
            listed.retain(|name, _| earlier.topics.contains_key(name));
        }
        let has_changed = topics.update(listed);
        for name in topics.subscription.topics.keys().filter(|name| !earlier.topics.contains_key(*name)) {
            tracing::info!("also reading the new topic {name}");
        }
        Ok(has_changed)
    }

    pub(super) fn send(&self, event: Event) {
        // Nobody listens once the engine has given up waiting for the close.
        self.events.send(event).ok();
    }

    pub(super) fn is_closing(&self) -> bool {
        self.requests.lock().closing
    }

    /// Returns false, and early, if the journal is closing.
    pub(super) fn sleep(&self, length: Duration) -> bool {
        !self.requests.wait(length, |requests| requests.closing).closing
    }

    pub(super) fn assigned(&self) -> Vec<Arc<Assigned>> {
        self.assignment.lock().values().cloned().collect()
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.idle_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Runs `work` on a thread whose error or panic stops the engine.
    pub(super) fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce(&Shared) -> Result<(), Error> + Send + 'static,
    ) -> std::io::Result<()> {
        let shared = self.clone();
        let guarded = move || {
            let panicked = |_| Err(super::bug(&format!("the Kafka {name} panicked")));
            if let Err(error) = catch_unwind(AssertUnwindSafe(|| work(&shared))).unwrap_or_else(panicked) {
                shared.send(Event::Failed(error));
            }
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
    }
}
