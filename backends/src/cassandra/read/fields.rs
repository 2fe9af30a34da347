//! Reads the values of a row or of a user type, in their order.

use std::ops::RangeInclusive;

use bytes::Bytes;
use chrono::Datelike;
use replay_model::{
    AuthorityType, BranchTargetType, ByteString, ContentStatus, DateTime, EntryType, GitDate, Person,
    ReleaseTargetType, RevisionType, Swhid, VisitState,
};

use crate::cassandra::row::take_cell;

/// What the model allows in the date of a revision or release.
const GIT_SECONDS: RangeInclusive<i64> = -62_135_510_961..=253_402_297_199;
const SHOWN_BYTES: usize = 64;

/// Why a row makes no object.
pub(super) struct Fault {
    pub(super) field: &'static str,
    pub(super) problem: String,
}

impl Fault {
    pub(super) fn new(field: &'static str, problem: impl Into<String>) -> Self {
        Self { field, problem: problem.into() }
    }
}

/// As the problem of the field that holds this one.
impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        format!("{}: {}", fault.field, fault.problem)
    }
}

/// The cells that are still to be read. A user type may lack its last ones, which are then null.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn optional<T: FromCell<'a>>(&mut self, field: &'static str) -> Result<Option<T>, Fault> {
        take_cell(&mut self.0).flatten().map(T::from_cell).transpose().map_err(|problem| Fault { field, problem })
    }

    pub(super) fn required<T: FromCell<'a>>(&mut self, field: &'static str) -> Result<T, Fault> {
        self.optional(field)?.ok_or_else(|| Fault::new(field, "is null"))
    }

    pub(super) fn skip(&mut self) {
        take_cell(&mut self.0);
    }

    /// Reads items until no cell is left.
    pub(super) fn each<T, C: FromIterator<T>>(
        mut self,
        item: impl Fn(&mut Self) -> Result<T, Fault>,
    ) -> Result<C, Fault> {
        std::iter::from_fn(|| (self.0.len() >= size_of::<i32>()).then(|| item(&mut self))).collect()
    }
}

pub(super) trait FromCell<'a>: Sized {
    fn from_cell(cell: &'a [u8]) -> Result<Self, String>;
}

/// Stored data, made fit for a log line.
pub(super) fn quoted(data: &[u8]) -> String {
    let rest = if data.len() > SHOWN_BYTES { "..." } else { "" };
    format!("\"{}\"{rest}", data[..data.len().min(SHOWN_BYTES)].escape_ascii())
}

impl<'a> FromCell<'a> for &'a [u8] {
    fn from_cell(cell: &'a [u8]) -> Result<Self, String> {
        Ok(cell)
    }
}

impl FromCell<'_> for Bytes {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        Ok(Self::copy_from_slice(cell))
    }
}

impl FromCell<'_> for ByteString {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        str::from_utf8(cell).map(Self::from).map_err(|_| format!("{} is not UTF-8", quoted(cell)))
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl FromCell<'_> for $number {
            fn from_cell(cell: &[u8]) -> Result<Self, String> {
                let bytes = cell.try_into().map_err(|_| format!("has {} bytes, not {}", cell.len(), size_of::<Self>()));
                bytes.map(Self::from_be_bytes)
            }
        }
    )*};
}
numbers!(u8, i16, i32, i64);

macro_rules! labels {
    ($($label:ty),*) => {$(
        impl FromCell<'_> for $label {
            fn from_cell(cell: &[u8]) -> Result<Self, String> {
                str::from_utf8(cell).ok().and_then(Self::from_name).ok_or_else(|| format!("{} is unknown", quoted(cell)))
            }
        }
    )*};
}
labels!(AuthorityType, BranchTargetType, ContentStatus, EntryType, ReleaseTargetType, RevisionType, VisitState);

impl FromCell<'_> for bool {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        Ok(u8::from_cell(cell)? != 0)
    }
}

impl FromCell<'_> for DateTime {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        let milliseconds = i64::from_cell(cell)?;
        let time = Self::from_timestamp_millis(milliseconds).filter(|time| (1..=9999).contains(&time.year()));
        time.ok_or_else(|| format!("{milliseconds} ms from 1970 is not in the years 1 to 9999"))
    }
}

impl FromCell<'_> for Swhid {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        str::from_utf8(cell).ok().and_then(Self::parse).ok_or_else(|| format!("{} is no SWHID", quoted(cell)))
    }
}

impl FromCell<'_> for Person {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        let mut it = Fields(cell);
        Ok(Self { fullname: it.required("fullname")?, name: it.optional("name")?, email: it.optional("email")? })
    }
}

impl FromCell<'_> for GitDate {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        let mut date = Fields(cell);
        let mut instant = Fields(date.required("timestamp")?);
        let (seconds, microseconds): (i64, i32) = (instant.required("seconds")?, instant.required("microseconds")?);
        if !GIT_SECONDS.contains(&seconds) || !(0..1_000_000).contains(&microseconds) {
            return Err(format!("{seconds} seconds and {microseconds} microseconds are out of range"));
        }
        Ok(Self { seconds, microseconds: microseconds as u32, offset_bytes: date.required("offset_bytes")? })
    }
}

impl<'a, T: FromCell<'a>> FromCell<'a> for Vec<T> {
    fn from_cell(cell: &'a [u8]) -> Result<Self, String> {
        let after_count = cell.get(size_of::<i32>()..).unwrap_or_default();
        Ok(Fields(after_count).each(|items| items.required("an item"))?)
    }
}

/// A revision's header.
impl FromCell<'_> for (Bytes, Bytes) {
    fn from_cell(cell: &[u8]) -> Result<Self, String> {
        let pair = <[Bytes; 2]>::try_from(Vec::<Bytes>::from_cell(cell)?);
        pair.map(Self::from).map_err(|_| "a header is a key and a value".to_owned())
    }
}
