//! Classifies SQLite's errors.

use replay_common::{Error, ErrorKind};
use rusqlite::ErrorCode;
use rusqlite::ErrorCode::*;

pub(super) fn classify(error: rusqlite::Error) -> Error {
    let (kind, remedy) = kind_and_remedy(error.sqlite_error_code());
    let error = Error::new(kind, error.to_string());
    match remedy {
        Some(remedy) => error.with_remedy(remedy),
        None => error,
    }
}

fn kind_and_remedy(code: Option<ErrorCode>) -> (ErrorKind, Option<&'static str>) {
    let setup = |remedy| (ErrorKind::Setup, Some(remedy));
    match code {
        // A quota or a file size limit comes as an I/O failure.
        Some(DiskFull | SystemIoFailure) => (ErrorKind::Outage, Some("Free some space on the file's disk.")),
        Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed | OutOfMemory | SchemaChanged) => {
            (ErrorKind::Outage, None)
        }
        Some(TooBig | ConstraintViolation) => (ErrorKind::Refused, None),
        Some(CannotOpen | ReadOnly | PermissionDenied) => {
            setup("Check that the folder of `db` exists, and that this user may write to it and to the file.")
        }
        Some(NotADatabase) => setup("Set `db` to a new file, or to one that replay made."),
        Some(DatabaseCorrupt) => setup("Restore the file from a backup, or replay into a new one."),
        // Our statements are fixed, so one that SQLite does not accept has lost its table.
        _ => setup("If the file's tables were changed, undo that, or replay into a new file."),
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::*;

    #[test]
    fn real_failures_get_their_kind() {
        for (statements, expected) in [
            ("PRAGMA max_page_count = 3; INSERT INTO t VALUES (zeroblob(100000))", ErrorKind::Outage),
            ("INSERT INTO t VALUES (zeroblob(2000000000))", ErrorKind::Refused),
            ("INSERT INTO t VALUES (NULL)", ErrorKind::Refused),
            ("PRAGMA query_only = ON; DELETE FROM t WHERE 0", ErrorKind::Setup),
            ("SELECT * FROM dropped", ErrorKind::Setup),
        ] {
            let connection = Connection::open_in_memory().unwrap();
            let error = connection.execute_batch(&format!("CREATE TABLE t (x NOT NULL); {statements}")).unwrap_err();
            assert_eq!(classify(error).kind(), expected, "{statements}");
        }
    }
}
