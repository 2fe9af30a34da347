//! What the driver's errors mean.

use replay_common::text::printable;
use replay_common::tls::HandshakeFailure;
use replay_common::{Error, ErrorKind};
use scylla::errors::{
    BadQuery, ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind, DbError, ExecutionError,
    MetadataError, NewSessionError, PrepareError, RequestAttemptError,
};

use crate::cql_errors::is_about_a_value;

pub(super) const CREATE_THE_SCHEMA: &str = "Check `keyspace`; to create it, run `swh --config-file FILE storage \
     cassandra init`, where FILE holds this `storage` section with an `auth_provider` (null will do).";
const FIX_THE_LOGIN: &str = "Set `auth_provider` to `{cls: cassandra.auth.PlainTextAuthProvider, username: ..., password: ...}` \
     with the name and password of a role that may log in.";

pub(super) fn is_write_timeout(error: &ExecutionError) -> bool {
    matches!(error, ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::WriteTimeout { .. }, _)))
}

pub(super) fn in_connecting(error: NewSessionError) -> Error {
    match error {
        NewSessionError::MetadataError(MetadataError::ConnectionPoolError(error)) => in_pool(&error),
        // A name that does not resolve may be that of a node that is starting.
        error => Error::from_source(ErrorKind::Outage, &error),
    }
}

pub(super) fn in_preparing(error: PrepareError) -> Error {
    match error {
        PrepareError::ConnectionPoolError(error) => in_pool(&error),
        // The statement holds no object, so it is the schema that does not fit.
        PrepareError::AllAttemptsFailed { first_attempt: RequestAttemptError::DbError(DbError::Invalid, message) } => {
            Error::setup(printable(&message), CREATE_THE_SCHEMA)
        }
        PrepareError::AllAttemptsFailed { first_attempt: RequestAttemptError::DbError(code, message) } => {
            from_server(&code, &message)
        }
        error => Error::from_source(ErrorKind::Outage, &error),
    }
}

pub(super) fn in_request(error: &ExecutionError) -> Error {
    let kind = match error {
        ExecutionError::ConnectionPoolError(error) => return in_pool(error),
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(code, message)) => {
            return from_server(code, message);
        }
        ExecutionError::RequestTimeout(_) => return Error::from_source(ErrorKind::Suspect, error).blameless(),
        ExecutionError::EmptyPlan | ExecutionError::LastAttemptError(RequestAttemptError::UnableToAllocStreamId) => {
            ErrorKind::Outage
        }
        ExecutionError::BadQuery(BadQuery::ValuesTooLongForKey(..) | BadQuery::SerializationError(_))
        | ExecutionError::LastAttemptError(RequestAttemptError::CqlRequestSerialization(_)) => ErrorKind::Refused,
        // Such as a connection lost with the request on it. If the node is gone, the next try finds no connection.
        _ => ErrorKind::Suspect,
    };
    Error::from_source(kind, error)
}

/// A reply has not the columns that we asked for.
pub(super) fn in_reply(error: impl std::error::Error + 'static) -> Error {
    Error::from_source(ErrorKind::Setup, &error)
        .context("the keyspace is not as swh.storage makes it")
        .with_remedy(CREATE_THE_SCHEMA)
}

/// There is no connection. A failed login or handshake comes wrapped in this.
fn in_pool(error: &ConnectionPoolError) -> Error {
    let ConnectionPoolError::Broken { last_connection_error: cause } = error else {
        return Error::from_source(ErrorKind::Outage, error);
    };
    if let ConnectionError::ConnectionSetupRequestError(setup) = cause {
        match setup.get_error() {
            ConnectionSetupRequestErrorKind::MissingAuthentication => {
                return Error::setup("the cluster asks for a password", FIX_THE_LOGIN);
            }
            ConnectionSetupRequestErrorKind::DbError(code @ DbError::AuthenticationError, message) => {
                return from_server(code, message);
            }
            _ => {}
        }
    }
    let error = Error::from_source(ErrorKind::Outage, cause);
    let remedy = match HandshakeFailure::in_error(&error.to_string()) {
        None => return error,
        Some(HandshakeFailure::ServerUntrusted) => {
            "Set `replayer.cassandra.tls.ca_file` to the authority that signed the nodes' certificates; \
             if those do not list the nodes' IP addresses, also set `check_address: false`."
        }
        Some(HandshakeFailure::ClientRejected) => {
            "Set `replayer.cassandra.tls.cert_file` to a certificate that the nodes accept."
        }
        Some(HandshakeFailure::NotTls) => {
            "Check `port` and `replayer.cassandra.tls`: the node does not speak TLS on this port."
        }
    };
    Error::setup(error.to_string(), remedy)
}

fn from_server(code: &DbError, message: &str) -> Error {
    let (kind, remedy) = classify(code, message);
    let mut error = Error::new(kind, printable(message));
    if let Some(remedy) = remedy {
        error = error.with_remedy(remedy);
    }
    // A request is small whatever its object, so a timeout tells only of the replicas that it went to. The batch is
    // halved all the same, as on a busy cluster one of thousands of requests fails in each attempt.
    let is_timeout = matches!(code, DbError::ReadTimeout { .. } | DbError::WriteTimeout { .. });
    if is_timeout { error.blameless() } else { error }
}

fn classify(code: &DbError, message: &str) -> (ErrorKind, Option<&'static str>) {
    let setup = |remedy| (ErrorKind::Setup, Some(remedy));
    let says = |words| message.contains(words);
    let kind = match code {
        // The nodes that hold the roles are down or slow.
        DbError::AuthenticationError | DbError::Unauthorized
            if says("Unable to perform") || says("Cannot achieve") || says("timed out") =>
        {
            ErrorKind::Outage
        }
        DbError::AuthenticationError => return setup(FIX_THE_LOGIN),
        DbError::Unauthorized => return setup("Grant the role SELECT and MODIFY on the keyspace."),
        DbError::Invalid if is_about_a_value(message) => ErrorKind::Refused,
        // The operator's limit is lower than the default. Halves of the call make smaller batches.
        DbError::Invalid if says("Batch too large") => ErrorKind::Refused,
        DbError::Invalid if says("disk usage") => ErrorKind::Outage,
        DbError::Invalid if says("Guardrail") && says("consistency") => return setup("Change `consistency_level`."),
        DbError::Invalid if says("Guardrail") && says("_timestamp") => {
            return setup(
                "Check this machine's clock, and that `minimum_timestamp_fail_threshold` is above the hour by which \
                 anonymised objects are dated back.",
            );
        }
        DbError::Invalid if says("Guardrail") => ErrorKind::Refused,
        DbError::Invalid if says("does not exist") || says("Undefined column") || says("unconfigured table") => {
            return setup(CREATE_THE_SCHEMA);
        }
        // Its counts include the replicas that are joining, so they cannot tell that a level will never be met.
        DbError::Unavailable { .. } => ErrorKind::Outage,

        // The node has restarted, or has dropped the statement again since the driver last prepared it.
        DbError::Unprepared { .. } => ErrorKind::Outage,
        DbError::Overloaded | DbError::IsBootstrapping | DbError::RateLimitReached { .. } => ErrorKind::Outage,
        DbError::SyntaxError | DbError::ConfigError => return setup("Check that the server is Cassandra 4 or later."),
        _ => ErrorKind::Suspect,
    };
    (kind, None)
}

#[cfg(test)]
mod tests {
    use scylla::errors::WriteType;
    use scylla::statement::Consistency;

    use super::ErrorKind::*;
    use super::*;

    #[test]
    fn the_servers_errors_are_classified_by_code_and_text() {
        let unavailable = |consistency, required, alive| DbError::Unavailable { consistency, required, alive };
        let timeout = DbError::WriteTimeout {
            consistency: Consistency::One,
            received: 0,
            required: 1,
            write_type: WriteType::Cas,
        };
        for (code, message, expected) in [
            (DbError::AuthenticationError, "Provided username me and/or password are incorrect", Setup),
            (DbError::AuthenticationError, "Unable to perform authentication: Cannot achieve consistency", Outage),
            (DbError::Unauthorized, "User me has no MODIFY permission on <table swh.content>", Setup),
            (DbError::Unauthorized, "Unable to perform authorization of permissions: Operation timed out", Outage),
            (DbError::Invalid, "Key length of 70000 is longer than maximum of 65535", Refused),
            (DbError::Invalid, "Request is too big: length 20000000 exceeds maximum allowed length", Refused),
            (DbError::Invalid, "Guardrail replica_disk_usage violated: disk usage exceeds failure threshold", Outage),
            (DbError::Invalid, "Guardrail column_value_size violated", Refused),
            (DbError::Invalid, "Guardrail minimum_timestamp violated", Setup),
            (DbError::Invalid, "Guardrail maximum_timestamp violated", Setup),
            (DbError::Invalid, "table directory does not exist", Setup),
            (DbError::Invalid, "something new", Suspect),
            (unavailable(Consistency::Quorum, 3, 2), "", Outage),
            (unavailable(Consistency::LocalQuorum, 2, 1), "", Outage),
            (unavailable(Consistency::LocalQuorum, 3, 2), "", Outage),
            (DbError::Overloaded, "", Outage),
            (DbError::IsBootstrapping, "", Outage),
            (DbError::ServerError, "", Suspect),
            (timeout, "", Suspect),
            (
                DbError::ReadTimeout { consistency: Consistency::One, received: 0, required: 1, data_present: false },
                "",
                Suspect,
            ),
        ] {
            let (kind, remedy) = classify(&code, message);
            assert_eq!((kind, remedy.is_some()), (expected, expected == Setup), "{code:?} {message}");
            let is_timeout = format!("{code:?}").contains("Timeout");
            assert!(!is_timeout || !from_server(&code, message).may_blame_an_object());
        }
    }
}
