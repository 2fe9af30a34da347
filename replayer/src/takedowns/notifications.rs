//! Brings the archive's notifications into the register, which also keeps how far they were read.

use std::ops::Range;
use std::sync::Arc;

use replay_common::{Error, ErrorKind};
use replay_engine::journal::KafkaConfig;
use replay_engine::takedowns::{Notification, NotificationTopic};
use replay_kafka::{Partition, Record};
use serde::{Deserialize, Serialize};

use super::fact::{Fact, Place};
use super::register::{PREFIX, Register};
use super::subject::Subject;

pub(crate) struct Notifications {
    register: Arc<Register>,
    topic: String,
    kafka: KafkaConfig,
    memory_limit: usize,
}

/// The last record that was read of a partition.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Last {
    offset: i64,
    time: Option<i64>,
}

impl Last {
    fn of(record: &Record) -> Self {
        Self { offset: record.offset, time: record.time }
    }
}

/// The removal's own fact is last, so that an identifier is known only once all its objects are.
fn facts_of(at: Place, record: &Record) -> Vec<(Subject, Fact)> {
    match record.value.as_ref().map(Notification::decode) {
        None => Vec::new(),
        Some(Err(problem)) => vec![unreadable(at, format!("a notification cannot be read: {problem}"))],
        Some(Ok(Notification { identifier, reason, requested, removed })) => {
            let notified = Fact::Notified { at: at.clone(), removal: identifier.clone() };
            let objects = removed.into_iter().map(|swhid| (Subject::Object(swhid), notified.clone()));
            Vec::from_iter(objects.chain([(Subject::Removals, Fact::Removal { at, identifier, reason, requested })]))
        }
    }
}

fn unreadable(at: Place, problem: String) -> (Subject, Fact) {
    (Subject::Message(at.to_string()), Fact::Unreadable { at, problem })
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::from_source(ErrorKind::Setup, &error))?
}

impl Notifications {
    /// `None` unless the config names a topic.
    pub(crate) fn new(register: &Arc<Register>, kafka: &KafkaConfig, memory_limit: usize) -> Option<Self> {
        let topic = register.config.notifications.clone()?;
        Some(Self { register: register.clone(), topic, kafka: kafka.clone(), memory_limit })
    }

    fn key(&self) -> String {
        format!("{PREFIX}:notifications:{}", self.topic)
    }

    /// Why the last reading failed, if it did.
    pub(crate) async fn problem(&self) -> Result<Option<String>, Error> {
        self.register.ask::<(_,)>(redis::pipe().hget(self.key(), "error")).await.map(|(problem,)| problem)
    }

    /// Reads to the topic's end: from where anybody last stopped, or else `from_the_start`.
    pub(crate) async fn read(&self, from_the_start: bool) -> Result<(), Error> {
        let (outcome, mut commands) = (self.read_all(from_the_start).await, redis::pipe());
        let outcome = outcome.map_err(|error| error.context("the archive's notifications"));
        match &outcome {
            Ok(()) => commands.hdel(self.key(), "error"),
            Err(error) => commands.hset(self.key(), "error", error.to_string()),
        };
        outcome.and(self.register.ask(&commands).await)
    }

    async fn read_all(&self, from_the_start: bool) -> Result<(), Error> {
        let (name, kafka, memory_limit) = (self.topic.clone(), self.kafka.clone(), self.memory_limit);
        let (topic, spans) = blocking(move || {
            let topic = NotificationTopic::new(&name, &kafka, memory_limit)?;
            topic.spans().map(|spans| (Arc::new(topic), spans))
        })
        .await?;
        for (partition, span) in spans {
            let (last,): (Option<String>,) = self.register.ask(redis::pipe().hget(self.key(), partition.index)).await?;
            let last = last.filter(|_| !from_the_start).and_then(|text| serde_json::from_str(&text).ok());
            self.read_partition(&topic, partition, span, last).await?;
        }
        // Closing its clients takes a while.
        tokio::task::spawn_blocking(move || drop(topic));
        Ok(())
    }

    async fn read_partition(
        &self,
        topic: &Arc<NotificationTopic>,
        partition: Partition,
        span: Range<i64>,
        mut last: Option<Last>,
    ) -> Result<(), Error> {
        let place = |offset, time| Place { topic: partition.topic.clone(), partition: partition.index, offset, time };
        if let Some(next) = last.map(|last| last.offset + 1).filter(|next| *next < span.start) {
            let problem = format!("the notifications from here to offset {} left the log unread", span.start - 1);
            self.register.add(&[unreadable(place(next, None), problem)]).await?;
        }
        while last.is_none_or(|last| last.offset + 1 != span.end) {
            // The last one is read again: if another record is there, the topic was recreated.
            let known = last.filter(|last| span.contains(&last.offset));
            let (topic, of, unread) =
                (topic.clone(), partition.clone(), known.map_or(span.start, |it| it.offset)..span.end);
            let records = blocking(move || topic.read(&of, unread)).await?;
            if known.is_some() && records.first().map(Last::of) != known {
                last = None;
                continue;
            }
            let new = &records[usize::from(known.is_some())..];
            if new.is_empty() {
                break;
            }
            for record in new {
                self.register.add(&facts_of(place(record.offset, record.time), record)).await?;
                last = Some(Last::of(record));
                let text = serde_json::to_string(&last).unwrap_or_default();
                self.register.ask::<()>(redis::pipe().hset(self.key(), partition.index, text)).await?;
            }
        }
        Ok(())
    }
}
