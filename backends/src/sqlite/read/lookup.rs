//! Objects by their key, or by their SWHID.

use std::collections::{BTreeSet, HashSet};

use replay_model::{ObjectType, Sha1, Swhid, SwhidKind};
use replay_storage::{Entry, Stored};
use rusqlite::{Connection, OptionalExtension, Result, Row, params_from_iter};

use super::objects;
use crate::sqlite::rows::{Cell, key, key_condition};

/// Well below SQLite's limit on the parameters of a statement.
pub(super) const MOST_VALUES: usize = 10_000;

pub(super) fn get(connection: &Connection, batch: &[Entry]) -> Result<Vec<Option<Stored>>> {
    let Some(object_type) = batch.first().map(|entry| entry.object_type()) else { return Ok(Vec::new()) };
    let mut query =
        connection.prepare_cached(&format!("SELECT * FROM {object_type} WHERE {}", key_condition(object_type)))?;
    let stored = batch.iter().map(|entry| {
        query
            .query_row(params_from_iter(key(entry)), |row| Ok(objects::read(connection, object_type, row)?.0))
            .optional()
    });
    stored.collect()
}

/// The tables of a kind of SWHID, and the expression that gives its hash in each. That of origins has no index.
fn tables_of(kind: SwhidKind) -> impl Iterator<Item = (ObjectType, &'static str)> {
    kind.object_types().iter().map(|&object_type| match object_type {
        ObjectType::Content => (object_type, "sha1_git"),
        ObjectType::SkippedContent => (object_type, "ifnull(sha1_git, 0)"),
        _ => (object_type, "id"),
    })
}

/// The rows of a table in which an expression has one of some values.
pub(super) struct Selection {
    pub object_type: ObjectType,
    pub expression: &'static str,
    pub values: Vec<Cell<'static>>,
}

impl Selection {
    /// Of the objects that the SWHIDs name.
    pub(super) fn of_swhids(swhids: &[Swhid]) -> impl Iterator<Item = Self> {
        let kinds = BTreeSet::from_iter(swhids.iter().map(|swhid| swhid.kind));
        kinds.into_iter().flat_map(move |kind| {
            tables_of(kind).map(move |(object_type, expression)| {
                let hashes = swhids.iter().filter(|swhid| swhid.kind == kind);
                Self { object_type, expression, values: hashes.map(|it| Cell::Blob(it.id.to_vec().into())).collect() }
            })
        })
    }

    /// Takes [`Self::values`] as its parameters.
    pub(super) fn condition(&self) -> String {
        format!("{} IN ({})", self.expression, vec!["?"; self.values.len()].join(", "))
    }

    pub(super) fn map<T>(
        &self,
        connection: &Connection,
        columns: &str,
        each: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut query =
            connection.prepare(&format!("SELECT {columns} FROM {} WHERE {}", self.object_type, self.condition()))?;
        query.query_map(params_from_iter(&self.values), each)?.collect()
    }

    pub(super) fn objects(&self, connection: &Connection) -> Result<Vec<Stored>> {
        self.map(connection, "*", |row| Ok(objects::read(connection, self.object_type, row)?.0))
    }
}

pub(super) fn find(connection: &Connection, swhid: Swhid) -> Result<Vec<Stored>> {
    let found: Result<Vec<_>> = Selection::of_swhids(&[swhid]).map(|it| it.objects(connection)).collect();
    Ok(found?.concat())
}

/// It reads the whole table.
pub(super) fn find_by_sha1(connection: &Connection, sha1: Sha1) -> Result<Vec<Stored>> {
    let values = vec![Cell::Blob(sha1.to_vec().into())];
    Selection { object_type: ObjectType::Content, expression: "sha1", values }.objects(connection)
}

pub(super) fn holds(connection: &Connection, swhids: &[Swhid]) -> Result<Vec<bool>> {
    let mut stored = HashSet::new();
    for selection in swhids.chunks(MOST_VALUES).flat_map(Selection::of_swhids) {
        let hashes = selection.map(connection, selection.expression, |row| row.get::<_, Vec<u8>>(0))?;
        stored.extend(hashes.iter().filter_map(|hash| Swhid::new(SwhidKind::of(selection.object_type)?, hash)));
    }
    Ok(swhids.iter().map(|swhid| stored.contains(swhid)).collect())
}
