//! Which tables a fill loads without their indexes, and which dictionary holds the keys of each.

use replay_model::ObjectType;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

use super::dictionary::Key;
use crate::postgresql::tables::Table::{self, *};
use crate::postgresql::wire;

/// A table's place here is part of its keys' hashes, and so of the stored format.
pub(super) const TABLES: [Table; 9] =
    [Content, DirEntry, FileEntry, RevEntry, Directory, Person, Revision, Parent, Release];

pub(super) const STAGED_TYPES: &[ObjectType] =
    &[ObjectType::Content, ObjectType::Directory, ObjectType::Revision, ObjectType::Release];

pub(super) fn number_of(table: Table) -> usize {
    TABLES.iter().position(|it| *it == table).unwrap_or(TABLES.len())
}

/// The type of the objects that the table has one row for.
pub(super) fn type_in(table: Table) -> Option<ObjectType> {
    match table {
        Content => Some(ObjectType::Content),
        Directory => Some(ObjectType::Directory),
        Revision => Some(ObjectType::Revision),
        Release => Some(ObjectType::Release),
        _ => None,
    }
}

/// Kept apart, so that a window reads only the dictionaries of the types that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Dictionary {
    Contents,
    Directories,
    Entries,
    /// With the releases.
    Revisions,
    Persons,
}

impl Dictionary {
    pub(super) const ALL: [Self; 5] =
        [Self::Contents, Self::Directories, Self::Entries, Self::Revisions, Self::Persons];

    pub(super) fn of(object_type: ObjectType) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.tables().iter().any(|table| type_in(*table) == Some(object_type)))
    }

    pub(super) fn tables(self) -> &'static [Table] {
        match self {
            Self::Contents => &[Content],
            Self::Directories => &[Directory],
            Self::Entries => &[DirEntry, FileEntry, RevEntry],
            Self::Revisions => &[Revision, Release],
            Self::Persons => &[Person],
        }
    }

    /// That of the rows which its objects share.
    pub(super) fn shared(self) -> Option<Self> {
        match self {
            Self::Directories => Some(Self::Entries),
            Self::Revisions => Some(Self::Persons),
            _ => None,
        }
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Random for each fill, so that nobody can make two keys with one hash.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct KeyHasher(pub(super) u64, pub(super) u64);

impl KeyHasher {
    /// `fields` are a row's, or only those of its key.
    pub(super) fn key(self, table: Table, fields: &[u8]) -> Key {
        let key = wire::values(fields).take(table.shape().key.len());
        let length = key.map(|value| 4 + value.map_or(0, <[u8]>::len)).sum();
        let hash = SipHasher13::new_with_keys(self.0, self.1 ^ number_of(table) as u64).hash(&fields[..length]);
        Key(hash.h1, hash.h2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_depends_on_the_table_and_the_key_alone() {
        let key = |table, fields: &[u8]| KeyHasher(1, 2).key(table, fields);
        assert_eq!(key(Person, b"\0\0\0\x01a"), key(Person, b"\0\0\0\x01a\0\0\0\x01b\xff\xff\xff\xff"));
        assert_ne!(key(Revision, b"\0\0\0\x01a"), key(Release, b"\0\0\0\x01a"));
        assert_ne!(key(DirEntry, b"\0\0\0\x01a\0\0\0\x01b"), key(DirEntry, b"\0\0\0\x01a\0\0\0\x01c"));
    }
}
