//! `cls: remote`: the RPC server of swh.objstorage. Files travel uncompressed, and are streamed as one msgpack `bin`.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures::{StreamExt, stream};
use replay_common::settings::{ConfigError, Section};
use replay_common::text::printable;
use replay_common::{Error, ErrorKind};
use replay_model::Value;
use replay_storage::Access;
use replay_storage::objstorage::{Chunks, Compression, FileId, ObjStorage, ObjStorageFactory, Payload};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, RequestBuilder, Response, StatusCode};

use super::replies::{body_of, failure_of};
use crate::http::{self, FIX_THE_URL, HttpClient, in_transport};
use crate::remote::wire::{Fields, arguments, map};

/// Of any reply but a file. An exception has its traceback.
const LARGEST_REPLY: usize = 1 << 20;
const LONGEST_BIN_HEAD: usize = 5;
/// No space, a read-only file system, and a quota, as Python words them.
const FULL_DISK: [&str; 3] = ["[Errno 28]", "[Errno 30]", "[Errno 122]"];
const FIX_THE_SERVER: &str = "Read the RPC server's log, and mend its config or the rights to its files.";

pub(crate) struct Config(http::Config);

impl ObjStorageFactory for Config {
    fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        // The server has its own.
        keys.ignore(&["primary_hash"]);
        Ok(Self(http::Config::from_keys(keys)?.keeping_all_connections().for_long_uploads()))
    }

    fn describe(&self) -> String {
        self.0.to_string()
    }

    fn open(&self) -> Result<Arc<dyn ObjStorage>, Error> {
        Ok(Arc::new(Remote(HttpClient::new(&self.0)?)))
    }

    fn server_allows_deleting(&self) -> bool {
        true
    }
}

struct Remote(HttpClient);

fn obj_id(id: &FileId) -> (&'static str, Value) {
    ("obj_id", map(id.hashes().map(|(hash, digest)| (hash.name(), Value::Bin(Bytes::copy_from_slice(digest))))))
}

/// By the class of the server's exception, where that says more than the status.
fn classify(class: &str, route: &str) -> Option<ErrorKind> {
    Some(match class {
        "PermissionError" | "ReadOnlyObjStorageError" if route == "content/delete" => ErrorKind::Refused,
        "PermissionError" | "ReadOnlyObjStorageError" => ErrorKind::Setup,
        // The last is for an id without the server's primary hash.
        "ObjCorruptedError" | "KeyError" => ErrorKind::Refused,
        "NoBackendsLeftError" => ErrorKind::Outage,
        _ => return None,
    })
}

impl Remote {
    /// `None` if the server lacks the file.
    async fn send(
        &self,
        route: &str,
        with_body: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Option<Response>, Error> {
        let attempt = async {
            let response = with_body(self.0.call(route)).send().await.map_err(in_transport)?;
            if response.status().is_success() {
                return Ok(Some(response));
            }
            let (status, by_status) = (response.status(), failure_of(&response));
            let exception = value_of(response).await.unwrap_or(Value::Nil);
            let part = |name| exception.field(name).text().unwrap_or_default();
            let cause = printable(&format!("{}: {}", part("type"), part("message")));
            Err(match (part("type"), classify(part("type"), route)) {
                ("ObjNotFoundError", _) => return Ok(None),
                ("OSError", _) if FULL_DISK.iter().any(|it| cause.contains(it)) => Error::new(ErrorKind::Outage, cause),
                (_, Some(ErrorKind::Setup)) => Error::setup(cause, FIX_THE_SERVER),
                (_, Some(kind)) => Error::new(kind, cause),
                ("" | "NotFound", _) if status == StatusCode::NOT_FOUND => {
                    Error::setup(by_status.to_string(), FIX_THE_URL)
                }
                ("", _) => by_status,
                _ => Error::new(by_status.kind(), cause).context(by_status.to_string()),
            })
        };
        attempt.await.map_err(|error| error.context(format!("POST {}{route}", self.0.url())))
    }

    /// Nil if the server lacks the file.
    async fn ask(&self, route: &str, argument: (&str, Value)) -> Result<Value, Error> {
        match self.send(route, |request| request.body(arguments([argument]))).await? {
            Some(response) => value_of(response).await,
            None => Ok(Value::Nil),
        }
    }
}

async fn value_of(mut response: Response) -> Result<Value, Error> {
    let mut reply = Vec::new();
    while reply.len() < LARGEST_REPLY
        && let Some(chunk) = response.chunk().await.map_err(in_transport)?
    {
        reply.extend_from_slice(&chunk);
    }
    Value::decode(&reply.into(), Value::MAX_DEPTH).map_err(|_| unexpected())
}

/// Such as a gateway's page with the status 200.
fn unexpected() -> Error {
    Error::new(ErrorKind::Suspect, "the reply is not that of an RPC server").with_remedy(FIX_THE_URL)
}

#[async_trait]
impl ObjStorage for Remote {
    fn compression(&self) -> Compression {
        Compression::None
    }

    async fn check(&self, access: Access) -> Result<(), Error> {
        let answer = self.ask("check_config", ("check_write", Value::Bool(access == Access::Write))).await?;
        if answer != Value::Bool(true) {
            let what = if access == Access::Write { "written to" } else { "read" };
            let message = format!("the RPC server at {} says that its object storage cannot be {what}", self.0.url());
            return Err(Error::setup(message, "Mend the server's config, or the rights to its files."));
        }
        // The RPC server of the graph has `check_config` too.
        self.contains(&FileId::nobodys()).await.map(drop)
    }

    async fn contains(&self, id: &FileId) -> Result<bool, Error> {
        if let Value::Bool(is_there) = self.ask("content/contains", obj_id(id)).await? {
            Ok(is_there)
        } else {
            Err(unexpected())
        }
    }

    async fn read(&self, id: &FileId) -> Result<Option<Chunks>, Error> {
        let body = arguments([obj_id(id)]);
        let Some(mut response) = self.send("content/get", |request| request.body(body)).await? else { return Ok(None) };
        let mut start = Vec::new();
        while start.len() < LONGEST_BIN_HEAD
            && let Some(chunk) = response.chunk().await.map_err(in_transport)?
        {
            start.extend_from_slice(&chunk);
        }
        let mut start = Bytes::from(start).reader();
        rmp::decode::read_bin_len(&mut start).map_err(|_| unexpected())?;
        Ok(Some(stream::iter([Ok(start.into_inner())]).chain(body_of(response)).boxed()))
    }

    async fn write(&self, id: &FileId, payload: Payload, replaces: bool) -> Result<(), Error> {
        let length = match &payload {
            Payload::Whole(bytes) => bytes.len() as u64,
            Payload::Stream(length, _) => *length,
        };
        let too_large = |_| Error::new(ErrorKind::Refused, "the RPC server takes no file of 4 GiB or more");
        // The file is the last value of the map, in place of this nil.
        let mut head = arguments([obj_id(id), ("check_presence", Value::Bool(!replaces)), ("content", Value::Nil)]);
        head.pop();
        rmp::encode::write_bin_len(&mut head, length.try_into().map_err(too_large)?).ok();
        let total = head.len() as u64 + length;
        let body = match payload {
            Payload::Whole(bytes) => Body::from([&head[..], &bytes].concat()),
            Payload::Stream(_, chunks) => Body::wrap_stream(stream::iter([Ok(head.into())]).chain(chunks)),
        };
        let response = self.send("content/add", |request| request.header(CONTENT_LENGTH, total).body(body)).await?;
        value_of(response.ok_or_else(unexpected)?).await.map(drop)
    }

    async fn delete(&self, id: &FileId) -> Result<(), Error> {
        self.ask("content/delete", obj_id(id)).await.map(drop)
    }
}
