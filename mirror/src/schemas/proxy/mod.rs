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
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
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
use super::registry::WITH_DELETED;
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
        let route = routes::route(&self.link, &head.method, head.uri.path(), head.uri.query().unwrap_or_default())?;
        let subjects = Subjects(&self.link);

        if let Some(id) = &route.id {
            let path = ["schemas", "ids", id.as_str(), "versions"];
            let uses = send(self.request(Method::GET, &path, &head.headers)?.query(WITH_DELETED)).await?;
            if uses.status == StatusCode::NOT_FOUND {
                return Err(ProxyError::NoSchema);
            }
            if !uses.status.is_success() {
                return self.pass_back(&route, uses);
            }
            if bodies::list(subjects, &uses.body, &Page::default())?.is_empty() {
                return Err(ProxyError::NoSchema);
            }
        }
        let mut request = self.request(head.method.clone(), &route.path, &head.headers)?.query(&route.query);
        if matches!(head.method, Method::POST | Method::PUT) {
            request = request.header(CONTENT_TYPE, CONFLUENT_JSON).body(bodies::request(subjects, &body)?);
        }
        let answer = send(request).await?;
        self.pass_back(&route, answer)
    }

    fn request(
        &self,
        method: Method,
        path: &[impl AsRef<str>],
        given: &HeaderMap,
    ) -> Result<RequestBuilder, ProxyError> {
        let mut request = self.source.request(method, path).map_err(|_| ProxyError::NoRoute)?.timeout(SOURCE_TIMEOUT);
        for name in CREDENTIALS {
            if let Some(value) = given.get(name) {
                request = request.header(name, value.clone());
            }
        }
        Ok(request)
    }

    fn pass_back(&self, route: &Route, Answer { status, headers, body }: Answer) -> Result<Response, ProxyError> {
        let subjects = Subjects(&self.link);
        let mut response = match route.shape {
            _ if status.is_redirection() => {
                return Err(ProxyError::Source(anyhow!(
                    "the registry answered {status}; give its final URL as `registry`"
                )));
            }
            _ if !status.is_success() => in_json(status, &bodies::error(route, status, &body)),
            _ if body.is_empty() => status.into_response(),
            Shape::Document => in_json(status, &bodies::document(subjects, &body)?),
            Shape::List => in_json(status, &Value::from(bodies::list(subjects, &body, &route.page)?)),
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
