//! The keys of `cls: cassandra`, and of `replayer.cassandra`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use replay_common::settings::{ConfigError, FromSetting, Node, Section, Setting};
use replay_common::tls::ClientCertificate;
use scylla::statement::Consistency;
use secrecy::SecretString;

/// The levels that serve both reads and writes.
const CONSISTENCY_LEVELS: &[(&str, Consistency)] = &[
    ("ONE", Consistency::One),
    ("TWO", Consistency::Two),
    ("THREE", Consistency::Three),
    ("QUORUM", Consistency::Quorum),
    ("ALL", Consistency::All),
    ("LOCAL_ONE", Consistency::LocalOne),
    ("LOCAL_QUORUM", Consistency::LocalQuorum),
    ("EACH_QUORUM", Consistency::EachQuorum),
];

/// As many as a node works on at once, by default. More would only queue there.
const DEFAULT_MAX_REQUESTS: usize = 128;
/// What one connection can carry.
const MOST_REQUESTS: usize = 32_000;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// Each as `host:port`.
    pub(super) contact_points: Vec<String>,
    /// Only lower-case letters, digits and `_`.
    pub(super) keyspace: String,
    pub(super) consistency: Consistency,
    pub(super) login: Option<Login>,
    pub(super) allow_overwrite: bool,
    pub(crate) extras: Extras,
}

impl Config {
    pub(super) fn from_keys(keys: &mut Section) -> Result<Self, ConfigError> {
        let port = keys.optional("port")?.unwrap_or(9042);
        let hosts: Vec<Setting> = keys.required("hosts")?;
        if hosts.is_empty() {
            return Err(keys.error("hosts", "name at least one node"));
        }
        let contact_point = |host: &Setting| host.parse("one host name or address", |host| with_port(host, port));
        // Entries are always batched, and tables are never created here.
        if let Some(algorithm) = keys.optional::<Setting>("directory_entries_insert_algo")? {
            algorithm.one_of(&[("one-by-one", ()), ("concurrent", ()), ("batch", ())])?;
        }
        keys.ignore(&["table_options"]);
        Ok(Self {
            contact_points: hosts.iter().map(contact_point).collect::<Result<_, _>>()?,
            keyspace: keys.required::<Setting>("keyspace")?.parse("letters, digits and `_`", keyspace_name)?,
            consistency: match keys.optional::<Setting>("consistency_level")? {
                Some(level) => level.one_of(CONSISTENCY_LEVELS)?,
                None => Consistency::One,
            },
            login: keys.optional("auth_provider")?,
            allow_overwrite: keys.or_default("allow_overwrite")?,
            extras: Extras::default(),
        })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "keyspace {} at {}", self.keyspace, self.contact_points.join(", "))
    }
}

fn with_port(host: &str, port: u16) -> Option<String> {
    let host = host.trim();
    if let Ok(address) = host.parse::<IpAddr>() {
        return Some(SocketAddr::new(address, port).to_string());
    }
    if host.parse::<SocketAddr>().is_ok() {
        return Some(host.to_owned());
    }
    let (name, port) = match host.split_once(':') {
        Some((name, own_port)) => (name, own_port.parse().ok()?),
        None => (host, port),
    };
    let is_name = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    is_name.then(|| format!("{name}:{port}"))
}

/// CQL reads an unquoted name in lower case, and that is how the keyspace was made.
fn keyspace_name(text: &str) -> Option<String> {
    let is_name = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    is_name.then(|| text.to_ascii_lowercase())
}

#[derive(Clone, Debug)]
pub(super) struct Login {
    pub(super) username: String,
    pub(super) password: SecretString,
}

impl FromSetting for Login {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let mut keys: Section = setting.read()?;
        keys.required::<Setting>("cls")?.one_of(&[("cassandra.auth.PlainTextAuthProvider", ())])?;
        let login = Self { username: keys.required("username")?, password: keys.required("password")? };
        keys.finish().map(|()| login)
    }
}

/// What `swh storage replay` has no key for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(super) local_datacenter: Option<String>,
    pub(super) tls: Option<Tls>,
    max_requests: Option<NonZeroUsize>,
}

impl Extras {
    pub(crate) fn read(mut keys: Section) -> Result<Self, ConfigError> {
        let extras = Self {
            local_datacenter: keys.optional("local_datacenter")?,
            tls: keys.optional("tls")?.map(Tls::read).transpose()?.flatten(),
            max_requests: keys.optional("max_requests")?,
        };
        keys.finish().map(|()| extras)
    }

    pub(super) fn max_requests(&self) -> usize {
        self.max_requests.map_or(DEFAULT_MAX_REQUESTS, NonZeroUsize::get).min(MOST_REQUESTS)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tls {
    /// Without it, the system's authorities.
    pub(super) ca_file: Option<PathBuf>,
    pub(super) certificate: Option<ClientCertificate>,
    /// Whether a node's certificate must list its IP address.
    pub(super) check_address: bool,
}

impl Tls {
    /// A map, or a boolean for the defaults.
    fn read(setting: Setting) -> Result<Option<Self>, ConfigError> {
        if let Node::Scalar(_) = setting.node() {
            let defaults = Self { ca_file: None, certificate: None, check_address: true };
            return Ok(setting.read::<bool>()?.then_some(defaults));
        }
        let mut keys: Section = setting.read()?;
        let tls = Self {
            ca_file: keys.optional("ca_file")?,
            certificate: match (keys.optional::<PathBuf>("cert_file")?, keys.optional("key_file")?) {
                (Some(chain), key) => Some(ClientCertificate { key: key.unwrap_or_else(|| chain.clone()), chain }),
                (None, Some(_)) => return Err(keys.error("cert_file", "this key is required with `key_file`")),
                (None, None) => None,
            },
            check_address: keys.optional("check_address")?.unwrap_or(true),
        };
        keys.finish().map(|()| Some(tls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn section(yaml: &str) -> Section {
        Setting::new("", Node::parse(yaml).unwrap()).read().unwrap()
    }

    #[test]
    fn all_keys_are_read_and_the_password_is_hidden() {
        let mut keys = section(
            "{hosts: [node, '::1', 'other:1', '[::2]:2'], port: '9142', keyspace: SWH, consistency_level: LOCAL_QUORUM, \
             allow_overwrite: yes, directory_entries_insert_algo: batch, table_options: {content: x}, \
             auth_provider: {cls: cassandra.auth.PlainTextAuthProvider, username: me, password: hush}}",
        );
        let config = Config::from_keys(&mut keys).unwrap();
        keys.finish().unwrap();
        assert_eq!(config.to_string(), "keyspace swh at node:9142, [::1]:9142, other:1, [::2]:2");
        assert_eq!((config.consistency, config.allow_overwrite), (Consistency::LocalQuorum, true));
        assert!(config.login.is_some() && !format!("{config:?}").contains("hush"));
    }

    #[test]
    fn a_bad_value_is_named() {
        for (yaml, path) in [
            ("{hosts: [], keyspace: swh}", "hosts"),
            ("{hosts: ['a, b'], keyspace: swh}", "hosts[0]"),
            ("{hosts: [a], keyspace: 'swh; DROP'}", "keyspace"),
            ("{hosts: [a], keyspace: swh, consistency_level: ANY}", "consistency_level"),
            ("{hosts: [a], keyspace: swh, auth_provider: {cls: my.Provider}}", "auth_provider.cls"),
        ] {
            assert_eq!(Config::from_keys(&mut section(yaml)).unwrap_err().path, path);
        }
        assert_eq!(Extras::read(section("tls: {key_file: k}")).unwrap_err().path, "tls.cert_file");
    }

    #[test]
    fn tls_is_a_boolean_or_a_map() {
        let tls = |yaml| Extras::read(section(yaml)).unwrap().tls;
        assert_eq!((tls("{}"), tls("tls: no")), (None, None));
        assert_eq!(tls("tls: yes"), tls("tls: {}"));
        assert!(tls("tls: yes").unwrap().check_address);
    }
}
