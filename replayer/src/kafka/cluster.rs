//! A client that reads a cluster's metadata and a group's offsets without joining the group. Its calls block.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use replay_backends::kafka::{Client, Observer, Properties};
use replay_backends::{Error, ErrorKind, Outages};

use super::{Offsets, Partition, native_list, offsets_of};

/// Short at first, as a refused login shows only when a call has timed out; doubled for brokers that are slow.
const FIRST_TIMEOUT_SECONDS: u64 = 2;
const LONGEST_TIMEOUT_SECONDS: u64 = 16;

/// A consumer that never joins `group`, never commits by itself, and never resets an offset.
pub(crate) fn outsider(properties: &Properties, group: &str) -> Result<Client<BaseConsumer<Observer>>, Error> {
    let mut properties = properties.clone();
    properties.remove("group.instance.id");
    properties.remove("topic.auto.offset.reset");
    properties.set("group.id", group);
    properties.set("enable.auto.commit", false);
    properties.set("auto.offset.reset", "error");
    Client::new(&properties, Observer::default())
}

/// Each call is one attempt, and fails with an outage or a set-up error. See [`Cluster::insist`].
pub(crate) struct Cluster {
    client: Client<BaseConsumer<Observer>>,
    properties: Properties,
    group: String,
    timeout_seconds: AtomicU64,
    /// Sees into open transactions.
    uncommitted_view: OnceLock<Result<Client<BaseConsumer<Observer>>, Error>>,
}

impl Cluster {
    pub(crate) fn new(properties: &Properties, group: &str) -> Result<Self, Error> {
        Ok(Self {
            client: outsider(properties, group)?,
            properties: properties.clone(),
            group: group.to_owned(),
            timeout_seconds: AtomicU64::new(FIRST_TIMEOUT_SECONDS),
            uncommitted_view: OnceLock::new(),
        })
    }

    /// Repeats `call` through outages, however long they last.
    pub(crate) fn insist<T>(&self, outages: &Outages, call: impl Fn(&Self) -> Result<T, Error>) -> Result<T, Error> {
        self.insist_while(outages, || true, call)
    }

    /// The same, for as long as `keep_trying` says.
    pub(crate) fn insist_while<T>(
        &self,
        outages: &Outages,
        keep_trying: impl Fn() -> bool,
        call: impl Fn(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        outages.wait_out("Kafka", keep_trying, || call(self))
    }

    /// Every topic that this user may see, with its partitions.
    pub(crate) fn topics(&self) -> Result<BTreeMap<String, Vec<Partition>>, Error> {
        let metadata = self.ask(|client, timeout| client.fetch_metadata(None, timeout))?;
        let listed = metadata.topics().iter().map(|topic| {
            let partition = |index| Partition { topic: topic.name().to_owned(), index };
            let mut partitions: Vec<_> = topic.partitions().iter().map(|it| partition(it.id())).collect();
            partitions.sort_unstable();
            (topic.name().to_owned(), partitions)
        });
        Ok(listed.collect())
    }

    /// The first offset that each log still has.
    pub(crate) fn starts(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        self.look_up(&self.client, partitions, Offset::Beginning)
    }

    /// Where each log ends for a reader: by default, before any open transaction.
    pub(crate) fn ends(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        self.look_up(&self.client, partitions, Offset::End)
    }

    /// The first message written at or after `time`, in each log that has one.
    pub(crate) fn first_since(&self, partitions: &[Partition], time: DateTime<Utc>) -> Result<Offsets, Error> {
        self.look_up(&self.client, partitions, Offset::Offset(time.timestamp_millis().max(0)))
    }

    /// The group's commits.
    pub(crate) fn committed(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        self.ask(|client, timeout| {
            let list = native_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
            offsets_of(&client.committed_offsets(list, timeout)?)
        })
    }

    /// The partitions whose offset lies past their log, open transactions included. `ends` spares most of them the question.
    pub(crate) fn beyond_the_log(&self, offsets: &Offsets, ends: &Offsets) -> Result<Vec<Partition>, Error> {
        let past = |ends: &Offsets| -> Vec<Partition> {
            let is_past = |(partition, end): &(&Partition, &i64)| offsets.get(partition).is_some_and(|it| it > end);
            ends.iter().filter(is_past).map(|(partition, _)| partition.clone()).collect()
        };
        let suspects = past(ends);
        if suspects.is_empty() {
            return Ok(suspects);
        }
        Ok(past(&self.written_ends(&suspects)?))
    }

    /// Where each log ends, open transactions included.
    pub(crate) fn written_ends(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        let view = self.uncommitted_view.get_or_init(|| {
            let mut properties = self.properties.clone();
            properties.set("isolation.level", "read_uncommitted");
            outsider(&properties, &self.group)
        });
        let view = view.as_ref().map_err(Error::clone)?;
        // Nothing else tells this client of partitions that were added since its last question.
        self.ask_through(view, |view, timeout| view.fetch_metadata(None, timeout))?;
        self.look_up(view, partitions, Offset::End)
    }

    /// Creates those that do not exist. `-1` partitions or replicas is the brokers' default.
    pub(crate) fn create_topics(&self, names: &[String], partitions: i32, replicas: i32) -> Result<(), Error> {
        let admin: Client<AdminClient<Observer>> = Client::new(&self.properties, Observer::default())?;
        let new_topics: Vec<_> =
            names.iter().map(|name| NewTopic::new(name, partitions, TopicReplication::Fixed(replicas))).collect();
        let timeout = Some(Duration::from_secs(LONGEST_TIMEOUT_SECONDS));
        let options = AdminOptions::new().request_timeout(timeout).operation_timeout(timeout);
        let results = futures::executor::block_on(admin.create_topics(&new_topics, &options));
        for (name, code) in
            results.map_err(|error| self.explain(&self.client, &error))?.into_iter().filter_map(Result::err)
        {
            if code != RDKafkaErrorCode::TopicAlreadyExists {
                return Err(Error::setup(format!("cannot create the topic {name}: {code}"), "Create it by hand."));
            }
        }
        // Brokers learn of new topics a moment after the controller has answered.
        let listed = self.topics()?;
        match names.iter().find(|name| listed.get(*name).is_none_or(Vec::is_empty)) {
            Some(name) => Err(Error::new(ErrorKind::Outage, format!("the new topic {name} is not listed yet"))),
            None => Ok(()),
        }
    }

    fn look_up(&self, client: &BaseConsumer<Observer>, partitions: &[Partition], at: Offset) -> Result<Offsets, Error> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        self.ask_through(client, |client, timeout| {
            let list = native_list(partitions.iter().map(|partition| (partition, at)))?;
            offsets_of(&client.offsets_for_times(list, timeout)?)
        })
    }

    /// Makes any call of the client, with a timeout, and explains its error.
    pub(crate) fn ask<T>(
        &self,
        call: impl FnOnce(&BaseConsumer<Observer>, Duration) -> KafkaResult<T>,
    ) -> Result<T, Error> {
        self.ask_through(&self.client, call)
    }

    fn ask_through<T>(
        &self,
        client: &BaseConsumer<Observer>,
        call: impl FnOnce(&BaseConsumer<Observer>, Duration) -> KafkaResult<T>,
    ) -> Result<T, Error> {
        let seconds = self.timeout_seconds.load(Ordering::Relaxed);
        let result = call(client, Duration::from_secs(seconds));
        client.context().drain(|wait| client.poll(wait));
        result.map_err(|error| {
            self.timeout_seconds.store((seconds * 2).min(LONGEST_TIMEOUT_SECONDS), Ordering::Relaxed);
            self.explain(client, &error)
        })
    }

    fn explain(&self, client: &BaseConsumer<Observer>, error: &KafkaError) -> Error {
        let error = client.context().explain(error).context(format!("brokers {}", self.properties.brokers()));
        match error.remedy() {
            Some(_) => error,
            None => error.with_remedy("Check `brokers` and `security.protocol`, and that the brokers are up."),
        }
    }
}
