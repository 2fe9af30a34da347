//! `cls: kafka`: the journal as a member of a consumer group.
//!
//! Three threads share the work, as each of their calls may block: the [`poller`] owns the consumer and never stops
//! polling, the [`committer`] sends offsets, and the [`monitor`] watches the ends of the logs from outside the group.

mod committer;
mod member;
mod monitor;
mod poller;
mod probe;
mod settings;
mod shared;
mod start;
mod survey;
mod topics;
mod watched;

use std::sync::Arc;

use async_trait::async_trait;
use rdkafka::consumer::BaseConsumer;
use replay_backends::kafka::Client;
use replay_backends::{Error, Outages};
use tokio::sync::mpsc;

use super::{Event, Journal, Request};
use crate::config::{KafkaConfig, OnEof};
use crate::kafka::Cluster;
use crate::telemetry::Statsd;
use crate::telemetry::text::plural;
use member::Member;
use shared::Shared;

pub(crate) use settings::{bound_fetches, consumer_properties, keep_offsets_ours};
pub(crate) use survey::{Reading, Spans, Survey};
pub(crate) use topics::{Subscription, Wanted};

pub(crate) struct KafkaJournal {
    shared: Arc<Shared>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl KafkaJournal {
    /// Lists the topics, waiting for the brokers if need be, and joins the group. Blocks.
    pub(crate) fn open(
        mut config: KafkaConfig,
        wanted: &Wanted,
        memory_limit: usize,
        outages: Outages,
        statsd: Arc<Statsd>,
    ) -> anyhow::Result<Self> {
        let instance_id = std::env::var("KAFKA_GROUP_INSTANCE_ID").ok();
        config.properties = consumer_properties(&config, memory_limit, instance_id);
        tracing::debug!("Kafka settings: {}", config.properties);
        let cluster = Cluster::new(&config.properties, &config.group_id)?;
        if config.create_topics {
            cluster.insist(&outages, |cluster| cluster.create_topics(&wanted.ordinary_names(), 1, 1))?;
        }
        let subscription = wanted.select(&cluster.insist(&outages, Cluster::topics)?)?;
        let goal = match config.on_eof {
            OnEof::Stop => Some(cluster.insist(&outages, |cluster| cluster.ends(&subscription.partitions))?),
            OnEof::Continue | OnEof::Restart => None,
        };
        let (topics, group) = (plural(subscription.topics.len() as u64, "topic"), &config.group_id);
        tracing::info!("reading {topics} under {} as a member of the group {group}", config.prefix);

        let (sender, events) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared::new(config, subscription, cluster, outages, statsd, sender));
        let consumer: Client<BaseConsumer<Member>> =
            Client::new(&shared.config.properties, Member::new(shared.clone()))?;
        let consumer = Arc::new(consumer);
        let for_committer = consumer.clone();
        shared.spawn("poller", move |shared| poller::run(shared, consumer))?;
        shared.spawn("committer", move |shared| committer::run(shared, &for_committer))?;
        shared.spawn("monitor", move |shared| monitor::run(shared, goal.as_ref()))?;
        Ok(Self { shared, events })
    }
}

#[async_trait]
impl Journal for KafkaJournal {
    fn request(&mut self, request: Request) {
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

fn bug(what: &str) -> Error {
    Error::setup(what, "This is a bug. Nothing is lost: start the worker again, and report the lines above.")
}
