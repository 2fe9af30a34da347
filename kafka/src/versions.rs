//! Whether the brokers are new enough for exactly-once copying.
//!
//! librdkafka falls back to older requests in silence, and has no call that tells the brokers' versions. Its debug log
//! does, so a client of its own reads that.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use replay_common::Error;

use crate::{Client, Observed, Observer, Properties};

/// The first version of `TxnOffsetCommit` that carries the member's generation. It came with Kafka 2.5.
const WITH_GENERATION: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(5);

struct Versions {
    observer: Observer,
    /// The least that any broker has named as its newest.
    newest: AtomicU32,
}

/// Whether the brokers refuse a transaction's offsets from a member that has lost its partitions.
pub fn fences_by_generation(properties: &Properties) -> Result<bool, Error> {
    let mut properties = properties.clone();
    properties.remove("group.id");
    properties.set("debug", "feature");
    let versions = Versions { observer: Observer::default(), newest: u32::MAX.into() };
    let client: Client<BaseConsumer<Versions>> = Client::new(&properties, versions)?;
    let answer = client.fetch_metadata(None, TIMEOUT);
    let Versions { observer, newest } = &**client.context();
    observer.drain(|wait| client.poll(wait));
    answer.map_err(|error| observer.explain(&error).context(format!("brokers {}", properties.brokers())))?;
    Ok((WITH_GENERATION..u32::MAX).contains(&newest.load(Ordering::Relaxed)))
}

impl ClientContext for Versions {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let range = message.split_once("ApiKey TxnOffsetCommit (28) Versions ").and_then(|(_, it)| it.split_once(".."));
        if let Some(newest) = range.and_then(|(_, newest)| newest.trim().parse().ok()) {
            self.newest.fetch_min(newest, Ordering::Relaxed);
        }
        self.observer.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.observer.error(error, reason);
    }
}

impl ConsumerContext for Versions {}

impl Observed for Versions {
    fn observer(&self) -> &Observer {
        &self.observer
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::RDKafkaApiKey;

    use super::*;

    #[test]
    fn brokers_before_kafka_2_5_do_not_fence() {
        for (newest, expected) in [(2, false), (3, true)] {
            let (brokers, mut properties) = (MockCluster::new(1).unwrap(), Properties::default());
            brokers.apiversion(RDKafkaApiKey::TxnOffsetCommit, Some(0), Some(newest)).unwrap();
            properties.set_brokers(&brokers.bootstrap_servers());
            assert_eq!(fences_by_generation(&properties), Ok(expected));
        }
    }
}
