//! One librdkafka producer, and what takes its place after a fatal error.

use std::sync::atomic::{AtomicU64, Ordering};

use rdkafka::producer::{FutureProducer, Producer as _};
use replay_common::{Error, ErrorKind};
use replay_kafka::errors::denies_idempotence;
use replay_kafka::{Client, Observer, Properties};

const IDEMPOTENCE: &str = "enable.idempotence";

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

pub(super) struct Producer {
    pub(super) id: u64,
    pub(super) client: Client<FutureProducer<Observer>>,
    /// `FutureProducer` does not give its context back.
    pub(super) observer: Observer,
    /// Whether it is idempotent without the config asking for it.
    idempotent_by_default: bool,
}

impl Producer {
    /// Idempotent, so that librdkafka's own retries repeat nothing, unless the properties rule that out.
    pub(super) fn new(properties: &Properties) -> Result<Self, Error> {
        let is_open = [IDEMPOTENCE, "transactional.id"].iter().all(|name| properties.get(name).is_none());
        match is_open.then(|| Self::create(properties, true)) {
            Some(Ok(producer)) => Ok(producer),
            _ => Self::create(properties, false),
        }
    }

    fn create(properties: &Properties, idempotent_by_default: bool) -> Result<Self, Error> {
        let (observer, mut properties) = (Observer::default(), properties.clone());
        if idempotent_by_default {
            properties.set(IDEMPOTENCE, true);
        }
        let client = Client::new(&properties, observer.clone())?;
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), client, observer, idempotent_by_default })
    }

    /// After a fatal error it sends nothing more. That is an outage, as its [successor](Self::successor) may work.
    pub(super) fn fatal_error(&self) -> Option<Error> {
        let (code, reason) = self.client.client().fatal_error()?;
        Some(match denies_idempotence(code) && !self.idempotent_by_default {
            true => Error::setup(reason, "Grant this user `IdempotentWrite`, or set `enable.idempotence: false`."),
            false => Error::new(ErrorKind::Outage, reason).context("the producer must be restarted"),
        })
    }

    pub(super) fn was_denied_idempotence(&self) -> bool {
        self.client.client().fatal_error().is_some_and(|(code, _)| denies_idempotence(code))
    }

    /// The producer that takes over, if this one has had a fatal error.
    pub(super) fn successor(&self, properties: &Properties) -> Result<Option<Self>, Error> {
        let Some((_, reason)) = self.client.client().fatal_error() else { return Ok(None) };
        if let Some(error) = self.fatal_error().filter(|error| error.kind() == ErrorKind::Setup) {
            return Err(error);
        }
        let is_denied = self.was_denied_idempotence();
        match is_denied {
            true => tracing::warn!("publishing without idempotence, so a failover may repeat messages: {reason}"),
            false => tracing::warn!("replacing the Kafka producer; what it had in flight may be repeated: {reason}"),
        }
        Self::create(properties, self.idempotent_by_default && !is_denied).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idempotence_is_on_where_the_properties_allow() {
        for (name, value, expected) in [
            ("acks", "all", true),
            ("acks", "1", false),
            ("request.required.acks", "0", false),
            ("retries", "0", false),
            ("max.in.flight", "6", false),
            (IDEMPOTENCE, "false", false),
        ] {
            let mut properties = Properties::default();
            properties.set(name, value);
            assert_eq!(Producer::new(&properties).unwrap().idempotent_by_default, expected, "{name}: {value}");
        }
    }
}
