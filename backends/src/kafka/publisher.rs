//! Sends objects to a journal, and waits for the brokers to acknowledge them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};

use super::{Client, Destination, Observer, Outgoing};
use crate::{Entry, Error, ErrorKind, Reason, Refusal};

/// How often a waiting call looks whether the brokers have turned us away, or the queue has room again.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// A Kafka producer of objects. Calls may run concurrently.
pub struct Publisher {
    destination: Destination,
    producer: Arc<Client<FutureProducer<Observer>>>,
    /// `FutureProducer` does not give its context back.
    observer: Observer,
}

impl Publisher {
    /// Starts to connect, in the background.
    pub fn new(destination: Destination) -> Result<Self, Error> {
        let observer = Observer::default();
        let producer = Arc::new(Client::new(&destination.producer_properties(), observer.clone())?);
        Ok(Self { destination, producer, observer })
    }

    /// `Ok` promises that the brokers have acknowledged all but the refused objects, which are too large for them.
    pub(crate) async fn publish(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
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
    pub(crate) async fn check(&self) -> Result<(), Error> {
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
