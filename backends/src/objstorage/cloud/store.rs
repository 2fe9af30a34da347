//! An object storage in either cloud.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use replay_common::{Error, ErrorKind};
use replay_storage::Access;
use replay_storage::objstorage::{Chunks, Compression, FileId, Layout, ObjStorage, Payload};
use tokio::runtime::Handle;

use super::client::Client;
use super::crypto::content_md5;
use super::errors::{Cause, Failure};
use super::parts::Parts;
use super::protocol::{Protocol, Request, Upload};

/// The name that a check asks about. No file has it.
const PROBE: &str = "replay-check";
/// Nothing else sends a failed abort again.
const ABORT_TRIES: usize = 3;
const ABORT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Store<P> {
    client: Arc<Client<P>>,
    layout: Layout,
    /// Whether the server has answered that it does not know `If-None-Match`.
    lacks_conditions: AtomicBool,
}

impl<P: Protocol> Store<P> {
    pub(super) fn new(client: Client<P>, layout: Layout) -> Self {
        Self { client: client.into(), layout, lacks_conditions: false.into() }
    }

    async fn has(&self, name: &str) -> Result<bool, Failure> {
        match self.client.send(P::presence(name)).await {
            Ok(reply) => reply.discard().await.and(Ok(true)),
            Err(Failure { cause: Cause::FileIsEmpty | Cause::FileIsArchived, .. }) => Ok(true),
            Err(Failure { cause: Cause::NoFile, .. }) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// A server checks the rights before the digest, so a write with a wrong digest tests them and stores nothing.
    async fn check_writing(&self) -> Result<(), Failure> {
        let probe = P::put(PROBE, PROBE.into()).with_header("content-md5", content_md5(b"")?);
        match self.send_write(probe).await {
            Err(Failure { cause: Cause::WrongDigest, .. }) => Ok(()),
            Err(failure) => Err(failure),
            Ok(()) => {
                if let Err(failure) = self.client.send(Request::new(Method::DELETE, PROBE)).await {
                    tracing::warn!("the server ignores Content-MD5, and keeps the file of a check: {}", failure.error);
                }
                Ok(())
            }
        }
    }

    async fn send_write(&self, request: Request) -> Result<(), Failure> {
        self.client.send(request).await?.confirm().await
    }

    /// Sends the request that makes the file appear. It returns `false` if one was there, and stays.
    async fn publish(&self, name: &str, request: Request, replaces: bool) -> Result<bool, Failure> {
        if !replaces && !self.lacks_conditions.load(Ordering::Relaxed) {
            let Err(failure) = self.send_write(request.clone().with_header("if-none-match", "*")).await else {
                return Ok(true);
            };
            match failure.cause {
                Cause::FileExists => return Ok(false),
                // A server that has the file may hang up before it has taken the body, or say that the file is locked.
                Cause::Disconnected | Cause::Silent | Cause::FileRefused if self.has(name).await? => return Ok(false),
                Cause::NotImplemented => self.lacks_conditions.store(true, Ordering::Relaxed),
                _ => return Err(failure),
            }
        }
        if !replaces && self.has(name).await? {
            return Ok(false);
        }
        self.send_write(request).await.and(Ok(true))
    }

    async fn write_parts(&self, name: String, first: Bytes, parts: Parts, replaces: bool) -> Result<(), Error> {
        let id = match P::begin(&name) {
            Some(request) => self.client.send(request).await?.text_of("UploadId").await?,
            None => fastrand::u128(..).to_string(),
        };
        let upload = Upload { name, id };
        let mut unfinished = Unfinished { client: Arc::clone(&self.client), abort: P::abort(&upload) };
        let is_published = async {
            let etags = self.send_parts(&upload, first, parts).await?;
            self.publish(&upload.name, P::complete(&upload, &etags), replaces).await
        };
        let is_published = is_published.await;
        if let Some(request) = unfinished.abort.take().filter(|_| !matches!(is_published, Ok(true))) {
            abort(Arc::clone(&self.client), request).await;
        }
        is_published.map(drop).map_err(Error::from)
    }

    async fn send_parts(&self, upload: &Upload, first: Bytes, mut parts: Parts) -> Result<Vec<String>, Failure> {
        let (mut etags, mut next) = (Vec::new(), Some(first));
        while let Some(part) = next {
            // A part that is on its way must arrive before the upload is aborted, or the server may keep it.
            let sending =
                async { Ok::<_, Failure>(self.client.send(P::put_part(upload, etags.len() + 1, part)).await?.etag()) };
            let (etag, following) = tokio::try_join!(sending, async { Ok(parts.next().await) })?;
            etags.push(etag);
            next = following?;
        }
        Ok(etags)
    }
}

/// Aborts an upload whose call is dropped, as its parts would be paid for and never seen.
struct Unfinished<P: Protocol> {
    client: Arc<Client<P>>,
    abort: Option<Request>,
}

impl<P: Protocol> Drop for Unfinished<P> {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.abort.take(), Handle::try_current()) {
            runtime.spawn(abort(Arc::clone(&self.client), request));
        }
    }
}

async fn abort<P: Protocol>(client: Arc<Client<P>>, request: Request) {
    for _ in 0..ABORT_TRIES {
        match tokio::time::timeout(ABORT_TIMEOUT, client.send(request.clone())).await {
            Ok(Err(failure)) => tracing::debug!("cannot abort an upload: {}", failure.error),
            _ => return,
        }
    }
}

#[async_trait]
impl<P: Protocol> ObjStorage for Store<P> {
    fn compression(&self) -> Compression {
        self.layout.compression
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        let checked = match self.has(PROBE).await {
            Ok(_) if access == Access::Write => self.check_writing().await,
            found => found.map(drop),
        };
        checked.map_err(|failure| match failure.cause {
            Cause::NotACloud => Error::setup(failure.error.to_string(), P::REMEDIES.address),
            _ => failure.error,
        })
    }

    async fn contains(&self, id: &FileId) -> Result<bool, Error> {
        Ok(self.has(&id.hex(self.layout.primary_hash)?).await?)
    }

    async fn read(&self, id: &FileId) -> Result<Option<Chunks>, Error> {
        match self.client.send(Request::new(Method::GET, id.hex(self.layout.primary_hash)?)).await {
            Ok(reply) => Ok(Some(reply.into_chunks())),
            Err(Failure { cause: Cause::NoFile, .. }) => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }

    async fn write(&self, id: &FileId, payload: Payload, replaces: bool) -> Result<(), Error> {
        let name = id.hex(self.layout.primary_hash)?;
        let whole = match payload {
            Payload::Whole(bytes) => bytes,
            Payload::Stream(length, chunks) => {
                let mut parts = Parts::new(length, chunks)?;
                let first = parts.next().await?.unwrap_or_default();
                if !parts.has_ended() {
                    return self.write_parts(name, first, parts, replaces).await;
                }
                first
            }
        };
        self.publish(&name, P::put(&name, whole), replaces).await.map(drop).map_err(Error::from)
    }

    async fn delete(&self, id: &FileId) -> Result<(), Error> {
        match self.client.send(Request::new(Method::DELETE, id.hex(self.layout.primary_hash)?)).await {
            Ok(_) | Err(Failure { cause: Cause::NoFile, .. }) => Ok(()),
            // A user who may only add files can still copy the others.
            Err(Failure { cause: Cause::Denied, error }) => Err(Error::new(ErrorKind::Refused, error.to_string())),
            Err(failure) => Err(failure.error),
        }
    }
}
