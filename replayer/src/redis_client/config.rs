//! The arguments of Python's Redis client.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use replay_common::settings::{ConfigError, Section, Setting};
use secrecy::{ExposeSecret, SecretString};

/// Arguments that tune only that client.
const WITHOUT_EFFECT: &[&str] = &[
    "charset",
    "client_name",
    "decode_responses",
    "encoding",
    "encoding_errors",
    "errors",
    "health_check_interval",
    "lib_name",
    "lib_version",
    "max_connections",
    "protocol",
    "retry_on_error",
    "retry_on_timeout",
    "single_connection_client",
    "socket_keepalive",
    "socket_keepalive_options",
];

#[derive(Clone, Debug)]
pub(crate) struct RedisConfig {
    /// Where the config has it.
    pub(super) section: &'static str,
    pub(super) address: Address,
    pub(super) db: u32,
    /// An empty name or password counts as none.
    pub(super) username: Option<String>,
    pub(super) password: Option<SecretString>,
    pub(super) connect_timeout: Duration,
    pub(super) reply_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(super) enum Address {
    Tcp { host: String, port: u16, tls: Option<Tls> },
    Unix(PathBuf),
}

#[derive(Clone, Debug)]
pub(super) struct Tls {
    pub verify: bool,
    pub check_hostname: bool,
    /// Trusted beside the system's: files or folders, and PEM text.
    pub ca_paths: Vec<PathBuf>,
    pub ca_data: Option<String>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl RedisConfig {
    /// Takes all the keys that are left.
    pub(crate) fn read(mut keys: Section, section: &'static str) -> Result<Self, ConfigError> {
        let host = keys.optional("host")?.unwrap_or_else(|| "localhost".to_owned());
        let port = keys.optional("port")?.unwrap_or(6379);
        let tls = Some(Tls::read(&mut keys)?);
        let tls = if keys.or_default("ssl")? { tls } else { None };
        let mut timeout = |key| Ok(keys.optional::<Duration>(key)?.filter(|timeout| !timeout.is_zero()));
        let (connect_timeout, reply_timeout) = (timeout("socket_connect_timeout")?, timeout("socket_timeout")?);
        let config = Self {
            section,
            address: keys.optional("unix_socket_path")?.map_or(Address::Tcp { host, port, tls }, Address::Unix),
            db: keys.or_default("db")?,
            username: keys.optional("username")?.filter(|name: &String| !name.is_empty()),
            password: keys.optional("password")?.filter(|password: &SecretString| !password.expose_secret().is_empty()),
            connect_timeout: connect_timeout.unwrap_or(Duration::from_secs(10)),
            reply_timeout: reply_timeout.unwrap_or(Duration::from_secs(60)),
        };
        keys.ignore(WITHOUT_EFFECT);
        keys.finish().map(|()| config)
    }
}

impl Tls {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let levels = [("required", true), ("optional", true), ("none", false), ("2", true), ("1", true), ("0", false)];
        Ok(Self {
            verify: keys.optional::<Setting>("ssl_cert_reqs")?.map_or(Ok(true), |level| level.one_of(&levels))?,
            check_hostname: keys.optional("ssl_check_hostname")?.unwrap_or(true),
            ca_paths: [keys.optional("ssl_ca_certs")?, keys.optional("ssl_ca_path")?].into_iter().flatten().collect(),
            ca_data: keys.optional("ssl_ca_data")?,
            certificate: keys.optional("ssl_certfile")?,
            key: keys.optional("ssl_keyfile")?,
        })
    }
}

impl fmt::Display for RedisConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Tcp { host, port, tls } => {
                write!(f, "{host}:{port}{}", if tls.is_some() { " (TLS)" } else { "" })?
            }
            Address::Unix(path) => write!(f, "{}", path.display())?,
        }
        write!(f, ", db {}", self.db)
    }
}
