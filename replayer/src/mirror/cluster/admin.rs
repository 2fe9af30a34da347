//! Reads topics' settings, and makes the changes that a target needs.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::try_join_all;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigResource, ConfigSource, NewPartitions, NewTopic,
    OwnedResourceSpecifier, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{FutureProducer, FutureRecord};
use replay_backends::Error;
use replay_backends::kafka::{Client, Observer};

use super::{Side, settings};
use crate::mirror::claims::{self, Claim, TopicSettings};

const TIMEOUT: Duration = Duration::from_secs(15);

/// Nobody can poll an admin client for its log, which piles up, so one is kept only for a moment.
pub(in crate::mirror) struct Admin<'a> {
    side: &'a Side,
    client: Client<AdminClient<Observer>>,
}

pub(in crate::mirror) struct Described {
    /// What was set on the topic itself.
    pub settings: TopicSettings,
    /// Its `max.message.bytes`, wherever that was set.
    pub largest_batch: Option<u64>,
}

/// The brokers' answer to one change.
type Answer = Result<(), Code>;

impl<'a> Admin<'a> {
    pub(in crate::mirror) fn new(side: &'a Side) -> Result<Self, Error> {
        Ok(Self { side, client: Client::new(&side.properties, Observer::default())? })
    }

    /// Leaves out the topics that are missing, or whose settings this user may not see.
    pub(in crate::mirror) fn describe(&self, topics: &[&str]) -> Result<BTreeMap<String, Described>, Error> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let topics: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let resources = self.wait(self.client.describe_configs(&topics, &options()))?;
        Ok(resources.into_iter().flatten().filter_map(described).collect())
    }

    /// With the brokers' default number of replicas.
    pub(in crate::mirror) fn create(
        &self,
        topic: &str,
        partitions: usize,
        settings: &TopicSettings,
    ) -> Result<Answer, Error> {
        let mut new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(-1));
        new.config = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        Ok(answer(self.wait(self.client.create_topics([&new], &options()))?, Code::TopicAlreadyExists))
    }

    pub(in crate::mirror) fn grow(&self, topic: &str, partitions: usize) -> Result<Answer, Error> {
        let results = self.wait(self.client.create_partitions([&NewPartitions::new(topic, partitions)], &options()))?;
        Ok(answer(results, Code::InvalidPartitions))
    }

    /// Replaces all of the topic's settings.
    pub(in crate::mirror) fn alter(&self, topic: &str, settings: &TopicSettings) -> Result<Answer, Error> {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        Ok(answer(self.wait(self.client.alter_configs([&change], &options()))?, Code::NoError))
    }

    /// Returns once the claims are stored. `None` withdraws the claim of that key.
    pub(in crate::mirror) fn write_claims(&self, claims: &[(String, Option<Claim>)]) -> Result<(), Error> {
        let producer: Client<FutureProducer<Observer>> =
            Client::new(&settings::producer(&self.side.given), Observer::default())?;
        let deliveries = claims.iter().map(async |(key, claim)| {
            let value = claim.as_ref().and_then(|claim| serde_json::to_string(claim).ok());
            let mut record = FutureRecord::<_, String>::to(claims::TOPIC).partition(0).key(key);
            record.payload = value.as_ref();
            let delivery = producer.send_result(record).map_err(|(error, _)| error)?;
            delivery.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)
        });
        self.wait(try_join_all(deliveries)).map(drop).map_err(|error| error.context(claims::TOPIC))
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, KafkaError>>) -> Result<T, Error> {
        block_on(call).map_err(|error| self.side.located(self.client.inner().context().explain(&error)))
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

/// `done_already` is the error that means that another worker was quicker.
fn answer<T>(results: Vec<Result<T, (T, Code)>>, done_already: Code) -> Answer {
    results
        .into_iter()
        .filter_map(Result::err)
        .map(|(_, code)| code)
        .find(|code| *code != done_already)
        .map_or(Ok(()), Err)
}

fn described(resource: ConfigResource) -> Option<(String, Described)> {
    let largest_batch = resource.get("max.message.bytes").and_then(|entry| entry.value.as_ref()?.parse().ok());
    match resource.specifier {
        OwnedResourceSpecifier::Topic(topic) if !resource.entries.is_empty() => {
            let own = resource.entries.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
            let settings = own.filter_map(|entry| Some((entry.name, entry.value?))).collect();
            Some((topic, Described { settings, largest_batch }))
        }
        _ => None,
    }
}
