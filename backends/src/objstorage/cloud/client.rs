//! One signed request, and its reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode};
use object_store::client::HttpRequestBody;
use replay_common::{Error, ErrorKind};
use replay_storage::objstorage::Chunks;
use reqwest::redirect::Policy;
use reqwest::{Body, Proxy, Response};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::crypto::content_md5;
use super::errors::{Cause, Failure, is_success};
use super::protocol::{Protocol, Remedies, Request};
use super::xml;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Servers close a connection after 5 s of silence or more, and a request that meets the close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const LONGEST_DOCUMENT: usize = 64 << 10;
/// Each slice of a body that the connection takes counts as progress.
const SLICE: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Options {
    /// Of silence, never of a whole transfer.
    pub(super) timeout: Option<Duration>,
    pub(super) most_connections: Option<usize>,
    pub(super) proxy: Option<Proxy>,
}

pub(super) struct Client<P> {
    pooled: reqwest::Client,
    /// Opens a new connection for each request.
    unpooled: reqwest::Client,
    protocol: P,
    /// What comes before a file's name. It holds no secret.
    folder: String,
    timeout: Option<Duration>,
    connections: Arc<Semaphore>,
}

impl<P: Protocol> Client<P> {
    pub(super) fn new(protocol: P, folder: String, options: Options) -> Result<Self, Error> {
        let Options { timeout, most_connections, proxy } = options;
        let (pooled, unpooled) = (http_client(proxy.clone(), usize::MAX)?, http_client(proxy, 0)?);
        let connections = Semaphore::new(most_connections.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS)).into();
        Ok(Self { pooled, unpooled, protocol, folder, timeout, connections })
    }

    /// The server may get the request twice.
    pub(super) async fn send(&self, request: Request) -> Result<Reply, Failure> {
        let name = request.target.split('?').next().unwrap_or_default();
        let context = format!("{} {}{name}", request.method, self.folder);
        let connection = Arc::clone(&self.connections).acquire_owned().await.ok();
        let response = match self.exchange(&self.pooled, &request).await {
            // A pooled connection may be closing: MinIO closes one after each 412, without `Connection: close`.
            Err(Failure { cause: Cause::Disconnected, .. }) => self.exchange(&self.unpooled, &request).await,
            outcome => outcome,
        };
        let response = response.map_err(|failure| failure.context(&context))?;
        let mut reply =
            Reply { response, context, timeout: self.timeout, remedies: P::REMEDIES, _connection: connection };
        if is_success(&request.method, reply.response.status(), reply.response.headers()) {
            return Ok(reply);
        }
        let document = reply.document().await?;
        Err(reply.failure(&document))
    }

    async fn exchange(&self, http: &reqwest::Client, request: &Request) -> Result<Response, Failure> {
        let progress = Arc::new(Notify::new());
        let head = self.signed_head(request)?;
        let request = reqwest::Request::try_from(head.map(|_| in_slices(request.body.clone(), Arc::clone(&progress))));
        let in_transport = |error| Failure::in_transport(error, P::REMEDIES);
        let mut response = std::pin::pin!(http.execute(request.map_err(in_transport)?));
        loop {
            tokio::select! {
                response = &mut response => return response.map_err(in_transport),
                progressed = within(self.timeout, progress.notified()) => progressed?,
            }
        }
    }

    fn signed_head(&self, request: &Request) -> Result<http::Request<HttpRequestBody>, Error> {
        let Request { method, target, headers, body } = request;
        let mut head = http::Request::builder().method(method).uri(format!("{}{target}", self.folder));
        if [Method::PUT, Method::POST].contains(method) {
            head = head.header(CONTENT_LENGTH, body.len());
        }
        if !body.is_empty() && !headers.iter().any(|(name, _)| *name == "content-md5") {
            head = head.header("content-md5", content_md5(body)?);
        }
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, value));
        let mut head = head
            .body(HttpRequestBody::empty())
            .map_err(|error| Error::setup(error.to_string(), P::REMEDIES.address))?;
        let unsigned = |_| Error::setup("the credentials do not fit in a request", P::REMEDIES.credentials);
        self.protocol.sign(&mut head).map_err(unsigned)?;
        Ok(head)
    }
}

/// It speaks only to the hosts in the config.
fn http_client(proxy: Option<Proxy>, most_idle_connections: usize) -> Result<reqwest::Client, Error> {
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .user_agent(concat!("replay/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(most_idle_connections);
    if let Some(proxy) = proxy {
        builder = builder.proxy(proxy);
    }
    builder.build().map_err(|error| Error::from_source(ErrorKind::Setup, &error))
}

fn in_slices(body: Bytes, progress: Arc<Notify>) -> Body {
    if body.len() <= SLICE {
        return body.into();
    }
    Body::wrap_stream(stream::iter((0..body.len()).step_by(SLICE)).map(move |start| {
        progress.notify_one();
        Ok::<_, Error>(body.slice(start..body.len().min(start + SLICE)))
    }))
}

async fn within<T>(limit: Option<Duration>, step: impl Future<Output = T>) -> Result<T, Failure> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, step).await.map_err(|_| Failure::silence(limit)),
        None => Ok(step.await),
    }
}

pub(super) struct Reply {
    response: Response,
    context: String,
    timeout: Option<Duration>,
    remedies: &'static Remedies,
    _connection: Option<OwnedSemaphorePermit>,
}

impl Reply {
    pub(super) fn etag(&self) -> String {
        self.response.headers().get("etag").and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned()
    }

    /// Reads a short body to its end, which lets the connection be used again.
    pub(super) async fn discard(mut self) -> Result<(), Failure> {
        self.document().await.map(drop)
    }

    /// The text of an element that the reply must have.
    pub(super) async fn text_of(mut self, element: &str) -> Result<String, Failure> {
        let document = self.document().await?;
        xml::text(&document, element).ok_or_else(|| self.failure(&document))
    }

    /// Whether a write has succeeded. S3 answers 200 before it joins the parts, and gives the outcome in the body.
    pub(super) async fn confirm(mut self) -> Result<(), Failure> {
        let document = self.document().await?;
        let is_written = self.response.status() == StatusCode::CREATED
            || document.contains("<CompleteMultipartUploadResult")
            || (document.is_empty() && !self.etag().is_empty());
        if is_written { Ok(()) } else { Err(self.failure(&document)) }
    }

    pub(super) fn into_chunks(self) -> Chunks {
        stream::try_unfold(self, async |mut reply| Ok(reply.chunk().await?.map(|chunk| (chunk, reply)))).boxed()
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let chunk = within(self.timeout, self.response.chunk()).await;
        let chunk = chunk.and_then(|chunk| chunk.map_err(|error| Failure::in_transport(error, self.remedies)));
        chunk.map_err(|failure| failure.context(&self.context))
    }

    async fn document(&mut self) -> Result<String, Failure> {
        let mut document = Vec::new();
        while document.len() < LONGEST_DOCUMENT
            && let Some(chunk) = self.chunk().await?
        {
            document.extend_from_slice(&chunk);
        }
        Ok(String::from_utf8_lossy(&document).into_owned())
    }

    fn failure(&self, document: &str) -> Failure {
        Failure::in_reply(self.response.status(), self.response.headers(), document, self.remedies)
            .context(&self.context)
    }
}
