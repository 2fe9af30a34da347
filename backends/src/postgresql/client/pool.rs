//! Keeps connections between calls.

use std::sync::Arc;

use deadpool::managed::{self, PoolError, QueueMode};
use replay_common::{Error, ErrorKind};

use super::connection::Connector;
use super::{Database, Session};

/// PostgreSQL's own limit on `max_connections`.
pub(super) const MOST_CONNECTIONS: usize = 262_143;

pub(crate) struct Pool {
    connections: managed::Pool<Connector>,
    min_connections: usize,
}

impl Pool {
    /// `create_schema` is the remedy for a missing database or table.
    pub(crate) fn new(database: &Database, create_schema: String) -> Result<Self, Error> {
        let connector = Connector { conninfo: database.conninfo.clone(), create_schema, server: Arc::default() };
        let connections = managed::Pool::builder(connector)
            .max_size(database.max_connections)
            .queue_mode(QueueMode::Lifo)
            .build()
            .map_err(|error| Error::from_source(ErrorKind::Setup, &error))?;
        Ok(Self { connections, min_connections: database.min_connections })
    }

    /// A connection whose transactions run with `settings`, as names and values.
    pub(crate) async fn session<'a>(&'a self, settings: &'a [(String, String)]) -> Result<Session<'a>, Error> {
        match self.connections.get().await {
            Ok(connection) => Ok(Session::new(connection, settings, self.create_schema())),
            Err(PoolError::Backend(error)) => Err(error),
            Err(error) => Err(Error::from_source(ErrorKind::Outage, &error)),
        }
    }

    /// Opens `min_pool_conns` connections ahead of their use.
    pub(crate) async fn open_minimum(&self) -> Result<(), Error> {
        if self.connections.status().size < self.min_connections {
            futures::future::try_join_all((0..self.min_connections).map(|_| self.session(&[]))).await?;
        }
        Ok(())
    }

    pub(crate) fn create_schema(&self) -> &str {
        &self.connections.manager().create_schema
    }
}
