//! The connection to Redis: made at first use, and again after any failure.
//!
//! In a remedy, `{section}` stands for the config's section.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError};
use replay_common::tls::HandshakeFailure;
use replay_common::{Error, ErrorKind};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::config::{Address, RedisConfig};
use super::{mismatch, tls};

/// How long to try a TLS handshake after a dropped connection. A plain Redis never answers one, so keep it short.
const TLS_PROBE: Duration = Duration::from_secs(2);

pub(crate) struct Redis {
    config: RedisConfig,
    connection: Mutex<Option<MultiplexedConnection>>,
    /// Once the server has answered, the `ssl` setting is known to be right.
    has_answered: AtomicBool,
}

impl Redis {
    pub(crate) fn new(config: RedisConfig) -> Self {
        Self { config, connection: Mutex::default(), has_answered: AtomicBool::new(false) }
    }

    /// Connects and logs in.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        // A user may be allowed `SET` and nothing else. With `XX` on a key that is never made, it changes nothing.
        self.query::<()>(redis::cmd("SET").arg("replay/check").arg("").arg("XX")).await
    }

    /// One attempt, which fails with an outage or a set-up error.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        self.send(|mut connection| async move { command.query_async(&mut connection).await }).await
    }

    /// The same for several commands, in one round trip that may take up to `deadline`.
    pub(crate) async fn query_all<T: FromRedisValue>(
        &self,
        commands: &Pipeline,
        deadline: Duration,
    ) -> Result<T, Error> {
        let send = |mut connection| async move { commands.query_async(&mut connection).await.map_err(first_fault) };
        if let Ok(answer) = timeout(deadline, self.send(send)).await {
            return answer;
        }
        // It may be half open. While the lock is taken, somebody is connecting again.
        self.connection.try_lock().map(|mut connection| connection.take()).ok();
        Err(Error::new(ErrorKind::Outage, format!("Redis at {} does not answer", self.config)))
    }

    async fn send<T, F>(&self, request: impl FnOnce(MultiplexedConnection) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, RedisError>>,
    {
        let result = match self.connection().await {
            Ok(connection) => self.explained(request(connection).await).await,
            Err(error) => Err(error),
        };
        self.has_answered.fetch_or(result.is_ok(), Ordering::Relaxed);
        if result.is_err() {
            // After a failover the name may lead to another server.
            self.connection.lock().await.take();
        }
        result.map_err(|error| {
            let error = error.context(format!("Redis at {}", self.config));
            match error.remedy().map(|remedy| remedy.replace("{section}", self.config.section)) {
                Some(remedy) => error.with_remedy(remedy),
                None => error,
            }
        })
    }

    async fn explained<T>(&self, result: Result<T, RedisError>) -> Result<T, Error> {
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if let Address::Tcp { host, port, tls: None } = &self.config.address
            && !self.has_answered.load(Ordering::Relaxed)
            && error.code().is_none()
            && !error.is_timeout()
            && let Ok(Some(mismatch)) = timeout(TLS_PROBE, mismatch::server_wants_tls(host, *port)).await
        {
            return Err(mismatch);
        }
        Err(classify(error))
    }

    async fn connection(&self) -> Result<MultiplexedConnection, Error> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let late = |_| Error::new(ErrorKind::Outage, "connecting timed out");
        Ok(slot.insert(timeout(self.config.connect_timeout, self.connect()).await.map_err(late)??).clone())
    }

    async fn connect(&self) -> Result<MultiplexedConnection, Error> {
        let unreachable = |error| classify(RedisError::from(error));
        match &self.config.address {
            Address::Unix(path) => self.log_in(UnixStream::connect(path).await.map_err(unreachable)?).await,
            Address::Tcp { host, port, tls } => {
                let tcp = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
                tcp.set_nodelay(true).map_err(unreachable)?;
                match tls {
                    Some(tls) if self.has_answered.load(Ordering::Relaxed) => {
                        self.log_in(tls::handshake(tls, host, tcp).await?).await
                    }
                    Some(tls) => self.log_in(tls::connect(tls, host, *port, tcp).await?).await,
                    None => self.log_in(tcp).await,
                }
            }
        }
    }

    async fn log_in<S>(&self, stream: S) -> Result<MultiplexedConnection, Error>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let options = AsyncConnectionConfig::new().set_response_timeout(Some(self.config.reply_timeout));
        let (mut connection, driver) =
            MultiplexedConnection::new_with_config(&info, stream, options).await.map_err(classify)?;
        tokio::spawn(driver);
        // Sent by us, as the crate's handshake hides the server's answer, and with it the kind of error.
        self.explained(self.authenticate(&mut connection).await).await?;
        if self.config.db != 0 {
            self.explained(redis::cmd("SELECT").arg(self.config.db).exec_async(&mut connection).await).await?;
        }
        Ok(connection)
    }

    /// As redis-py does: given a name or a password, the other is `default` or empty.
    async fn authenticate(&self, connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
        let RedisConfig { username, password, .. } = &self.config;
        if username.is_none() && password.is_none() {
            return Ok(());
        }
        let (username, password) =
            (username.as_deref().unwrap_or("default"), password.as_ref().map_or("", ExposeSecret::expose_secret));
        match redis::cmd("AUTH").arg(username).arg(password).exec_async(connection).await {
            // Before Redis 6 there are no users.
            Err(error) if error.to_string().contains("wrong number of arguments") => {
                redis::cmd("AUTH").arg(password).exec_async(connection).await
            }
            outcome => outcome,
        }
    }
}

/// That of a pipeline has no code of its own.
fn first_fault(error: RedisError) -> RedisError {
    let first = error.clone().into_server_errors().and_then(|errors| Some(errors.first()?.1.clone()));
    first.map_or(error, RedisError::from)
}

fn classify(error: RedisError) -> Error {
    let text = error.to_string();
    match remedy(error.code().unwrap_or_default(), &text) {
        // Redis quotes the arguments of a command that it does not know, and they may be the password.
        Some(remedy) => Error::setup(text.split(", with args").next().unwrap_or_default(), remedy),
        None => Error::new(ErrorKind::Outage, text).with_remedy("Check `{section}`, and that Redis is up."),
    }
}

/// What the operator must do, if waiting will not help. A full memory or disk, a replica and a restart are outages.
fn remedy(code: &str, text: &str) -> Option<&'static str> {
    const LOGIN: &str = "Check `username` and `password` under `{section}`.";
    match code {
        "NOAUTH" | "WRONGPASS" | "DENIED" => Some(LOGIN),
        "NOPERM" => Some("Give this Redis user the right to the command, on all keys."),
        "MOVED" | "ASK" => Some("Use a Redis server that is not part of a cluster."),
        "ERR" if text.contains("AUTH") || text.contains("invalid password") => Some(LOGIN),
        "ERR" if text.contains("DB index") || text.contains("SELECT") => Some("Check `{section}.db`."),
        "ERR" if text.contains("unknown command") => Some("Use a Redis server that has this command."),
        "ERR" if text.contains("bulk length") => Some("Raise the server's `proto-max-bulk-len`."),
        _ if HandshakeFailure::in_error(text) == Some(HandshakeFailure::ClientRejected) => {
            Some(tls::CLIENT_CERTIFICATE)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_waiting_cannot_mend_has_a_remedy() {
        for (code, text, is_setup) in [
            ("WRONGPASS", "invalid username-password pair", true),
            ("ERR", "DB index is out of range", true),
            ("ERR", "max number of clients reached", false),
            ("OOM", "command not allowed when used memory > 'maxmemory'", false),
            ("READONLY", "You can't write against a read only replica", false),
            ("LOADING", "Redis is loading the dataset in memory", false),
            ("MASTERDOWN", "Link with MASTER is down", false),
            ("NOREPLICAS", "Not enough good replicas to write", false),
            ("", "Connection refused", false),
        ] {
            assert_eq!(remedy(code, text).is_some(), is_setup, "{text}");
        }
    }
}
