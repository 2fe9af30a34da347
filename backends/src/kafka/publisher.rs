//! Sends objects to a journal, and waits for the brokers to acknowledge them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{FutureRecord, Producer as _};
use replay_common::{Error, ErrorKind};
use replay_kafka::errors::{ErrorClass, delivery_remedy};
use replay_storage::{Reason, Refusal};

use super::producer::Producer;
use super::receipt::Acknowledgement;
use super::{Destination, Outgoing};

/// How often a waiting call looks whether the producer has failed for good, or the queue has room again.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// Of an object's message to its ordinary topic, and to its privileged one.
#[cfg(feature = "journal_writer")]
pub(crate) type Receipts = [super::receipt::Receipt; 2];

/// A Kafka producer of objects. Calls may run concurrently.
pub struct Publisher {
    destination: Destination,
    producer: Mutex<Arc<Producer>>,
    /// The topics that were seen to exist. A broker that calls one unknown is starting, or is behind the others.
    known_topics: Mutex<HashSet<String>>,
}

impl Publisher {
    /// Starts to connect, in the background.
    pub fn new(destination: Destination) -> Result<Self, Error> {
        let producer = Mutex::new(Arc::new(Producer::new(&destination.producer_properties())?));
        Ok(Self { destination, producer, known_topics: Mutex::default() })
    }

    /// As [`Self::send_items`], but the caller keeps the receipts, for as long as it may repeat an object.
    #[cfg(feature = "journal_writer")]
    pub(crate) async fn publish(&self, batch: &[(&replay_storage::Entry, &Receipts)]) -> Result<Vec<Refusal>, Error> {
        let messages = |(entry, receipts): &(&replay_storage::Entry, &Receipts)| {
            let mut messages = self.destination.messages(entry);
            messages.iter_mut().rev().zip(*receipts).for_each(|(message, receipt)| message.receipt = receipt.clone());
            messages
        };
        self.deliver(&batch.iter().map(messages).collect::<Vec<_>>()).await
    }

    /// `Ok` promises that the brokers have acknowledged all but the refused items, which are too large for them.
    ///
    /// After an error, call it with the same messages: those that have arrived or are on their way are not sent again.
    pub async fn send_items(&self, batch: &[Vec<Outgoing>]) -> Result<Vec<Refusal>, Error> {
        let refusals = self.deliver(batch).await?;
        batch.iter().flatten().for_each(|message| message.receipt.forget());
        Ok(refusals)
    }

    async fn deliver(&self, batch: &[Vec<Outgoing>]) -> Result<Vec<Refusal>, Error> {
        let (producer, timeout) = (self.producer()?, self.destination.flush_timeout);
        let outcome = tokio::select! {
            outcome = self.publish_all(&producer, batch) => outcome,
            error = wait_for_fatal_error(&producer) => Err(error),
            () = tokio::time::sleep(timeout) => {
                let error = producer.observer.explain(&KafkaError::MessageProduction(Code::MessageTimedOut));
                Err(error.context(format!("no acknowledgement within {timeout:?}")))
            }
        };
        outcome.map_err(|error| self.in_context(producer.fatal_error().unwrap_or(error)))
    }

    /// Checks that the brokers answer, and accept our credentials.
    pub async fn check(&self) -> Result<(), Error> {
        let producer = self.producer()?;
        let (asked, timeout) = (producer.clone(), self.destination.flush_timeout.min(CHECK_TIMEOUT));
        let answer = tokio::task::spawn_blocking(move || {
            let metadata = asked.client.client().fetch_metadata(None, timeout)?;
            Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect::<Vec<_>>())
        });
        let outcome = tokio::select! {
            answer = answer => match answer {
                Ok(answer) => answer.map_err(|error| producer.observer.explain(&error)),
                Err(error) => Err(Error::from_source(ErrorKind::Outage, &error)),
            },
            error = wait_for_fatal_error(&producer) => Err(error),
        };
        match outcome.map_err(|error| self.in_context(producer.fatal_error().unwrap_or(error))) {
            // The first producer fails if the brokers deny idempotence. The next one does without.
            Err(error) if error.kind() == ErrorKind::Outage && producer.was_denied_idempotence() => {
                Box::pin(self.check()).await
            }
            topics => {
                let ours = topics?.into_iter().filter(|topic| topic.starts_with(&self.destination.prefix));
                self.known_topics.lock().extend(ours);
                Ok(())
            }
        }
    }

    fn producer(&self) -> Result<Arc<Producer>, Error> {
        let mut producer = self.producer.lock();
        let successor = producer.successor(&self.destination.producer_properties());
        if let Some(successor) = successor.map_err(|error| self.in_context(error))? {
            *producer = Arc::new(successor);
        }
        Ok(producer.clone())
    }

    fn in_context(&self, error: Error) -> Error {
        error.context(format!("publishing to {}", self.destination.properties.brokers()))
    }

    async fn publish_all(&self, producer: &Producer, batch: &[Vec<Outgoing>]) -> Result<Vec<Refusal>, Error> {
        let mut refusals = Vec::new();
        // Brokers refuse a whole request for its size, so only an object that fails alone is at fault.
        for index in self.send(producer, batch).await? {
            if !self.send(producer, &batch[index..=index]).await?.is_empty() {
                let why = "too large to publish; raise the topic's `max.message.bytes` and the producer's `message.max.bytes`";
                refusals.push(Refusal::new(index, Reason::Unacceptable, why));
            }
        }
        Ok(refusals)
    }

    /// Sends the objects in order, and gives the places of those that failed for size.
    async fn send(&self, producer: &Producer, batch: &[Vec<Outgoing>]) -> Result<Vec<usize>, Error> {
        let mut deliveries = Vec::with_capacity(batch.len());
        for (index, messages) in batch.iter().enumerate() {
            for message in messages {
                let acknowledgement = enqueue(producer, message).await;
                let topic = &message.topic;
                deliveries.push(async move {
                    match async { acknowledgement?.await }.await {
                        Ok(()) => {
                            self.note_topic(topic);
                            Ok(None)
                        }
                        Err(error) if ErrorClass::of_error(&error) == ErrorClass::TooLarge => Ok(Some(index)),
                        Err(error) => Err(self.classify(producer, &error, topic)),
                    }
                });
            }
        }
        let mut too_large: Vec<usize> = try_join_all(deliveries).await?.into_iter().flatten().collect();
        too_large.dedup();
        Ok(too_large)
    }

    fn note_topic(&self, topic: &str) {
        let mut known = self.known_topics.lock();
        if !known.contains(topic) {
            known.insert(topic.to_owned());
        }
    }

    fn classify(&self, producer: &Producer, error: &KafkaError, topic: &str) -> Error {
        let is_known = self.known_topics.lock().contains(topic);
        let error = match error.rdkafka_error_code().and_then(|code| Some((code, delivery_remedy(code, is_known)?))) {
            Some((code, remedy)) => Error::setup(code.to_string(), remedy),
            None => producer.observer.explain(error),
        };
        error.context(format!("topic {topic}"))
    }
}

async fn wait_for_fatal_error(producer: &Producer) -> Error {
    loop {
        match producer.fatal_error().or(producer.observer.check().err()) {
            None => tokio::time::sleep(LOOK_INTERVAL).await,
            Some(error) => return error,
        }
    }
}

async fn enqueue(producer: &Producer, message: &Outgoing) -> Result<Acknowledgement, KafkaError> {
    let send = || {
        let record = FutureRecord::to(&message.topic).key(&message.key).payload(&message.value);
        producer.client.send_result(record).map_err(|(error, _)| error)
    };
    loop {
        match message.receipt.send_once(producer.id, send) {
            Err(KafkaError::MessageProduction(Code::QueueFull)) => tokio::time::sleep(LOOK_INTERVAL).await,
            outcome => return outcome,
        }
    }
}
