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
mod references;
mod ring;
mod routing;
mod row;
mod tables;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use replay_model::Reference;
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinHandle;

use crate::{Access, Entry, Error, ErrorKind, Refusal, Storage};
use cluster::Cluster;
pub(crate) use config::{Config, Extras};
use connect::Connector;
pub(crate) use errors::is_about_a_value;

pub(crate) struct Cassandra {
    connector: Arc<Connector>,
    /// It outlives a call that is dropped: with a frozen node, connecting may take longer than `write_timeout`.
    connecting: Mutex<Option<JoinHandle<Result<Cluster, Error>>>>,
    /// Once connected, the driver mends its connections itself.
    cluster: OnceCell<Cluster>,
    allow_overwrite: bool,
}

impl Config {
    pub(crate) fn open(&self) -> Result<Cassandra, Error> {
        Ok(Cassandra {
            connector: Arc::new(Connector::new(self)?),
            connecting: Mutex::default(),
            cluster: OnceCell::new(),
            allow_overwrite: self.allow_overwrite,
        })
    }
}

impl Cassandra {
    /// Checks for writing, and that this week's references have a partition.
    pub(crate) async fn check_with_references(&self) -> Result<(), Error> {
        self.check(Access::Write).await?;
        references::todays_insert(self.cluster().await?).await.map(drop)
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
