//! Pages of a table, in the order of its key.
//!
//! If the key starts with a hash, that is the place, and a range is a stretch of the table. Otherwise the place is a hash
//! of the URL or name in the key, and each range passes over the whole table.

use std::sync::OnceLock;

use replay_model::{ObjectType, Origin};
use replay_storage::{Page, Range};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, Row, params_from_iter};

use super::objects;
use super::position::Position;
use crate::sqlite::rows::key_columns;

/// Keeps the transaction short when a narrow range takes few of them.
const ROWS_PER_PAGE: u64 = 100_000;

/// The rows of each table, counted once. Only [`Page::done`] rests on them.
#[derive(Default)]
pub(super) struct TableSizes([OnceLock<i64>; ObjectType::ALL.len()]);

impl TableSizes {
    fn of(&self, connection: &Connection, object_type: ObjectType) -> Result<i64> {
        let size = &self.0[object_type as usize];
        if let Some(size) = size.get() {
            return Ok(*size);
        }
        let count = connection.query_row(&format!("SELECT count(*) FROM {object_type}"), [], |row| row.get(0))?;
        Ok(*size.get_or_init(|| count))
    }
}

pub(super) fn page(
    connection: &Connection,
    object_type: ObjectType,
    range: Range,
    after: Option<Position>,
    sizes: &TableSizes,
) -> Result<Page> {
    let is_in_place_order = text_column(object_type).is_none();
    let lowest = lowest_hash(range.first);
    let queries = match &after {
        Some(position) => queries_after(object_type, &position.key()),
        None if is_in_place_order && range.first > 0 => vec![query(object_type, &[ValueRef::Blob(&lowest)], ">=")],
        None => vec![query(object_type, &[], "")],
    };
    let rows_before = after.as_ref().map_or(0, |position| position.rows_passed);
    let (mut objects, mut bytes, mut rows_passed) = (Vec::new(), 0, 0);
    for (sql, key) in queries {
        let mut statement = connection.prepare_cached(&sql)?;
        let mut rows = statement.query(params_from_iter(key))?;
        while let Some(row) = rows.next()? {
            let place = place(object_type, row)?;
            if range.places().contains(&place) {
                let (object, size) = objects::read(connection, object_type, row)?;
                objects.push(object);
                bytes += size;
            } else if is_in_place_order && place > range.last {
                return Ok(Page { objects, next: None, done: 1.0 });
            }
            rows_passed += 1;
            if objects.len() >= Page::OBJECTS || bytes >= Page::BYTES || rows_passed >= ROWS_PER_PAGE {
                let next = Position::at(object_type, row, rows_before.saturating_add(rows_passed))?;
                let done = if is_in_place_order {
                    range.share_before(place)
                } else {
                    (next.rows_passed as f64 / sizes.of(connection, object_type)? as f64).min(1.0)
                };
                return Ok(Page { objects, next: Some(next.to_string()), done });
            }
        }
    }
    Ok(Page { objects, next: None, done: 1.0 })
}

/// The column whose hash is the place, for a type whose key starts with no hash.
fn text_column(object_type: ObjectType) -> Option<usize> {
    match object_type {
        ObjectType::Origin | ObjectType::OriginVisit | ObjectType::OriginVisitStatus => Some(0),
        ObjectType::MetadataFetcher => Some(0),
        ObjectType::MetadataAuthority => Some(1),
        _ => None,
    }
}

/// A cell of the wrong type has the place 0. In a column of hashes it also sorts first.
fn place(object_type: ObjectType, row: &Row<'_>) -> Result<u64> {
    Ok(match text_column(object_type) {
        Some(column) => row.get_ref(column)?.as_str().map_or(0, |text| Range::place_of(&Origin::id_of(text))),
        None => row.get_ref(0)?.as_blob().map_or(0, Range::place_of),
    })
}

/// Without final zeros, as a short hash is padded with them to get its place.
fn lowest_hash(place: u64) -> Vec<u8> {
    place.to_be_bytes()[..8 - place.trailing_zeros() as usize / 8].to_vec()
}

type Query<'a> = (String, Vec<ValueRef<'a>>);

/// First the rows that differ only in the key's last column, and so on. Unlike one comparison of whole keys, each is
/// a seek in an index of expressions too.
fn queries_after<'a>(object_type: ObjectType, key: &[ValueRef<'a>]) -> Vec<Query<'a>> {
    (1..=key.len()).rev().map(|len| query(object_type, &key[..len], ">")).collect()
}

/// The rows that have all of `start` but its last cell, and `comparison` with that.
fn query<'a>(object_type: ObjectType, start: &[ValueRef<'a>], comparison: &str) -> Query<'a> {
    let columns = Vec::from_iter(key_columns(object_type).iter().map(|&column| match object_type {
        ObjectType::SkippedContent => format!("ifnull({column}, 0)"),
        _ => column.to_owned(),
    }));
    let equal = start.len().saturating_sub(1);
    let mut conditions = Vec::from_iter(columns[..equal].iter().map(|column| format!("{column} = ?")));
    conditions.push(if start.is_empty() { "true".into() } else { format!("{} {comparison} ?", columns[equal]) });
    let (conditions, order) = (conditions.join(" AND "), columns[equal..].join(", "));
    (format!("SELECT * FROM {object_type} WHERE {conditions} ORDER BY {order}"), start.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_query_is_a_seek_and_needs_no_sort() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(include_str!("../schema.sql")).unwrap();
        for object_type in ObjectType::ALL {
            let key = vec![ValueRef::Blob(b"a"); key_columns(object_type).len()];
            for (sql, key) in queries_after(object_type, &key) {
                let mut plan = connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
                let steps = plan.query_map(params_from_iter(&key), |row| row.get::<_, String>("detail")).unwrap();
                let steps = Vec::from_iter(steps.map(Result::unwrap));
                let is_whole_seek = |step: &str| step.starts_with("SEARCH") && step.matches('?').count() == key.len();
                assert!(matches!(&steps[..], [step] if is_whole_seek(step)), "{sql}: {steps:?}");
            }
        }
    }
}
