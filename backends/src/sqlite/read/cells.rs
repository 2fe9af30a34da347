//! Cells as values. Any column takes any type, so each cell is held to what the writer would have put there.

use bytes::Bytes;
use chrono::{Datelike, NaiveDateTime};
use replay_model::*;
use rusqlite::Row;
use rusqlite::types::ValueRef;

use crate::sqlite::rows::INSTANT;

/// Why a row gave no value.
pub(super) enum Fault {
    Broken { field: String, problem: String },
    Sqlite(rusqlite::Error),
}

impl Fault {
    pub(super) fn broken(field: &str, problem: impl Into<String>) -> Self {
        Self::Broken { field: field.into(), problem: problem.into() }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// The columns of a row, from left to right.
pub(super) struct Cells<'a> {
    row: &'a Row<'a>,
    column: usize,
}

impl<'a> Cells<'a> {
    pub(super) fn new(row: &'a Row<'a>) -> Self {
        Self { row, column: 0 }
    }

    /// The next cell, which holds the journal's `field`.
    pub(super) fn take<T: FromCell>(&mut self, field: &str) -> Result<T, Fault> {
        let cell = self.row.get_ref(self.column)?;
        self.column += 1;
        T::from_cell(cell)
            .ok_or_else(|| Fault::broken(field, format!("expected {}, found {}", T::EXPECTED, shown(cell))))
    }
}

fn shown(cell: ValueRef<'_>) -> String {
    const SHOWN_BYTES: usize = 64;
    match cell {
        ValueRef::Null => "null".into(),
        ValueRef::Integer(number) => format!("the integer {number}"),
        ValueRef::Real(number) => format!("the real {number:?}"),
        ValueRef::Text(text) => format!("the text \"{}\"", text[..text.len().min(SHOWN_BYTES)].escape_ascii()),
        ValueRef::Blob(blob) => format!("a blob of {} bytes", blob.len()),
    }
}

/// The reverse of `ToCell`.
pub(super) trait FromCell: Sized {
    const EXPECTED: &str;

    fn from_cell(cell: ValueRef<'_>) -> Option<Self>;
}

impl<T: FromCell> FromCell for Option<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn from_cell(cell: ValueRef<'_>) -> Option<Self> {
        if cell == ValueRef::Null { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

macro_rules! from_cells {
    ($($type:ty, $expected:literal: |$cell:ident| $value:expr;)*) => {
        $(impl FromCell for $type {
            const EXPECTED: &str = $expected;

            fn from_cell($cell: ValueRef<'_>) -> Option<Self> {
                $value
            }
        })*
    };
}

from_cells! {
    Bytes, "a blob": |cell| cell.as_blob().ok().map(Bytes::copy_from_slice);
    ByteString, "UTF-8 text": |cell| cell.as_str().ok().map(Self::from);
    bool, "0 or 1": |cell| cell.as_i64().ok().filter(|flag| matches!(flag, 0 | 1)).map(|flag| flag == 1);
    i64, "an integer": |cell| cell.as_i64().ok();
    u32, "an integer of 32 bits without a sign": |cell| cell.as_i64().ok()?.try_into().ok();
    Int, "an integer": |cell| cell.as_i64().ok().map(Self::from).or_else(|| wide_integer(cell.as_str().ok()?));
    DateTime, "a date as YYYY-MM-DD HH:MM:SS.ffffff": |cell| instant(cell.as_str().ok()?);
    Swhid, "a SWHID": |cell| Self::parse(cell.as_str().ok()?);
    Metadata, "a msgpack map": |cell| metadata(&Bytes::from_cell(cell)?);
    AuthorityType, "a type of authority": |cell| Self::from_name(cell.as_str().ok()?);
    BranchTargetType, "a type of target": |cell| Self::from_name(cell.as_str().ok()?);
    ContentStatus, "a content's status": |cell| Self::from_name(cell.as_str().ok()?);
    EntryType, "a type of entry": |cell| Self::from_name(cell.as_str().ok()?);
    ReleaseTargetType, "a type of target": |cell| Self::from_name(cell.as_str().ok()?);
    RevisionType, "a type of revision": |cell| Self::from_name(cell.as_str().ok()?);
    VisitState, "a visit's status": |cell| Self::from_name(cell.as_str().ok()?);
}

/// Only as the writer spells it, as a key that is spelt otherwise is never found.
fn instant(text: &str) -> Option<DateTime> {
    let instant = NaiveDateTime::parse_from_str(text, INSTANT).ok()?.and_utc();
    let is_in_range = (1..=9999).contains(&instant.year()) && instant.timestamp_subsec_micros() < 1_000_000;
    (is_in_range && instant.format(INSTANT).to_string() == text).then_some(instant)
}

fn wide_integer(text: &str) -> Option<Int> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => hex::decode(digits).ok()?,
        // A byte takes under three digits.
        None if digits.len() > 3 * Int::MAX_DECIMAL_BYTES => return None,
        None => decimal_magnitude(digits)?,
    };
    let int = Int::from_magnitude(text.starts_with('-'), &magnitude);
    (int.to_i64().is_none() && int.to_string() == text).then_some(int)
}

fn decimal_magnitude(digits: &str) -> Option<Vec<u8>> {
    let mut magnitude = vec![0_u8; digits.len() / 2 + 1];
    for digit in digits.chars() {
        let mut carry = digit.to_digit(10)?;
        for byte in magnitude.iter_mut().rev() {
            carry += u32::from(*byte) * 10;
            (*byte, carry) = (carry as u8, carry >> 8);
        }
    }
    Some(magnitude)
}

fn metadata(msgpack: &Bytes) -> Option<Metadata> {
    let Value::Map(pairs) = Value::decode(msgpack, Value::MAX_DEPTH).ok()? else { return None };
    pairs.into_iter().map(|(key, value)| if let Value::Str(key) = key { Some((key, value)) } else { None }).collect()
}

/// Whatever the cell holds, to name a broken row.
pub(super) fn any_value(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Nil,
        ValueRef::Integer(number) => Value::Int(number.into()),
        ValueRef::Real(number) => Value::Float(number),
        ValueRef::Text(text) => Value::Str(String::from_utf8_lossy(text).into_owned().into()),
        ValueRef::Blob(blob) => Value::Bin(Bytes::copy_from_slice(blob)),
    }
}
