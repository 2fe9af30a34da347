//! Objects as rows, with the columns in the order of `schema.sql`.

use std::borrow::Cow;

use bytes::Bytes;
use replay_model::*;
use rusqlite::types::{Assign, Null, ToSql};

pub(super) const INSTANT: &str = "%Y-%m-%d %H:%M:%S%.6f";

pub(super) type Row<'a> = Vec<Cell<'a>>;

pub(super) enum Cell<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(place),
            Self::Integer(integer) => integer.to_sql(place),
            Self::Text(text) => text.to_sql(place),
            Self::Blob(blob) => blob.to_sql(place),
        }
    }
}

/// What fits in one column.
pub(super) trait ToCell {
    fn cell(&self) -> Cell<'_>;
}

macro_rules! cells {
    ($($type:ty: |$value:ident| $cell:expr;)*) => {
        $(impl ToCell for $type {
            fn cell(&self) -> Cell<'_> {
                let $value = self;
                $cell
            }
        })*
    };
}

cells! {
    [u8]: |bytes| Cell::Blob(bytes.into());
    Bytes: |bytes| bytes[..].cell();
    str: |text| Cell::Text(text.into());
    ByteString: |text| text[..].cell();
    bool: |flag| Cell::Integer((*flag).into());
    Int: |int| integer(int);
    DateTime: |instant| Cell::Text(instant.format(INSTANT).to_string().into());
    Swhid: |swhid| Cell::Text(swhid.to_string().into());
    Metadata: |metadata| {
        let mut msgpack = Vec::new();
        Value::encode_metadata(metadata, &mut msgpack);
        Cell::Blob(msgpack.into())
    };
}

/// As text if it needs more than 64 bits.
pub(super) fn integer(int: &Int) -> Cell<'static> {
    int.to_i64().map_or_else(|| Cell::Text(int.to_string().into()), Cell::Integer)
}

pub(super) const NULL: Cell<'_> = Cell::Null;

impl<T: ToCell> ToCell for Option<T> {
    fn cell(&self) -> Cell<'_> {
        self.as_ref().map_or(NULL, T::cell)
    }
}

macro_rules! row {
    ($($value:expr),* $(; $($more:expr),+)?) => {
        [$($value.cell()),*].into_iter()$($(.chain($more))+)?.collect()
    };
}

/// The first columns of the type's table, which are its key.
pub(super) fn key_columns(object_type: ObjectType) -> &'static [&'static str] {
    match object_type {
        ObjectType::Origin => &["url"],
        ObjectType::OriginVisit => &["origin", "visit"],
        ObjectType::OriginVisitStatus => &["origin", "visit", "date"],
        ObjectType::Content | ObjectType::SkippedContent => &["sha1_git", "sha1", "sha256", "blake2s256"],
        ObjectType::MetadataAuthority => &["type", "url"],
        ObjectType::MetadataFetcher => &["name", "version"],
        _ => &["id"],
    }
}

/// The parameters of [`key_condition`].
pub(super) fn key(object: &Object) -> impl Iterator<Item = Cell<'_>> {
    row(object).into_iter().take(key_columns(object.object_type()).len())
}

/// Finds a row of the type's table by its key.
pub(super) fn key_condition(object_type: ObjectType) -> &'static str {
    match object_type {
        ObjectType::Origin => "url = ?",
        ObjectType::OriginVisit => "origin = ? AND visit = ?",
        ObjectType::OriginVisitStatus => "origin = ? AND visit = ? AND date = ?",
        ObjectType::Content => "sha1_git = ? AND sha1 = ? AND sha256 = ? AND blake2s256 = ?",
        ObjectType::SkippedContent => {
            "ifnull(sha1_git, 0) = ifnull(?, 0) AND ifnull(sha1, 0) = ifnull(?, 0)
             AND ifnull(sha256, 0) = ifnull(?, 0) AND ifnull(blake2s256, 0) = ifnull(?, 0)"
        }
        ObjectType::MetadataAuthority => "type = ? AND url = ?",
        ObjectType::MetadataFetcher => "name = ? AND version = ?",
        _ => "id = ?",
    }
}

/// The object's row in the table of its type.
pub(super) fn row(object: &Object) -> Row<'_> {
    match object {
        Object::Origin(it) => row![it.url, it.id],
        Object::OriginVisit(it) => row![it.origin, it.visit, it.date, it.visit_type],
        Object::OriginVisitStatus(it) => {
            row![it.origin, it.visit, it.date, it.status.name(), it.snapshot, it.visit_type]
        }
        Object::Content(it) => {
            row![it.sha1_git, it.sha1, it.sha256, it.blake2s256, it.length, it.status.name(), it.ctime, it.data]
        }
        Object::SkippedContent(it) => {
            let status = SkippedContent::STATUS;
            row![it.sha1_git, it.sha1, it.sha256, it.blake2s256, it.length, status, it.ctime, it.reason, it.origin]
        }
        Object::Directory(it) => row![it.id, it.raw_manifest],
        Object::Revision(it) => row![
            it.id, it.revision_type.name(), it.directory, it.synthetic, it.message, it.raw_manifest;
            person(&it.author), date(&it.date), person(&it.committer), date(&it.committer_date)
        ],
        Object::Release(it) => row![
            it.id, it.name, it.target_type.name(), it.target, it.synthetic, it.message, it.metadata, it.raw_manifest;
            person(&it.author), date(&it.date)
        ],
        Object::Snapshot(it) => row![it.id],
        Object::MetadataAuthority(it) => authority(it),
        Object::MetadataFetcher(it) => fetcher(it),
        Object::RawExtrinsicMetadata(it) => row![
            it.id, it.target, it.discovery_date, it.format, it.origin, it.visit,
            it.snapshot, it.release, it.revision, it.directory, it.path, it.metadata;
            authority(&it.authority), fetcher(&it.fetcher)
        ],
        Object::ExtId(it) => {
            row![it.id, it.extid_type, it.extid, it.extid_version, it.target, it.payload_type, it.payload]
        }
    }
}

fn authority(authority: &MetadataAuthority) -> Row<'_> {
    row![authority.authority_type.name(), authority.url, authority.metadata]
}

fn fetcher(fetcher: &MetadataFetcher) -> Row<'_> {
    row![fetcher.name, fetcher.version, fetcher.metadata]
}

fn person(person: &Option<Person>) -> [Cell<'_>; 3] {
    person.as_ref().map_or([NULL; 3], |person| [person.fullname.cell(), person.name.cell(), person.email.cell()])
}

fn date(date: &Option<GitDate>) -> [Cell<'_>; 3] {
    date.as_ref().map_or([NULL; 3], |date| {
        [Cell::Integer(date.seconds), Cell::Integer(date.microseconds.into()), date.offset_bytes.cell()]
    })
}
