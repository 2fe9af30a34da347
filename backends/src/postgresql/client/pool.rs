//! Keeps connections between calls, and replaces them all once one shows that the server may have changed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};

use super::connect::{Link, connect};
use super::{Conninfo, Database, Session};
use crate::{Error, ErrorKind, lock};

/// PostgreSQL's own limit on `max_connections`.
pub(super) const MOST_CONNECTIONS: usize = 262_143;

pub(crate) struct Pool {
    connections: managed::Pool<Opener>,
    min_connections: usize,
}

impl Pool {
    /// `create_schema` is the remedy for a missing database or table.
    pub(crate) fn new(database: &Database, create_schema: String) -> Result<Self, Error> {
        let opener = Opener { conninfo: database.conninfo.clone(), create_schema, server: Arc::default() };
        let connections = managed::Pool::builder(opener)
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
    pub(crate) async fn fill(&self) -> Result<(), Error> {
        if self.connections.status().size < self.min_connections {
            futures::future::try_join_all((0..self.min_connections).map(|_| self.session(&[]))).await?;
        }
        Ok(())
    }

    pub(crate) fn create_schema(&self) -> &str {
        &self.connections.manager().create_schema
    }
}

/// What the connections know of the server at their other end.
#[derive(Default)]
pub(super) struct Server {
    started: Mutex<Option<DateTime<Utc>>>,
    /// An era ends when a connection is lost or another server answers. The other connections of that era may be to a
    /// server that is gone or demoted, and are replaced.
    era: AtomicU64,
    /// Whether it has ever answered at once. A slow answer proves nothing, as either side may have been busy.
    pub(super) is_near: AtomicBool,
}

impl Server {
    /// The era of a new connection.
    fn meet(&self, started: DateTime<Utc>) -> u64 {
        let mut last = lock(&self.started);
        if last.replace(started) != Some(started) {
            self.era.fetch_add(1, Ordering::SeqCst);
            self.is_near.store(false, Ordering::Relaxed);
        }
        self.era.load(Ordering::SeqCst)
    }
}

pub(super) struct Connection {
    pub(super) link: Link,
    era: u64,
    /// Statements that keep their plan, by their text, on a direct link. Others are planned at each use, for the tables' present size.
    pub(super) prepared: HashMap<String, tokio_postgres::Statement>,
    pub(super) server: Arc<Server>,
}

impl Connection {
    pub(super) fn close(&mut self) {
        self.link.close();
        self.server.era.fetch_max(self.era + 1, Ordering::SeqCst);
    }
}

pub(super) struct Opener {
    conninfo: Conninfo,
    create_schema: String,
    server: Arc<Server>,
}

impl managed::Manager for Opener {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection, Error> {
        let link = connect(&self.conninfo, &self.create_schema).await?;
        let era = self.server.meet(link.server_started);
        Ok(Connection { link, era, prepared: HashMap::new(), server: self.server.clone() })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.link.is_closed() || connection.era != self.server.era.load(Ordering::SeqCst) {
            connection.close();
            return Err(RecycleError::message("the connection is of a past era"));
        }
        Ok(())
    }
}
