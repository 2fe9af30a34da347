//! The `journal_writer` block of a backend.

use std::fmt;
use std::path::PathBuf;

use replay_common::settings::{ConfigError, Section};
use replay_kafka::Properties;
use replay_storage::read_class;

use crate::kafka::Destination;

#[derive(Debug)]
pub(crate) enum Config {
    Kafka(Destination),
    Stream(PathBuf),
    Memory,
}

type ReadClass = fn(&mut Section) -> Result<Config, ConfigError>;

const CLASSES: &[(&str, ReadClass)] = &[
    ("kafka", |keys| read_destination(keys).map(Config::Kafka)),
    ("stream", |keys| keys.required("output_stream").map(Config::Stream)),
    ("memory", read_memory),
    ("inmemory", read_memory),
];

impl Config {
    pub(super) fn from_keys(keys: &mut Section) -> Result<Self, ConfigError> {
        read_class(keys)?.one_of(CLASSES)?(keys)
    }
}

fn read_memory(keys: &mut Section) -> Result<Config, ConfigError> {
    keys.optional::<bool>("anonymize").and(Ok(Config::Memory))
}

fn read_destination(keys: &mut Section) -> Result<Destination, ConfigError> {
    let mut properties = Properties::default();
    properties.set_brokers(&Properties::read_brokers(keys)?);
    properties.set("client.id", keys.optional("client_id")?.unwrap_or_else(|| "replay".to_owned()));
    let mut producer_config = keys.section("producer_config")?;
    properties.take_rest(&mut producer_config)?;
    properties.check_login(&producer_config)?;
    if ["acks", "request.required.acks"].iter().any(|name| properties.get(name) == Some("0")) {
        tracing::warn!("{}", producer_config.error("acks", "with 0, an object may be stored and never published"));
    }
    // Either way, the acknowledgements are awaited before the write.
    keys.optional::<bool>("auto_flush")?;
    let flush_timeout = keys.optional("flush_timeout")?.unwrap_or(Destination::DEFAULT_FLUSH_TIMEOUT);
    if flush_timeout.is_zero() {
        return Err(keys.error("flush_timeout", "expected a time above 0"));
    }
    Ok(Destination {
        properties,
        prefix: keys.required("prefix")?,
        suffix: String::new(),
        anonymize: keys.or_default("anonymize")?,
        flush_timeout,
    })
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka(destination) => write!(f, "kafka, {destination}"),
            Self::Stream(path) => write!(f, "stream, {}", path.display()),
            Self::Memory => f.write_str("memory"),
        }
    }
}
