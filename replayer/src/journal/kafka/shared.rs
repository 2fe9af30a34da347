//! What the Kafka journal's threads know in common.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use replay_backends::{Error, Outages};
use replay_model::ObjectType;
use tokio::sync::mpsc::UnboundedSender;

use super::Subscription;
use super::committer::Commits;
use super::watched::Watched;
use crate::config::KafkaConfig;
use crate::journal::{Event, Lease};
use crate::kafka::{Cluster, Partition};
use crate::lock;
use crate::telemetry::Statsd;

pub(super) struct Shared {
    pub config: KafkaConfig,
    pub subscription: Subscription,
    pub cluster: Cluster,
    pub outages: Outages,
    pub statsd: Arc<Statsd>,
    pub demand: Watched<Demand>,
    pub commits: Commits,
    /// Changed only on the poller's thread.
    pub assignment: Mutex<BTreeMap<Partition, Arc<Assigned>>>,
    /// Since when polls have come back empty, with nothing paused.
    pub idle_since: Mutex<Option<Instant>>,
    /// A fetch failed in a way that may mean a message that can never be fetched.
    pub fetch_is_suspect: AtomicBool,
    events: UnboundedSender<Event>,
}

/// What the engine has asked for.
#[derive(Default)]
pub(super) struct Demand {
    pub wanted: bool,
    pub held_types: Vec<ObjectType>,
    pub released: bool,
    pub closing: bool,
}

/// A partition of ours.
pub(super) struct Assigned {
    pub partition: Partition,
    pub lease: Arc<Lease>,
    pub object_type: ObjectType,
    /// Every message before this has been polled.
    next: AtomicI64,
    /// A probe has found no message between `next` and this.
    pub empty_until: AtomicI64,
}

impl Assigned {
    pub(super) fn new(partition: Partition, lease: Arc<Lease>, object_type: ObjectType, next: i64) -> Arc<Self> {
        Arc::new(Self { partition, lease, object_type, next: next.into(), empty_until: next.into() })
    }

    pub(super) fn next(&self) -> i64 {
        self.next.load(Ordering::Relaxed)
    }

    /// Returns whether that is a step forward.
    pub(super) fn advance_to(&self, next: i64) -> bool {
        self.next.fetch_max(next, Ordering::Relaxed) < next
    }
}

impl Shared {
    pub(super) fn new(
        config: KafkaConfig,
        subscription: Subscription,
        cluster: Cluster,
        outages: Outages,
        statsd: Arc<Statsd>,
        events: UnboundedSender<Event>,
    ) -> Self {
        Self {
            config,
            subscription,
            cluster,
            outages,
            statsd,
            events,
            demand: Watched::default(),
            commits: Commits::default(),
            assignment: Mutex::default(),
            idle_since: Mutex::default(),
            fetch_is_suspect: AtomicBool::new(false),
        }
    }

    pub(super) fn send(&self, event: Event) {
        // Nobody listens once the engine has given up waiting for the close.
        self.events.send(event).ok();
    }

    pub(super) fn is_closing(&self) -> bool {
        self.demand.lock().closing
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
