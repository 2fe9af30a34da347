//! Makes a lost dictionary again, from the rows that are stored.

use std::io;
use std::pin::pin;

use futures::TryStreamExt;
use replay_common::{Error, ErrorKind};
use replay_storage::fill::{Meter, Phase};
use tokio::task::block_in_place;

use super::dictionary::{KnownKeys, RECORD_BYTES};
use super::keys::Dictionary;
use super::scratch::Scratch;
use super::server::{Server, commit};
use super::state::State;
use crate::postgresql::sql;
use crate::postgresql::wire::Field;

const KEYS_PER_REPORT: u64 = 1 << 16;

pub(super) struct Rebuild<'a> {
    pub(super) server: &'a Server,
    pub(super) scratch: &'a Scratch,
    pub(super) meter: &'a Meter,
    pub(super) memory: usize,
    /// Keys are written twice, so this much more than the dictionary is needed.
    pub(super) segment_size: u64,
}

impl Rebuild<'_> {
    /// Saves `state` with the new segments in place of the old.
    pub(super) async fn run(&self, dictionary: Dictionary, state: &mut State) -> Result<(), Error> {
        let (name, failed) = (dictionary.name(), |error: io::Error| self.scratch.error(&error));
        tracing::warn!(
            "{} lacks the dictionary of {name}: reading it from the database",
            self.scratch.folder.display()
        );
        let old = state.segments.extract_if(.., |segment| segment.dictionary == dictionary);
        let expected = old.map(|segment| segment.size).sum::<u64>() / RECORD_BYTES as u64;
        let hasher = state.hasher;
        let new_keys = || KnownKeys::new(&self.scratch.folder, self.memory).map_err(failed);
        let mut write = |keys: KnownKeys| {
            let write = |path: &_| Ok((keys.into_segment(path)?, ()));
            block_in_place(|| self.scratch.add_segment(dictionary, &mut state.segments, write)).map_err(failed)
        };

        self.meter.set(Phase::Rebuilding, &name, 0.0);
        let mut session = self.server.begin().await?;
        let (mut keys, mut fields, mut count) = (new_keys()?, Vec::new(), 0);
        for table in dictionary.tables() {
            let shape = table.shape();
            let (columns, id) = (sql::names(shape.key), shape.id.unwrap_or("0"));
            let copy = format!("COPY (SELECT {columns}, {id}::bigint FROM {}) TO STDOUT (FORMAT binary)", shape.name);
            let mut rows = pin!(session.copy_out(&copy, shape.key.len() + 1).await?);
            while let Some(row) = rows.try_next().await? {
                let column =
                    |at| row.try_get::<&[u8]>(at).map_err(|error| Error::from_source(ErrorKind::Suspect, &error));
                fields.clear();
                (0..shape.key.len()).try_for_each(|at| column(at).map(|value| value.put(&mut fields)))?;
                let id =
                    column(shape.key.len())?.try_into().map_err(|it| Error::from_source(ErrorKind::Suspect, &it))?;
                keys.push(hasher.key(*table, &fields), i64::from_be_bytes(id)).map_err(failed)?;
                if keys.count * RECORD_BYTES as u64 >= self.segment_size {
                    write(std::mem::replace(&mut keys, new_keys()?))?;
                }
                count += 1;
                if count % KEYS_PER_REPORT == 0 {
                    self.meter.set(Phase::Rebuilding, &name, count as f64 / expected as f64);
                }
            }
        }
        write(keys)?;
        state.save(&mut session).await?;
        commit(session).await
    }
}
