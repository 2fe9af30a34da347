//! The requests that a cloud takes. There is no I/O here.

use bytes::Bytes;
use http::Method;
use object_store::client::HttpRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// For a part of a path, or a value in a query.
pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: Method,
    /// The file's name, and any query.
    pub(super) target: String,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Bytes,
}

impl Request {
    pub(super) fn new(method: Method, target: impl Into<String>) -> Self {
        Self { method, target: target.into(), headers: Vec::new(), body: Bytes::new() }
    }

    pub(super) fn with_header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(super) fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }
}

/// An upload in parts, which are numbered from 1.
#[derive(Clone)]
pub(super) struct Upload {
    pub(super) name: String,
    pub(super) id: String,
}

/// What the operator should do, in the words of one class's keys.
pub(super) struct Remedies {
    pub(super) address: &'static str,
    pub(super) container: &'static str,
    pub(super) credentials: &'static str,
    pub(super) rights: &'static str,
}

pub(super) trait Protocol: Send + Sync + 'static {
    const REMEDIES: &'static Remedies;

    /// The body is not given. The signature covers its `Content-MD5`.
    fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()>;

    /// Its failure must tell a missing file from a missing container.
    fn presence(name: &str) -> Request;

    fn put(name: &str, body: Bytes) -> Request;

    /// Its reply has an `UploadId`. `None` if the client chooses the id.
    fn begin(name: &str) -> Option<Request>;

    fn put_part(upload: &Upload, number: usize, body: Bytes) -> Request;

    /// `etags` has that of each part, or an empty text where the server gave none.
    fn complete(upload: &Upload, etags: &[String]) -> Request;

    /// `None` if the server removes abandoned parts by itself.
    fn abort(upload: &Upload) -> Option<Request>;
}
