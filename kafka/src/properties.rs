//! Settings that a config file passes through to librdkafka.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use replay_common::settings::{ConfigError, Node, Section, Setting, nearest};

use crate::oidc::{self, Login};

const BROKERS: &str = "bootstrap.servers";

/// Offered when a name is unknown; librdkafka has no list to ask.
const COMMON_NAMES: &[&str] = &[
    "client.id",
    "compression.type",
    "fetch.max.bytes",
    "fetch.message.max.bytes",
    "fetch.wait.max.ms",
    "group.instance.id",
    "max.poll.interval.ms",
    "message.max.bytes",
    "partition.assignment.strategy",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "session.timeout.ms",
    "socket.timeout.ms",
    "ssl.ca.location",
];

/// librdkafka properties that it is known to accept. `Display` and `Debug` hide the secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// Takes every key that is left in `keys`. Null values count as absent.
    pub fn take_rest(&mut self, keys: &mut Section) -> Result<(), ConfigError> {
        for (name, setting) in keys.take_rest() {
            if *setting.node() == Node::Null {
                continue;
            }
            if let Some(name) = oidc::own_name(&name) {
                self.set(name, setting.read::<String>()?);
            } else {
                let value = spelled_for_librdkafka(&name, &setting)?;
                try_out(&name, &value, keys.known_keys()).map_err(|problem| setting.error(problem))?;
                self.set(&name, value);
            }
        }
        Ok(())
    }

    /// Checks the properties that must fit together, once all are taken. Errors name them as keys of `keys`.
    pub fn check_login(&self, keys: &Section) -> Result<(), ConfigError> {
        Login::read(|name| self.get(name)).map(drop).map_err(|(name, problem)| keys.error(name, problem))
    }

    /// Takes the required key `brokers`, a list or one text.
    pub fn read_brokers(keys: &mut Section) -> Result<String, ConfigError> {
        let brokers = keys.required::<Vec<String>>("brokers")?.join(",");
        if brokers.trim_matches([',', ' ']).is_empty() {
            return Err(keys.error("brokers", "name at least one broker"));
        }
        Ok(brokers)
    }

    /// Replaces what was passed through before, under either name.
    pub fn set_brokers(&mut self, brokers: &str) {
        self.remove("metadata.broker.list");
        self.set(BROKERS, brokers);
    }

    pub fn brokers(&self) -> &str {
        self.get(BROKERS).unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.to_owned(), value.to_string());
    }

    /// Sets what the user has not.
    pub fn set_default(&mut self, name: &str, value: impl ToString) {
        self.0.entry(name.to_owned()).or_insert_with(|| value.to_string());
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// Each name and value, secrets hidden.
    pub fn shown(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_hidden =
            |name: &str, value: &str| is_secret(name) || (name.ends_with(".url") && value.contains(['@', '?']));
        self.0.iter().map(move |(name, value)| (name.as_str(), if is_hidden(name, value) { "***" } else { value }))
    }

    /// Leaves out the OIDC login, which only a [`Client`](super::Client) gets.
    pub fn client_config(&self) -> ClientConfig {
        let mut config: ClientConfig =
            self.0.clone().into_iter().filter(|(name, _)| oidc::own_name(name).is_none()).collect();
        // The bundled OpenSSL does not know where the system keeps its certificates.
        if self.get("ssl.ca.location").or(self.get("ssl.ca.pem")).is_none() {
            let from_environment = std::env::var("SSL_CERT_FILE").ok().filter(|path| !path.is_empty());
            config.set("ssl.ca.location", from_environment.as_deref().unwrap_or("probe"));
        }
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<String> = self.shown().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&pairs.join(" "))
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.shown()).finish()
    }
}

fn is_secret(name: &str) -> bool {
    ["password", "secret", "passphrase", "key.pem", "jaas", "oauthbearer.config"].iter().any(|word| name.contains(word))
}

/// librdkafka refuses `yes` and reads `1_000` as 1. A property's default tells which kind of value it takes.
fn spelled_for_librdkafka(name: &str, setting: &Setting) -> Result<String, ConfigError> {
    let default = ClientConfig::new().create_native_config().and_then(|defaults| defaults.get(name));
    let respelled = match default.as_deref().map(|text| text.trim_end_matches('\0')) {
        Ok("true" | "false") => Some(setting.clone().read::<bool>()?.to_string()),
        Ok(text) if text.parse::<i64>().is_ok() => setting.clone().read::<i64>().ok().map(|number| number.to_string()),
        _ => None,
    };
    respelled.map_or_else(|| setting.clone().read(), Ok)
}

fn try_out(name: &str, value: &str, own_keys: &[&'static str]) -> Result<(), String> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            Err(match nearest(name, own_keys.iter().chain(COMMON_NAMES).chain(oidc::NAMES).copied()) {
                Some(meant) => format!("unknown key; did you mean `{meant}`?"),
                None => "unknown key, and no librdkafka property either; remove it".to_owned(),
            })
        }
        Err(KafkaError::ClientConfig(_, why, ..)) if !is_secret(name) => Err(why.trim_end().to_owned()),
        Err(_) => Err("librdkafka does not accept this value".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Properties, ConfigError> {
        let mut keys: Section = Setting::new("client", Node::parse(yaml).unwrap()).read()?;
        keys.ignore(&["group_id"]);
        let mut properties = Properties::default();
        properties.take_rest(&mut keys).map(|()| properties)
    }

    #[test]
    fn values_are_respelled_by_the_kind_of_their_property() {
        let properties = read("{check.crcs: yes, socket.timeout.ms: 10_000, sasl.password: yes, acks: all}").unwrap();
        assert_eq!(properties.get("sasl.password"), Some("yes"));
        assert_eq!(properties.to_string(), "acks=all check.crcs=true sasl.password=*** socket.timeout.ms=10000");
    }

    #[test]
    fn the_oidc_login_is_hidden_and_kept_from_librdkafka() {
        let properties = read(
            "{sasl.oauthbearer.method: oidc, sasl.oauthbearer.client.credentials.client.secret: 1_0, https.ca.location: a,
              sasl.oauthbearer.token.endpoint.url: 'https://127.0.0.1/?key=1_0'}",
        );
        let properties = properties.unwrap();
        assert_eq!(properties.get("sasl.oauthbearer.client.secret"), Some("1_0"));
        assert!(!properties.to_string().contains("1_0"));
        properties.client_config().create_native_config().unwrap();
    }

    #[test]
    fn a_slip_is_named_with_the_key_that_was_meant() {
        for (yaml, expected) in [
            ("sasl.pasword: x", "client.sasl.pasword: unknown key; did you mean `sasl.password`?"),
            ("groupid: x", "client.groupid: unknown key; did you mean `group_id`?"),
        ] {
            assert_eq!(read(yaml).unwrap_err().to_string(), expected);
        }
        assert_eq!(read("session.timeout.ms: -4").unwrap_err().path, "client.session.timeout.ms");
    }
}
