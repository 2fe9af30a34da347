//! Works out, without I/O of its own, which servers to try and how.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use openssl::ssl::SslVersion;
use secrecy::SecretString;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, SslNegotiation};

use super::conninfo::Conninfo;
use super::environment::{self, Environment};
use super::tls::{Mode, Roots, Tls};

#[cfg(test)]
mod tests;

/// Where distributions put the server's socket; a server built from source uses `/tmp`.
const PACKAGED_SOCKET_FOLDER: &str = "/var/run/postgresql";

pub(super) struct Destination {
    pub(super) servers: Vec<Server>,
    /// All that the servers share but TLS.
    pub(super) common: Config,
    pub(super) tls: Tls,
    /// The roles to look for, in turn, among all servers.
    pub(super) roles: &'static [Role],
}

pub(super) struct Server {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) host: String,
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
    pub(super) password: Option<SecretString>,
}

impl Server {
    pub(super) fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

/// What `target_session_attrs` asks of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Any,
    ReadOnly(bool),
    Standby(bool),
}

pub(super) fn resolve(given: &Conninfo, env: &impl Environment) -> Result<Destination, String> {
    let conninfo = environment::complete(given, env)?;
    refuse_unimplemented(&conninfo)?;
    let user = conninfo.get("user").map(String::from).or_else(|| env.user());
    let user = user.ok_or("`user` is not set, and this process's user has no name")?;
    let dbname = conninfo.get("dbname").unwrap_or(&user);
    let mut common = common(&conninfo)?;
    common.user(&user).dbname(dbname);
    let existing = |keyword, default| {
        let path = conninfo.get(keyword).map(PathBuf::from).or_else(|| env.in_home(default));
        path.filter(|path| env.mode(path).is_some())
    };
    let tls = tls(&conninfo, existing)?;
    if tls.mode >= Mode::VerifyCa && tls.roots == Roots::None {
        return Err("`sslmode` asks to verify the server, but there is no file at `sslrootcert` \
                    (by default ~/.postgresql/root.crt); name the authority's certificate there, or `system`"
            .to_owned());
    }
    Ok(Destination { servers: servers(&conninfo, &user, dbname, env)?, common, tls, roles: roles(&conninfo)? })
}

/// Rejects the values that are wrong whatever the environment and the files.
pub(super) fn check_values(conninfo: &Conninfo) -> Result<(), String> {
    refuse_unimplemented(conninfo)?;
    common(conninfo)?;
    tls(conninfo, |_, _| None)?;
    roles(conninfo)?;
    list::<IpAddr>(conninfo, "hostaddr", "IP addresses")?;
    ports(conninfo).map(drop)
}

fn refuse_unimplemented(conninfo: &Conninfo) -> Result<(), String> {
    let without_effect: [(&str, &[&str]); 5] = [
        ("gssencmode", &["disable", "prefer"]),
        ("sslcertmode", &["allow"]),
        ("require_auth", &[]),
        ("requirepeer", &[]),
        ("sslcrldir", &[]),
    ];
    match without_effect
        .iter()
        .find(|(keyword, values)| conninfo.get(keyword).is_some_and(|set| !values.contains(&set)))
    {
        Some((keyword, _)) => Err(format!("`{keyword}` is not supported with this value; remove it")),
        None => Ok(()),
    }
}

fn servers(conninfo: &Conninfo, user: &str, dbname: &str, env: &impl Environment) -> Result<Vec<Server>, String> {
    let hosts = list::<String>(conninfo, "host", "names")?;
    let addresses = list::<IpAddr>(conninfo, "hostaddr", "IP addresses")?;
    let ports = ports(conninfo)?;
    let count = hosts.len().max(addresses.len()).max(1);
    if [hosts.len(), addresses.len()].iter().any(|len| ![0, count].contains(len))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err("`host`, `hostaddr` and `port` list different numbers of servers".to_owned());
    }
    let socket_folder = env.mode(Path::new(PACKAGED_SOCKET_FOLDER)).map_or("/tmp", |_| PACKAGED_SOCKET_FOLDER);
    let server = |index: usize| {
        let address = addresses.get(index).copied().flatten();
        let host = hosts.get(index).cloned().flatten().or(address.map(|address| address.to_string()));
        let host = host.unwrap_or_else(|| socket_folder.to_owned());
        let port = ports.get(index).or(ports.first()).copied().flatten().unwrap_or(5432);
        let login = [if host == socket_folder { "localhost" } else { &host }, &port.to_string(), dbname, user];
        let password = conninfo.get("password").map(String::from);
        let password = password.or_else(|| environment::saved_password(conninfo, login, env));
        Server { host, address, port, password: password.map(SecretString::from) }
    };
    Ok((0..count).map(server).collect())
}

/// Unlike libpq's, the default timeouts are finite: a peer that vanishes is noticed in about a minute.
fn common(conninfo: &Conninfo) -> Result<Config, String> {
    let mut config = Config::new();
    let name = conninfo.get("application_name").or(conninfo.get("fallback_application_name"));
    config.application_name(name.unwrap_or("replay"));
    if let Some(options) = conninfo.get("options") {
        config.options(options);
    }
    if let Some(seconds) = positive(conninfo, "connect_timeout", 10)? {
        config.connect_timeout(Duration::from_secs(seconds.into()));
    }
    config.keepalives(positive(conninfo, "keepalives", 1)?.is_some());
    if let Some(seconds) = positive(conninfo, "keepalives_idle", 30)? {
        config.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = positive(conninfo, "keepalives_interval", 10)? {
        config.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = positive(conninfo, "keepalives_count", 3)? {
        config.keepalives_retries(count);
    }
    if let Some(milliseconds) = positive(conninfo, "tcp_user_timeout", 60_000)? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    let bindings = [
        ("prefer", ChannelBinding::Prefer),
        ("disable", ChannelBinding::Disable),
        ("require", ChannelBinding::Require),
    ];
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    let orders = [("disable", LoadBalanceHosts::Disable), ("random", LoadBalanceHosts::Random)];
    config
        .channel_binding(choice(conninfo, "channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer))
        .ssl_negotiation(choice(conninfo, "sslnegotiation", &negotiations)?.unwrap_or(SslNegotiation::Postgres))
        .load_balance_hosts(choice(conninfo, "load_balance_hosts", &orders)?.unwrap_or(LoadBalanceHosts::Disable));
    Ok(config)
}

/// `existing` gives the file that a keyword names, else its default under the home folder, if it exists.
fn tls(conninfo: &Conninfo, existing: impl Fn(&'static str, &'static str) -> Option<PathBuf>) -> Result<Tls, String> {
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    let roots = match conninfo.get("sslrootcert") {
        Some("system") => Roots::System,
        _ => existing("sslrootcert", ".postgresql/root.crt").map_or(Roots::None, Roots::File),
    };
    let mode = match (choice(conninfo, "sslmode", &modes)?, &roots) {
        (None | Some(Mode::VerifyFull), Roots::System) => Mode::VerifyFull,
        (Some(_), Roots::System) => return Err("`sslrootcert=system` needs `sslmode=verify-full`".to_owned()),
        (Some(mode), _) => mode,
        (None, _) if conninfo.get("requiressl") == Some("1") => Mode::Require,
        (None, _) => Mode::Prefer,
    };
    let versions = [
        ("TLSv1", SslVersion::TLS1),
        ("TLSv1.1", SslVersion::TLS1_1),
        ("TLSv1.2", SslVersion::TLS1_2),
        ("TLSv1.3", SslVersion::TLS1_3),
    ];
    Ok(Tls {
        mode,
        roots,
        revoked: existing("sslcrl", ".postgresql/root.crl"),
        certificate: existing("sslcert", ".postgresql/postgresql.crt"),
        key: existing("sslkey", ".postgresql/postgresql.key"),
        key_password: conninfo.get("sslpassword").unwrap_or_default().into(),
        names_server: positive(conninfo, "sslsni", 1)?.is_some(),
        oldest: choice(conninfo, "ssl_min_protocol_version", &versions)?.unwrap_or(SslVersion::TLS1_2),
        newest: choice(conninfo, "ssl_max_protocol_version", &versions)?,
    })
}

fn roles(conninfo: &Conninfo) -> Result<&'static [Role], String> {
    let choices: [(&str, &[Role]); 6] = [
        ("any", &[Role::Any]),
        ("read-write", &[Role::ReadOnly(false)]),
        ("read-only", &[Role::ReadOnly(true)]),
        ("primary", &[Role::Standby(false)]),
        ("standby", &[Role::Standby(true)]),
        ("prefer-standby", &[Role::Standby(true), Role::Any]),
    ];
    Ok(choice(conninfo, "target_session_attrs", &choices)?.unwrap_or(&[Role::Any]))
}

fn ports(conninfo: &Conninfo) -> Result<Vec<Option<u16>>, String> {
    list(conninfo, "port", "numbers up to 65535")
}

/// A comma-separated value, in which an empty item asks for the default.
fn list<T: FromStr>(conninfo: &Conninfo, keyword: &str, expected: &str) -> Result<Vec<Option<T>>, String> {
    let items = conninfo.get(keyword).into_iter().flat_map(|value| value.split(',')).map(str::trim);
    let parsed = items.map(|item| (!item.is_empty()).then(|| item.parse()).transpose());
    parsed.collect::<Result<_, _>>().map_err(|_| format!("`{keyword}` takes {expected}"))
}

/// A number that 0 or less turns off.
fn positive(conninfo: &Conninfo, keyword: &str, default: i32) -> Result<Option<u32>, String> {
    let number = conninfo.get(keyword).map_or(Ok(default), |value| value.trim().parse());
    let number = number.map_err(|_| format!("`{keyword}` takes a whole number"))?;
    Ok(u32::try_from(number).ok().filter(|number| *number > 0))
}

fn choice<T: Copy>(conninfo: &Conninfo, keyword: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
    let Some(value) = conninfo.get(keyword) else { return Ok(None) };
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
        Some((_, choice)) => Ok(Some(*choice)),
        None => {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            Err(format!("`{keyword}` takes one of {}", names.join(", ")))
        }
    }
}
