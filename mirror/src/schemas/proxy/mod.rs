//! Serves the source's registry to the target's clients, under the target's names.

mod bodies;
mod errors;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::errors::ProxyError;
use self::routes::{Page, Route, Shape};
use super::Subjects;
use super::http::{self, Answer, CONFLUENT_JSON, Endpoint};
use super::listing;
use super::registry::{Client, WITH_DELETED};
use crate::Link;

const LARGEST_REQUEST: usize = 8 << 20;
const LARGEST_ANSWER: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const SOURCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a stop waits for the requests under way.
const GRACE: Duration = Duration::from_secs(10);
/// The only headers passed on. Confluent Cloud wants the last two beside an OAuth token.
const CREDENTIALS: [&str; 3] = ["authorization", "target-sr-cluster", "confluent-identity-pool-id"];

struct Proxy {
    link: Link,
    source: Endpoint,
}

/// Serves until `stop`. It is given the registry's bare `url`, so it has no credentials to add.
pub(super) async fn serve(listener: TcpListener, link: Link, url: Url, stop: CancellationToken) -> anyhow::Result<()> {
    let proxy = Arc::new(Proxy { link, source: Endpoint::new(url)? });
    let routes = Router::new().fallback(move |request: Request| Arc::clone(&proxy).handle(request));
    let server = axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
    let deadline = async {
        stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        result = server => Ok(result?),
        () = deadline => Ok(()),
    }
}

impl Proxy {
    async fn handle(self: Arc<Self>, request: Request) -> Response {
        let what = format!("{} {}", request.method(), request.uri().path());
        let response = self.forward(request).await.unwrap_or_else(|error| {
            match &error {
                ProxyError::Source(cause) => tracing::warn!("{what}: {cause:#}"),
                ProxyError::HiddenReference(subject) => {
                    tracing::warn!("{what}: refers to `{subject}`; to serve it, add that to the link's `subjects`");
                }
                _ => {}
            }
            let (status, code) = error.codes();
            in_json(status, &json!({"error_code": code, "message": error.to_string()}))
        });
        tracing::debug!("{what}: {}", response.status());
        response
    }

    async fn forward(&self, request: Request) -> Result<Response, ProxyError> {
        let (head, body) = request.into_parts();
        // Read first: a client that is refused while it still sends may see a reset instead of the answer.
        let body = tokio::time::timeout(BODY_TIMEOUT, read(body)).await.map_err(|_| ProxyError::TooSlow)??;
        let mut route = routes::route(&self.link, &head.method, head.uri.path(), head.uri.query().unwrap_or_default())?;
        let source = Client::for_caller(self.source.clone(), credentials(&head.headers));
        if let Some(refusal) = self.guard(&source, &mut route).await? {
            return Ok(refusal);
        }
        let mut request = to(&source, head.method.clone(), &route.path)?.query(&route.query);
        if matches!(head.method, Method::POST | Method::PUT) {
            request = request.header(CONTENT_TYPE, CONFLUENT_JSON).body(bodies::request(Subjects(&self.link), &body)?);
        }
        self.pass_back(&source, &route, send(request).await?).await
    }

    /// Asks the source what the route alone does not tell. If it refuses the question, that is the caller's answer.
    async fn guard(&self, source: &Client, route: &mut Route) -> Result<Option<Response>, ProxyError> {
        let subjects = Subjects(&self.link);
        if let (Some(error), Some((name, _))) = (route.if_unlisted.take(), &route.subject) {
            let first = send(to(source, Method::GET, &["subjects"])?.query(WITH_DELETED)).await?;
            if !first.status.is_success() {
                return self.pass_back(source, route, first).await.map(Some);
            }
            let all = in_time(listing::subjects(source, WITH_DELETED, bodies::parse(&first.body)?)).await?;
            if !all.names.contains(name) {
                return Err(error);
            }
        }
        if let Some(id) = &route.id {
            let path = ["schemas", "ids", id.as_str(), "versions"];
            let first = send(to(source, Method::GET, &path)?.query(WITH_DELETED)).await?;
            if first.status == StatusCode::NOT_FOUND {
                return Err(ProxyError::NoSchema);
            }
            if !first.status.is_success() {
                return self.pass_back(source, route, first).await.map(Some);
            }
            if bodies::list(subjects, bodies::parse(&first.body)?, &Page::default()).is_empty()
                && !in_time(listing::is_used(source, id, |it| subjects.on_target(&it.subject).is_some())).await?
            {
                return Err(ProxyError::NoSchema);
            }
        }
        Ok(None)
    }

    async fn pass_back(&self, source: &Client, route: &Route, answer: Answer) -> Result<Response, ProxyError> {
        let Answer { status, headers, body } = answer;
        let subjects = Subjects(&self.link);
        let mut response = match route.shape {
            _ if status.is_redirection() => {
                return Err(ProxyError::Source(anyhow!(
                    "the registry answered {status}; give its final URL as `registry`"
                )));
            }
            _ if !status.is_success() => {
                let (error, original) = bodies::error(route, status, &body);
                if errors::has_details(status) {
                    tracing::warn!("the source answered {status} to /{}: {original:.2000}", route.path.join("/"));
                }
                in_json(status, &error)
            }
            _ if body.is_empty() => status.into_response(),
            Shape::Document => in_json(status, &bodies::document(subjects, &body)?),
            Shape::List => {
                let items = whole_list(source, route, &body).await?;
                in_json(status, &Value::from(bodies::list(subjects, items, &route.page)))
            }
            Shape::Opaque => {
                let kind = headers.get(CONTENT_TYPE).cloned().unwrap_or(HeaderValue::from_static(CONFLUENT_JSON));
                (status, [(CONTENT_TYPE, kind)], body).into_response()
            }
        };
        for name in [WWW_AUTHENTICATE, RETRY_AFTER] {
            for value in headers.get_all(&name) {
                response.headers_mut().append(name.clone(), value.clone());
            }
        }
        Ok(response)
    }
}

fn credentials(given: &HeaderMap) -> HeaderMap {
    CREDENTIALS.into_iter().filter_map(|name| Some((HeaderName::from_static(name), given.get(name)?.clone()))).collect()
}

fn to(source: &Client, method: Method, path: &[impl AsRef<str>]) -> Result<RequestBuilder, ProxyError> {
    Ok(source.request(method, path).map_err(|_| ProxyError::NoRoute)?.timeout(SOURCE_TIMEOUT))
}

/// The source's answer may be only the start of the list.
async fn whole_list(source: &Client, route: &Route, first: &[u8]) -> Result<Vec<Value>, ProxyError> {
    let path = Vec::from_iter(route.path.iter().map(String::as_str));
    let query = Vec::from_iter(route.query.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    if path != ["subjects"] {
        return in_time(listing::complete(source, &path, &query, bodies::parse(first)?)).await;
    }
    let listing = in_time(listing::subjects(source, &query, bodies::parse(first)?)).await?;
    Ok(listing.names.into_iter().map(Value::from).collect())
}

async fn in_time<T>(requests: impl Future<Output = anyhow::Result<T>>) -> Result<T, ProxyError> {
    let late = |_| Err(anyhow!("the registry took over {} s to give a whole list", SOURCE_TIMEOUT.as_secs()));
    tokio::time::timeout(SOURCE_TIMEOUT, requests).await.unwrap_or_else(late).map_err(ProxyError::Source)
}

async fn read(body: Body) -> Result<Vec<u8>, ProxyError> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| ProxyError::Malformed)?;
        if bytes.len() + chunk.len() > LARGEST_REQUEST {
            return Err(ProxyError::TooLarge);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

async fn send(request: RequestBuilder) -> Result<Answer, ProxyError> {
    http::send(request, LARGEST_ANSWER).await.map_err(ProxyError::Source)
}

fn in_json(status: StatusCode, json: &Value) -> Response {
    (status, [(CONTENT_TYPE, CONFLUENT_JSON)], json.to_string()).into_response()
}
