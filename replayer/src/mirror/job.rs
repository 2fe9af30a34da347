//! What the threads of one running link share.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use replay_backends::{Error, ErrorKind, Patience};
use tokio_util::sync::CancellationToken;

use super::Link;
use super::cluster::Sides;
use super::topics::{Copies, Lane};
use crate::exit::Usage;
use crate::kafka::Offsets;
use crate::lock;
use crate::telemetry::Tally;

/// How often topics and groups are listed.
pub(super) const LISTING_INTERVAL: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_millis(50);
/// Longer than any run of calls to brokers that are down, as an outage is no reason for a restart.
const LONGEST_TURN: Duration = Duration::from_secs(180);

pub(crate) struct Job {
    pub(super) name: String,
    pub(super) sides: Sides,
    pub(super) memory_limit: usize,
    pub(super) may_rename: bool,
    pub(super) tally: Arc<Tally>,
    /// From [`topics`](super::topics). `None` until the first listing.
    pub(super) copies: Mutex<Option<Arc<Copies>>>,
    /// From [`copying`](super::copying): this worker's partitions. A new `Arc` says that their history may have changed.
    pub(super) owned: Mutex<Arc<[Lane]>>,
    /// From [`copying`](super::copying): how far each of their sources is copied.
    pub(super) positions: Mutex<Offsets>,
    link: Mutex<Link>,
    reloads: AtomicU64,
    turned: Mutex<Instant>,
    stop: CancellationToken,
}

impl Job {
    pub(crate) fn new(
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
            link: Mutex::new(link),
            reloads: AtomicU64::new(0),
            turned: Mutex::new(Instant::now()),
            stop,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has listed its topics, and its copying loop still turns.
    pub(crate) fn is_running(&self) -> bool {
        lock(&self.copies).is_some() && lock(&self.turned).elapsed() < LONGEST_TURN
    }

    /// Takes the selection of its own link among `links`.
    pub(crate) fn reselect(&self, links: &[Link]) -> Result<(), Usage> {
        let mut link = lock(&self.link);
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
        lock(&self.link).clone()
    }

    pub(super) fn reloads(&self) -> u64 {
        self.reloads.load(Ordering::Relaxed)
    }

    pub(super) fn beat(&self) {
        *lock(&self.turned) = Instant::now();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Returns early when the job is stopped, or `is_due`.
    pub(super) fn sleep(&self, longest: Duration, is_due: impl Fn() -> bool) {
        let end = Instant::now() + longest;
        while Instant::now() < end && !self.is_stopped() && !is_due() {
            std::thread::sleep(NAP);
        }
    }

    pub(super) fn patience(&self) -> Patience {
        self.tally.outages.patience(&format!("the link {}", self.name))
    }

    /// Pauses after an outage, and gives `None`. Any other error ends the job.
    pub(super) fn bear<T>(&self, patience: &mut Patience, attempt: Result<T, Error>) -> Result<Option<T>, Error> {
        match attempt {
            Ok(value) => {
                patience.succeeded();
                Ok(Some(value))
            }
            Err(error) if error.kind() == ErrorKind::Outage => {
                self.sleep(patience.failed(&error), || false);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Says that something is not mirrored, while the rest goes on.
    pub(super) fn complain(&self, kind: &str, problem: &str) {
        tracing::error!("link {}: {problem}", self.name);
        self.tally.row(&self.name).failed(kind);
    }

    /// For problems that each listing finds again. `known` are those of the last one.
    pub(super) fn complain_of_new(&self, kind: &str, known: &mut BTreeSet<String>, found: BTreeSet<String>) {
        found.difference(known).for_each(|problem| self.complain(kind, problem));
        *known = found;
    }
}
