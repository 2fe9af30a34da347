//! Reads and writes the topic of claims.

use std::ops::ControlFlow;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::try_join_all;
use rdkafka::Message;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use replay_common::Error;
use replay_kafka::{Client, Observer, Partition};

use super::{Side, settings};
use crate::claims::{self, Claim, Claims};

impl Side {
    /// Reads all claims. Their topic must exist.
    pub(crate) fn claims(&self) -> Result<Claims, Error> {
        let log = [Partition { topic: claims::TOPIC.to_owned(), index: 0 }];
        let mut claims = Claims::default();
        self.scanner.scan(&log[0], self.extents(&log)?.remove(0), |record| {
            claims.apply(record.key().unwrap_or_default(), record.payload());
            ControlFlow::Continue(())
        })?;
        Ok(claims)
    }

    pub(crate) fn claims_if_any(&self) -> Result<Claims, Error> {
        if self.cluster.topics()?.contains_key(claims::TOPIC) { self.claims() } else { Ok(Claims::default()) }
    }

    /// Returns once the claims are stored. `None` removes the claim of that key.
    pub(crate) fn write_claims(&self, claims: &[(String, Option<Claim>)]) -> Result<(), Error> {
        let observer = Observer::default();
        let producer: Client<FutureProducer<Observer>> =
            Client::new(&settings::for_claims(&self.given), observer.clone())?;
        // Else librdkafka looks for the leader only at its next tick. A failure shows in the deliveries.
        producer.client().fetch_metadata(Some(claims::TOPIC), Duration::from_secs(1)).ok();
        let deliveries = claims.iter().map(async |(key, claim)| {
            let value = claim.as_ref().and_then(|claim| serde_json::to_string(claim).ok());
            let mut record = FutureRecord::<_, String>::to(claims::TOPIC).partition(0).key(key);
            record.payload = value.as_ref();
            let delivery = producer.send_result(record).map_err(|(error, _)| error)?;
            delivery.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)
        });
        block_on(try_join_all(deliveries))
            .map(drop)
            .map_err(|error| self.located(observer.explain(&error)).context(claims::TOPIC))
    }
}
