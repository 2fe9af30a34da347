//! A client that reads a cluster's metadata and a group's offsets without joining the group. Its calls block.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use replay_common::{Error, ErrorKind, Outages};

use crate::timeout::Timeout;
use crate::{
    Admin, Answers, Client, Commit, Observer, Offsets, Partition, Properties, Reason, TopicSettings, fetch_metadata,
    leaders, native_list, standalone_consumer,
};

/// Topics by name, with their partitions.
pub type Listing = BTreeMap<String, Vec<Partition>>;

/// A commit of any program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawCommit {
    pub offset: i64,
    pub metadata: String,
}

/// Each call is one attempt, and fails with an outage or a set-up error. See [`Cluster::retry`].
///
/// A call that returns [`Answers`] names the partitions that cannot answer. For any other, they are an outage.
pub struct Cluster {
    client: Client<BaseConsumer<Observer>>,
    properties: Properties,
    group: String,
    timeout: Mutex<Timeout>,
    /// The last question failed, perhaps as a leader or the coordinator has moved. A client that reads no topic does not
    /// find that out by itself.
    is_stale: AtomicBool,
    /// A client with `isolation.level=read_uncommitted`, made at first use.
    uncommitted_view: OnceLock<Result<Client<BaseConsumer<Observer>>, Error>>,
}

impl Cluster {
    pub fn new(properties: &Properties, group: &str) -> Result<Self, Error> {
        Ok(Self {
            client: standalone_consumer(properties, group)?,
            properties: properties.clone(),
            group: group.to_owned(),
            timeout: Mutex::new(Timeout::new(Instant::now())),
            is_stale: AtomicBool::new(false),
            uncommitted_view: OnceLock::new(),
        })
    }

    /// Repeats `call` through outages, however long they last.
    pub fn retry<T>(&self, outages: &Outages, call: impl Fn(&Self) -> Result<T, Error>) -> Result<T, Error> {
        self.retry_while(outages, || true, call)
    }

    /// The same, for as long as `keep_trying` says.
    pub fn retry_while<T>(
        &self,
        outages: &Outages,
        keep_trying: impl Fn() -> bool,
        call: impl Fn(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        outages.wait_out("Kafka", keep_trying, || call(self))
    }

    /// Every topic that this user may see, with its partitions. One that cannot answer has none.
    pub fn topics(&self) -> Result<Listing, Error> {
        let metadata = self.attempt(&self.client, |client, timeout| fetch_metadata(client, None, timeout))?;
        let listed = metadata.topics().iter().map(|topic| {
            let partition = |index| Partition { topic: topic.name().to_owned(), index };
            let known = if topic.error().is_none() { topic.partitions() } else { &[] };
            let mut partitions: Vec<_> = known.iter().map(|it| partition(it.id())).collect();
            partitions.sort_unstable();
            (topic.name().to_owned(), partitions)
        });
        Ok(listed.collect())
    }

    /// The client, for [`fetch_metadata`]. Ask it other questions through [`Cluster::ask`].
    pub fn client(&self) -> &BaseConsumer<Observer> {
        &self.client
    }

    /// The first offset that each log still has.
    pub fn starts(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        self.available_starts(partitions)?.whole()
    }

    pub fn available_starts(&self, partitions: &[Partition]) -> Result<Answers<i64>, Error> {
        self.look_up(partitions, Offset::Beginning)
    }

    /// Where each log ends for a reader: by default, before any open transaction.
    pub fn ends(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        self.available_ends(partitions)?.whole()
    }

    pub fn available_ends(&self, partitions: &[Partition]) -> Result<Answers<i64>, Error> {
        self.look_up(partitions, Offset::End)
    }

    /// The first message written at or after `time`, in each log that has one.
    pub fn first_since(&self, partitions: &[Partition], time: DateTime<Utc>) -> Result<Offsets, Error> {
        self.look_up(partitions, Offset::Offset(time.timestamp_millis().max(0)))?.whole()
    }

    /// The group's commits.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        let commits = self.available_commits(partitions)?.whole()?;
        Ok(commits.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect())
    }

    pub fn available_commits(&self, partitions: &[Partition]) -> Result<Answers<Commit>, Error> {
        let Answers { found, unavailable } = self.raw_commits(partitions)?;
        let found = found.into_iter().map(|(partition, it)| (partition, Commit::read(it.offset, &it.metadata)));
        Ok(Answers { found: found.collect(), unavailable })
    }

    pub fn raw_commits(&self, partitions: &[Partition]) -> Result<Answers<RawCommit>, Error> {
        let mut answers = Answers::default();
        if partitions.is_empty() {
            return Ok(answers);
        }
        let list = self.ask(|client, timeout| {
            client.committed_offsets(native_list(partitions.iter().map(|it| (it, Offset::Invalid)))?, timeout)
        })?;
        for element in list.elements() {
            if let Some(code) = element.error().err().and_then(|error| error.rdkafka_error_code()) {
                answers.unavailable.0.insert((&element).into(), Reason::Refused(code));
            } else if let Offset::Offset(offset) = element.offset() {
                answers.found.insert((&element).into(), RawCommit { offset, metadata: element.metadata().to_owned() });
            }
        }
        self.check_rights(&self.client, answers)
    }

    /// The partitions whose offset lies past their log, open transactions included. Only those past `ends` are asked about.
    pub fn beyond_the_log(&self, offsets: &Offsets, ends: &Offsets) -> Result<Vec<Partition>, Error> {
        Ok(self.available_beyond(offsets, ends)?.whole()?.into_keys().collect())
    }

    /// The same, with where each such log ends.
    pub fn available_beyond(&self, offsets: &Offsets, ends: &Offsets) -> Result<Answers<i64>, Error> {
        let is_past = |partition: &Partition, end: &i64| offsets.get(partition).is_some_and(|it| it > end);
        let suspects = ends.iter().filter(|(partition, end)| is_past(partition, end));
        let mut written = self.available_written_ends(&suspects.map(|(it, _)| it.clone()).collect::<Vec<_>>())?;
        written.found.retain(|partition, end| is_past(partition, end));
        Ok(written)
    }

    /// Where each log ends, open transactions included.
    pub fn written_ends(&self, partitions: &[Partition]) -> Result<Offsets, Error> {
        self.available_written_ends(partitions)?.whole()
    }

    pub fn available_written_ends(&self, partitions: &[Partition]) -> Result<Answers<i64>, Error> {
        if partitions.is_empty() {
            return Ok(Answers::default());
        }
        let view = self.uncommitted_view.get_or_init(|| {
            let mut properties = self.properties.clone();
            properties.set("isolation.level", "read_uncommitted");
            standalone_consumer(&properties, &self.group)
        });
        // Nothing else tells this client of the leaders that have moved and the partitions that were added.
        self.ask_each_leader(view.as_deref().map_err(Error::clone)?, partitions, Offset::End)
    }

    /// Creates those that do not exist. Returns once the brokers list them.
    pub fn create_topics(&self, names: &[String], partitions: i32, replicas: i32) -> Result<(), Error> {
        let listed = self.topics()?;
        let new: Vec<&str> = names.iter().filter(|name| !listed.contains_key(*name)).map(String::as_str).collect();
        if !new.is_empty()
            && let Err((name, code)) =
                Admin::new(&self.properties)?.create(&new, partitions, replicas, &TopicSettings::new())?
        {
            return Err(Error::setup(format!("cannot create the topic {name}: {code}"), "Create it by hand."));
        }
        // Brokers learn of new topics a moment after the controller has answered.
        let listed = self.topics()?;
        match names.iter().find(|name| listed.get(*name).is_none_or(Vec::is_empty)) {
            Some(name) => Err(Error::new(ErrorKind::Outage, format!("the new topic {name} is not listed yet"))),
            None => Ok(()),
        }
    }

    fn look_up(&self, partitions: &[Partition], at: Offset) -> Result<Answers<i64>, Error> {
        if partitions.is_empty() {
            return Ok(Answers::default());
        }
        if !self.is_stale.load(Ordering::Relaxed) {
            match self.attempt(&self.client, |client, timeout| leaders::ask_together(client, partitions, at, timeout)) {
                Err(error) if error.kind() == ErrorKind::Outage => {}
                result => return result.map(Answers::from),
            }
        }
        let answers = self.ask_each_leader(&self.client, partitions, at);
        self.is_stale.store(!answers.as_ref().is_ok_and(|it| it.unavailable.is_empty()), Ordering::Relaxed);
        answers
    }

    fn ask_each_leader(
        &self,
        client: &BaseConsumer<Observer>,
        partitions: &[Partition],
        at: Offset,
    ) -> Result<Answers<i64>, Error> {
        let answers = self.attempt(client, |client, timeout| {
            Ok(leaders::ask_each(client, &fetch_metadata(client, None, timeout)?, partitions, at, timeout))
        })?;
        self.check_rights(client, answers)
    }

    /// A partition that is unavailable for want of a login or a right is a set-up error.
    fn check_rights<T>(&self, client: &BaseConsumer<Observer>, answers: Answers<T>) -> Result<Answers<T>, Error> {
        for (partition, reason) in &answers.unavailable.0 {
            let code = if let Reason::Refused(code) = reason { *code } else { RDKafkaErrorCode::OperationTimedOut };
            let error = self.explain(client, &KafkaError::Global(code));
            if error.kind() == ErrorKind::Setup {
                return Err(error.context(partition.to_string()));
            }
        }
        Ok(answers)
    }

    /// Makes any call of the client, with a timeout, and explains its error.
    pub fn ask<T>(&self, call: impl FnOnce(&BaseConsumer<Observer>, Duration) -> KafkaResult<T>) -> Result<T, Error> {
        let result = self.attempt(&self.client, |client, timeout| {
            if self.is_stale.load(Ordering::Relaxed) {
                fetch_metadata(client, None, timeout)?;
            }
            call(client, timeout)
        });
        self.is_stale.store(result.is_err(), Ordering::Relaxed);
        result
    }

    fn attempt<T>(
        &self,
        client: &BaseConsumer<Observer>,
        call: impl FnOnce(&BaseConsumer<Observer>, Duration) -> KafkaResult<T>,
    ) -> Result<T, Error> {
        let (timeout, started) = (self.timeout.lock().get(), Instant::now());
        let result = call(client, timeout);
        self.timeout.lock().observe(started, Instant::now());
        client.context().drain(|wait| client.poll(wait));
        result.map_err(|error| self.explain(client, &error))
    }

    fn explain(&self, client: &BaseConsumer<Observer>, error: &KafkaError) -> Error {
        let error = client.context().explain(error).context(format!("brokers {}", self.properties.brokers()));
        match error.remedy() {
            Some(_) => error,
            None => error.with_remedy("Check `brokers` and `security.protocol`, and that the brokers are up."),
        }
    }
}
