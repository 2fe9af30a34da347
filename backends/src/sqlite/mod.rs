use crate::settings::{ConfigError, Section};
use crate::{Access, Entry, Error, Refusal, Storage};

#[derive(Debug)]
pub(crate) struct Config {}

impl Config {
    pub(crate) fn read(_: &mut Section) -> Result<Self, ConfigError> {
        todo!()
    }
    pub(crate) fn open(&self) -> Result<Sqlite, Error> {
        todo!()
    }
}

impl std::fmt::Display for Config {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

pub(crate) struct Sqlite;

#[async_trait::async_trait]
impl Storage for Sqlite {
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
