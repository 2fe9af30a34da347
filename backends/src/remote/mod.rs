//! The archive's RPC server: msgpack over HTTP, in front of PostgreSQL or Cassandra.

mod client;
mod errors;
mod lookup;
mod names;
mod read;
pub(crate) mod wire;
mod write;

use std::sync::{Arc, Once};

use async_trait::async_trait;
use client::Client;
use replay_common::Error;
use replay_common::settings::{ConfigError, Section, Setting};
use replay_model::{Reference, Value};
use replay_storage::{Access, BackendFactory, Entry, Reader, Refusal, Storage};
use tokio::sync::Mutex;

use crate::hashed_names::HashedNames;
pub(crate) use crate::http::Config;

/// About 3 MB of request.
const REFERENCES_PER_CALL: usize = 20_000;

struct Remote {
    client: Client,
    /// A PostgreSQL server fails one of two concurrent calls that bring the same new person, so these take turns.
    persons_turn: Mutex<()>,
    /// Likewise for snapshots, which deadlock over their branches.
    branches_turn: Mutex<()>,
    buffer_warning: Once,
    hashed_names: HashedNames,
}

impl BackendFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        keys.only_warn_of_unknown_keys();
        if keys.optional::<Setting>("journal_writer")?.is_some() {
            tracing::warn!("ignoring {}", keys.error("journal_writer", "the RPC server has a writer of its own"));
        }
        Self::from_keys(keys)
    }

    fn describe(&self) -> String {
        self.to_string()
    }

    /// The threads of one RPC process share Python's lock: two overlap its waits, and more only compete for it.
    fn default_concurrency(&self) -> usize {
        2
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Remote::new(self)?))
    }

    fn open_reader(&self) -> Result<Option<Arc<dyn Reader>>, Error> {
        Ok(Some(Arc::new(read::RemoteReader::new(Remote::new(self)?))))
    }
}

impl Remote {
    fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            client: Client::new(config)?,
            persons_turn: Mutex::default(),
            branches_turn: Mutex::default(),
            buffer_warning: Once::new(),
            hashed_names: HashedNames::default(),
        })
    }
}

#[async_trait]
impl Storage for Remote {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.store(batch).await
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.find_missing(batch).await
    }

    async fn to_add(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        let missing = self.find_missing(batch).await?;
        let stored = batch.iter().enumerate().filter(|(index, _)| missing.binary_search(index).is_err());
        self.compare_names(stored.map(|(_, entry)| &**entry).collect()).await;
        Ok(missing)
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        let mut edges = edges.to_vec();
        // In one order everywhere, so that concurrent calls cannot deadlock.
        edges.sort_unstable();
        edges.dedup();
        for edges in edges.chunks(REFERENCES_PER_CALL) {
            if let Err(failure) = self.client.call("object/references_add", wire::references(edges)).await {
                self.rule_out_the_server(&failure).await?;
                return Err(failure.into());
            }
        }
        Ok(())
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        let arguments = wire::arguments([("check_write", Value::Bool(access == Access::Write))]);
        match self.client.call("check_config", arguments).await.map_err(errors::Failure::without_objects)? {
            Value::Bool(true) => Ok(()),
            _ => Err(Error::setup(
                format!("the RPC server at {} fails its own check", self.client.url()),
                "Read the server's log: its schema version, its rights on the database or its objstorage is at fault.",
            )),
        }
    }
}
