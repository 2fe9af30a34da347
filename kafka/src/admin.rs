//! Creates topics, and reads and changes their settings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, ConfigSource, NewPartitions, NewTopic, OwnedResourceSpecifier,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use replay_common::Error;

use crate::leaders::answering_broker;
use crate::{Client, Observer, Properties};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);

pub type TopicSettings = BTreeMap<String, String>;

/// Keep it only briefly: an admin client cannot be polled, so its log events pile up.
pub struct Admin {
    brokers: String,
    pub(crate) client: Client<AdminClient<Observer>>,
}

#[derive(Clone, Debug, Default)]
pub struct Described {
    /// What was set on the topic itself.
    pub settings: TopicSettings,
    /// Every setting in effect, wherever it was set.
    pub effective: TopicSettings,
    /// The names of those that were set on the brokers.
    pub from_brokers: BTreeSet<String>,
}

impl Described {
    pub fn number(&self, name: &str) -> Option<i64> {
        self.effective.get(name)?.parse().ok()
    }
}

/// The brokers' answer to one change.
pub(crate) type Answer = Result<(), Code>;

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
        let options = options().broker_id(answering_broker(self.client.inner(), topics.first().copied()));
        let topics: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let resources = self.wait(self.client.describe_configs(&topics, &options))?;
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

    /// What the brokers would answer to [`Self::create`], with their default number of replicas. It creates nothing.
    pub fn would_create(&self, topic: &str, partitions: i32, settings: &TopicSettings) -> Result<Answer, Error> {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(Self::BROKERS_DEFAULT));
        new.config = settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let results = self.wait(self.client.create_topics([&new], &options().validate_only(true)))?;
        Ok(first_refusal(results, Code::TopicAlreadyExists).map_err(|(_, code)| code))
    }

    pub fn grow(&self, topic: &str, partitions: usize) -> Result<Answer, Error> {
        let results = self.wait(self.client.create_partitions([&NewPartitions::new(topic, partitions)], &options()))?;
        Ok(first_refusal(results, Code::InvalidPartitions).map_err(|(_, code)| code))
    }

    /// False also if the brokers do not tell.
    pub fn lacks_authorizer(&self) -> Result<bool, Error> {
        let Some(broker) = answering_broker(self.client.inner(), None) else { return Ok(false) };
        let resources = self.wait(self.client.describe_configs([&ResourceSpecifier::Broker(broker)], &options()))?;
        let mut entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.any(|entry| entry.name == "authorizer.class.name" && entry.value.as_deref() == Some("")))
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, KafkaError>>) -> Result<T, Error> {
        block_on(call).map_err(|error| self.explain(&error))
    }

    pub(crate) fn explain(&self, error: &KafkaError) -> Error {
        self.client.inner().context().explain(error).context(format!("brokers {}", self.brokers))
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
    let OwnedResourceSpecifier::Topic(topic) = resource.specifier else { return None };
    let mut described = Described::default();
    for entry in resource.entries {
        let Some(value) = entry.value else { continue };
        match entry.source {
            ConfigSource::DynamicTopic => drop(described.settings.insert(entry.name.clone(), value.clone())),
            ConfigSource::Default | ConfigSource::Unknown => {}
            _ => drop(described.from_brokers.insert(entry.name.clone())),
        }
        described.effective.insert(entry.name, value);
    }
    (!described.effective.is_empty()).then_some((topic, described))
}
