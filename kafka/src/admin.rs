//! Creates topics, and reads and changes their settings.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigResource, ConfigSource, NewPartitions, NewTopic,
    OwnedResourceSpecifier, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_common::Error;

use crate::{Client, Observer, Properties};

const TIMEOUT: Duration = Duration::from_secs(15);

pub type TopicSettings = BTreeMap<String, String>;

/// Keep it only briefly: an admin client cannot be polled, so its log events pile up.
pub struct Admin {
    brokers: String,
    client: Client<AdminClient<Observer>>,
}

pub struct Described {
    /// What was set on the topic itself.
    pub settings: TopicSettings,
    /// Its `max.message.bytes`, wherever that was set.
    pub largest_batch: Option<u64>,
}

/// The brokers' answer to one change.
type Answer = Result<(), Code>;

impl Admin {
    /// Pass as the number of partitions or replicas to get the brokers' default.
    pub const BROKERS_DEFAULT: i32 = -1;

    pub fn new(properties: &Properties) -> Result<Self, Error> {
        Ok(Self { brokers: properties.brokers().to_owned(), client: Client::new(properties, Observer::default())? })
    }

    /// Leaves out the topics that are missing, or whose settings this user may not see.
    pub fn describe(&self, topics: &[&str]) -> Result<BTreeMap<String, Described>, Error> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let topics: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let resources = self.wait(self.client.describe_configs(&topics, &options()))?;
        Ok(resources.into_iter().flatten().filter_map(described).collect())
    }

    /// Creates those that do not exist. A refusal comes with its topic.
    pub fn create(
        &self,
        topics: &[&str],
        partitions: i32,
        replicas: i32,
        settings: &TopicSettings,
    ) -> Result<Result<(), (String, Code)>, Error> {
        let config: Vec<_> = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let new = |topic| NewTopic {
            config: config.clone(),
            ..NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas))
        };
        let topics: Vec<_> = topics.iter().copied().map(new).collect();
        Ok(first_refusal(self.wait(self.client.create_topics(&topics, &options()))?, Code::TopicAlreadyExists))
    }

    pub fn grow(&self, topic: &str, partitions: usize) -> Result<Answer, Error> {
        let results = self.wait(self.client.create_partitions([&NewPartitions::new(topic, partitions)], &options()))?;
        Ok(first_refusal(results, Code::InvalidPartitions).map_err(|(_, code)| code))
    }

    /// Replaces all of the topic's settings.
    pub fn alter(&self, topic: &str, settings: &TopicSettings) -> Result<Answer, Error> {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let results = self.wait(self.client.alter_configs([&change], &options()))?;
        Ok(first_refusal(results, Code::NoError).map_err(|(_, code)| code))
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, KafkaError>>) -> Result<T, Error> {
        block_on(call)
            .map_err(|error| self.client.inner().context().explain(&error).context(format!("brokers {}", self.brokers)))
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

/// `done_already` is the error that means that another worker was quicker.
fn first_refusal<T>(results: Vec<Result<T, (T, Code)>>, done_already: Code) -> Result<(), (T, Code)> {
    results.into_iter().filter_map(Result::err).find(|(_, code)| *code != done_already).map_or(Ok(()), Err)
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
