//! What a failed call means.

use replay_common::text::printable;
use replay_common::{Error, ErrorKind};
use replay_model::{Content, Object, Value};
use replay_storage::Reason;
use reqwest::StatusCode;

use super::wire::{self, Fields};
use crate::http::FIX_THE_URL;

const FIX_THE_SERVER: &str = "Read the RPC server's log, and mend its config, its schema or its rights.";
/// What a server on Cassandra raises when one node stalls. Objects on the other nodes go on succeeding.
const REPLICAS_DID_NOT_ANSWER: &[&str] =
    &["ReadTimeout", "WriteTimeout", "OperationTimedOut", "ConnectionShutdown", "ConnectionException"];

pub(super) const MASKED: &str = "MaskedObjectException";

/// A failed call, and the Python exception behind it if the server sent one.
#[derive(Debug)]
pub(super) struct Failure {
    error: Error,
    exception: Option<Box<Value>>,
}

impl Failure {
    pub(super) fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    pub(super) fn class(&self) -> Option<&str> {
        self.exception.as_ref()?.field("type").text()
    }

    pub(super) fn context(self, context: String) -> Self {
        Self { error: self.error.context(context), ..self }
    }

    /// Why `object` is refused, if the exception names it.
    pub(super) fn blames(&self, object: &Object) -> Option<(Reason, String)> {
        match (self.class()?, self.exception.as_ref()?.field("args").items()) {
            ("HashCollision", [algorithm, hash, contents]) => {
                let content = object.as_content()?;
                contents.items().iter().find(|listed| has_hashes(content, listed))?;
                let shared = printable(&format!("{} {}", algorithm.text()?, hash.text()?));
                Some((Reason::HashCollision, format!("the RPC server cannot hold two contents with the {shared}")))
            }
            ("BlockedOriginException", [blocked]) => {
                let url = object.origin_url()?;
                (*blocked.field(url) != Value::Nil)
                    .then(|| (Reason::BlockedOrigin, format!("the RPC server blocks the origin {}", printable(url))))
            }
            _ => None,
        }
    }

    /// The failure of a call that carried no object, and so cannot be the fault of one.
    pub(super) fn without_objects(self) -> Error {
        match self.kind() {
            ErrorKind::Refused => {
                Error::setup(self.error.to_string(), format!("{FIX_THE_SERVER} If it has a `buffer` step, remove it."))
            }
            _ => self.error,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, exception: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

fn has_hashes(content: &Content, listed: &Value) -> bool {
    wire::hashes(content).into_iter().all(|(name, hash)| listed.field(name).text() == Some(&hex::encode(hash)))
}

/// The server fails a whole reply for one masked object in it.
pub(super) fn masked() -> Error {
    Error::setup(
        "the RPC server masks an object, and so does not return it",
        "Set `url` to a server without a `masking` step, such as the one behind this one.",
    )
}

/// The reply is an error, or is not msgpack. A gateway's page is never quoted, as it may echo our headers.
pub(super) fn in_reply(status: StatusCode, body: Option<Value>) -> Failure {
    let exception = body.filter(|body| body.field("type").text().is_some());
    let part = |name| exception.as_ref().and_then(|exception| exception.field(name).text()).unwrap_or_default();
    let (class, message) = (part("type"), part("message"));
    let (kind, remedy) = classify(status.as_u16(), class, message);
    let mut error = match class {
        "" if status.is_success() => Error::new(kind, format!("HTTP {status}, but the reply is not msgpack")),
        "" => Error::new(kind, format!("HTTP {status}")),
        _ => Error::new(kind, printable(&format!("{class}: {message}"))).context(format!("HTTP {status}")),
    };
    if let Some(remedy) = remedy {
        error = error.with_remedy(remedy);
    }
    if REPLICAS_DID_NOT_ANSWER.contains(&class) {
        error = error.blameless();
    }
    Failure { error, exception: exception.map(Box::new) }
}

/// The exception's class counts before the status, which the server picks loosely. `class` is empty without one.
fn classify(status: u16, class: &str, message: &str) -> (ErrorKind, Option<&'static str>) {
    let setup = |remedy| (ErrorKind::Setup, Some(remedy));
    let kind = match class {
        // We have just added the origin, so a replica must be lagging.
        "StorageArgumentException" if message.contains("Unknown origin") => ErrorKind::Suspect,
        "UnknownMetadataAuthority" | "UnknownMetadataFetcher" => ErrorKind::Suspect,
        // Each usually passes, yet one object can cause it every time.
        "UniqueViolation" | "QueryTimeout" | "QueryCanceled" | "KafkaDeliveryError" => ErrorKind::Suspect,
        "NoHostAvailable" | "Unavailable" | "ReadOnlySqlTransaction" => ErrorKind::Outage,
        // The class of a name too long for its index also covers a database that has run out of ids or room.
        "ProgramLimitExceeded" if message.contains("not accepting commands") || message.contains("cannot extend") => {
            ErrorKind::Outage
        }
        "ProgramLimitExceeded" if message.contains("index row") => ErrorKind::Refused,
        "ProgramLimitExceeded" => ErrorKind::Suspect,
        "NonRetryableException" if message.contains("object_references") => {
            return setup("Run `swh storage create-object-reference-partitions START END` with the server's config.");
        }
        // A step in the server's pipeline does not take the call itself, whatever objects it holds.
        "TypeError" if message.contains("unexpected keyword argument") && !message.contains("__init__") => {
            return setup("Remove the step that the error names from the RPC server's config.");
        }
        "InvalidRequest" if crate::cql_errors::is_about_a_value(message) => ErrorKind::Refused,
        "InvalidRequest"
        | "UndefinedTable"
        | "UndefinedColumn"
        | "UndefinedFunction"
        | "InsufficientPrivilege"
        | "Unauthorized"
        | "AuthenticationFailed" => return setup(FIX_THE_SERVER),
        "StorageArgumentException"
        | "BlockedOriginException"
        | MASKED
        | "HashCollision"
        | "TypeError"
        | "ValueError"
        | "AttributeError"
        | "AttributeTypeError"
        | "IndexError"
        | "OverflowError"
        | "UnicodeDecodeError"
        | "UnicodeEncodeError"
        | "DataError"
        | "NumericValueOutOfRange"
        | "CheckViolation"
        | "NotNullViolation"
        | "CharacterNotInRepertoire"
        | "DatetimeFieldOverflow" => ErrorKind::Refused,
        _ => match status {
            401 | 403 | 407 => {
                return setup("Check the user and password in `url` or `session_kwargs.auth`, and any `headers`.");
            }
            413 => ErrorKind::Refused,
            429 | 503 => ErrorKind::Outage,
            408 | 500.. => ErrorKind::Suspect,
            400 if !class.is_empty() => return setup(FIX_THE_SERVER),
            _ => return setup(FIX_THE_URL),
        },
    };
    (kind, None)
}

#[cfg(test)]
mod tests {
    use super::ErrorKind::*;
    use super::*;

    #[test]
    fn a_timeout_of_cassandras_is_not_held_against_an_object() {
        for (class, may_blame) in [("WriteTimeout", false), ("OperationTimedOut", false), ("QueryCanceled", true)] {
            let body = Value::Map(vec![(Value::Str("type".into()), Value::Str(class.into()))]);
            let Failure { error, .. } = in_reply(StatusCode::INTERNAL_SERVER_ERROR, Some(body));
            assert_eq!((error.kind(), error.may_blame_an_object()), (Suspect, may_blame), "{class}");
        }
    }

    #[test]
    fn replies_are_classified_by_class_then_status() {
        for (status, class, message, expected) in [
            (400, "StorageArgumentException", "value for domain sha1_git violates check constraint", Refused),
            (400, "StorageArgumentException", "('Unknown origin %s', 'http://a')", Suspect),
            (400, "NonRetryableException", "No 'object_references_*' table open for writing.", Setup),
            (404, "NotFound", "", Setup),
            (500, "NotNullViolation", "", Refused),
            (500, "TypeError", "Revision.__init__() got an unexpected keyword argument 'raw_manifest'", Refused),
            (500, "TypeError", "BufferingProxyStorage.skipped_content_add() got an unexpected keyword argument", Setup),
            (500, "UniqueViolation", "", Suspect),
            (500, "InternalServerError", "", Suspect),
            (500, "WriteTimeout", "", Suspect),
            (500, "NoHostAvailable", "", Outage),
            (500, "ReadOnlySqlTransaction", "", Outage),
            (500, "UndefinedTable", "", Setup),
            (500, "InvalidRequest", "Key may not be empty", Refused),
            (500, "InvalidRequest", "keyspace swh does not exist", Setup),
            (503, "ProgramLimitExceeded", "index row size 3016 exceeds btree version 4 maximum 2704", Refused),
            (503, "ProgramLimitExceeded", "index row requires 20040 bytes, maximum size is 8191", Refused),
            (503, "ProgramLimitExceeded", "database is not accepting commands to avoid wraparound", Outage),
            (503, "ProgramLimitExceeded", "in another language", Suspect),
            (503, "DeadlockDetected", "", Outage),
            (503, "QueryTimeout", "", Suspect),
            (200, "", "", Setup),
            (400, "", "", Setup),
            (401, "", "", Setup),
            (413, "", "", Refused),
            (429, "", "", Outage),
            (502, "", "", Suspect),
            (503, "", "", Outage),
            (504, "", "", Suspect),
        ] {
            let (kind, remedy) = classify(status, class, message);
            assert_eq!((kind, remedy.is_some()), (expected, expected == Setup), "{status} {class}");
        }
    }
}
