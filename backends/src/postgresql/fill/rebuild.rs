//! Makes a lost dictionary again, from the rows that are stored. Each segment is saved with the place of its last row.

use std::pin::pin;

use futures::TryStreamExt;
use replay_common::{Error, ErrorKind};
use replay_storage::fill::{Meter, Phase};
use tokio_postgres::binary_copy::BinaryCopyOutRow;
use tokio_postgres::types::Type;

use super::dictionary::{KnownKeys, RECORD_BYTES};
use super::keys::Dictionary;
use super::scratch::Scratch;
use super::server::{Server, commit};
use super::state::{Rebuilt, RowPlace, State};
use crate::postgresql::client::Statement;
use crate::postgresql::sql;
use crate::postgresql::tables::Table;
use crate::postgresql::wire::Field;

const KEYS_PER_REPORT: u64 = 1 << 16;
const IN_STORED_ORDER: &str = "SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0";
const TABLE_FILES: &str = "SELECT ARRAY(SELECT pg_relation_filenode(unnest($1::regclass[])))";

pub(super) struct Rebuild<'a> {
    pub(super) server: &'a Server,
    pub(super) scratch: &'a Scratch,
    pub(super) meter: &'a Meter,
    pub(super) memory: usize,
    /// Keys are written twice, so this much more than the dictionary is needed.
    pub(super) segment_size: u64,
}

impl Rebuild<'_> {
    /// Goes on from `state`, and saves it.
    pub(super) async fn run(&self, dictionary: Dictionary, state: &mut State) -> Result<(), Error> {
        let (name, folder) = (dictionary.name(), self.scratch.folder.display());
        let mut session = self.server.begin().await?;
        session.run(Statement::script(IN_STORED_ORDER)).await?;
        // No VACUUM FULL may move the rows from here on.
        let names = Vec::from_iter(dictionary.tables().iter().map(|table| table.shape().name));
        session.run(Statement::script(format!("LOCK {} IN ACCESS SHARE MODE", names.join(", ")))).await?;
        let table_files = session.run(Statement::new(TABLE_FILES).bind(names, Type::TEXT_ARRAY)).await?.column(0)?;
        if state.rebuilds.get(&dictionary).is_some_and(|rebuilt| rebuilt.table_files == table_files) {
            tracing::warn!("{folder} lacks a part of the dictionary of {name}: reading on from the database");
        } else {
            tracing::warn!("{folder} lacks the dictionary of {name}: reading it from the database");
            state.note_lost(dictionary);
        }
        let mut rebuilt = Rebuilt { table_files, ..state.rebuilds[&dictionary].clone() };

        let (mut keys, mut fields) = (self.new_keys()?, Vec::new());
        for (place, table) in dictionary.tables().iter().enumerate().skip(rebuilt.last_row.table) {
            let after = rebuilt.last_row.max(RowPlace { table: place, ..RowPlace::default() });
            let copy = keys_after(*table, after);
            let mut rows = pin!(session.copy_out(&copy, table.shape().key.len() + 2).await?);
            while let Some(row) = rows.try_next().await? {
                if keys.count % KEYS_PER_REPORT == 0 {
                    let size = state.size_of(dictionary) + keys.count * RECORD_BYTES as u64;
                    self.meter.set(Phase::Rebuilding, &name, size as f64 / rebuilt.full_size.max(1) as f64);
                }
                let (id, page, item) = read(&row, *table, &mut fields)
                    .filter(|&(_, page, item)| RowPlace { table: place, page, item } > rebuilt.last_row)
                    .ok_or_else(|| Error::new(ErrorKind::Suspect, "a row is malformed, or out of its stored order"))?;
                rebuilt.last_row = RowPlace { table: place, page, item };
                keys.push(state.hasher.key(*table, &fields), id).map_err(|error| self.scratch.error(&error))?;
                if keys.count * RECORD_BYTES as u64 >= self.segment_size {
                    state.rebuilds.insert(dictionary, rebuilt.clone());
                    self.save(std::mem::replace(&mut keys, self.new_keys()?), dictionary, state).await?;
                }
            }
        }
        commit(session).await?;
        state.rebuilds.remove(&dictionary);
        self.save(keys, dictionary, state).await
    }

    fn new_keys(&self) -> Result<KnownKeys, Error> {
        KnownKeys::new(&self.scratch.folder, self.memory).map_err(|error| self.scratch.error(&error))
    }

    async fn save(&self, keys: KnownKeys, dictionary: Dictionary, state: &mut State) -> Result<(), Error> {
        let mut segments = state.segments.clone();
        let write = move |scratch: &Scratch| {
            scratch.add_segment(dictionary, &mut segments, |path| Ok((keys.into_segment(path)?, ()))).and(Ok(segments))
        };
        state.segments = self.scratch.on_thread(write).await?;
        let mut session = self.server.begin().await?;
        state.save(&mut session).await?;
        commit(session).await
    }
}

fn keys_after(table: Table, RowPlace { page, item, .. }: RowPlace) -> String {
    let shape = table.shape();
    let (key, id, name) = (sql::names(shape.key), shape.id.unwrap_or("0"), shape.name);
    format!(
        "COPY (SELECT {id}::bigint, ctid, {key} FROM {name} WHERE ctid > '({page},{item})') TO STDOUT (FORMAT binary)"
    )
}

/// Returns the id and the `ctid` of a row of [`keys_after`], and leaves its key in `fields`.
fn read(row: &BinaryCopyOutRow, table: Table, fields: &mut Vec<u8>) -> Option<(i64, u32, u16)> {
    let column = |at| row.try_get::<&[u8]>(at).ok();
    fields.clear();
    (0..table.shape().key.len()).try_for_each(|at| column(2 + at).map(|value| value.put(fields)))?;
    let (id, (page, item)) = (column(0)?.try_into().ok()?, column(1)?.split_first_chunk()?);
    Some((i64::from_be_bytes(id), u32::from_be_bytes(*page), u16::from_be_bytes(item.try_into().ok()?)))
}
