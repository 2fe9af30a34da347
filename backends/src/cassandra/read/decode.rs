//! Makes objects of rows: the reverse of `layout`. Fields are read in the order of the table's columns.

use bytes::Bytes;
use replay_model::{
    Branch, ByteString, Content, DateTime, Directory, DirectoryEntry, ExtId, MetadataAuthority, MetadataFetcher,
    Object, ObjectType, Origin, OriginVisit, OriginVisitStatus, Person, RawExtrinsicMetadata, Release, Revision,
    SkippedContent, Snapshot, Swhid, SwhidKind, Value,
};
use replay_storage::{BrokenRow, Stored};

use super::by_id::ID_COLUMN;
use super::fields::{Fault, Fields, FromCell, quoted};
use super::kept;
use crate::cassandra::layout::NO_HASH;
use crate::cassandra::row::Row;
use crate::cassandra::tables::{EXTID, METADATA, ORIGIN, SKIPPED};

/// An object's entries, parents or branches, without its id. They share one buffer, as there may be millions.
#[derive(Default)]
pub(super) struct Parts(Vec<u8>);

impl Parts {
    pub(super) fn push(&mut self, part: &Row) {
        self.0.extend_from_slice(part.split_at(1).1);
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }
}

pub(super) fn object(object_type: ObjectType, row: &Row, parts: &Parts) -> Stored {
    decode(object_type, &mut Fields(row.cells()), Fields(&parts.0)).map_err(|fault| broken(row, fault))
}

fn decode(object_type: ObjectType, row: &mut Fields<'_>, parts: Fields<'_>) -> Result<Object, Fault> {
    Ok(match object_type {
        ObjectType::Origin => Origin { id: row.required("id")?, url: row.required("url")? }.into(),
        ObjectType::OriginVisit => visit(row)?.into(),
        ObjectType::OriginVisitStatus => status(row)?.into(),
        ObjectType::Content => content(row)?.into(),
        ObjectType::SkippedContent => skipped_content(row)?.into(),
        ObjectType::Directory => Directory {
            id: row.required("id")?,
            raw_manifest: row.optional("raw_manifest")?,
            entries: parts.each(entry).map_err(|fault| Fault::new("entries", fault))?,
        }
        .into(),
        ObjectType::Revision => revision(row, parts)?.into(),
        ObjectType::Release => release(row)?.into(),
        ObjectType::Snapshot => Snapshot {
            id: row.required("id")?,
            branches: parts.each(branch).map_err(|fault| Fault::new("branches", fault))?,
        }
        .into(),
        ObjectType::MetadataAuthority => {
            MetadataAuthority { url: row.required("url")?, authority_type: row.required("type")?, metadata: None }
                .into()
        }
        ObjectType::MetadataFetcher => {
            MetadataFetcher { name: row.required("name")?, version: row.required("version")?, metadata: None }.into()
        }
        ObjectType::RawExtrinsicMetadata => metadata(row)?.into(),
        ObjectType::ExtId => extid(row)?.into(),
    })
}

fn visit(row: &mut Fields<'_>) -> Result<OriginVisit, Fault> {
    Ok(OriginVisit {
        origin: row.required("origin")?,
        visit: Some(row.required::<i64>("visit")?.into()),
        date: row.required("date")?,
        visit_type: row.required("type")?,
    })
}

fn status(row: &mut Fields<'_>) -> Result<OriginVisitStatus, Fault> {
    Ok(OriginVisitStatus {
        origin: row.required("origin")?,
        visit: row.required::<i64>("visit")?.into(),
        date: row.required("date")?,
        visit_type: row.optional("type")?,
        status: row.required("status")?,
        snapshot: row.optional("snapshot")?,
    })
}

fn content(row: &mut Fields<'_>) -> Result<Content, Fault> {
    Ok(Content {
        sha256: row.required("sha256")?,
        sha1: row.required("sha1")?,
        sha1_git: row.required("sha1_git")?,
        blake2s256: row.required("blake2s256")?,
        length: row.required::<i64>("length")?.into(),
        status: row.required("status")?,
        ctime: row.optional("ctime")?,
        data: None,
    })
}

fn skipped_content(row: &mut Fields<'_>) -> Result<SkippedContent, Fault> {
    let mut hash = |field| row.optional::<Bytes>(field).map(kept::known_hash);
    let [sha1, sha1_git, sha256, blake2s256] = [hash("sha1")?, hash("sha1_git")?, hash("sha256")?, hash("blake2s256")?];
    let length = row.required::<i64>("length")?.into();
    let status: &[u8] = row.required("status")?;
    if status != SkippedContent::STATUS.as_bytes() {
        return Err(Fault::new("status", format!("{} is not that of a skipped content", quoted(status))));
    }
    let (ctime, reason, origin) = (row.optional("ctime")?, row.required("reason")?, row.optional("origin")?);
    Ok(SkippedContent { sha1, sha1_git, sha256, blake2s256, length, ctime, reason, origin })
}

fn entry<'a>(row: &mut Fields<'a>) -> Result<DirectoryEntry<'a>, Fault> {
    Ok(DirectoryEntry {
        name: row.required("name")?,
        entry_type: row.required("type")?,
        target: row.required("target")?,
        perms: i64::from(row.required::<i32>("perms")?).into(),
    })
}

fn revision(row: &mut Fields<'_>, parents: Fields<'_>) -> Result<Revision, Fault> {
    Ok(Revision {
        id: row.required("id")?,
        revision_type: row.required("type")?,
        directory: row.required("directory")?,
        message: row.optional("message")?,
        author: row.optional("author")?,
        date: row.optional("date")?,
        committer: row.optional("committer")?,
        committer_date: row.optional("committer_date")?,
        synthetic: row.required("synthetic")?,
        extra_headers: row.optional("extra_headers")?.unwrap_or_default(),
        raw_manifest: row.optional("raw_manifest")?,
        parents: parents.each(parent).map_err(|fault| Fault::new("parents", fault))?,
    })
}

fn parent(row: &mut Fields<'_>) -> Result<Bytes, Fault> {
    // The rank only orders them.
    row.skip();
    row.required("parent_id")
}

fn release(row: &mut Fields<'_>) -> Result<Release, Fault> {
    Ok(Release {
        id: row.required("id")?,
        name: row.required("name")?,
        target_type: row.required("target_type")?,
        target: row.optional("target")?,
        message: row.optional("message")?,
        author: row.optional("author")?,
        date: row.optional("date")?,
        synthetic: row.required("synthetic")?,
        raw_manifest: row.optional("raw_manifest")?,
        metadata: None,
    })
}

fn branch(row: &mut Fields<'_>) -> Result<(Bytes, Option<Branch>), Fault> {
    let name = row.required("name")?;
    match (row.optional("target_type")?, row.optional("target")?) {
        (Some(target_type), Some(target)) => Ok((name, Some(Branch { target, target_type }))),
        (None, None) => Ok((name, None)),
        (None, Some(_)) => Err(Fault::new("target_type", "is null")),
        (Some(_), None) => Err(Fault::new("target", "is null")),
    }
}

fn metadata(row: &mut Fields<'_>) -> Result<RawExtrinsicMetadata, Fault> {
    let target = row.required("target")?;
    let (authority_type, url) = (row.required("authority.type")?, row.required("authority.url")?);
    let (discovery_date, id) = (row.required("discovery_date")?, row.required("id")?);
    // The target's type, which nothing reads.
    row.skip();
    let (name, version) = (row.required("fetcher.name")?, row.required("fetcher.version")?);
    let mut metadata = RawExtrinsicMetadata {
        target,
        authority: MetadataAuthority { authority_type, url, metadata: None },
        discovery_date,
        id,
        fetcher: MetadataFetcher { name, version, metadata: None },
        format: row.required("format")?,
        metadata: row.required("metadata")?,
        origin: row.optional("origin")?,
        visit: row.optional::<i64>("visit")?.map(Into::into),
        snapshot: context(row, "snapshot")?,
        release: context(row, "release")?,
        revision: context(row, "revision")?,
        directory: context(row, "directory")?,
        path: row.optional("path")?,
    };
    kept::drop_blank_context(&mut metadata);
    Ok(metadata)
}

/// swh.storage writes an absent one as empty.
fn context(row: &mut Fields<'_>, field: &'static str) -> Result<Option<Swhid>, Fault> {
    let text = row.optional::<&[u8]>(field)?.filter(|text| !text.is_empty());
    text.map(Swhid::from_cell).transpose().map_err(|problem| Fault { field, problem })
}

fn extid(row: &mut Fields<'_>) -> Result<ExtId, Fault> {
    let (extid_type, extid) = (row.required("extid_type")?, row.required("extid")?);
    let extid_version = i64::from(row.required::<i16>("extid_version")?).into();
    let text = swhid_text(row.required("target")?, row.required("target")?);
    let target = Swhid::parse(&text).filter(|it| it.kind <= SwhidKind::Snapshot);
    let target = target.ok_or_else(|| Fault::new("target", format!("{} is no core SWHID", quoted(text.as_bytes()))))?;
    let (payload_type, payload, id) = (None, None, Bytes::new());
    Ok(kept::without_payload(ExtId { extid_type, extid, target, extid_version, payload_type, payload, id }))
}

fn swhid_text(tag: &[u8], id: &[u8]) -> String {
    format!("swh:1:{}:{}", tag.escape_ascii(), hex::encode(id))
}

pub(super) fn broken(row: &Row, Fault { field, problem }: Fault) -> BrokenRow {
    let id = |column| vec![("id", Value::Bin(Bytes::copy_from_slice(row.value(column))))];
    let columns = row.table.key_columns().enumerate().map(|(at, name)| (name, key_value(row, name, row.value(at))));
    let key = match row.table {
        table if table == &ORIGIN => id(0),
        table if table == &METADATA => id(ID_COLUMN),
        table if table == &EXTID => {
            columns.take(3).chain([("target", Value::Str(swhid_text(row.value(3), row.value(4)).into()))]).collect()
        }
        _ => columns.collect(),
    };
    let cells = row.table.values.iter().zip(row.values().skip(row.table.key_len()));
    let persons = cells.filter(|(name, _)| ["author", "committer"].contains(name));
    let persons = persons.filter_map(|(_, cell)| Person::from_cell(cell?).ok()).collect();
    BrokenRow { field: field.to_owned(), problem, key, persons }
}

/// What cannot be read as its column's type stays bytes.
fn key_value(row: &Row, column: &str, cell: &[u8]) -> Value {
    let number = || i64::from_cell(cell).map(|number| Value::Int(number.into())).ok();
    let value = match column {
        "origin" | "url" | "type" | "name" | "version" | "extid_type" => {
            ByteString::from_cell(cell).map(Value::Str).ok()
        }
        "visit" => number(),
        "date" => DateTime::from_cell(cell).map(Value::DateTime).ok().or_else(number),
        "extid_version" => i16::from_cell(cell).map(|number| Value::Int(i64::from(number).into())).ok(),
        _ => (row.table == &SKIPPED && cell == NO_HASH).then_some(Value::Nil),
    };
    value.unwrap_or_else(|| Value::Bin(Bytes::copy_from_slice(cell)))
}
