//! `cls: kafka`: the journal as a member of a consumer group.
//!
//! # Threads
//!
//! librdkafka's calls block, so each kind has a thread. They meet in [`shared`].
//!
//! | Thread | Does | Why apart |
//! |---|---|---|
//! | [`poller`] | Owns the consumer, hands messages to the engine, and runs the rebalances of [`member`] | It must never stop polling, or the group takes our partitions |
//! | [`committer`] | Sends offsets, one request at a time | A commit may block for a whole session timeout |
//! | [`monitor`] | Asks for the logs' ends, ends `on_eof: stop`, and names partitions that are stuck | It must work while the poller waits in a rebalance |
//! | [`refresher`] | Notices brokers that are gone, and topics that are new or recreated | librdkafka does not look by itself |
//!
//! # A partition's states
//!
//! ```text
//!   not ours ──assigned──▶ planned ──▶ reading ◀──▶ paused
//!      ▲  ▲                   │           │
//!      │  └──── deferred ◀────┘           │ revoked, lost, or rewound
//!      └────────────────────── draining ◀─┘
//! ```
//!
//! - **Planned**: [`planner`] compares the group's commit with the log, and chooses the first offset.
//! - **Deferred**: it is unavailable, so no offset can be chosen. Once it is back, the monitor has us rejoin the group.
//! - **Reading**: it has a [`Lease`](super::Lease). The message before the commit is fetched first, to see that the log is
//!   the one that was committed to ([`assigned`]). If not, [`rewind`] starts it again under a new lease.
//! - **Paused**: the engine has been full for long, or holds its type back ([`pauses`]).
//! - **Draining**: the poller has sent `Revoked` and waits for `Released`, then for the last commit. A lost partition gets
//!   no commit, as another member may have it already.
//!
//! # The end
//!
//! `Ended` lets the engine store what it has, and `Failed` stops it at once. Either way it answers `Close`, and the poller
//! sends the last commits, leaves the group and sends `Closed`.

mod assigned;
mod commits;
mod committer;
mod goal;
mod member;
mod monitor;
mod pauses;
mod planner;
mod poller;
mod probe;
mod problems;
mod recreated;
mod refresher;
mod rewind;
mod scan;
mod settings;
mod shared;
mod start;
#[cfg(test)]
mod tests;
mod topics;
mod watched;

use std::sync::Arc;

use async_trait::async_trait;
use goal::Goal;
use member::{CurrentConsumer, Member};
pub use problems::PartitionProblems;
use replay_common::text::plural;
use replay_common::{Error, ErrorKind, Outages};
use replay_kafka::{Cluster, LastCheck, Listing};
pub use scan::{JournalScan, MessagePosition, Reading, Tombstones, WhenOffline};
pub use settings::consumer_properties;
pub use shared::Reports;
use shared::Shared;
use tokio::sync::{mpsc, watch};
pub use topics::{GrowingSubscription, Subscription, TopicSelector};

use super::{Event, Journal, Request};
use crate::journal::{KafkaConfig, OnEof};

pub struct KafkaJournal {
    shared: Arc<Shared>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl KafkaJournal {
    /// Lists the topics, waiting for the brokers if need be, and joins the group. Blocks.
    pub fn open(
        mut config: KafkaConfig,
        wanted: &TopicSelector,
        wait_for_topics: bool,
        memory_limit: usize,
        reports: Reports,
    ) -> anyhow::Result<Self> {
        let instance_id = std::env::var("KAFKA_GROUP_INSTANCE_ID").ok();
        config.properties = consumer_properties(&config, memory_limit, instance_id);
        tracing::debug!("Kafka settings: {}", config.properties);
        let cluster = Cluster::new(&config.properties, &config.group_id)?;
        let outages = &reports.tally.outages;
        if config.create_topics {
            cluster.retry(outages, |cluster| cluster.create_topics(&wanted.ordinary_names(), 1, 1))?;
        }
        let listed = if wait_for_topics {
            await_topics(&cluster, wanted, outages)?
        } else {
            cluster.retry(outages, Cluster::topics)?
        };
        let following = GrowingSubscription::new(wanted.clone(), listed)?;
        let Subscription { topics, partitions, .. } = &*following.subscription;
        let goal = match config.on_eof {
            OnEof::Stop => Some(Goal::new(cluster.retry(outages, |cluster| cluster.available_ends(partitions))?)),
            OnEof::Continue | OnEof::Restart => None,
        };
        let (topics, group) = (plural(topics.len() as u64, "topic"), &config.group_id);
        tracing::info!("reading {topics} under {} as a member of the group {group}", config.prefix);

        let (sender, events) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared::new(config, following, cluster, reports, sender));
        let current = CurrentConsumer::default();
        let (consumer, for_committer) = (Member::new_consumer(&shared, &current)?, current.clone());
        shared.spawn("poller", move |shared| poller::run(shared, consumer))?;
        shared.spawn("committer", move |shared| committer::run(shared, &for_committer))?;
        shared.spawn("monitor", move |shared| monitor::run(shared, goal))?;
        shared.spawn("refresher", move |shared| refresher::run(shared, &current))?;
        Ok(Self { shared, events })
    }

    /// Writes the results of the loss checks into the commits' metadata.
    pub fn note(&self, loss_checks: watch::Receiver<LastCheck>) {
        self.shared.commits.follow(loss_checks);
    }
}

#[async_trait]
impl Journal for KafkaJournal {
    fn request(&mut self, request: Request) {
        if matches!(request, Request::Released | Request::Close) {
            self.shared.commits.renew_loss_notes();
        }
        match request {
            Request::Read => self.shared.requests.update(|requests| requests.wanted = true),
            Request::Hold(types) => self.shared.requests.update(|requests| requests.held_types = types),
            Request::Commit(offsets) => self.shared.commits.queue(offsets),
            Request::Released => self.shared.requests.update(|requests| requests.released = true),
            Request::Close => self.shared.requests.update(|requests| requests.closing = true),
        }
    }

    async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or(Event::Closed)
    }
}

/// The first listing that has what is wanted.
fn await_topics(cluster: &Cluster, wanted: &TopicSelector, outages: &Outages) -> Result<Listing, Error> {
    let look = || {
        let listed = cluster.retry(outages, Cluster::topics)?;
        wanted.select_quietly(&listed).map_err(|missing| Error::new(ErrorKind::Outage, missing.0)).and(Ok(listed))
    };
    outages.wait_out("the journal", || true, look)
}

fn bug(what: &str) -> Error {
    Error::setup(what, "This is a bug. Nothing is lost: start the worker again, and report the lines above.")
}
