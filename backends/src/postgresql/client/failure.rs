//! Classifies what goes wrong into the kinds that say what to do about it.

use std::io;

use chrono::{Days, Utc};
use openssl::ssl;
use replay_common::{Error, ErrorKind};
use tokio_postgres::error::SqlState;

/// Shows in the server's log, and tells the failure of [`failing_unless`] from any other.
const OUTDATED: &str = "replay will look its ids up again";

/// An SQL expression that fails its transaction, to be [tried afresh](Failure::may_succeed_on_retry), unless `condition` holds.
pub(crate) fn failing_unless(condition: &str) -> String {
    format!("(CASE WHEN {condition} THEN '0' ELSE '{OUTDATED}' END)::int")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Connecting,
    /// Opening a transaction and applying its settings: no object has been sent.
    Beginning,
    Running,
}

#[derive(Clone, Copy, Debug)]
enum Cause<'a> {
    /// An SQLSTATE, and the server's function that raised it. Unlike messages, neither is translated.
    Server(&'a str, &'a str),
    /// The message of a connection pooler. PgBouncer gives its own errors one SQLSTATE, and does not translate them.
    Pooler(&'a str),
    /// The condition of [`failing_unless`] did not hold.
    Outdated,
    Network,
    Tls,
    /// The driver gave up by itself.
    Driver,
}

/// What the operator can do about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Remedy {
    Credentials,
    Certificates,
    Schema,
    Rights,
    Partition,
    Sequence,
    UniqueIndex,
    Settings,
    Pooler,
    PoolerLogin,
    ServerLog,
}

/// SQLSTATEs are those of appendix A of PostgreSQL's manual; their first two characters are their class.
fn classify(phase: Phase, cause: Cause) -> (ErrorKind, Option<Remedy>) {
    use ErrorKind::{Outage, Refused, Setup, Suspect};
    let (code, routine) = match (cause, phase) {
        (Cause::Server(code, routine), _) => (code, routine),
        (Cause::Pooler(message), Phase::Connecting) if rejects_login(message) => {
            return (Setup, Some(Remedy::PoolerLogin));
        }
        (Cause::Pooler(message), _) if message.contains("statement pooling") => return (Setup, Some(Remedy::Pooler)),
        // Like a statement timeout, it may come from the batch's size.
        (Cause::Pooler("query_timeout" | "query timeout"), Phase::Running) => return (Suspect, None),
        (Cause::Pooler(_) | Cause::Outdated, _) => return (Outage, None),
        (Cause::Tls, Phase::Connecting) => return (Setup, Some(Remedy::Certificates)),
        (Cause::Driver, Phase::Connecting) => return (Setup, Some(Remedy::Credentials)),
        (_, Phase::Connecting | Phase::Beginning) => return (Outage, None),
        (_, Phase::Running) => return (Suspect, None),
    };
    match (code.get(..2).unwrap_or_default(), code, routine) {
        ("28", ..) => (Setup, Some(Remedy::Credentials)),
        // Read-only, as a primary is after a failover.
        (_, "25006", _) => (Outage, None),
        (_, "3D000", _) => (Setup, Some(Remedy::Schema)),
        (_, "42501", _) if phase != Phase::Beginning => (Setup, Some(Remedy::Rights)),
        ("22" | "42" | "0A", ..) | (_, "55P02" | "25001", _) if phase != Phase::Running => {
            (Setup, Some(Remedy::Settings))
        }
        _ if phase != Phase::Running => (Outage, None),

        // A statement timeout or a lack of memory may come from the batch's size.
        (_, "57014" | "53200" | "08P01", _) => (Suspect, None),
        ("08" | "40" | "53" | "57" | "58", ..) | (_, "55P03" | "25P03", _) => (Outage, None),
        // A row was deleted after its id was looked up. The next attempt looks again.
        (_, "23503", _) => (Outage, None),
        // `ON CONFLICT` misses a key in an index that is being rebuilt.
        (_, "23505", _) => (Outage, None),
        // Another client of a pooler has left a statement of that name. The next attempt takes another.
        (_, "42P05", _) => (Outage, None),
        (_, "42P10", _) => (Setup, Some(Remedy::UniqueIndex)),
        ("42" | "3F" | "0A", ..) => (Setup, Some(Remedy::Schema)),
        (_, "26000", _) => (Setup, Some(Remedy::Pooler)),
        (_, "XX001" | "XX002", _) => (Setup, Some(Remedy::ServerLog)),
        (_, "2200H", _) => (Setup, Some(Remedy::Sequence)),
        (_, "23514", "ExecFindPartition") => (Setup, Some(Remedy::Partition)),
        ("22" | "23", ..) => (Refused, None),
        // One code covers both a value too large for an index and a server that has run out of room or ids.
        (_, "54000", "_bt_check_third_page" | "index_form_tuple" | "index_form_tuple_context") => (Refused, None),
        (_, "54000", "GetNewTransactionId" | "GetNewMultiXactId" | "mdextend" | "mdzeroextend") => (Outage, None),
        _ => (Suspect, None),
    }
}

fn rejects_login(pooler_message: &str) -> bool {
    let message = pooler_message.to_ascii_lowercase();
    [
        "authentication failed",
        "login rejected",
        "no such database",
        "no such user",
        "ssl required",
        "unsupported startup parameter",
    ]
    .iter()
    .any(|words| message.contains(words))
}

impl Remedy {
    fn text(self, create_schema: &str) -> String {
        let text = match self {
            Self::Schema => create_schema,
            Self::Partition => return create_partitions(),
            Self::Credentials => {
                "Check the user, the password (in `db`, its service, PGPASSWORD or ~/.pgpass) and `sslmode` \
                 against the server's pg_hba.conf."
            }
            Self::Certificates => {
                "Check that `sslrootcert` holds the authority that signed the server's certificate, that `host` is a \
                 name in that certificate, and that the server trusts `sslcert`, if one is given."
            }
            Self::Rights => {
                "Grant the user CONNECT on the database, SELECT and INSERT on its tables, and USAGE on its sequences."
            }
            Self::Sequence => "Check that each table's sequence is above its highest id and below its own limit.",
            Self::UniqueIndex => {
                "A table lacks a valid unique index on its key. Compare the indexes with those of a database that \
                 `swh db init` has just made, and create the missing one."
            }
            Self::Settings => "Correct the setting, in `query_options` or in the `options` of `db`.",
            Self::Pooler => "Run the connection pooler in session or transaction mode.",
            Self::PoolerLogin => {
                "Check the user, the password, `dbname`, `sslmode` and `options` against the connection pooler's config."
            }
            Self::ServerLog => "The database needs its administrator: see the server's log.",
        };
        text.to_owned()
    }
}

fn create_partitions() -> String {
    let today = Utc::now().date_naive();
    let until = today.checked_add_days(Days::new(28)).unwrap_or(today);
    format!(
        "Create the weekly partitions of object_references, now and regularly, with FILE being this config:\n  \
         swh --config-file FILE storage create-object-reference-partitions {today} {until}"
    )
}

/// A failed connection or transaction.
#[derive(Debug)]
pub(crate) struct Failure {
    error: Error,
    /// The unique index in which a key was taken.
    conflict: Option<String>,
    may_succeed_on_retry: bool,
    has_lost_connection: bool,
    is_corruption: bool,
}

impl Failure {
    /// `create_schema` is the remedy for a missing database or table.
    pub(super) fn new(phase: Phase, source: &tokio_postgres::Error, server: &str, create_schema: &str) -> Self {
        let cause = cause_of(source);
        let (kind, remedy) = classify(phase, cause);
        let mut error = match source.as_db_error() {
            _ if matches!(cause, Cause::Outdated) => Error::new(kind, "the database has changed under a transaction"),
            // The detail is left out, as it quotes whole rows.
            Some(said) => {
                let message = said.message().replace(char::is_control, " ");
                Error::new(kind, format!("{message} (SQLSTATE {})", said.code().code()))
            }
            None => Error::from_source(kind, source),
        };
        if let Some(remedy) = remedy {
            error = error.with_remedy(remedy.text(create_schema));
        }
        let conflict = source.as_db_error().filter(|said| *said.code() == SqlState::UNIQUE_VIOLATION);
        Self {
            error: error.context(server),
            conflict: conflict.map(|said| said.constraint().unwrap_or_default().to_owned()),
            has_lost_connection: matches!(cause, Cause::Network | Cause::Tls),
            is_corruption: matches!(cause, Cause::Server("XX001", _)),
            may_succeed_on_retry: matches!(
                cause,
                Cause::Outdated | Cause::Server("23503" | "23505" | "42P05" | "42P10", _)
            ),
        }
    }

    /// The unique index in which a row's key was taken.
    pub(crate) fn conflict(&self) -> Option<&str> {
        self.conflict.as_deref()
    }

    /// Whether it may come from outdated ids, from an index that is being replaced, or from a race.
    pub(crate) fn may_succeed_on_retry(&self) -> bool {
        self.may_succeed_on_retry
    }

    /// For a conflict on a serial id, which no later attempt is sure to avoid.
    pub(crate) fn blaming_sequence(self) -> Error {
        Error::setup(self.error.to_string(), Remedy::Sequence.text(""))
    }

    /// A read sends no object to blame for a lost connection. A standby ends one that holds up its recovery, and between
    /// two statements the reason is lost with it. Corrupt data is the fault of some row, which a smaller read can find.
    pub(crate) fn of_a_read(self) -> Error {
        match self {
            Self { has_lost_connection: true, error, .. } => error.into_outage(),
            Self { is_corruption: true, error, .. } => Error::new(ErrorKind::Refused, error.to_string()),
            Self { error, .. } => error,
        }
    }

    /// Whether the connection is as good as before.
    pub(super) fn leaves_connection_usable(&self) -> bool {
        self.may_succeed_on_retry || self.error.kind() == ErrorKind::Refused
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, conflict: None, may_succeed_on_retry: false, has_lost_connection: false, is_corruption: false }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

fn cause_of(error: &tokio_postgres::Error) -> Cause<'_> {
    if let Some(said) = error.as_db_error() {
        return match (said.code().code(), said.routine()) {
            ("08P01", None) => Cause::Pooler(said.message()),
            ("22P02", _) if said.message().contains(OUTDATED) => Cause::Outdated,
            (code, routine) => Cause::Server(code, routine.unwrap_or_default()),
        };
    }
    let mut next = std::error::Error::source(error);
    let mut cause = if next.is_some() { Cause::Driver } else { Cause::Network };
    while let Some(source) = next {
        if let Some(tls) = source.downcast_ref::<ssl::Error>() {
            return if is_cut_short(tls) { Cause::Network } else { Cause::Tls };
        }
        next = source.source();
        // An `io::Error` skips what it wraps, which may be a TLS alert.
        if let Some(io) = source.downcast_ref::<io::Error>() {
            cause = Cause::Network;
            next = io.get_ref().map(|wrapped| wrapped as _);
        }
    }
    cause
}

fn is_cut_short(error: &ssl::Error) -> bool {
    let is_eof = |error: &openssl::error::Error| error.reason() == Some("unexpected eof while reading");
    error.ssl_error().is_none_or(|stack| stack.errors().iter().all(is_eof))
}

#[cfg(test)]
mod tests {
    use ErrorKind::{Outage, Refused, Setup, Suspect};
    use Phase::{Beginning, Connecting, Running};

    use super::*;

    #[test]
    fn server_errors_are_classified_by_code_and_phase() {
        let cases: &[(Phase, &[&str], ErrorKind)] = &[
            (Connecting, &["28P01", "28000", "3D000", "42501", "42704", "22023"], Setup),
            (Connecting, &["57P03", "53300", "08P01", "55000", "XX000"], Outage),
            (Beginning, &["42704", "22023", "55P02", "42501"], Setup),
            (Beginning, &["57P01", "57014"], Outage),
            (Running, &["40P01", "40001", "55P03", "25006", "53100", "57P01", "57P02", "58030", "23503"], Outage),
            (Running, &["23505", "42P05"], Outage),
            (Running, &["57014", "53200", "08P01", "XX000", "54000", "P0001", ""], Suspect),
            (Running, &["22003", "22021", "22P05", "23502", "23514"], Refused),
            (Running, &["42P01", "42703", "42P10", "42501", "2200H", "26000", "XX002"], Setup),
        ];
        for (phase, codes, expected) in cases {
            for code in *codes {
                let (kind, remedy) = classify(*phase, Cause::Server(code, ""));
                assert_eq!(kind, *expected, "{code} while {phase:?}");
                assert!(kind != Setup || remedy.is_some(), "{code} has no remedy");
            }
        }
    }

    #[test]
    fn objects_are_blamed_only_for_what_they_cause() {
        for (phase, cause, expected) in [
            (Running, Cause::Server("54000", "_bt_check_third_page"), Refused),
            (Running, Cause::Server("54000", "GetNewTransactionId"), Outage),
            (Running, Cause::Server("23514", "ExecFindPartition"), Setup),
            (Connecting, Cause::Pooler("SASL authentication failed"), Setup),
            (Connecting, Cause::Pooler("no such database: swh"), Setup),
            (Connecting, Cause::Pooler("no more connections allowed (max_client_conn)"), Outage),
            (Beginning, Cause::Pooler("query_wait_timeout"), Outage),
            (Running, Cause::Pooler("server conn crashed?"), Outage),
            (Running, Cause::Pooler("database configuration changed"), Outage),
            (Running, Cause::Pooler("query timeout"), Suspect),
            (Connecting, Cause::Pooler("server login has been failing, try again later (server_login_retry)"), Outage),
            (Beginning, Cause::Pooler("transaction blocks not allowed in statement pooling mode"), Setup),
            (Running, Cause::Outdated, Outage),
            (Connecting, Cause::Network, Outage),
            (Connecting, Cause::Tls, Setup),
            (Connecting, Cause::Driver, Setup),
            (Beginning, Cause::Network, Outage),
            (Running, Cause::Network, Suspect),
            (Running, Cause::Tls, Suspect),
        ] {
            assert_eq!(classify(phase, cause).0, expected, "{cause:?} while {phase:?}");
        }
    }
}
