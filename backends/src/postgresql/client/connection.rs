//! A pooled connection, which is replaced once another shows that the server may have changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use chrono::{DateTime, Utc};
use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use parking_lot::Mutex;
use replay_common::Error;

use super::Conninfo;
use super::connect::{ServerConnection, connect};

/// What the connections know of the server at their other end.
#[derive(Default)]
pub(super) struct Server {
    started: Mutex<Option<DateTime<Utc>>>,
    /// Rises when a connection is lost or another server answers. Connections of an earlier generation may be to a
    /// server that is gone or demoted, and are replaced.
    generation: AtomicU64,
    /// Whether a round trip to it was ever fast. A slow one proves nothing, as either side may have been busy.
    pub(super) is_near: AtomicBool,
}

impl Server {
    /// The generation of a new connection.
    fn generation_for(&self, started: DateTime<Utc>) -> u64 {
        let mut last = self.started.lock();
        if last.replace(started) != Some(started) {
            self.generation.fetch_add(1, Ordering::SeqCst);
            self.is_near.store(false, Ordering::Relaxed);
        }
        self.generation.load(Ordering::SeqCst)
    }
}

pub(super) struct Connection {
    pub(super) link: ServerConnection,
    generation: u64,
    /// Prepared statements by their SQL; none behind a pooler. Others are planned again, for the current table sizes.
    pub(super) prepared: HashMap<String, tokio_postgres::Statement>,
    pub(super) server: Arc<Server>,
}

impl Connection {
    pub(super) fn close(&mut self) {
        self.link.close();
        self.server.generation.fetch_max(self.generation + 1, Ordering::SeqCst);
    }
}

pub(super) struct Connector {
    pub(super) conninfo: Conninfo,
    pub(super) create_schema: String,
    pub(super) server: Arc<Server>,
}

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection, Error> {
        let link = connect(&self.conninfo, &self.create_schema).await?;
        let generation = self.server.generation_for(link.server_started);
        Ok(Connection { link, generation, prepared: HashMap::new(), server: self.server.clone() })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.link.is_closed() || connection.generation != self.server.generation.load(Ordering::SeqCst) {
            connection.close();
            return Err(RecycleError::message("the connection may be to a server that is gone"));
        }
        Ok(())
    }
}
