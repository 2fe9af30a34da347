//! One call over HTTP.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use replay_common::{Error, ErrorKind, tls};
use replay_model::Value;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Proxy, StatusCode};
use secrecy::ExposeSecret;
use url::Url;

use super::config::{Config, Login, Trust};
use super::errors::{self, Failure};

const MSGPACK: HeaderValue = HeaderValue::from_static("application/x-msgpack");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// gunicorn closes a connection after 2 s of silence, and a request that meets the close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const DEEPEST_REPLY: usize = 64;

pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    login: Option<Login>,
}

impl Client {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let mut headers = config.headers.clone();
        headers.insert(CONTENT_TYPE, MSGPACK);
        headers.insert(ACCEPT, MSGPACK);
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("replay/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .connect_timeout(config.timeouts.connect.unwrap_or(CONNECT_TIMEOUT))
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(config.idle_connections);
        if let Some(limit) = config.timeouts.read {
            builder = builder.read_timeout(limit);
        }
        builder = match config.proxy.as_ref().map(ExposeSecret::expose_secret) {
            None => builder,
            Some("") => builder.no_proxy(),
            Some(proxy) => builder.proxy(Proxy::all(proxy).map_err(|_| {
                Error::setup("the proxy in `session_kwargs.proxies` is no URL", "write it as http://host:port")
            })?),
        };
        let http = with_tls(builder, config)?.build().map_err(tls_error)?;
        Ok(Self { http, url: config.url.clone(), login: config.login.clone() })
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) async fn call(&self, route: &str, body: Vec<u8>) -> Result<Value, Failure> {
        self.call_with(route, body, decode).await
    }

    /// For a reply that may be too large for a [`Value`].
    pub(super) async fn call_undecoded(&self, route: &str, body: Vec<u8>) -> Result<Bytes, Failure> {
        self.call_with(route, body, |reply| Some(reply.clone())).await
    }

    async fn call_with<T>(&self, route: &str, body: Vec<u8>, read: fn(&Bytes) -> Option<T>) -> Result<T, Failure> {
        let address = format!("{}{route}", self.url);
        let reply = self.post(&address, body).await.and_then(|(status, reply)| {
            status.is_success().then(|| read(&reply)).flatten().ok_or_else(|| failure(status, &reply))
        });
        reply.map_err(|failure| failure.context(format!("POST {address}")))
    }

    async fn post(&self, address: &str, body: Vec<u8>) -> Result<(StatusCode, Bytes), Failure> {
        let mut request = self.http.post(address).body(body);
        if let Some(Login { user, password }) = &self.login {
            request = request.basic_auth(user.expose_secret(), Some(password.expose_secret()));
        }
        let response = request.send().await.map_err(errors::in_transport)?;
        let status = response.status();
        Ok((status, response.bytes().await.map_err(errors::in_transport)?))
    }
}

fn decode(reply: &Bytes) -> Option<Value> {
    Value::decode(reply, DEEPEST_REPLY).ok()
}

fn failure(status: StatusCode, reply: &Bytes) -> Failure {
    let names_a_mask = || reply.windows(errors::MASKED.len()).any(|part| part == errors::MASKED.as_bytes());
    match decode(reply) {
        // That exception has maps as keys, which no `Value` has.
        None if status == StatusCode::BAD_REQUEST && names_a_mask() => errors::masked().into(),
        exception => errors::in_reply(status, exception),
    }
}

fn with_tls(mut builder: ClientBuilder, config: &Config) -> Result<ClientBuilder, Error> {
    if config.url.scheme() != "https" {
        return Ok(builder);
    }
    if let Some(certificate) = &config.certificate {
        let (chain, key) = certificate.load()?;
        let key = key.private_key_to_pem_pkcs8().map_err(tls_error)?;
        builder = builder.identity(Identity::from_pkcs8_pem(&tls::to_pem(&chain)?, &key).map_err(tls_error)?);
    }
    let authorities = match &config.trust {
        Trust::Anyone => return Ok(builder.tls_danger_accept_invalid_certs(true)),
        Trust::Authorities(path) => Some(path.clone()),
        Trust::System => bundle_in_environment(),
    };
    // Left alone, the client finds the system's authorities.
    let Some(path) = authorities else { return Ok(builder) };
    let bundle = tls::to_pem(&tls::certificates(&path)?)?;
    Ok(builder.tls_certs_only(Certificate::from_pem_bundle(&bundle).map_err(tls_error)?))
}

fn bundle_in_environment() -> Option<PathBuf> {
    let mut paths = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().filter_map(std::env::var_os);
    paths.find(|path| !path.is_empty()).map(PathBuf::from)
}

fn tls_error(error: impl std::error::Error + 'static) -> Error {
    Error::from_source(ErrorKind::Setup, &error)
        .context("cannot set up the HTTP client")
        .with_remedy("Check `cert` and `verify` under `session_kwargs`.")
}
