//! The archive's RPC server: msgpack over HTTP, in front of PostgreSQL or Cassandra.

mod client;
mod config;
mod errors;
mod lookup;
mod names;
mod wire;
mod write;

use std::sync::Once;

use async_trait::async_trait;
use replay_model::{Reference, Value};
use tokio::sync::Mutex;

use crate::hashed_names::HashedNames;
use crate::{Access, Entry, Error, Refusal, Storage};
use client::Client;
pub(crate) use config::Config;

/// About 3 MB of request.
const REFERENCES_PER_CALL: usize = 20_000;

pub(crate) struct Remote {
    client: Client,
    /// A PostgreSQL server fails one of two concurrent calls that bring the same new person, so these take turns.
    persons_turn: Mutex<()>,
    /// Likewise for snapshots, which deadlock over their branches.
    branches_turn: Mutex<()>,
    buffer_warning: Once,
    hashed_names: HashedNames,
}

impl Config {
    pub(crate) fn open(&self) -> Result<Remote, Error> {
        Ok(Remote {
            client: Client::new(self)?,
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
