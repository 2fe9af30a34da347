//! Requests to one API of a registry, and what its refusals mean.

use std::time::Duration;

use anyhow::{Context, bail};
use replay_common::retry::retry;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::archive::LARGEST;
use super::http::{self, Answer, CONFLUENT_JSON, Endpoint};
use crate::Registry;

pub(super) const REQUESTS_AT_ONCE: usize = 4;
/// The seconds to wait each time that a registry says it is busy.
const WAITS: [u64; 5] = [1, 2, 4, 8, 16];
pub(super) const WITH_DELETED: &[(&str, &str)] = &[("deleted", "true")];

#[derive(Clone)]
pub(crate) struct Client {
    endpoint: Endpoint,
    login: Login,
}

#[derive(Clone)]
enum Login {
    /// The user and the password of the registry's URL.
    Own(Option<(String, SecretString)>),
    /// The headers of a caller of the proxy, who also does the retrying.
    Callers(HeaderMap),
}

impl Client {
    pub(super) fn new(registry: &Registry) -> anyhow::Result<Self> {
        Ok(Self { endpoint: Endpoint::new(registry.url.clone())?, login: Login::Own(registry.credentials.clone()) })
    }

    pub(super) fn for_caller(endpoint: Endpoint, credentials: HeaderMap) -> Self {
        Self { endpoint, login: Login::Callers(credentials) }
    }

    /// The API at another path of the same server.
    pub(super) fn at(&self, path: &str) -> Self {
        let mut other = self.clone();
        other.endpoint.url.set_path(path);
        other
    }

    pub(super) fn url(&self) -> &Url {
        &self.endpoint.url
    }

    /// Whether it answers as a registry, and takes our credentials.
    pub(super) async fn check(&self) -> anyhow::Result<()> {
        self.get::<Vec<String>>(&["subjects"], &[]).await.map(drop)
    }

    /// The compatibility level at `config` or `config/SUBJECT`.
    pub(super) async fn level(&self, path: &[&str]) -> anyhow::Result<Option<String>> {
        self.text_field(path, "compatibilityLevel").await
    }

    pub(super) async fn text_field(&self, path: &[&str], key: &str) -> anyhow::Result<Option<String>> {
        let answer: Option<Value> = self.find(Method::GET, path, &[], None).await?;
        Ok(answer.and_then(|answer| answer.get(key)?.as_str().map(str::to_owned)))
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<T> {
        self.call(Method::GET, path, query, None).await
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<T> {
        let (what, answer) = self.ask(method, path, query, body).await?;
        parse(answer).context(what)
    }

    /// As `call`, but 404 is `None`.
    pub(super) async fn find<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<Option<T>> {
        let (what, answer) = self.ask(method, path, query, body).await?;
        (answer.status != StatusCode::NOT_FOUND).then(|| parse(answer).context(what)).transpose()
    }

    /// For a route that may be missing or barred, which gives null.
    pub(super) async fn probe(&self, path: &[&str]) -> anyhow::Result<Value> {
        let (what, answer) = self.ask(Method::GET, path, &[], None).await?;
        if answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS {
            return parse(answer).context(what);
        }
        Ok(parse(answer).unwrap_or_default())
    }

    pub(super) async fn download(&self, path: &[&str]) -> anyhow::Result<Vec<u8>> {
        let (what, answer) = self.ask(Method::GET, path, &[], None).await?;
        accepted(answer).context(what)
    }

    pub(super) async fn upload(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        content_type: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<()> {
        let what = self.describe(&method, path);
        let request = self.request(method, path)?.query(query).header(CONTENT_TYPE, content_type).body(body);
        self.send(request).await.and_then(accepted).map(drop).context(what)
    }

    /// Also returns how to name the request in an error.
    async fn ask(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> anyhow::Result<(String, Answer)> {
        let what = self.describe(&method, path);
        let mut request = self.request(method, path)?.query(query);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, CONFLUENT_JSON).body(body.to_string());
        }
        let answer = self.send(request).await.with_context(|| what.clone())?;
        Ok((what, answer))
    }

    fn describe(&self, method: &Method, path: &[&str]) -> String {
        format!("{method} /{} at {}", path.join("/"), self.url())
    }

    /// With the credentials.
    pub(super) fn request(&self, method: Method, path: &[impl AsRef<str>]) -> anyhow::Result<RequestBuilder> {
        let request = self.endpoint.request(method, path)?;
        Ok(match &self.login {
            Login::Own(None) => request,
            Login::Own(Some((user, password))) => request.basic_auth(user, Some(password.expose_secret())),
            Login::Callers(headers) => request.headers(headers.clone()),
        })
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Answer> {
        let attempt = || async {
            let request = request.try_clone().context("the request cannot be repeated").map_err(Attempt::Failed)?;
            let answer = http::send(request, LARGEST).await.map_err(Attempt::Failed)?;
            let is_busy = matches!(answer.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
            if is_busy { Err(Attempt::Busy(answer)) } else { Ok(answer) }
        };
        let mut waits = WAITS.into_iter().filter(|_| matches!(self.login, Login::Own(_)));
        let policy = |attempt: &Attempt| {
            let (Attempt::Busy(answer), Some(seconds)) = (attempt, waits.next()) else { return None };
            tracing::warn!("the registry answered {}; asking again in {seconds} s", answer.status);
            Some(Duration::from_secs(seconds))
        };
        match retry(policy, attempt).await {
            Ok(answer) | Err(Attempt::Busy(answer)) => Ok(answer),
            Err(Attempt::Failed(error)) => Err(error),
        }
    }
}

/// A request that brought no answer to go on with.
enum Attempt {
    Busy(Answer),
    Failed(anyhow::Error),
}

fn parse<T: DeserializeOwned>(answer: Answer) -> anyhow::Result<T> {
    let body = accepted(answer)?;
    let json = if body.is_empty() { b"null".as_slice() } else { body.as_slice() };
    serde_json::from_slice(json).context("the answer is not a schema registry's; check the cluster's `registry`")
}

fn accepted(Answer { status, body, .. }: Answer) -> anyhow::Result<Vec<u8>> {
    if status.is_success() {
        return Ok(body);
    }
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    // Apicurio 3's own API calls it the title.
    let message = json.get("message").or(json.get("title")).and_then(Value::as_str);
    let message = message.map(|text| format!(" ({text:.500})")).unwrap_or_default();
    let advice = match status.as_u16() {
        300..=399 => "; redirects are not followed, so give the final URL as `registry`",
        401 | 403 => "; put a user with the rights into the `registry` URL, as in https://USER:PASSWORD@HOST",
        // A code such as 40401 comes from a registry, so the URL is right.
        404 if json.get("error_code").and_then(Value::as_u64).is_some_and(|code| code > 40400) => "",
        404 => "; `registry` must be the root of Confluent's API: on Apicurio /apis/ccompat/v7, or v6 before 2.4",
        _ => "",
    };
    bail!("the registry answered {status}{message}{advice}")
}
