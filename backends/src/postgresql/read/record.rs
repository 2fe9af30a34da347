//! Rows as they come in an array of records, in binary form. Their values share the array's buffer.

use std::fmt::Display;

use bytes::Bytes;
use chrono::Datelike;
use replay_model::{ByteString, DateTime};
use tokio_postgres::types::{FromSql, Type};

use crate::postgresql::wire;

/// Why a row makes no object.
#[derive(Debug, PartialEq)]
pub(super) struct Flaw {
    pub(super) field: String,
    pub(super) problem: String,
}

impl Flaw {
    pub(super) fn new(field: &str, problem: impl Display) -> Self {
        Self { field: field.to_owned(), problem: problem.to_string() }
    }
}

/// A `record[]`.
pub(super) struct Records(Bytes);

impl FromSql<'_> for Records {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(Bytes::copy_from_slice(raw)))
    }

    fn accepts(sql_type: &Type) -> bool {
        *sql_type == Type::RECORD_ARRAY
    }
}

impl Records {
    pub(super) fn iter(&self) -> impl Iterator<Item = Option<Record>> {
        wire::elements(&self.0).map(|record| Some(Record(self.0.slice_ref(record?))))
    }
}

/// The number of its fields, then the type, the length and the bytes of each.
pub(super) struct Record(Bytes);

impl Record {
    pub(super) fn width(&self) -> usize {
        self.0.first_chunk().map_or(0, |count| u32::from_be_bytes(*count) as usize)
    }

    /// Close to what it adds to a message, which has a name where this has a type and a length.
    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    /// Its fields from that one on.
    pub(super) fn fields_from(&self, index: usize) -> Fields<'_> {
        let mut fields = Fields { buffer: &self.0, rest: self.0.get(4..).unwrap_or_default() };
        for _ in 0..index {
            fields.raw();
        }
        fields
    }
}

/// Each call takes the next field. `field` is what the journal calls it.
pub(super) struct Fields<'a> {
    buffer: &'a Bytes,
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    /// `None` for a null, and past the end.
    pub(super) fn raw(&mut self) -> Option<&'a [u8]> {
        let (size, rest) = self.rest.get(4..)?.split_first_chunk()?;
        let size = usize::try_from(i32::from_be_bytes(*size)).ok();
        let (value, rest) = rest.split_at_checked(size.unwrap_or(0))?;
        self.rest = rest;
        size.map(|_| value)
    }

    /// A part of a field, without a copy.
    pub(super) fn share(&self, part: &[u8]) -> Bytes {
        self.buffer.slice_ref(part)
    }

    pub(super) fn optional_bytes(&mut self) -> Option<Bytes> {
        self.raw().map(|value| self.share(value))
    }

    pub(super) fn bytes(&mut self, field: &str) -> Result<Bytes, Flaw> {
        required(field, self.optional_bytes())
    }

    /// An empty id would be taken for one that is still to be computed.
    pub(super) fn id(&mut self) -> Result<Bytes, Flaw> {
        self.optional_bytes().filter(|id| !id.is_empty()).ok_or_else(|| Flaw::new("id", "it is empty"))
    }

    pub(super) fn optional_text(&mut self, field: &str) -> Result<Option<ByteString>, Flaw> {
        self.optional_bytes().map(ByteString::try_from).transpose().map_err(|_| Flaw::new(field, "it is not UTF-8"))
    }

    pub(super) fn text(&mut self, field: &str) -> Result<ByteString, Flaw> {
        required(field, self.optional_text(field)?)
    }

    pub(super) fn label<T>(&mut self, field: &str, from_name: fn(&str) -> Option<T>) -> Result<T, Flaw> {
        label(field, required(field, self.raw())?, from_name)
    }

    pub(super) fn optional_int(&mut self) -> Option<i64> {
        int(self.raw()?)
    }

    pub(super) fn int(&mut self, field: &str) -> Result<i64, Flaw> {
        required(field, self.optional_int())
    }

    pub(super) fn optional_bool(&mut self) -> Option<bool> {
        self.raw().map(|value| value != [0])
    }

    pub(super) fn date(&mut self, field: &str) -> Result<DateTime, Flaw> {
        date(self.int(field)?).ok_or_else(|| Flaw::new(field, "it is outside the years 1 to 9999"))
    }
}

pub(super) fn required<T>(field: &str, value: Option<T>) -> Result<T, Flaw> {
    value.ok_or_else(|| Flaw::new(field, "it is null"))
}

pub(super) fn label<T>(field: &str, name: &[u8], from_name: fn(&str) -> Option<T>) -> Result<T, Flaw> {
    let known = str::from_utf8(name).ok().and_then(from_name);
    known.ok_or_else(|| Flaw::new(field, format_args!("{} is not allowed here", quoted(name))))
}

/// An integer of any width.
pub(super) fn int(value: &[u8]) -> Option<i64> {
    match *value {
        [a, b] => Some(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => value.try_into().ok().map(i64::from_be_bytes),
    }
}

/// A `timestamptz` that the model allows.
pub(super) fn date(instant: i64) -> Option<DateTime> {
    let (seconds, microseconds) = wire::unix_time(instant);
    DateTime::from_timestamp(seconds, microseconds * 1000).filter(|date| (1..=9999).contains(&date.year()))
}

/// Stored data, made fit for a log line.
pub(super) fn quoted(data: &[u8]) -> String {
    const SHOWN_BYTES: usize = 64;
    let more = if data.len() > SHOWN_BYTES { "..." } else { "" };
    format!("\"{}\"{more}", data[..data.len().min(SHOWN_BYTES)].escape_ascii())
}
