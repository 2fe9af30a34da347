//! The API of Azure's Blob Storage.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use object_store::azure::{AzureAuthorizer, AzureCredential};
use object_store::client::HttpRequest;

use crate::objstorage::cloud::crypto::Crypto;
use crate::objstorage::cloud::protocol::{Protocol, Remedies, Request, Upload, encode};
use crate::objstorage::cloud::xml;

#[derive(Clone)]
pub(super) struct Azure {
    /// An empty shared access signature is anonymous.
    pub(super) credential: Arc<AzureCredential>,
    /// Only an account's key needs it.
    pub(super) account: String,
}

/// All blocks of a blob need ids of one length, so these are as long as those that the reference may have left.
fn block_id(upload: &Upload, number: usize) -> String {
    openssl::base64::encode_block(format!("{:0>40}{number:08}", upload.id).as_bytes())
}

impl Protocol for Azure {
    const REMEDIES: &'static Remedies = &Remedies {
        address: "Check the scheme, host, port and account in `container_url` or `connection_string`.",
        container: "Create the container, or correct its name in `container_name` or `container_url`.",
        credentials: "Check the account's name and key, or that the shared access signature is whole, is for this \
                      container and has not expired. Check this machine's clock and the account's firewall too.",
        rights: "Give the shared access signature the permission `r`, and for a destination `w`.",
    };

    fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        AzureAuthorizer::new(&self.credential, &self.account).with_crypto(&Crypto).try_authorize(request)
    }

    fn presence(name: &str) -> Request {
        Request::new(Method::HEAD, name)
    }

    fn put(name: &str, body: Bytes) -> Request {
        Request::new(Method::PUT, name).with_header("x-ms-blob-type", "BlockBlob").with_body(body)
    }

    fn begin(_: &str) -> Option<Request> {
        None
    }

    fn put_part(upload: &Upload, number: usize, body: Bytes) -> Request {
        let target = format!("{}?comp=block&blockid={}", upload.name, encode(&block_id(upload, number)));
        Request::new(Method::PUT, target).with_body(body)
    }

    fn complete(upload: &Upload, etags: &[String]) -> Request {
        let blocks =
            String::from_iter((1..=etags.len()).map(|number| xml::element("Latest", &block_id(upload, number))));
        let document = format!(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>"#);
        Request::new(Method::PUT, format!("{}?comp=blocklist", upload.name)).with_body(document)
    }

    fn abort(_: &Upload) -> Option<Request> {
        None
    }
}
