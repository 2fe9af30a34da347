//! The archive's Cassandra keyspace.
//!
//! There are no transactions. Readers take an object to exist once its *last row* does, so that row is sent only after
//! the others are acknowledged, or in one mutation with them.

mod check;
mod cluster;
mod config;
mod connect;
mod errors;
mod layout;
mod lookup;
mod origins;
mod packing;
mod queries;
mod read;
mod references;
mod ring;
mod routing;
mod row;
mod statements;
mod tables;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use cluster::Cluster;
pub(crate) use config::Config;
use connect::Connector;
use replay_common::settings::{ConfigError, Section};
use replay_common::{Error, ErrorKind};
use replay_model::Reference;
use replay_storage::{Access, BackendFactory, Check, Entry, Refusal, Storage, WRITABLE};
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinHandle;

struct Cassandra {
    connector: Arc<Connector>,
    /// It outlives a call that is dropped: with a frozen node, connecting may take longer than `write_timeout`.
    connecting: Mutex<Option<JoinHandle<Result<Cluster, Error>>>>,
    /// Once connected, the driver mends its connections itself.
    cluster: OnceCell<Cluster>,
    allow_overwrite: bool,
}

impl BackendFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        Self::from_keys(keys)
    }

    fn describe(&self) -> String {
        self.to_string()
    }

    fn open(&self) -> Result<Arc<dyn Storage>, Error> {
        Ok(Arc::new(Cassandra::new(self)?))
    }

    fn open_reader(&self) -> Result<Option<Arc<dyn replay_storage::Reader>>, Error> {
        Ok(Some(Arc::new(Cassandra::new(self)?)))
    }

    fn open_remover(&self) -> Result<Option<Arc<dyn replay_storage::Remover>>, Error> {
        Ok(Some(Arc::new(Cassandra::new(self)?)))
    }

    fn check(&self, with_references: bool) -> Check<'_> {
        Box::pin(async move {
            let cassandra = Cassandra::new(self)?;
            cassandra.check(Access::Write).await?;
            if with_references {
                references::todays_insert(cassandra.cluster().await?).await?;
            }
            Ok(WRITABLE)
        })
    }

    fn replayer_key() -> Option<&'static str> {
        Some("cassandra")
    }

    fn read_replayer_keys(&mut self, keys: Section) -> Result<(), ConfigError> {
        self.extras = config::Extras::read(keys)?;
        Ok(())
    }
}

impl Cassandra {
    fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            connector: Arc::new(Connector::new(config)?),
            connecting: Mutex::default(),
            cluster: OnceCell::new(),
            allow_overwrite: config.allow_overwrite,
        })
    }

    async fn cluster(&self) -> Result<&Cluster, Error> {
        self.cluster.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Cluster, Error> {
        let (mut connecting, connector) = (self.connecting.lock().await, self.connector.clone());
        let outcome = connecting.get_or_insert_with(|| tokio::spawn(async move { connector.connect().await })).await;
        *connecting = None;
        outcome.unwrap_or_else(|error| Err(Error::from_source(ErrorKind::Outage, &error)))
    }

    /// One node may lag in its schema or its roles, so a set-up error counts only if it recurs while the nodes agree.
    async fn confirmed<'a, T, F>(&'a self, call: impl Fn(&'a Cluster) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let cluster = self.cluster().await?;
        let error = match call(cluster).await {
            Err(error) if error.kind() == ErrorKind::Setup => error,
            outcome => return outcome,
        };
        match ring::agree(&cluster.ask_each_node().await) {
            true => call(cluster).await,
            false => Err(error.into_outage().context("Cassandra's nodes do not agree")),
        }
    }
}

#[async_trait]
impl Storage for Cassandra {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        self.confirmed(|cluster| write::add(cluster, batch, self.allow_overwrite)).await
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        self.confirmed(|cluster| lookup::missing(cluster, batch)).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        self.confirmed(|cluster| references::add(cluster, edges)).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        self.cluster().await?.check_replication()?;
        self.confirmed(|cluster| check::check(cluster, access)).await
    }

    /// With its index rows and its edges, an object may need any node.
    async fn check_servers_of(&self, _: &Entry) -> Result<(), Error> {
        ring::all_in_order(&self.cluster().await?.ask_each_node().await)
    }
}
