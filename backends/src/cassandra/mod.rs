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
mod routing;
mod row;
mod tables;
mod write;

use async_trait::async_trait;
use replay_model::Reference;
use tokio::sync::OnceCell;

use crate::{Access, Entry, Error, Refusal, Storage};
use cluster::Cluster;
pub(crate) use config::{Config, Extras};
use connect::Connector;
pub(crate) use errors::is_about_a_value;

pub(crate) struct Cassandra {
    connector: Connector,
    /// Once connected, the driver mends its connections itself.
    cluster: OnceCell<Cluster>,
    allow_overwrite: bool,
}

impl Config {
    pub(crate) fn open(&self) -> Result<Cassandra, Error> {
        Ok(Cassandra {
            connector: Connector::new(self)?,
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
        self.cluster.get_or_try_init(|| self.connector.connect()).await
    }
}

#[async_trait]
impl Storage for Cassandra {
    async fn add(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
        write::add(self.cluster().await?, batch, self.allow_overwrite).await
    }

    async fn missing(&self, batch: &[Entry]) -> Result<Vec<usize>, Error> {
        lookup::missing(self.cluster().await?, batch).await
    }

    async fn add_references(&self, edges: &[Reference]) -> Result<(), Error> {
        references::add(self.cluster().await?, edges).await
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        check::check(self.cluster().await?, access).await
    }
}
