//! The topics, keys and bytes that swh.journal's writer gives to objects. Pure.

use std::fmt;
use std::time::Duration;

use replay_kafka::{Properties, TopicNames};
use replay_model::{Object, ObjectType, Value};

use super::receipt::Receipt;

/// Where and how a [`Publisher`](super::Publisher) publishes.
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
        let (names, name) = (self.names(), object_type.name());
        let privileged = (self.anonymize && object_type.has_persons()).then(|| names.privileged(name));
        privileged.into_iter().chain([names.ordinary(name)]).collect()
    }

    fn names(&self) -> TopicNames {
        TopicNames { prefix: self.prefix.clone(), suffix: self.suffix.clone() }
    }

    /// A value that makes no object goes as it is. It cannot be anonymised, and its key is its hash.
    pub fn message_without_object(&self, object_type: ObjectType, value: &[u8]) -> Outgoing {
        let mut key = Vec::new();
        Value::Bin(openssl::sha::sha256(value).to_vec().into()).encode(&mut key);
        Outgoing::new(self.topics(object_type).swap_remove(0), key, value.to_vec())
    }

    /// As [`Self::messages`], but what is not anonymised keeps `value`, with the fields that a replay drops.
    pub fn messages_as_read(&self, object: &Object, value: &[u8]) -> Vec<Outgoing> {
        let mut messages = self.messages(object);
        messages[0].value = value.to_vec();
        messages
    }

    /// The one for the ordinary topic is last.
    pub(crate) fn messages(&self, object: &Object) -> Vec<Outgoing> {
        let (names, name) = (self.names(), object.object_type().name());
        let message = |topic, object: &Object| {
            let mut value = Vec::new();
            object.encode_for_journal(&mut value);
            Outgoing::new(topic, object.kafka_key(), value)
        };
        match self.anonymize.then(|| object.anonymised_once()).flatten() {
            // It is anonymised already. Hashing the hashes would give its persons other names than they have upstream.
            Some(same) if object.looks_anonymised() && same == *object => vec![message(names.ordinary(name), object)],
            Some(anonymised) => {
                vec![message(names.privileged(name), object), message(names.ordinary(name), &anonymised)]
            }
            None => vec![message(names.ordinary(name), object)],
        }
    }

    pub(super) fn producer_properties(&self) -> Properties {
        let mut properties = self.properties.clone();
        if properties.get("request.required.acks").is_none() {
            properties.set_default("acks", "all");
        }
        // A message that times out may have arrived all the same. So it stays queued, and the next call waits for it.
        if properties.get("delivery.timeout.ms").is_none() {
            properties.set_default("message.timeout.ms", 0);
        }
        properties.set_default("message.max.bytes", 100 << 20);
        // Every acknowledgement is awaited.
        properties.remove("delivery.report.only.error");
        properties
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.names().ordinary("*"), self.properties.brokers())?;
        if self.anonymize {
            write!(f, ", with people's names only in {}", self.names().privileged("*"))?;
        }
        Ok(())
    }
}

/// A message, ready to be sent.
pub struct Outgoing {
    pub topic: String,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
    pub(super) receipt: Receipt,
}

impl Outgoing {
    fn new(topic: String, key: Vec<u8>, value: Vec<u8>) -> Self {
        Self { topic, key, value, receipt: Receipt::default() }
    }
}
