//! What is cached about the database, such as serial ids, and how each transaction checks that it is still valid.
//!
//! An id means something in one history of the database only. A failover or a restore starts another, where the same
//! numbers go to other rows, and behind a pooler no connection is lost to tell of it. So all that is learnt belongs to an
//! incarnation: a stretch in which one server ran without a break on the same tables. Every transaction ends with
//! [`Incarnation::proof`], which fails in any other, and so neither gives nor takes an id across that line.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use replay_common::{Error, ErrorKind};
use tokio_postgres::types::Type;

use super::client::{Failure, Session, Statement, failing_unless};
use super::id_cache::IdCache;
use super::tables::Table;

/// Bytes that differ between any two incarnations, whatever the session's settings.
/// - The start time tells servers apart, also those that come from one backup.
/// - Recovery from a backend's crash keeps that time, but resets the statistics.
/// - The files of the tables that hand out ids change with the database, and when a dump is restored into it.
/// - So does the transaction that wrote `dbversion`, if the restore deletes rows instead of tables.
/// - A fill has a schema of its own while it lasts.
const MARK: &str = "array_send(ARRAY[pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time()]) || \
    array_send(ARRAY[pg_relation_filepath('origin'), pg_relation_filepath('person'), \
        pg_relation_filepath('directory_entry_dir'), pg_relation_filepath('directory_entry_file'), \
        pg_relation_filepath('directory_entry_rev'), pg_relation_filepath('snapshot'), \
        pg_relation_filepath('snapshot_branch')]) || \
    array_send(ARRAY(SELECT xmin FROM dbversion ORDER BY version DESC LIMIT 1)) || \
    array_send(ARRAY[to_regnamespace('replay_fill')::oid])";

pub(super) const IS_IN_FILL: &str = "to_regnamespace('replay_fill') IS NOT NULL";

/// Schemas from before 2020 have a hash index on `origin.url`, which cannot be unique.
const HAS_UNIQUE_URLS: &str = "EXISTS (SELECT FROM pg_index \
    JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] \
    WHERE indrelid = 'origin'::regclass AND attname = 'url' AND indnatts = 1 \
        AND indisunique AND indisvalid AND indpred IS NULL)";

/// A dump's primary keys are built after its rows and sequences are restored. Until then, new ids would clash with its own.
pub(super) const HAS_PRIMARY_KEYS: &str = "(SELECT count(*) = 8 FROM pg_index WHERE indisprimary AND indisvalid \
    AND indrelid = ANY ('{origin, person, directory, directory_entry_dir, directory_entry_file, directory_entry_rev, \
    snapshot, snapshot_branch}'::regclass[]))";
/// Only a transaction that writes waits for synchronous standbys.
const IS_AHEAD_OF_STANDBYS: &str = "current_setting('synchronous_standby_names') <> '' \
    AND NOT pg_is_in_recovery() AND txid_current_if_assigned() IS NULL";

/// How long a table goes without `COPY` after another writer took one of our keys.
const CONTESTED_FOR: Duration = Duration::from_secs(60);

pub(super) struct Incarnation {
    mark: Vec<u8>,
    has_unique_urls: bool,
    pub(super) ids: IdCache,
    last_conflicts: Mutex<HashMap<Table, Instant>>,
}

impl Incarnation {
    /// Fails in another incarnation. Else its second column says whether the transaction may have read commits that a
    /// synchronous standby lacks.
    pub(super) fn proof(&self) -> Statement {
        let sql = format!("SELECT {}, {IS_AHEAD_OF_STANDBYS}", failing_unless(&format!("{MARK} = $1")));
        Statement::new(sql).bind(self.mark.clone(), Type::BYTEA).keeping_plan()
    }

    /// Whether an index keeps two writers from both inserting a key.
    pub(super) fn has_unique_key(&self, table: Table) -> bool {
        match table {
            Table::Origin => self.has_unique_urls,
            // Its key may hold nulls, which a unique index treats as distinct.
            Table::SkippedContent => false,
            _ => true,
        }
    }

    pub(super) fn note_conflict(&self, table: Table) {
        self.last_conflicts.lock().insert(table, Instant::now());
    }

    pub(super) fn is_contested(&self, table: Table) -> bool {
        self.last_conflicts.lock().get(&table).is_some_and(|when| when.elapsed() < CONTESTED_FOR)
    }
}

/// The incarnation that new calls assume.
pub(super) struct Latest {
    known: Mutex<Option<Arc<Incarnation>>>,
    /// Whether the calls are a fill's own, on the tables that keep their indexes.
    is_for_fill: bool,
}

pub(super) fn in_fill() -> Error {
    Error::setup(
        "the database is in the middle of a `replay fill`, and lacks its indexes",
        "Wait for the fill, which `replay status` shows. If it has stopped, run its command again, or undo it with \
         `replay fill --abort`.",
    )
}

pub(super) fn without_primary_keys() -> Error {
    Error::new(ErrorKind::Outage, "a table lacks its primary key, as while a dump is being restored")
}

impl Latest {
    pub(super) fn new(is_for_fill: bool) -> Self {
        Self { known: Mutex::default(), is_for_fill }
    }

    pub(super) async fn get(&self, session: &mut Session<'_>) -> Result<Arc<Incarnation>, Failure> {
        if let Some(known) = self.known.lock().clone() {
            return Ok(known);
        }
        let sql = format!("SELECT {MARK}, {HAS_UNIQUE_URLS}, {HAS_PRIMARY_KEYS}, {IS_IN_FILL}");
        let answer = session.ask(Statement::new(sql)).await?;
        if answer.column::<bool>(3)? && !self.is_for_fill {
            return Err(in_fill().context(session.server()).into());
        }
        if !answer.column::<bool>(2)? && !self.is_for_fill {
            return Err(without_primary_keys().context(session.server()).into());
        }
        let (mark, has_unique_urls) = (answer.column(0)?, answer.column(1)?);
        let mut latest = self.known.lock();
        let same = latest.take().filter(|known| known.mark == mark);
        let new = || {
            Arc::new(Incarnation { mark, has_unique_urls, ids: IdCache::default(), last_conflicts: Mutex::default() })
        };
        Ok(latest.insert(same.unwrap_or_else(new)).clone())
    }

    /// Makes the next call start with nothing remembered.
    pub(super) fn forget_any(&self) {
        self.known.lock().take();
    }

    /// Calls that use it go on until their own proof fails.
    pub(super) fn forget(&self, outdated: &Arc<Incarnation>) {
        self.known.lock().take_if(|known| Arc::ptr_eq(known, outdated));
    }
}
