//! What the threads of one running link share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use replay_common::{Backoff, Error, ErrorKind, Tally, Usage};
use replay_kafka::Partition;
use tokio_util::sync::CancellationToken;

use crate::Link;
use crate::cluster::Sides;
use crate::copies::{Copies, PartitionPair};
use crate::gauges::Gauges;
use crate::progress::Progress;

/// How often topics and groups are listed.
pub(super) const LISTING_INTERVAL: Duration = Duration::from_secs(10);
const SLEEP_STEP: Duration = Duration::from_millis(20);
/// A copying loop stuck this long is unhealthy. It outlasts calls to brokers that are down: a restart would not help.
const LONGEST_TURN: Duration = Duration::from_secs(180);

pub struct RunningLink {
    pub(super) name: String,
    pub(super) sides: Sides,
    pub(super) memory_limit: usize,
    pub(super) may_rename: bool,
    pub(super) tally: Arc<Tally>,
    /// From [`topics`](super::topics). `None` until the first listing.
    pub(super) copies: Mutex<Option<Arc<Copies>>>,
    /// From [`copying`](super::copying): this worker's partitions. A new `Arc` has the groups translated again.
    pub(super) owned: Mutex<Arc<[PartitionPair]>>,
    /// From [`copying`](super::copying): how far each of their sources is copied.
    pub(super) positions: Mutex<BTreeMap<Partition, Progress>>,
    pub(super) gauges: Gauges,
    link: Mutex<Link>,
    reloads: AtomicU64,
    /// How many listings of the topics have ended. Until it is `listings_wanted`, they follow without a pause.
    pub(super) listings: AtomicU64,
    pub(super) listings_wanted: AtomicU64,
    turned: Mutex<Instant>,
    stop: CancellationToken,
}

impl RunningLink {
    pub fn new(
        link: Link,
        memory_limit: usize,
        may_rename: bool,
        tally: Arc<Tally>,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        Ok(Self {
            name: link.to_string(),
            sides: Sides::new(&link, memory_limit)?,
            memory_limit,
            may_rename,
            tally,
            copies: Mutex::default(),
            owned: Mutex::default(),
            positions: Mutex::default(),
            gauges: Gauges::new(link.to_string()),
            link: Mutex::new(link),
            listings: AtomicU64::new(0),
            listings_wanted: AtomicU64::new(0),
            reloads: AtomicU64::new(0),
            turned: Mutex::new(Instant::now()),
            stop,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has listed its topics, and its copying loop still turns.
    pub(crate) fn is_running(&self) -> bool {
        self.copies.lock().is_some() && self.turned.lock().elapsed() < LONGEST_TURN
    }

    /// Applies a reloaded config: takes the topic and group patterns of the link with this name.
    pub fn reselect(&self, links: &[Link]) -> Result<(), Usage> {
        let mut link = self.link.lock();
        let unchanged = |new: &&Link| {
            new.to_string() == self.name
                && (&new.topics.transform, &new.groups.transform) == (&link.topics.transform, &link.groups.transform)
        };
        let new = links.iter().find(unchanged).ok_or_else(|| {
            Usage(format!("the link {} is gone or has another transform, which takes a restart", self.name))
        })?;
        (link.topics, link.groups) = (new.topics.clone(), new.groups.clone());
        self.reloads.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn link(&self) -> Link {
        self.link.lock().clone()
    }

    pub(super) fn reloads(&self) -> u64 {
        self.reloads.load(Ordering::Relaxed)
    }

    pub(super) fn beat(&self) {
        *self.turned.lock() = Instant::now();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Returns early when the job is stopped, or `is_due`.
    pub(super) fn sleep(&self, longest: Duration, is_due: impl Fn() -> bool) {
        let end = Instant::now() + longest;
        while Instant::now() < end && !self.is_stopped() && !is_due() {
            std::thread::sleep(SLEEP_STEP);
        }
    }

    pub(super) fn backoff(&self) -> Backoff {
        self.tally.outages.backoff(&format!("the link {}", self.name))
    }

    /// Gives `None` after an outage and its pause. Any other error ends the link.
    pub(super) fn unless_outage<T>(
        &self,
        backoff: &mut Backoff,
        attempt: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match attempt {
            Ok(value) => {
                backoff.succeeded();
                Ok(Some(value))
            }
            Err(error) if error.kind() == ErrorKind::Outage => {
                self.sleep(backoff.failed(&error), || false);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Says that something is not copied, while the rest goes on.
    pub(super) fn report_problem(&self, kind: &str, problem: &str) {
        tracing::error!("link {}: {problem}", self.name);
        self.tally.row(&self.name).failed(kind);
    }

    /// For problems that each listing finds again. `known` are those of the last one.
    pub(super) fn report_new_problems(&self, kind: &str, known: &mut BTreeSet<String>, found: BTreeSet<String>) {
        found.difference(known).for_each(|problem| self.report_problem(kind, problem));
        self.gauges.set_problems(kind, found.len());
        *known = found;
    }
}
