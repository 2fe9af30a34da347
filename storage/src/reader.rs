//! What a backend implements to give its objects back.

use std::fmt;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use replay_common::{Error, ErrorKind};
use replay_model::{Object, ObjectType, Person, Sha1, Swhid, Value};

use crate::storage::{Access, Entry, Refusal};

const LOOKUPS_AT_ONCE: usize = 8;

/// Reads a backend, for a copy, a scrub, `verify --deep` and `show`.
///
/// - An object comes back as it is stored. Its id is not checked, and nothing is made up, such as a person's name.
/// - Masks and display names are ignored.
/// - A call holds no transaction or cursor once it returns, and only [`Self::replace`] writes.
/// - As for a [`Storage`](crate::Storage), calls run concurrently, may be dropped or repeated, and never wait for a server.
/// - A read that fails as [`ErrorKind::Refused`] says that the server cannot read some stored row. A batch is then halved.
#[async_trait]
pub trait Reader: Send + Sync {
    /// Checks the connection, the schema and the rights. [`Access::Write`] asks for those of [`Self::replace`] too.
    async fn check(&self, access: Access) -> Result<(), Error>;

    /// For each object of a batch of one type, what is stored under its key. `None` is for those that are
    /// [missing](crate::Storage::missing).
    async fn get(&self, batch: &[Entry]) -> Result<Vec<Option<Stored>>, Error>;

    /// The objects that a SWHID names. Several contents and skipped contents may share one.
    async fn find(&self, swhid: Swhid) -> Result<Vec<Stored>, Error>;

    /// Whether each SWHID names a stored object. Implement it if many can be looked up at less cost than one by one.
    async fn holds(&self, swhids: &[Swhid]) -> Result<Vec<bool>, Error> {
        let lookups = Vec::from_iter(swhids.iter().map(|swhid| self.find(*swhid).map_ok(|found| !found.is_empty())));
        stream::iter(lookups).buffered(LOOKUPS_AT_ONCE).try_collect().await
    }

    /// The contents with this SHA-1, by which an old tombstone names one. `None` if it cannot look for them.
    async fn find_by_sha1(&self, _sha1: Sha1) -> Result<Option<Vec<Stored>>, Error> {
        Ok(None)
    }

    /// The page of a range that follows `after`, or its first. Pages hold each object that was stored throughout the
    /// scan once, and do not grow with the storage: about [`Page::OBJECTS`] objects or [`Page::BYTES`], or one larger object.
    async fn scan(&self, object_type: ObjectType, range: Range, after: Option<&str>) -> Result<Page, Error>;

    /// Makes stored objects equal to these, which are of one type and have distinct keys. It is durable once it returns.
    /// Whenever it is cut short, each object must still be found, so that a second call can mend it.
    async fn replace(&self, batch: &[Entry]) -> Result<Vec<Refusal>, Error>;

    /// The object without what this backend does not keep, such as a field or the microseconds of a date. One that
    /// is added and what comes back must be equal after this, but for the order of entries and branches.
    fn kept(&self, object: Object) -> Object {
        object
    }

    /// Whether objects share one `name` and `email` for each `fullname`.
    fn shares_persons(&self) -> bool {
        false
    }

    /// Why it cannot do that with this type, if it cannot. Such a call then fails with a set-up error.
    fn lacks(&self, _ability: Ability, _object_type: ObjectType) -> Option<&'static str> {
        None
    }
}

/// A call of a [`Reader`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    /// [`Reader::get`].
    Get,
    /// [`Reader::find`].
    Find,
    /// [`Reader::scan`].
    Scan,
    /// [`Reader::replace`].
    Replace,
}

/// An object as it is stored.
pub type Stored = Result<Object, BrokenRow>;

/// A row that makes no object, such as a directory that lists an entry which has no row.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokenRow {
    /// The object's field that cannot be read, as the journal names it.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
    /// What tells the row from the others, with the journal's names: `id`, or such as `origin` and `visit`.
    pub key: Vec<(&'static str, Value)>,
    /// Those of a revision or release that can still be read. A repair from an anonymised journal keeps their names.
    pub persons: Vec<Person>,
}

impl BrokenRow {
    /// One of which no person is known.
    pub fn new(field: impl Into<String>, problem: impl Into<String>, key: Vec<(&'static str, Value)>) -> Self {
        Self { field: field.into(), problem: problem.into(), key, persons: Vec::new() }
    }
}

impl fmt::Display for BrokenRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.problem)
    }
}

/// Some objects of a range.
#[derive(Debug, Default)]
pub struct Page {
    /// It may be empty though more pages follow.
    pub objects: Vec<Stored>,
    /// The position to go on after, or `None` at the range's end. Users keep it in files, so later releases must read it.
    pub next: Option<String>,
    /// The share of the range up to there, roughly, from 0 to 1.
    pub done: f64,
}

impl Page {
    /// How many objects to aim for.
    pub const OBJECTS: usize = 2000;
    /// The size of their messages to aim for.
    pub const BYTES: usize = 2 << 20;

    /// For an `after` that this backend did not give.
    pub fn bad_position(position: &str) -> Error {
        Error::new(ErrorKind::Setup, format!("{position:?} is no position in this storage"))
    }
}

/// A backend gives each object a fixed place among the 2⁶⁴ numbers, such as the first bytes of its id, and spreads
/// each large type evenly over them. The place must not depend on the process or on what else is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The lowest place.
    pub first: u64,
    /// The highest.
    pub last: u64,
}

impl Range {
    /// Every place.
    pub const ALL: Self = Self { first: 0, last: u64::MAX };

    /// One of `count` parts, which have no gap and no overlap. `index` is below `count`, and that at most the range's size.
    #[must_use]
    pub fn part(self, index: u32, count: u32) -> Self {
        let start =
            |index| u128::from(self.first) + (u128::from(self.last - self.first) + 1) * index / u128::from(count);
        Self { first: start(index.into()) as u64, last: (start(u128::from(index) + 1) - 1) as u64 }
    }

    /// Its places.
    pub fn places(self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    /// For [`Page::done`].
    pub fn share_before(self, place: u64) -> f64 {
        (place.saturating_sub(self.first) as f64 / ((self.last - self.first) as f64 + 1.0)).min(1.0)
    }

    /// The place of a hash: its first eight bytes, padded with zeros.
    pub fn place_of(hash: &[u8]) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| hash.get(at).copied().unwrap_or(0)))
    }

    /// A place for each block of a table that is numbered in sequence. Neighbouring blocks lie far apart.
    pub fn place_of_block(number: u64) -> u64 {
        // 2⁶⁴ over the golden ratio.
        number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_have_no_gap_and_no_overlap() {
        for whole in [Range::ALL, Range::ALL.part(2, 3), Range::ALL.part(u32::MAX - 1, u32::MAX)] {
            for count in [1, 2, 3, 7, 16, 1000] {
                let parts = Vec::from_iter((0..count).map(|index| whole.part(index, count)));
                assert_eq!((parts[0].first, parts[parts.len() - 1].last), (whole.first, whole.last));
                assert!(
                    parts.windows(2).all(|pair| pair[0].first <= pair[0].last && pair[0].last + 1 == pair[1].first)
                );
            }
        }
    }
}
