//! Where a scan stands, as text: the count of rows passed, then each cell of the last key, such as `2000.b4b82`.

use std::fmt;

use replay_model::ObjectType;
use rusqlite::Row;
use rusqlite::types::ValueRef;

use crate::sqlite::rows::key_columns;

pub(super) struct Position {
    pub(super) rows_passed: u64,
    key: Vec<KeyCell>,
}

/// A scan must also get past a key of the wrong type, or text that is not UTF-8.
enum KeyCell {
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Position {
    pub(super) fn at(object_type: ObjectType, row: &Row<'_>, rows_passed: u64) -> rusqlite::Result<Self> {
        let cell = |column| {
            row.get_ref(column).map(|cell| match cell {
                // As in the index of skipped contents.
                ValueRef::Null => KeyCell::Integer(0),
                ValueRef::Integer(number) => KeyCell::Integer(number),
                ValueRef::Real(number) => KeyCell::Real(number),
                ValueRef::Text(text) => KeyCell::Text(text.into()),
                ValueRef::Blob(blob) => KeyCell::Blob(blob.into()),
            })
        };
        Ok(Self { rows_passed, key: (0..key_columns(object_type).len()).map(cell).collect::<Result<_, _>>()? })
    }

    pub(super) fn parse(object_type: ObjectType, text: &str) -> Option<Self> {
        let cell = |text: &str| match text.split_at_checked(1)? {
            ("i", number) => number.parse().ok().map(KeyCell::Integer),
            ("r", bits) => bits.parse().ok().map(f64::from_bits).filter(|real| !real.is_nan()).map(KeyCell::Real),
            ("t", digits) => hex::decode(digits).ok().map(KeyCell::Text),
            ("b", digits) => hex::decode(digits).ok().map(KeyCell::Blob),
            _ => None,
        };
        let mut parts = text.split('.');
        let position = Self { rows_passed: parts.next()?.parse().ok()?, key: parts.map(cell).collect::<Option<_>>()? };
        (position.key.len() == key_columns(object_type).len()).then_some(position)
    }

    pub(super) fn key(&self) -> Vec<ValueRef<'_>> {
        let cells = self.key.iter().map(|cell| match cell {
            KeyCell::Integer(number) => ValueRef::Integer(*number),
            KeyCell::Real(number) => ValueRef::Real(*number),
            KeyCell::Text(text) => ValueRef::Text(text),
            KeyCell::Blob(blob) => ValueRef::Blob(blob),
        });
        cells.collect()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rows_passed)?;
        self.key.iter().try_for_each(|cell| match cell {
            KeyCell::Integer(number) => write!(f, ".i{number}"),
            KeyCell::Real(number) => write!(f, ".r{}", number.to_bits()),
            KeyCell::Text(text) => write!(f, ".t{}", hex::encode(text)),
            KeyCell::Blob(blob) => write!(f, ".b{}", hex::encode(blob)),
        })
    }
}
