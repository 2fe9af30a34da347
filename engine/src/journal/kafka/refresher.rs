//! Keeps our clients' view of the cluster fresh.
//!
//! librdkafka looks for new leaders when a request fails, and one to a frozen broker fails only after
//! `socket.timeout.ms`, which must stay long for large messages. It also never looks for topics that it was not told of.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use replay_common::Error;
use replay_kafka::fetch_metadata;

use super::member::CurrentConsumer;
use super::shared::Shared;

const BROKERS_INTERVAL: Duration = Duration::from_secs(3);
/// Unless `topic.metadata.refresh.interval.ms` is shorter.
const TOPICS_INTERVAL: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(2);

/// Failures are left to the monitor, which meets them too.
pub(super) fn run(shared: &Shared, current: &CurrentConsumer) -> Result<(), Error> {
    let asked = shared.config.properties.number("topic.metadata.refresh.interval.ms").map(Duration::from_millis);
    let topics_interval = asked.filter(|it| !it.is_zero()).map_or(TOPICS_INTERVAL, |it| it.min(TOPICS_INTERVAL));
    let (mut listed_at, mut of_consumer, mut of_cluster) = (Instant::now(), Brokers::default(), Brokers::default());
    while shared.sleep(BROKERS_INTERVAL.min(topics_interval)) {
        let (subscription, consumer) = (shared.subscription(), current.get());
        let (Some(topic), Some(consumer)) = (subscription.topics.keys().next(), consumer) else { continue };
        of_consumer.refresh(&consumer, topic);
        of_cluster.refresh(shared.cluster.client(), topic);
        if listed_at.elapsed() >= topics_interval {
            listed_at = Instant::now();
            super::recreated::look(shared).ok();
            if shared.list_topics().unwrap_or(false) {
                // The group shares out new partitions once its consumers have seen them.
                fetch_metadata(&consumer, None, TIMEOUT).ok();
            }
        }
    }
    Ok(())
}

/// The brokers that one client knew of when it last learnt all the leaders.
#[derive(Default)]
pub(super) struct Brokers(BTreeSet<i32>);

impl Brokers {
    /// One topic's metadata is cheap, and lists the live brokers. All metadata is fetched only if they change. Blocks.
    pub(super) fn refresh<C: ConsumerContext>(&mut self, client: &BaseConsumer<C>, topic: &str) {
        let Ok(metadata) = fetch_metadata(client, Some(topic), TIMEOUT) else { return };
        let live: BTreeSet<i32> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        if live != self.0 && fetch_metadata(client, None, TIMEOUT).is_ok() {
            self.0 = live;
        }
    }
}
