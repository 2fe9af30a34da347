//! Sends objects to a journal, with the topics, keys and bytes of swh.journal's writer.

use std::fmt;
use std::time::Duration;

use futures::future::try_join_all;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use replay_model::{Object, ObjectType, Value};

use super::{Observer, Properties, client_error};
use crate::{Entry, Error, ErrorKind, Reason, Refusal};

/// How often a waiting call looks whether the brokers have turned us away, or the queue has room again.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const PRIVILEGED: &str = "_privileged";

/// Where and how a [`Publisher`] publishes.
#[derive(Clone, Debug)]
pub struct Destination {
    pub properties: Properties,
    pub prefix: String,
    /// Follows the type in a topic's name.
    pub suffix: String,
    /// Whether revisions and releases go intact to the privileged topics, and anonymised to the ordinary ones.
    pub anonymize: bool,
    /// How long a call waits for its acknowledgements.
    pub flush_timeout: Duration,
}

impl Destination {
    pub const DEFAULT_FLUSH_TIMEOUT: Duration = Duration::from_secs(120);

    /// The topics that objects of this type go to, the one that may have people's names first.
    pub fn topics(&self, object_type: ObjectType) -> Vec<String> {
        let privileged = (self.anonymize && object_type.has_persons()).then(|| self.topic(PRIVILEGED, object_type));
        privileged.into_iter().chain([self.topic("", object_type)]).collect()
    }

    fn topic(&self, privileged: &str, object_type: ObjectType) -> String {
        format!("{}{privileged}.{object_type}{}", self.prefix, self.suffix)
    }

    /// A value that makes no object goes as it is. It cannot be anonymised, and its key is its hash.
    pub fn message_without_object(&self, object_type: ObjectType, value: &[u8]) -> Outgoing {
        let mut key = Vec::new();
        Value::Bin(openssl::sha::sha256(value).to_vec().into()).encode(&mut key);
        Outgoing { topic: self.topics(object_type).swap_remove(0), key, value: value.to_vec() }
    }

    pub fn messages(&self, object: &Object) -> Vec<Outgoing> {
        let message = |privileged, object: &Object| {
            let mut value = Vec::new();
            object.encode_for_journal(&mut value);
            Outgoing { topic: self.topic(privileged, object.object_type()), key: object.kafka_key(), value }
        };
        match self.anonymize.then(|| object.anonymised()).flatten() {
            // It came without its names, and hashing the hashes would tell its persons from the same ones upstream.
            Some(_) if object.is_anonymised() => vec![message("", object)],
            Some(anonymised) => vec![message(PRIVILEGED, object), message("", &anonymised)],
            None => vec![message("", object)],
        }
    }

    fn producer_properties(&self) -> Properties {
        let mut properties = self.properties.clone();
        if properties.get("request.required.acks").is_none() {
            properties.set_default("acks", "all");
        }
        // What a call has given up on must not pile up in the queue.
        if properties.get("delivery.timeout.ms").is_none() {
            properties.set_default("message.timeout.ms", self.flush_timeout.as_millis().clamp(1000, i32::MAX as u128));
        }
        properties.set_default("message.max.bytes", 100 << 20);
        // Every acknowledgement is awaited.
        properties.remove("delivery.report.only.error");
        properties
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let anonymised = if self.anonymize { ", anonymised" } else { "" };
        write!(f, "{}.*{} on {}{anonymised}", self.prefix, self.suffix, self.properties.brokers())
    }
}

/// A message, ready to be sent.
pub struct Outgoing {
    pub topic: String,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// A Kafka producer of objects. Calls may run concurrently.
pub struct Publisher {
    destination: Destination,
    producer: FutureProducer<Observer>,
    /// `FutureProducer` does not give its context back.
    observer: Observer,
}

impl Publisher {
    /// Starts to connect, in the background.
    pub fn new(destination: Destination) -> Result<Self, Error> {
        let observer = Observer::default();
        let config = destination.producer_properties().client_config();
        let producer = config.create_with_context(observer.clone()).map_err(|error| client_error(&error))?;
        Ok(Self { destination, producer, observer })
    }

    /// `Ok` promises that the brokers have acknowledged all but the refused objects, which are too large for them.
    pub async fn publish(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.send_items(&batch.iter().map(|entry| self.destination.messages(entry)).collect::<Vec<_>>()).await
    }

    /// The same, given the messages of each item.
    pub async fn send_items(&self, batch: &[Vec<Outgoing>]) -> Result<Vec<Refusal>, Error> {
        let timeout = self.destination.flush_timeout;
        let outcome = tokio::select! {
            outcome = self.publish_all(batch) => outcome,
            error = self.turned_away() => Err(error),
            () = tokio::time::sleep(timeout) => {
                let error = self.observer.explain(&KafkaError::MessageProduction(Code::MessageTimedOut));
                Err(error.context(format!("no acknowledgement within {timeout:?}")))
            }
        };
        outcome.map_err(|error| self.in_context(error))
    }

    /// Checks that the brokers answer, and accept our credentials.
    pub async fn check(&self) -> Result<(), Error> {
        let producer = self.producer.clone();
        let timeout = self.destination.flush_timeout.min(CHECK_TIMEOUT);
        let answer = tokio::task::spawn_blocking(move || producer.client().fetch_metadata(None, timeout).map(drop));
        let outcome = tokio::select! {
            answer = answer => match answer {
                Ok(answer) => answer.map_err(|error| self.observer.explain(&error)),
                Err(error) => Err(Error::from_source(ErrorKind::Outage, &error)),
            },
            error = self.turned_away() => Err(error),
        };
        outcome.map_err(|error| self.in_context(error))
    }

    fn in_context(&self, error: Error) -> Error {
        error.context(format!("publishing to {}", self.destination.properties.brokers()))
    }

    async fn turned_away(&self) -> Error {
        loop {
            match self.observer.check() {
                Ok(()) => tokio::time::sleep(LOOK_INTERVAL).await,
                Err(error) => return error,
            }
        }
    }

    async fn publish_all(&self, batch: &[Vec<Outgoing>]) -> Result<Vec<Refusal>, Error> {
        let mut refusals = Vec::new();
        // Brokers refuse a whole request for its size, so only an object that fails alone is at fault.
        for index in self.send(batch).await? {
            if !self.send(&batch[index..=index]).await?.is_empty() {
                let why = "too large to publish; raise the topic's `max.message.bytes` and the producer's `message.max.bytes`";
                refusals.push(Refusal::new(index, Reason::Unacceptable, why));
            }
        }
        Ok(refusals)
    }

    /// Sends the objects in order, and gives the places of those that failed for size.
    async fn send(&self, batch: &[Vec<Outgoing>]) -> Result<Vec<usize>, Error> {
        let mut deliveries = Vec::with_capacity(batch.len());
        for (index, messages) in batch.iter().enumerate() {
            for message in messages {
                let delivery = self.enqueue(message).await;
                let topic = &message.topic;
                deliveries.push(async move {
                    match acknowledgement(delivery).await {
                        Ok(()) => Ok(None),
                        Err(error) if is_about_size(&error) => Ok(Some(index)),
                        Err(error) => Err(self.sorted(&error, topic)),
                    }
                });
            }
        }
        let mut too_large: Vec<usize> = try_join_all(deliveries).await?.into_iter().flatten().collect();
        too_large.dedup();
        Ok(too_large)
    }

    async fn enqueue(&self, message: &Outgoing) -> Result<DeliveryFuture, KafkaError> {
        loop {
            let record = FutureRecord::to(&message.topic).key(&message.key).payload(&message.value);
            match self.producer.send_result(record).map_err(|(error, _)| error) {
                Err(KafkaError::MessageProduction(Code::QueueFull)) => tokio::time::sleep(LOOK_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    fn sorted(&self, error: &KafkaError, topic: &str) -> Error {
        let error = match error.rdkafka_error_code().and_then(|code| Some((code, remedy(code)?))) {
            Some((code, remedy)) => Error::setup(code.to_string(), remedy),
            None => self.observer.explain(error),
        };
        error.context(format!("topic {topic}"))
    }
}

/// What the operator must do about a failed delivery, if sending it again will not help.
fn remedy(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic => {
            "Create the topic, or correct `prefix`."
        }
        // Only an idempotent producer fails so, and it cannot go on.
        Code::Fatal => "Start the worker again.",
        Code::InvalidRequiredAcks => "Set `acks` to `all` or 1.",
        Code::UnsupportedCompressionType => "Choose another `compression.type`.",
        // A transactional producer sends nothing outside a transaction, and we open none.
        Code::State => "Remove `transactional.id`.",
        Code::InvalidTimestamp => "Check this machine's clock against the brokers'.",
        Code::InvalidRecord => "Turn off the brokers' validation of this topic's messages.",
        _ => return None,
    })
}

async fn acknowledgement(delivery: Result<DeliveryFuture, KafkaError>) -> Result<(), KafkaError> {
    delivery?.await.map_err(|_| KafkaError::Canceled)?.map(drop).map_err(|(error, _)| error)
}

fn is_about_size(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_delivery_that_can_never_succeed_has_a_remedy() {
        for (code, is_setup) in [
            (Code::UnknownTopic, true),
            (Code::InvalidRequiredAcks, true),
            (Code::State, true),
            (Code::InvalidTimestamp, true),
            (Code::NotEnoughReplicas, false),
            (Code::MessageTimedOut, false),
        ] {
            assert_eq!(remedy(code).is_some(), is_setup, "{code}");
        }
    }
}
