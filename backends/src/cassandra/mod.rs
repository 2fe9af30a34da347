use crate::settings::{ConfigError, Section};
use crate::{Access, Entry, Error, Refusal, Storage};

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) extras: Extras,
}

impl Config {
    pub(crate) fn read(_: &mut Section) -> Result<Self, ConfigError> {
        todo!()
    }
    pub(crate) fn open(&self) -> Result<Cassandra, Error> {
        todo!()
    }
}

impl std::fmt::Display for Config {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

pub(crate) struct Cassandra;

#[async_trait::async_trait]
impl Storage for Cassandra {
    async fn add(&self, _: &[Entry]) -> Result<Vec<Refusal>, Error> {
        todo!()
    }
    async fn missing(&self, _: &[Entry]) -> Result<Vec<usize>, Error> {
        todo!()
    }
    async fn add_references(&self, _: &[replay_model::Reference]) -> Result<(), Error> {
        todo!()
    }
    async fn check(&self, _: Access) -> Result<(), Error> {
        todo!()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Extras {}

impl Extras {
    pub(crate) fn read(keys: Section) -> Result<Self, ConfigError> {
        keys.finish().map(|()| Self {})
    }
}

/// Whether the text of an `Invalid` reply is about a value that we sent. Nothing else tells that from a missing table.
pub(crate) fn is_about_a_value(message: &str) -> bool {
    ["Key may not be empty", "Key length of", "Invalid byte for ascii", "Request is too big", "oversized mutation"]
        .iter()
        .any(|words| message.contains(words))
}
