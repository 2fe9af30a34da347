//! What the Kafka journal's threads know in common.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use replay_backends::Error;
use replay_model::ObjectType;
use tokio::sync::mpsc::UnboundedSender;

use super::assigned::Assigned;
use super::committer::Commits;
use super::member::GroupConsumer;
use super::watched::Watched;
use super::{Following, Subscription};
use crate::config::{KafkaConfig, OnEof};
use crate::journal::Event;
use crate::kafka::{Cluster, Partition};
use crate::lock;
use crate::telemetry::{Statsd, Tally};

pub(super) struct Shared {
    pub config: KafkaConfig,
    topics: Mutex<Following>,
    pub cluster: Cluster,
    pub tally: Arc<Tally>,
    pub statsd: Arc<Statsd>,
    /// The group's consumer, once the poller has made it. The last one is never dropped, as that has no deadline.
    pub consumer: Mutex<Option<Arc<GroupConsumer>>>,
    pub demand: Watched<Demand>,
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
pub(super) struct Demand {
    pub wanted: bool,
    pub held_types: Vec<ObjectType>,
    pub released: bool,
    pub closing: bool,
    /// Join the group anew, so that each partition's start is chosen again.
    pub rejoin: bool,
    /// End the journal with this, after all that has been polled.
    pub end: Option<Error>,
}

impl Shared {
    pub(super) fn new(
        config: KafkaConfig,
        topics: Following,
        cluster: Cluster,
        tally: Arc<Tally>,
        statsd: Arc<Statsd>,
        events: UnboundedSender<Event>,
    ) -> Self {
        Self {
            config,
            topics: Mutex::new(topics),
            cluster,
            tally,
            statsd,
            events,
            consumer: Mutex::default(),
            demand: Watched::default(),
            commits: Commits::default(),
            assignment: Mutex::default(),
            deferred: Mutex::default(),
            idle_since: Mutex::default(),
            fetch_is_suspect: AtomicBool::new(false),
        }
    }

    pub(super) fn subscription(&self) -> Arc<Subscription> {
        lock(&self.topics).subscription.clone()
    }

    /// A partition of each topic that the group cannot share out, and that no member would watch as its own.
    pub(super) fn silent_topics(&self) -> Vec<Partition> {
        lock(&self.topics).silent.clone()
    }

    /// Looks for new topics and partitions. Returns whether there were any.
    pub(super) fn list_topics(&self) -> Result<bool, Error> {
        let mut listed = self.cluster.topics()?;
        let mut topics = lock(&self.topics);
        let earlier = topics.subscription.clone();
        // Such a run is about what was there at its start.
        if self.config.on_eof == OnEof::Stop {
            listed.retain(|name, _| earlier.topics.contains_key(name));
        }
        let has_changed = topics.update(listed);
        for name in topics.subscription.topics.keys().filter(|name| !earlier.topics.contains_key(*name)) {
            tracing::info!("also reading the new topic {name}");
        }
        Ok(has_changed)
    }

    pub(super) fn consumer(&self) -> Option<Arc<GroupConsumer>> {
        lock(&self.consumer).clone()
    }

    pub(super) fn send(&self, event: Event) {
        // Nobody listens once the engine has given up waiting for the close.
        self.events.send(event).ok();
    }

    pub(super) fn is_closing(&self) -> bool {
        self.demand.lock().closing
    }

    /// Returns false, and early, if the journal is closing.
    pub(super) fn sleep(&self, length: Duration) -> bool {
        !self.demand.wait(length, |demand| demand.closing).closing
    }

    pub(super) fn assigned(&self) -> Vec<Arc<Assigned>> {
        lock(&self.assignment).values().cloned().collect()
    }

    pub(super) fn idle_for(&self) -> Duration {
        lock(&self.idle_since).map_or(Duration::ZERO, |since| since.elapsed())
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
