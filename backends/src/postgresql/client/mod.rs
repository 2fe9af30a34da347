//! Reaching a PostgreSQL database as libpq would, and running transactions in it. Knows nothing of the archive's tables.

mod connect;
mod connection;
mod conninfo;
mod destination;
mod environment;
mod failure;
mod pool;
mod pooler;
mod session;
mod statement;
mod tls;

use std::fmt;
use std::num::NonZeroUsize;

use conninfo::Conninfo;
pub(crate) use failure::{Failure, failing_unless};
pub(crate) use pool::Pool;
use replay_common::settings::{ConfigError, FromSetting, Section, Setting};
pub(crate) use session::Session;
pub(crate) use statement::{Answer, Statement};

impl FromSetting for Conninfo {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let conninfo = Self::parse(&setting.clone().read::<String>()?).map_err(|problem| setting.error(problem))?;
        destination::check_values(&conninfo).map_err(|problem| setting.error(problem))?;
        Ok(conninfo)
    }
}

/// Where a database is, and how many connections to it are kept.
#[derive(Clone, Debug)]
pub(crate) struct Database {
    conninfo: Conninfo,
    min_connections: usize,
    max_connections: usize,
}

impl Database {
    pub(crate) fn read(conninfo: Conninfo, keys: &mut Section, default_max: usize) -> Result<Self, ConfigError> {
        let min_connections = keys.optional("min_pool_conns")?.unwrap_or(1);
        let max_connections = keys.optional("max_pool_conns")?.map_or(default_max, NonZeroUsize::get);
        if max_connections > pool::MOST_CONNECTIONS {
            return Err(keys.error("max_pool_conns", format!("expected at most {}", pool::MOST_CONNECTIONS)));
        }
        if min_connections > max_connections {
            return Err(keys.error("min_pool_conns", format!("expected at most max_pool_conns ({max_connections})")));
        }
        Ok(Self { conninfo, min_connections, max_connections })
    }

    /// The same database, for a pool of another size.
    pub(crate) fn with_connections(&self, max_connections: usize) -> Self {
        Self { conninfo: self.conninfo.clone(), min_connections: 0, max_connections }
    }

    pub(crate) fn address(&self) -> String {
        let get = |keywords: [&str; 2]| keywords.into_iter().find_map(|it| self.conninfo.get(it)).unwrap_or_default();
        let port = self.conninfo.get("port").unwrap_or("5432");
        format!("{}:{port}/{}", get(["host", "hostaddr"]), get(["dbname", "user"]))
    }

    /// How to create one of swh.storage's schemas here.
    pub(crate) fn creation_commands(&self, module: &str, init_options: &str) -> String {
        let db = self.conninfo.to_string().replace('\'', r"'\''");
        format!(
            "Create the schema with swh.storage's commands. The first needs a superuser; if the database exists, \
             write `init-admin` for `create`:\n  \
             swh db create -d '{db}' {module}\n  \
             swh db init -d '{db}' {init_options}{module}"
        )
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (up to {} connections)", self.conninfo, self.max_connections)
    }
}
