//! `cls: kafka`: the journal as a member of a consumer group.
//!
//! Four threads share the work, as each of their calls may block: the [`poller`] owns the consumer and never stops
//! polling, the [`committer`] sends offsets, the [`monitor`] watches the ends of the logs from outside the group, and the
//! [`refresher`] looks for brokers that are gone and topics that are new.

mod assigned;
mod committer;
mod excerpts;
mod goal;
mod member;
mod monitor;
mod pauses;
mod planner;
mod poller;
mod probe;
mod recreated;
mod refresher;
mod rewind;
mod settings;
mod shared;
mod start;
mod survey;
#[cfg(test)]
mod tests;
mod topics;
mod watched;

use std::sync::Arc;

use async_trait::async_trait;
use replay_backends::{Error, ErrorKind, Outages};
use tokio::sync::{mpsc, watch};

use super::{Event, Journal, Request};
use crate::config::{KafkaConfig, OnEof};
use crate::kafka::{Cluster, LastCheck, Listing};
use crate::telemetry::text::plural;
use crate::telemetry::{Statsd, Tally};
use goal::Goal;
use member::Member;
use shared::Shared;

pub(crate) use excerpts::{Record, read_excerpts};
pub(crate) use settings::{bound_fetches, consumer_properties, keep_offsets_ours};
pub(crate) use survey::{Place, Reading, Spans, Survey, Tombstones, WhenOffline};
pub(crate) use topics::{Following, Subscription, Wanted};

pub(crate) struct KafkaJournal {
    shared: Arc<Shared>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl KafkaJournal {
    /// Lists the topics, waiting for the brokers if need be, and joins the group. Blocks.
    pub(crate) fn open(
        mut config: KafkaConfig,
        wanted: &Wanted,
        wait_for_topics: bool,
        memory_limit: usize,
        tally: Arc<Tally>,
        statsd: Arc<Statsd>,
    ) -> anyhow::Result<Self> {
        let instance_id = std::env::var("KAFKA_GROUP_INSTANCE_ID").ok();
        config.properties = consumer_properties(&config, memory_limit, instance_id);
        tracing::debug!("Kafka settings: {}", config.properties);
        let cluster = Cluster::new(&config.properties, &config.group_id)?;
        let outages = &tally.outages;
        if config.create_topics {
            cluster.insist(outages, |cluster| cluster.create_topics(&wanted.ordinary_names(), 1, 1))?;
        }
        let listed = if wait_for_topics {
            await_topics(&cluster, wanted, outages)?
        } else {
            cluster.insist(outages, Cluster::topics)?
        };
        let following = Following::new(wanted.clone(), listed)?;
        let Subscription { topics, partitions, .. } = &*following.subscription;
        let goal = match config.on_eof {
            OnEof::Stop => Some(Goal::new(cluster.insist(outages, |cluster| cluster.available_ends(partitions))?)),
            OnEof::Continue | OnEof::Restart => None,
        };
        let (topics, group) = (plural(topics.len() as u64, "topic"), &config.group_id);
        tracing::info!("reading {topics} under {} as a member of the group {group}", config.prefix);

        let (sender, events) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared::new(config, following, cluster, tally, statsd, sender));
        let consumer = Member::new_consumer(&shared)?;
        shared.spawn("poller", move |shared| poller::run(shared, consumer))?;
        shared.spawn("committer", committer::run)?;
        shared.spawn("monitor", move |shared| monitor::run(shared, goal))?;
        shared.spawn("refresher", refresher::run)?;
        Ok(Self { shared, events })
    }

    /// Has the commits remember what the checks for a lost storage find.
    pub(crate) fn note(&self, loss_checks: watch::Receiver<LastCheck>) {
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
            Request::Read => self.shared.demand.update(|demand| demand.wanted = true),
            Request::Hold(types) => self.shared.demand.update(|demand| demand.held_types = types),
            Request::Commit(offsets) => self.shared.commits.queue(offsets),
            Request::Released => self.shared.demand.update(|demand| demand.released = true),
            Request::Close => self.shared.demand.update(|demand| demand.closing = true),
        }
    }

    async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or(Event::Closed)
    }
}

/// The first listing that has what is wanted.
fn await_topics(cluster: &Cluster, wanted: &Wanted, outages: &Outages) -> Result<Listing, Error> {
    let look = || {
        let listed = cluster.insist(outages, Cluster::topics)?;
        wanted.select_quietly(&listed).map_err(|missing| Error::new(ErrorKind::Outage, missing.0)).and(Ok(listed))
    };
    outages.wait_out("the journal", || true, look)
}

fn bug(what: &str) -> Error {
    Error::setup(what, "This is a bug. Nothing is lost: start the worker again, and report the lines above.")
}
