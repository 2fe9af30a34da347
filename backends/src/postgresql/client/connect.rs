//! Opens one connection, trying servers, addresses and TLS modes in libpq's order.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use postgres_openssl::MakeTlsConnector;
use replay_common::text::printable;
use replay_common::{Error, ErrorKind};
use secrecy::ExposeSecret;
use tokio::task::JoinSet;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config};

use super::destination::{self, Destination, Role, Server};
use super::environment::ThisProcess;
use super::failure::{Failure, Phase};
use super::{Conninfo, pooler};

const DESCRIBE_SERVER: &str = "SELECT pg_postmaster_start_time(), current_setting('transaction_read_only')::boolean, \
                        pg_is_in_recovery(), pg_backend_pid()";

pub(super) struct ServerConnection {
    pub(super) client: Client,
    pub(super) tls: MakeTlsConnector,
    /// The server, as errors name it.
    pub(super) name: String,
    /// Tells this server from the one that takes its place.
    pub(super) server_started: DateTime<Utc>,
    /// False behind a pooler, where nothing may be left in the server's session after a transaction.
    pub(super) is_direct: bool,
    /// Set when the server warns that a commit has stopped waiting for its synchronous standbys.
    pub(super) skipped_standbys: Arc<AtomicBool>,
    /// The task that owns the socket, which ends when this is dropped.
    socket: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl ServerConnection {
    /// Closes the socket without waiting for answers that are due.
    pub(super) fn close(&mut self) {
        self.socket = JoinSet::new();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.socket.is_empty() || self.client.is_closed()
    }
}

/// The string is resolved afresh, so that a changed service file or password needs no restart.
pub(super) async fn connect(conninfo: &Conninfo, create_schema: &str) -> Result<ServerConnection, Error> {
    let mut destination = destination::resolve(conninfo, &ThisProcess).map_err(|problem| {
        Error::setup(problem, "Correct `db`, its service or the PG* variables.").context("cannot connect to PostgreSQL")
    })?;
    if destination.common.get_load_balance_hosts() == LoadBalanceHosts::Random {
        fastrand::shuffle(&mut destination.servers);
    }
    let mut outages = Vec::new();
    for &role in destination.roles {
        for server in &destination.servers {
            let name = format!("PostgreSQL at {}, port {}", server.host, server.port);
            let attempt = ConnectAttempt { destination: &destination, server, role, name, create_schema };
            if let Some(link) = attempt.try_addresses(&mut outages).await? {
                return Ok(link);
            }
        }
    }
    outages.dedup();
    Err(Error::new(ErrorKind::Outage, outages.join("; ")))
}

struct ConnectAttempt<'a> {
    destination: &'a Destination,
    server: &'a Server,
    role: Role,
    name: String,
    create_schema: &'a str,
}

impl ConnectAttempt<'_> {
    /// Notes why each address is of no use for now. A rejection ends the search, as in libpq.
    async fn try_addresses(&self, outages: &mut Vec<String>) -> Result<Option<ServerConnection>, Error> {
        let addresses = self.in_time(self.addresses()).await.unwrap_or_else(|error| {
            outages.push(error.to_string());
            Vec::new()
        });
        for address in addresses {
            match self.try_modes(address).await {
                Err(error) if error.kind() == ErrorKind::Outage => outages.push(error.to_string()),
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }

    async fn addresses(&self) -> Result<Vec<Option<IpAddr>>, Error> {
        if self.server.is_socket() || self.server.address.is_some() {
            return Ok(vec![self.server.address]);
        }
        match tokio::net::lookup_host((self.server.host.as_str(), self.server.port)).await {
            Ok(found) => Ok(found.map(|socket| Some(socket.ip())).collect()),
            Err(error) => Err(self.outage(&error.to_string())),
        }
    }

    async fn try_modes(&self, address: Option<IpAddr>) -> Result<ServerConnection, Error> {
        let (first, second) = match address {
            Some(_) => self.destination.tls.mode.attempts(),
            None => (SslMode::Disable, None),
        };
        match (self.in_time(self.open(address, first)).await, second) {
            (Err(rejection), Some(second)) if rejection.kind() == ErrorKind::Setup => {
                let outcome = self.in_time(self.open(address, second)).await;
                outcome.map_err(|error| match error.kind() {
                    ErrorKind::Setup if error != rejection => rejection.context(format!("{error}; before that")),
                    _ => error,
                })
            }
            (outcome, _) => outcome,
        }
    }

    async fn open(&self, address: Option<IpAddr>, mode: SslMode) -> Result<ServerConnection, Error> {
        let failed = |error| Error::from(Failure::new(Phase::Connecting, &error, &self.name, self.create_schema));
        let tls = self.destination.tls.connector(mode)?;
        let (client, mut connection) = self.config(address, mode).connect(tls.clone()).await.map_err(failed)?;
        let mut socket = JoinSet::new();
        let skipped_standbys = Arc::<AtomicBool>::default();
        let skipped = skipped_standbys.clone();
        socket.spawn(async move {
            while let Some(message) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notice(notice) = message? {
                    tracing::debug!("PostgreSQL says: {}", printable(notice.message()));
                    skipped.fetch_or(notice.routine() == Some("SyncRepWaitForLSN"), Ordering::SeqCst);
                }
            }
            Ok(())
        });
        let server_facts = client.query_typed_one(DESCRIBE_SERVER, &[]).await.map_err(failed)?;
        let fits = match self.role {
            Role::Any => true,
            Role::ReadOnly(wanted) => server_facts.try_get::<_, bool>(1).map_err(failed)? == wanted,
            Role::Standby(wanted) => server_facts.try_get::<_, bool>(2).map_err(failed)? == wanted,
        };
        if !fits {
            return Err(self.outage("it is not in the state that target_session_attrs asks for"));
        }
        let server_started = server_facts.try_get(0).map_err(failed)?;
        let is_direct = pooler::is_direct(&client, server_facts.try_get(3).map_err(failed)?).await;
        Ok(ServerConnection {
            client,
            tls,
            name: self.name.clone(),
            server_started,
            is_direct,
            skipped_standbys,
            socket,
        })
    }

    fn config(&self, address: Option<IpAddr>, mode: SslMode) -> Config {
        let mut config = self.destination.common.clone();
        config.host(&self.server.host).port(self.server.port).ssl_mode(mode);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        if let Some(password) = &self.server.password {
            config.password(password.expose_secret());
        }
        config
    }

    /// The driver's own timeout ends with the TCP handshake, which a frozen server still completes.
    async fn in_time<T>(&self, step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.destination.common.get_connect_timeout().copied().unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, step).await.map_err(|_| self.outage("no answer within connect_timeout"))?
    }

    fn outage(&self, message: &str) -> Error {
        Error::new(ErrorKind::Outage, message).context(&self.name)
    }
}
