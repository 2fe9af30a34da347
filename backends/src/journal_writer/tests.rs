//! Each object is published once, whatever makes a call repeat.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use replay_common::Outages;
use replay_kafka::Properties;
use replay_model::stream::split_item;
use replay_model::{Origin, OriginVisit, Reference};
use replay_storage::{Deadlines, Memory, Retrying};
use tokio::time::{sleep, timeout};

use super::*;

/// Fails its first writes in every way that leads to a retry.
#[derive(Default)]
struct Flaky {
    memory: Memory,
    writes: AtomicUsize,
}

#[async_trait]
impl Storage for Flaky {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        match self.writes.fetch_add(1, Ordering::Relaxed) {
            0..3 => Err(Error::new(ErrorKind::Outage, "read-only")),
            3 => Err(Error::new(ErrorKind::Suspect, "lost")),
            4 => std::future::pending().await,
            5 if batch.len() > 1 => Err(Error::new(ErrorKind::Refused, "too large")),
            _ => self.memory.add(batch).await,
        }
    }

    /// The answer is stale when it comes.
    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let missing = self.memory.missing(batch).await;
        sleep(Duration::from_millis(10)).await;
        missing
    }

    async fn add_references(&self, _: &[Reference]) -> Result<(), Error> {
        Ok(())
    }

    async fn check(&self, _: Access) -> Result<(), Error> {
        Ok(())
    }
}

fn origins(count: usize) -> Vec<Entry> {
    (0..count).map(|n| Arc::new(Origin::from_url(format!("https://example.org/{n}").into()).unwrap().into())).collect()
}

fn visits(origins: &[Entry], number: i64) -> Vec<Entry> {
    let visit = |origin: &Entry| OriginVisit {
        origin: origin.origin_url().unwrap().clone(),
        visit: Some(number.into()),
        date: chrono::DateTime::UNIX_EPOCH,
        visit_type: "git".into(),
    };
    origins.iter().map(|origin| Arc::new(visit(origin).into())).collect()
}

fn retrying(writer: Arc<dyn Storage>, call: Duration) -> Retrying {
    Retrying::new(writer, Deadlines { call, poison_after: Duration::ZERO }, Outages::default())
}

fn items_in(path: &std::path::Path) -> usize {
    let (bytes, mut at) = (std::fs::read(path).unwrap(), 0);
    std::iter::from_fn(|| split_item(&bytes[at..]).unwrap().map(|item| at += item.value.end)).count()
}

#[tokio::test(start_paused = true)]
async fn a_stream_gets_each_object_once_from_retries_halves_and_concurrent_batches() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let storage =
        retrying(Config::Stream(file.path().into()).wrap(Arc::new(Flaky::default())).unwrap(), Duration::from_secs(5));
    let origins = origins(8);
    let (first, second) = (visits(&origins, 1), visits(&origins, 2));
    let refusals = tokio::try_join!(storage.add(&first), storage.add(&second), storage.add(&origins)).unwrap();
    assert_eq!(refusals, (Vec::new(), Vec::new(), Vec::new()));
    assert_eq!(items_in(file.path()), 24);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_given_up_and_read_again_is_not_published_again() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = Config::Stream(file.path().into()).wrap(Arc::new(Flaky::default())).unwrap();
    for _ in 0..3 {
        writer.add(&origins(8)).await.unwrap_err();
    }
    assert_eq!(items_in(file.path()), 8);
}

#[tokio::test]
async fn an_object_that_the_backend_lacks_again_after_storing_it_is_published_again() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = Config::Stream(file.path().into()).wrap(Arc::new(replay_storage::Noop)).unwrap();
    for _ in 0..2 {
        writer.add(&origins(8)).await.unwrap();
    }
    assert_eq!(items_in(file.path()), 16);
}

const TOPIC: &str = "journal.origin";

/// Two brokers, each the leader of one partition.
struct Brokers(MockCluster<'static, DefaultProducerContext>);

impl Brokers {
    fn new() -> Self {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic(TOPIC, 2, 1).unwrap();
        (0..2).for_each(|partition| cluster.partition_leader(TOPIC, partition, Some(partition + 1)).unwrap());
        Self(cluster)
    }

    fn writer(&self, flush_timeout: Duration, settings: &[(&str, &str)]) -> Arc<dyn Storage> {
        let mut properties = Properties::default();
        properties.set_brokers(&self.0.bootstrap_servers());
        properties.set("reconnect.backoff.max.ms", 200);
        settings.iter().for_each(|(name, value)| properties.set(name, value));
        let (prefix, suffix) = ("journal".to_owned(), String::new());
        Config::Kafka(Destination { properties, prefix, suffix, anonymize: false, flush_timeout })
            .wrap(Arc::new(Memory::default()))
            .unwrap()
    }

    fn messages(&self) -> i64 {
        let client: BaseConsumer =
            ClientConfig::new().set("bootstrap.servers", self.0.bootstrap_servers()).create().unwrap();
        (0..2).map(|partition| client.fetch_watermarks(TOPIC, partition, MINUTE).unwrap().1).sum()
    }
}

const MINUTE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(200);

#[tokio::test]
async fn a_broker_that_is_away_is_an_outage_and_what_the_other_took_is_not_sent_again() {
    // The wait ends at the writer's own deadline, or the call is dropped.
    for (flush_timeout, call) in [(MOMENT, MINUTE), (MINUTE, MOMENT)] {
        let brokers = Brokers::new();
        let (writer, batch) = (brokers.writer(flush_timeout, &[]), origins(12));
        brokers.0.broker_down(2).unwrap();
        let storage = retrying(writer, call);
        let comes_back = async {
            sleep(Duration::from_secs(3)).await;
            brokers.0.broker_up(2).unwrap();
        };
        assert_eq!(tokio::join!(storage.add(&batch), comes_back).0, Ok(Vec::new()));
        assert_eq!(brokers.messages(), 12);
    }
}

#[tokio::test]
async fn an_object_that_waits_for_its_broker_is_not_blamed() {
    let brokers = Brokers::new();
    let (writer, batch) = (brokers.writer(MINUTE, &[]), visits(&origins(1), 1));
    (1..=2).for_each(|broker| brokers.0.broker_down(broker).unwrap());
    assert_eq!(writer.check_servers_of(&batch[0]).await, Ok(()));
    timeout(MOMENT, writer.add(&batch)).await.unwrap_err();
    assert_eq!(writer.check_servers_of(&batch[0]).await.unwrap_err().kind(), ErrorKind::Outage);
}

#[tokio::test]
async fn a_fatal_error_gets_a_new_producer() {
    for (request, error) in [
        (RDKafkaApiKey::Produce, RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER),
        (RDKafkaApiKey::InitProducerId, RDKafkaRespErr::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED),
    ] {
        let brokers = Brokers::new();
        brokers.0.request_errors(request, &[error]);
        let (writer, batch) = (brokers.writer(MINUTE, &[]), origins(1));
        let error = writer.add(&batch).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Outage && error.to_string().contains("must be restarted"), "{error}");
        assert_eq!((writer.add(&batch).await, brokers.messages()), (Ok(Vec::new()), 1));
    }
}

#[tokio::test]
async fn an_unknown_topic_is_a_set_up_error_only_if_it_was_never_seen() {
    for (was_seen, expected) in [(true, ErrorKind::Outage), (false, ErrorKind::Setup)] {
        let brokers = Brokers::new();
        let settings = [("topic.metadata.propagation.max.ms", "1"), ("topic.metadata.refresh.interval.ms", "100")];
        let writer = brokers.writer(MINUTE, &settings);
        if was_seen {
            writer.check(Access::Write).await.unwrap();
        }
        brokers.0.topic_error(TOPIC, RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
        // The mock takes messages until the producer has asked for the topic again.
        let mut error = None;
        for origin in origins(100) {
            error = writer.add(&[origin]).await.err();
            if error.is_some() {
                break;
            }
            sleep(MOMENT).await;
        }
        let error = error.unwrap();
        assert!(error.kind() == expected && error.to_string().contains("Unknown"), "{error}");
    }
}
