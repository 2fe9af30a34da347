//! S3's API, with signatures of version 4.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;

use crate::objstorage::cloud::crypto::Crypto;
use crate::objstorage::cloud::protocol::{Protocol, Remedies, Request, Upload, encode};
use crate::objstorage::cloud::xml;

#[derive(Clone)]
pub(super) struct S3 {
    /// Without one, requests are anonymous.
    pub(super) credential: Option<Arc<AwsCredential>>,
    pub(super) region: String,
}

fn target(upload: &Upload) -> String {
    format!("{}?uploadId={}", upload.name, encode(&upload.id))
}

impl Protocol for S3 {
    const REMEDIES: &'static Remedies = &Remedies {
        address: "Check `host`, `port`, `secure`, `region` and any `proxy_url`.",
        container: "Create the bucket, or correct `container_name`.",
        credentials: "Check `key`, `secret` and `token`.",
        rights: "Set `key` and `secret` to a user who has s3:ListBucket and s3:GetObject, and for a destination \
                 s3:PutObject and s3:AbortMultipartUpload.",
    };

    fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        let Some(credential) = &self.credential else { return Ok(()) };
        let authorizer = AwsAuthorizer::new(credential, "s3", &self.region).with_crypto(&Crypto);
        authorizer.with_sign_payload(false).try_authorize(request, None)
    }

    /// The reply to a `HEAD` has no body, and so no error code.
    fn presence(name: &str) -> Request {
        Request::new(Method::GET, name).with_header("range", "bytes=0-0")
    }

    fn put(name: &str, body: Bytes) -> Request {
        Request::new(Method::PUT, name).with_header("content-type", "application/octet-stream").with_body(body)
    }

    fn begin(name: &str) -> Option<Request> {
        Some(
            Request::new(Method::POST, format!("{name}?uploads="))
                .with_header("content-type", "application/octet-stream"),
        )
    }

    fn put_part(upload: &Upload, number: usize, body: Bytes) -> Request {
        Request::new(Method::PUT, format!("{}&partNumber={number}", target(upload))).with_body(body)
    }

    fn complete(upload: &Upload, etags: &[String]) -> Request {
        let parts = etags.iter().zip(1..).map(|(etag, number): (_, usize)| {
            format!("<Part><PartNumber>{number}</PartNumber>{}</Part>", xml::element("ETag", etag))
        });
        let document = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", String::from_iter(parts));
        Request::new(Method::POST, target(upload)).with_header("content-type", "application/xml").with_body(document)
    }

    fn abort(upload: &Upload) -> Option<Request> {
        Some(Request::new(Method::DELETE, target(upload)))
    }
}
