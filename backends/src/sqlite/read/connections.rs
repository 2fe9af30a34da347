//! Opens a file that exists, whether or not this user may write to it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use replay_common::{Error, ErrorKind};
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags};

use crate::sqlite::error::classify;
use crate::sqlite::file::{LOCK_WAIT, needs_schema};

const NAME_A_FILE: &str = "Set `db` to a file that replay has written into, and that this user may read.";

/// One for each call that is under way, as readers do not wait for each other.
pub(super) struct Connections {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Connections {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }

    pub(super) fn run<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        self.try_run(work).map_err(|error| error.context(format!("SQLite file {}", self.path.display())))
    }

    fn try_run<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                // The log lies beside the target of a link. And an absolute path is never read as a URI.
                let path = self.path.canonicalize().map_err(unreadable)?;
                let Some(connection) = open_with_locks(&path)? else { return run_without_locks(&path, work) };
                connection
            }
        };
        let result = work(&mut connection).map_err(classify)?;
        self.idle.lock().push(connection);
        Ok(result)
    }
}

/// The locks are kept in files beside the database. `None` if those are absent, and this user cannot make them or
/// would leave them behind, where they could lock a writer out.
fn open_with_locks(path: &Path) -> Result<Option<Connection>, Error> {
    // SQLite falls back on reading by itself. Asked only to read, it never removes the files that it has made.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags).map_err(unreadable)?;
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    let has_log = Path::new(&log).exists();
    if !has_log && connection.is_readonly(MAIN_DB).map_err(classify)? {
        return Ok(None);
    }
    connection.busy_timeout(LOCK_WAIT).map_err(classify)?;
    // This is the first read of the file.
    if let Err(error) = connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON") {
        let lacks_rights = matches!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen));
        return if lacks_rights && !has_log { Ok(None) } else { Err(classify(error)) };
    }
    connection.set_prepared_statement_cache_capacity(64);
    require_schema(&connection).and(Ok(Some(connection)))
}

/// No writer has the file open, but one may start. So nothing is cached, and what a write may have torn is dropped.
fn run_without_locks<T>(path: &Path, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
    let before = last_write(path)?;
    let uri = format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(uri, flags).map_err(unreadable)?;
    let result = require_schema(&connection).and_then(|()| work(&mut connection).map_err(classify));
    if last_write(path)? == before {
        result
    } else {
        Err(Error::new(ErrorKind::Outage, "it changed while it was read"))
    }
}

fn last_write(path: &Path) -> Result<(SystemTime, u64), Error> {
    path.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len()))).map_err(unreadable)
}

fn require_schema(connection: &Connection) -> Result<(), Error> {
    if needs_schema(connection)? { Err(Error::setup("it is empty", NAME_A_FILE)) } else { Ok(()) }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::setup(error.to_string(), NAME_A_FILE)
}
