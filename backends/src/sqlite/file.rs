//! Opens the file, and makes sure that it is ours.

use std::path::{Path, PathBuf};
use std::time::Duration;

use replay_common::Error;
use rusqlite::{Connection, TransactionBehavior};

use super::error::classify;

/// "rply", in the header of each file that we made.
const APPLICATION_ID: i32 = 0x7270_6c79;
const VERSION: i32 = 1;
/// How long to wait for another process's write, before calling it an outage.
pub(super) const LOCK_WAIT: Duration = Duration::from_secs(5);

pub(super) struct File {
    path: PathBuf,
    connection: Option<Connection>,
}

impl File {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, connection: None }
    }

    /// Opens the file at first use, and again after a failure, which may have left a transaction open.
    pub(super) fn run<T>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        let outcome = self.connection.take().map_or_else(|| open(&self.path), Ok).and_then(|mut connection| {
            let result = work(&mut connection).map_err(classify)?;
            self.connection = Some(connection);
            Ok(result)
        });
        outcome.map_err(|error| error.context(format!("SQLite file {}", self.path.display())))
    }
}

fn open(path: &Path) -> Result<Connection, Error> {
    // With its folder in front, a name is never read as a `file:` URI.
    let mut connection = Connection::open(Path::new(".").join(path)).map_err(classify)?;
    connection.busy_timeout(LOCK_WAIT).map_err(classify)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Asked before anything is written, so that another program's file is left as it is.
    let is_new = needs_schema(&connection)?;
    let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                    PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16384; PRAGMA journal_size_limit = 134217728";
    connection.execute_batch(settings).map_err(classify)?;
    if is_new {
        create_schema(&mut connection)?;
    }
    Ok(connection)
}

fn create_schema(connection: &mut Connection) -> Result<(), Error> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(classify)?;
    // Another process may have been quicker.
    if needs_schema(&transaction)? {
        let schema = include_str!("schema.sql");
        let stamp = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}");
        transaction.execute_batch(&[schema, &stamp].concat()).map_err(classify)?;
    }
    transaction.commit().map_err(classify)
}

pub(super) fn needs_schema(connection: &Connection) -> Result<bool, Error> {
    let query = "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).map_err(classify)? {
        (0, 0, false) => Ok(true),
        (APPLICATION_ID, VERSION, true) => Ok(false),
        (APPLICATION_ID, version, _) if version > VERSION => Err(Error::setup(
            format!("its schema has version {version}, and this replay knows only version {VERSION}"),
            "Upgrade replay, or set `db` to a new file.",
        )),
        _ => {
            Err(Error::setup("it is another program's database", "Set `db` to a new file, or to one that replay made."))
        }
    }
}
