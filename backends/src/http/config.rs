//! The keys of `cls: remote`, which the object storage `http` takes too.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use replay_common::settings::{ConfigError, FromSetting, Node, Section, Setting};
use replay_common::tls::ClientCertificate;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::SecretString;
use url::Url;

/// They tune Python's HTTP client, or retries, which are always there.
const INERT_KEYS: &[&str] = &[
    "max_retries",
    "enable_requests_retry",
    "pool_connections",
    "chunk_size",
    "adapter_kwargs",
    "api_exception",
    "reraise_exceptions",
];

#[derive(Debug)]
pub(crate) struct Config {
    /// Without credentials, and ending in `/`.
    pub(super) url: Url,
    pub(super) login: Option<Login>,
    pub(super) timeouts: Timeouts,
    pub(super) idle_connections: usize,
    /// Marked sensitive, so `Debug` hides the values.
    pub(super) headers: HeaderMap,
    pub(super) trust: Trust,
    pub(super) certificate: Option<ClientCertificate>,
    /// Empty for a direct connection; `None` leaves it to the environment.
    pub(super) proxy: Option<SecretString>,
}

impl Config {
    pub(crate) fn from_keys(keys: &mut Section) -> Result<Self, ConfigError> {
        let (url, login_in_url) = keys.required::<Setting>("url")?.parse(
            "a URL such as http://host:5002/, with any `@`, `/`, `?` or `#` of a password percent-encoded",
            split_url,
        )?;
        keys.ignore(INERT_KEYS);
        let mut session = keys.section("session_kwargs")?;
        let config = Self {
            login: session.optional("auth")?.or(login_in_url),
            timeouts: keys.or_default("timeout")?,
            idle_connections: keys.optional("pool_maxsize")?.unwrap_or(100),
            headers: read_headers(session.section("headers")?)?,
            trust: session.or_default("verify")?,
            certificate: session.optional("cert")?.map(read_certificate).transpose()?,
            proxy: read_proxy(session.section("proxies")?, &url)?,
            url,
        };
        session.finish()?;
        Ok(config)
    }

    /// For a caller that limits its own requests, and would otherwise connect again for each one above the pool's size.
    pub(crate) fn keeping_all_connections(self) -> Self {
        Self { idle_connections: usize::MAX, ..self }
    }

    /// For a caller that ends a stalled request itself. The read limit would run while the request is sent.
    pub(crate) fn for_long_uploads(mut self) -> Self {
        self.timeouts.read = None;
        self
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

/// For Basic authentication. The user name is hidden too, as some gateways take a token there.
#[derive(Clone, Debug)]
pub(super) struct Login {
    pub(super) user: SecretString,
    pub(super) password: SecretString,
}

impl FromSetting for Login {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let wrong = setting.error("expected [user, password]");
        let [user, password] = setting.read::<Vec<SecretString>>()?.try_into().map_err(|_| wrong)?;
        Ok(Self { user, password })
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Timeouts {
    pub(super) connect: Option<Duration>,
    pub(super) read: Option<Duration>,
}

impl FromSetting for Timeouts {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        let limit = |setting: &Setting| match setting.node() {
            Node::Null => Ok(None),
            _ => match setting.clone().read()? {
                Duration::ZERO => Err(setting.error("expected a time above 0; leave it out for no limit")),
                limit => Ok(Some(limit)),
            },
        };
        match setting.clone().read::<Vec<Setting>>()?.as_slice() {
            [both] => Ok(Self { connect: limit(both)?, read: limit(both)? }),
            [connect, read] => Ok(Self { connect: limit(connect)?, read: limit(read)? }),
            _ => Err(setting.error("expected seconds, or [connect, read]")),
        }
    }
}

/// Whose certificates are accepted.
#[derive(Debug, Default, PartialEq)]
pub(super) enum Trust {
    #[default]
    System,
    /// A PEM file, or a folder of them.
    Authorities(PathBuf),
    Anyone,
}

impl FromSetting for Trust {
    fn from_setting(setting: Setting) -> Result<Self, ConfigError> {
        match setting.clone().read() {
            Ok(true) => Ok(Self::System),
            Ok(false) => Ok(Self::Anyone),
            Err(_) => setting.read().map(Self::Authorities),
        }
    }
}

fn split_url(text: &str) -> Option<(Url, Option<Login>)> {
    let mut url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    // What follows an unencoded `/`, `?` or `#` of a password would be shown as part of the address.
    if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
        return None;
    }
    let decoded = |part| SecretString::from(percent_decode_str(part).decode_utf8_lossy().into_owned());
    let login = (!url.username().is_empty() || url.password().is_some())
        .then(|| Login { user: decoded(url.username()), password: decoded(url.password().unwrap_or_default()) });
    url.set_username("").and_then(|()| url.set_password(None)).ok()?;
    url.path_segments_mut().ok()?.pop_if_empty().push("");
    Some((url, login))
}

fn read_headers(mut keys: Section) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, value) in keys.take_rest() {
        let name = HeaderName::try_from(name).map_err(|_| value.error("this is no valid name for an HTTP header"))?;
        let mut value = value.parse("one line of text", |text| HeaderValue::try_from(text.trim()).ok())?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn read_certificate(setting: Setting) -> Result<ClientCertificate, ConfigError> {
    match setting.clone().read::<Vec<PathBuf>>()?.as_slice() {
        [both] => Ok(ClientCertificate { chain: both.clone(), key: both.clone() }),
        [chain, key] => Ok(ClientCertificate { chain: chain.clone(), key: key.clone() }),
        _ => Err(setting.error("expected a path, or [certificate, key]")),
    }
}

/// The most specific entry that covers `url`.
fn read_proxy(mut keys: Section, url: &Url) -> Result<Option<SecretString>, ConfigError> {
    let (scheme, host) = (url.scheme(), url.host_str().unwrap_or_default());
    let proxies = keys.take_rest();
    let entry = [&format!("{scheme}://{host}"), scheme, &format!("all://{host}"), "all"]
        .into_iter()
        .find_map(|wanted| proxies.iter().find(|(name, _)| name == wanted));
    match entry {
        None => Ok(None),
        Some((_, proxy)) if *proxy.node() == Node::Null => Ok(Some("".into())),
        Some((_, proxy)) => proxy.clone().read().map(Some),
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn read(yaml: &str) -> Result<Config, ConfigError> {
        Config::from_keys(&mut Setting::new("storage", Node::parse(yaml).unwrap()).read()?)
    }

    #[test]
    fn the_url_keeps_its_prefix_and_loses_its_login() {
        for (given, shown) in [
            ("http://host:5002", "http://host:5002/"),
            ("https://host/rpc/storage", "https://host/rpc/storage/"),
            ("https://me:pass@host/rpc/", "https://host/rpc/"),
        ] {
            assert_eq!(read(&format!("url: {given}")).unwrap().to_string(), shown);
        }
        let login = read("url: http://me:p%40ss@host").unwrap().login.unwrap();
        assert_eq!((login.user.expose_secret(), login.password.expose_secret()), ("me", "p@ss"));
    }

    #[test]
    fn session_keys_are_read_and_their_secrets_hidden() {
        let config = read(
            "{url: 'https://me:hush1@host', timeout: [3, null], session_kwargs: {auth: [me, hush2], verify: no, \
             headers: {X-Token: hush3}, proxies: {all: 'http://other', https: 'http://me:hush4@proxy'}}}",
        )
        .unwrap();
        assert!(!format!("{config} {config:?}").contains("hush"));
        assert_eq!(config.login.unwrap().password.expose_secret(), "hush2");
        assert_eq!(config.proxy.unwrap().expose_secret(), "http://me:hush4@proxy");
        assert_eq!(config.timeouts, Timeouts { connect: Some(Duration::from_secs(3)), read: None });
        assert_eq!(config.trust, Trust::Anyone);
    }

    #[test]
    fn a_bad_value_is_named_and_not_quoted() {
        for (yaml, path) in [
            ("url: hush:5002", "storage.url"),
            ("url: http://me:12/hush@host", "storage.url"),
            ("{url: 'http://host', timeout: 0}", "storage.timeout"),
            ("{url: 'http://host', timeout: [1, 2, 3]}", "storage.timeout"),
            ("{url: 'http://host', session_kwargs: {auth: hush}}", "storage.session_kwargs.auth"),
            ("{url: 'http://host', session_kwargs: {stream: true}}", "storage.session_kwargs.stream"),
        ] {
            let error = read(yaml).unwrap_err();
            assert_eq!(error.path, path);
            assert!(!error.problem.contains("hush"), "{error}");
        }
    }
}
