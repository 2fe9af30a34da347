//! The third step of a window: its new rows get their ids, and become `COPY` statements. It blocks.

use std::io;

use replay_storage::fill::Pace;

use super::deduplicate::Deduplicated;
use crate::postgresql::client::Statement;
use crate::postgresql::fill::dictionary::Resolved;
use crate::postgresql::fill::keys::{TABLES, number_of, type_in};
use crate::postgresql::sql;
use crate::postgresql::tables::{Kind, Table};
use crate::postgresql::wire::{self, CopyData, Field, Ids};

/// One connection takes one `COPY` at a time, so the tables take turns in pieces of this size.
const COPY_BYTES: usize = 4 << 20;

/// `report` gets the share that is done. It and `send` may stop the work.
pub(super) fn run(
    window: Vec<Deduplicated>,
    mut pace: Pace,
    report: impl Fn(f64) -> io::Result<()>,
    send: impl FnMut(Statement) -> io::Result<()>,
) -> io::Result<()> {
    let mut copies = Copies { unsent: Default::default(), send };
    let (total, mut done) = (window.iter().map(|it| it.frames.size).sum::<u64>(), 0);
    for Deduplicated { frames, objects, shared } in window {
        let (mut objects, mut shared) = (objects.answers(), shared.as_ref().map(Resolved::answers));
        let mut object = OpenObject::default();
        let take = |table, fields: &[u8]| {
            if let Some(object_type) = type_in(table) {
                object.close(&mut copies)?;
                if objects.next()?.is_new {
                    pace(object_type);
                    object.open(table, fields);
                }
                return Ok(());
            }
            match (&mut shared, object.table) {
                (None, _) | (_, None) => Ok(()),
                _ if table == Table::Parent => copies.push(table, |data| data.push(fields, None)),
                (Some(shared), _) => {
                    let answer = shared.next()?;
                    object.note_id(table, answer.id);
                    if answer.is_new { copies.push(table, |data| data.push(fields, Some(answer.id))) } else { Ok(()) }
                }
            }
        };
        frames.read(|share| report((done as f64 + share * frames.size as f64) / total as f64), take)?;
        object.close(&mut copies)?;
        TABLES.into_iter().try_for_each(|table| copies.flush(table))?;
        done += frames.size;
    }
    Ok(())
}

struct Copies<F> {
    unsent: [Option<CopyData>; TABLES.len()],
    send: F,
}

impl<F: FnMut(Statement) -> io::Result<()>> Copies<F> {
    fn push(&mut self, table: Table, write_row: impl FnOnce(&mut CopyData)) -> io::Result<()> {
        let new = || CopyData::new(table.shape().columns(true).count(), COPY_BYTES + COPY_BYTES / 16);
        let data = self.unsent[number_of(table)].get_or_insert_with(new);
        write_row(data);
        if data.size() >= COPY_BYTES { self.flush(table) } else { Ok(()) }
    }

    fn flush(&mut self, table: Table) -> io::Result<()> {
        let Some(data) = self.unsent[number_of(table)].take() else { return Ok(()) };
        (self.send)(sql::copy_of(table, &Vec::from_iter(table.shape().columns(true)), data.finish()))
    }
}

/// A new object whose row waits for the ids of the rows that it shares.
#[derive(Default)]
struct OpenObject {
    table: Option<Table>,
    fields: Vec<u8>,
    /// In the order of the columns of `directory`.
    entries: [Vec<i64>; 3],
    persons: Vec<i64>,
}

impl OpenObject {
    fn open(&mut self, table: Table, fields: &[u8]) {
        self.table = Some(table);
        fields.clone_into(&mut self.fields);
        self.entries.iter_mut().chain([&mut self.persons]).for_each(Vec::clear);
    }

    fn note_id(&mut self, table: Table, id: i64) {
        match table {
            Table::DirEntry => self.entries[0].push(id),
            Table::FileEntry => self.entries[1].push(id),
            Table::RevEntry => self.entries[2].push(id),
            _ => self.persons.push(id),
        }
    }

    fn close(&mut self, copies: &mut Copies<impl FnMut(Statement) -> io::Result<()>>) -> io::Result<()> {
        match self.table.take() {
            None => Ok(()),
            Some(table @ Table::Content) => copies.push(table, |data| data.push(&self.fields, None)),
            Some(table) => copies.push(table, |data| self.write_with_ids(table, data.next_row())),
        }
    }

    /// In these tables, each list is one of entries, and each `bigint` is a person.
    fn write_with_ids(&self, table: Table, out: &mut Vec<u8>) {
        let (mut lists, mut persons) = (self.entries.iter(), self.persons.iter());
        for ((_, kind), value) in table.shape().columns(false).zip(wire::values(&self.fields)) {
            match kind {
                Kind::Ids => lists.next().map(|ids| Ids(ids)).put(out),
                Kind::Int8 => value.and_then(|_| persons.next()).put(out),
                _ => value.put(out),
            }
        }
    }
}
