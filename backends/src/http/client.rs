//! Sends requests to one server, and says what a failure to get a reply means.

use std::path::PathBuf;
use std::time::Duration;

use replay_common::tls::{self, HandshakeFailure};
use replay_common::{Error, ErrorKind};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Method, Proxy, RequestBuilder};
use secrecy::ExposeSecret;
use url::Url;

use super::config::{Config, Login, Trust};

const MSGPACK: HeaderValue = HeaderValue::from_static("application/x-msgpack");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// gunicorn closes a connection after 2 s of silence, and a request that meets the close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
pub(crate) const FIX_THE_URL: &str = "Check that `url` is the storage's server, with the right scheme, port and path.";

pub(crate) struct HttpClient {
    http: reqwest::Client,
    url: Url,
    login: Option<Login>,
}

impl HttpClient {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("replay/", env!("CARGO_PKG_VERSION")))
            .default_headers(config.headers.clone())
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
                Error::setup("the proxy in `session_kwargs.proxies` is no URL", "Write it as http://host:port.")
            })?),
        };
        let http = with_tls(builder, config)?.build().map_err(tls_error)?;
        Ok(Self { http, url: config.url.clone(), login: config.login.clone() })
    }

    /// It ends in `/`, and has no secret.
    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    /// `path` follows the URL as it is.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.login {
            Some(Login { user, password }) => request.basic_auth(user.expose_secret(), Some(password.expose_secret())),
            None => request,
        }
    }

    /// Of an RPC server. It still needs its body.
    pub(crate) fn call(&self, route: &str) -> RequestBuilder {
        self.request(Method::POST, route).header(CONTENT_TYPE, MSGPACK).header(ACCEPT, MSGPACK)
    }
}

/// No whole reply came.
pub(crate) fn in_transport(error: reqwest::Error) -> Error {
    let (unsent, misdirected) = (error.is_connect(), error.is_redirect() || error.is_builder());
    let error = error.without_url();
    let text = Error::from_source(ErrorKind::Suspect, &error).to_string();
    let remedy = match HandshakeFailure::in_error(&text) {
        Some(HandshakeFailure::ServerUntrusted) => {
            "Set `session_kwargs.verify` to the PEM file of the authority that signed the server's certificate, \
             and use a host name that the certificate lists."
        }
        Some(HandshakeFailure::ClientRejected) => "Set `session_kwargs.cert` to a certificate that the server accepts.",
        Some(HandshakeFailure::NotTls) => FIX_THE_URL,
        None if misdirected => FIX_THE_URL,
        None if text.contains("proxy authentication required") => "Put the proxy's user and password in its URL.",
        None if unsent => return Error::from_source(ErrorKind::Outage, &error),
        None => return Error::from_source(ErrorKind::Suspect, &error),
    };
    Error::setup(text, remedy)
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
