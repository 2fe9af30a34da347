//! What a failed request means.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use replay_common::text::printable;
use replay_common::tls::HandshakeFailure;
use replay_common::{Error, ErrorKind};

use super::protocol::Remedies;
use super::xml;
use crate::objstorage::retry_after::with_retry_after;
use crate::objstorage::web_page::is_web_page;

/// A longer word in a server's message could be a token.
const LONGEST_WORD: usize = 19;
const MOST_WORDS: usize = 40;
const LONGEST_CODE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NoFile,
    /// A conditional write found the file.
    FileExists,
    /// The file is there, and has no first byte.
    FileIsEmpty,
    /// The file is there, and must be restored before it is read.
    FileIsArchived,
    FileRefused,
    WrongDigest,
    NotImplemented,
    NoContainer,
    WrongCredentials,
    WrongClock,
    WrongAddress,
    Denied,
    /// The reply has no error code: it is from another server, or from a gateway that has lost its route.
    NotACloud,
    Unavailable,
    /// The connection broke before a whole reply came.
    Disconnected,
    /// Nothing moved for as long as the `timeout`.
    Silent,
    Unknown,
}

/// A gateway's own 200 must not pass for a file, or for a deletion. The reply to a write is judged by its body.
pub(super) fn is_success(method: &Method, status: StatusCode, headers: &HeaderMap) -> bool {
    let is_from_a_cloud = ["x-amz-request-id", "x-ms-request-id"].into_iter().any(|name| headers.contains_key(name));
    // Other servers with S3's API may give no request id.
    let is_plausible = !is_web_page(headers) && (status != StatusCode::OK || headers.contains_key("etag"));
    status.is_success() && (is_from_a_cloud || is_plausible || matches!(*method, Method::PUT | Method::POST))
}

/// By the error code of S3 or Azure, if there is one.
fn cause(status: StatusCode, code: Option<&str>) -> Cause {
    match (status.as_u16(), code.unwrap_or_default()) {
        (408 | 429 | 502..=504 | 507, _)
        | (_, "SlowDown" | "ServiceUnavailable" | "ServerBusy" | "OperationTimedOut" | "QuotaExceeded")
        | (_, "XMinioAdminBucketQuotaExceeded") => Cause::Unavailable,
        (404, "NoSuchKey" | "BlobNotFound") => Cause::NoFile,
        (416, _) => Cause::FileIsEmpty,
        (_, "InvalidObjectState" | "BlobArchived" | "BlobBeingRehydrated") => Cause::FileIsArchived,
        (413, _)
        | (_, "EntityTooLarge" | "BlobImmutableDueToPolicy" | "BlobImmutableDueToLegalHold" | "LeaseIdMissing")
        | (_, "SnapshotsPresent") => Cause::FileRefused,
        // After the refusals, as `LeaseIdMissing` has the status 412 too.
        (412, _) | (_, "PreconditionFailed" | "BlobAlreadyExists" | "UnauthorizedBlobOverwrite") => Cause::FileExists,
        // The last is Azurite's.
        (400, "BadDigest" | "InvalidDigest" | "Md5Mismatch" | "InvalidOperation") => Cause::WrongDigest,
        (501, _) => Cause::NotImplemented,
        (_, "NoSuchBucket" | "InvalidBucketName" | "ContainerNotFound" | "ContainerBeingDeleted")
        | (_, "ContainerDisabled" | "InvalidResourceName" | "OutOfRangeInput") => Cause::NoContainer,
        (_, "RequestTimeTooSkewed") => Cause::WrongClock,
        // Azure hides a private container from a client without credentials.
        (401, _)
        | (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken" | "InvalidTokenId")
        | (_, "TokenRefreshRequired" | "AuthenticationFailed" | "AuthorizationFailure" | "InvalidAuthenticationInfo")
        | (_, "ResourceNotFound" | "PublicAccessNotPermitted") => Cause::WrongCredentials,
        (300..=399, _)
        | (_, "AuthorizationHeaderMalformed" | "InvalidRegion" | "IllegalLocationConstraintException")
        | (_, "InvalidUri" | "AccountRequiresHttps") => Cause::WrongAddress,
        (403, _) => Cause::Denied,
        (200..=499, "") => Cause::NotACloud,
        _ => Cause::Unknown,
    }
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) cause: Cause,
    pub(super) error: Error,
}

impl Failure {
    fn new(cause: Cause, text: String, remedies: &Remedies) -> Self {
        let error = match cause {
            Cause::NoContainer => Error::setup(text, remedies.container),
            Cause::WrongCredentials => Error::setup(text, remedies.credentials),
            Cause::WrongClock => Error::setup(text, "Set this machine's clock."),
            Cause::WrongAddress | Cause::NotImplemented => Error::setup(text, remedies.address),
            Cause::Denied | Cause::FileExists => Error::setup(text, remedies.rights),
            Cause::Unavailable | Cause::NotACloud => Error::new(ErrorKind::Outage, text),
            Cause::FileIsArchived => Error::new(ErrorKind::Refused, text).blameless(),
            Cause::FileRefused => Error::new(ErrorKind::Refused, text),
            Cause::NoFile
            | Cause::FileIsEmpty
            | Cause::WrongDigest
            | Cause::Disconnected
            | Cause::Silent
            | Cause::Unknown => Error::new(ErrorKind::Suspect, text),
        };
        Self { cause, error }
    }

    pub(super) fn in_reply(status: StatusCode, headers: &HeaderMap, body: &str, remedies: &Remedies) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let is_name =
            |code: &String| code.len() <= LONGEST_CODE && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let code = header("x-ms-error-code").map(str::to_owned).or_else(|| xml::text(body, "Code")).filter(is_name);
        let cause = cause(status, code.as_deref());
        let region = header("x-amz-bucket-region").filter(|_| cause == Cause::WrongAddress);
        let said = [
            Some(format!("the server answered {status}")),
            code,
            xml::text(body, "Message").map(|message| without_tokens(&message)),
            region.map(|region| format!("the bucket is in {}", without_tokens(region))),
        ];
        let failure = Self::new(cause, Vec::from_iter(said.into_iter().flatten()).join(": "), remedies);
        Self { cause, error: with_retry_after(failure.error, headers) }
    }

    /// No whole reply came.
    pub(super) fn in_transport(error: reqwest::Error, remedies: &Remedies) -> Self {
        let is_unsent = error.is_connect();
        // The URL may hold a signature.
        let text = Error::from_source(ErrorKind::Suspect, &error.without_url()).to_string();
        let cause = match HandshakeFailure::in_error(&text) {
            Some(HandshakeFailure::ServerUntrusted) => {
                let remedy = "Set SSL_CERT_FILE to the PEM file of the authority that signed the server's \
                              certificate, and use a host name that the certificate lists.";
                return Self { cause: Cause::WrongAddress, error: Error::setup(text, remedy) };
            }
            Some(_) => Cause::WrongAddress,
            None if text.contains("proxy authentication required") => Cause::WrongAddress,
            None if is_unsent => Cause::Unavailable,
            None => Cause::Disconnected,
        };
        Self::new(cause, text, remedies)
    }

    pub(super) fn silence(limit: Duration) -> Self {
        let text = format!("the server was silent for {limit:?}, which is the `timeout`");
        Self { cause: Cause::Silent, error: Error::new(ErrorKind::Suspect, text) }
    }

    pub(super) fn context(self, context: &str) -> Self {
        Self { error: self.error.context(context), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { cause: Cause::Unknown, error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// The first line of a server's words, less any that could repeat a credential.
fn without_tokens(message: &str) -> String {
    let words = message.lines().next().unwrap_or_default().split_whitespace().take(MOST_WORDS);
    let words = words.map(|word| if word.len() > LONGEST_WORD || word.contains('=') { "…" } else { word });
    printable(&Vec::from_iter(words).join(" ")).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMEDIES: &Remedies =
        &Remedies { address: "address", container: "container", credentials: "credentials", rights: "rights" };

    fn reply(status: u16, headers: &[(&'static str, &str)], body: &str) -> Failure {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Failure::in_reply(status.try_into().unwrap(), &headers, body, REMEDIES)
    }

    #[test]
    fn each_reply_has_its_kind_and_its_remedy() {
        use ErrorKind::{Outage, Refused, Setup, Suspect};
        for (status, code, kind, remedy) in [
            (429, "", Outage, None),
            (503, "", Outage, None),
            (200, "SlowDown", Outage, None),
            (403, "QuotaExceeded", Outage, None),
            (404, "", Outage, None),
            (500, "InternalError", Suspect, None),
            (404, "NoSuchUpload", Suspect, None),
            (409, "ConditionalRequestConflict", Suspect, None),
            (400, "InvalidBlockList", Suspect, None),
            (400, "EntityTooLarge", Refused, None),
            (403, "InvalidObjectState", Refused, None),
            (412, "LeaseIdMissing", Refused, None),
            (404, "NoSuchBucket", Setup, Some("container")),
            (404, "ContainerNotFound", Setup, Some("container")),
            (400, "ExpiredToken", Setup, Some("credentials")),
            (404, "ResourceNotFound", Setup, Some("credentials")),
            (403, "AccessDenied", Setup, Some("rights")),
            (301, "PermanentRedirect", Setup, Some("address")),
        ] {
            let Failure { cause, error } = reply(status, &[], &xml::element("Code", code));
            assert_eq!((error.kind(), error.remedy()), (kind, remedy), "{status} {code}");
            assert_ne!(cause, Cause::NoFile, "{status} {code}");
        }
        assert_eq!(reply(404, &[], "<Code>NoSuchKey</Code>").cause, Cause::NoFile);
        assert_eq!(reply(404, &[("x-ms-error-code", "BlobNotFound")], "").cause, Cause::NoFile);
    }

    #[test]
    fn the_server_may_ask_for_a_pause() {
        assert_eq!(reply(503, &[("retry-after", "7")], "").error.retry_after(), Some(Duration::from_secs(7)));
    }

    #[test]
    fn a_message_loses_what_could_be_a_credential() {
        let body = "<Code>X</Code><Message>Bad /c?sig=hush and hushhushhushhushhush here\nRequestId:1</Message>";
        assert_eq!(reply(400, &[], body).error.to_string(), "the server answered 400 Bad Request: X: Bad … and … here");
    }
}
