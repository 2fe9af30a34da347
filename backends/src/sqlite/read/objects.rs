//! Rows as objects. Fields are taken in the order of `schema.sql`.

use bytes::Bytes;
use replay_model::*;
use replay_storage::{BrokenRow, Stored};
use rusqlite::{Connection, Row};

use super::cells::{Cells, Fault, FromCell, any_value};
use crate::sqlite::rows::key_columns;

type Result<T> = std::result::Result<T, Fault>;

/// The object of a whole row of the type's table, and about how many bytes it takes.
pub(super) fn read(
    connection: &Connection,
    object_type: ObjectType,
    row: &Row<'_>,
) -> rusqlite::Result<(Stored, usize)> {
    let built = build(connection, object_type, &mut Cells::new(row));
    match built.and_then(|object| Ok((check_rules(&object)?, object))) {
        Ok((size, object)) => Ok((Ok(object), size)),
        Err(Fault::Broken { field, problem }) => {
            Ok((Err(BrokenRow { field, problem, key: key(object_type, row)?, persons: persons(row) }), 0))
        }
        Err(Fault::Sqlite(error)) => Err(error),
    }
}

fn key(object_type: ObjectType, row: &Row<'_>) -> rusqlite::Result<Vec<(&'static str, Value)>> {
    let part = |(column, &name): (usize, &&'static str)| {
        let cell = row.get_ref(column)?;
        let date = DateTime::from_cell(cell).filter(|_| name == "date");
        Ok((name, date.map_or_else(|| any_value(cell), Value::DateTime)))
    };
    key_columns(object_type).iter().enumerate().map(part).collect()
}

fn persons(row: &Row<'_>) -> Vec<Person> {
    let person = |role| {
        let part = |name| Bytes::from_cell(row.get_ref(&*format!("{role}_{name}")).ok()?);
        Some(Person { fullname: part("fullname")?, name: part("name"), email: part("email") })
    };
    ["author", "committer"].into_iter().filter_map(person).collect()
}

/// The model's rules are in its decoder, so the object goes through that. Gives its size.
fn check_rules(object: &Object) -> Result<usize> {
    let mut message = Vec::new();
    object.encode(&mut message);
    let message = Bytes::from(message);
    let decoded = Object::decode(object.object_type(), &message).map_err(|error| {
        let text = error.to_string();
        let (field, problem) = text.split_once(": ").unwrap_or(("object", &text));
        Fault::broken(field, problem)
    })?;
    let branches = |object: &Object| object.as_snapshot().map(|snapshot| snapshot.branches.len());
    if branches(object) == branches(&decoded) {
        Ok(message.len())
    } else {
        Err(Fault::broken("branches", "two have one name"))
    }
}

fn build(connection: &Connection, object_type: ObjectType, cells: &mut Cells<'_>) -> Result<Object> {
    Ok(match object_type {
        ObjectType::Origin => Origin { url: cells.take("url")?, id: cells.take("id")? }.into(),
        ObjectType::OriginVisit => OriginVisit {
            origin: cells.take("origin")?,
            visit: Some(cells.take("visit")?),
            date: cells.take("date")?,
            visit_type: cells.take("type")?,
        }
        .into(),
        ObjectType::OriginVisitStatus => OriginVisitStatus {
            origin: cells.take("origin")?,
            visit: cells.take("visit")?,
            date: cells.take("date")?,
            status: cells.take("status")?,
            snapshot: cells.take("snapshot")?,
            visit_type: Some(cells.take("type")?),
        }
        .into(),
        ObjectType::Content => Content {
            sha1_git: cells.take("sha1_git")?,
            sha1: cells.take("sha1")?,
            sha256: cells.take("sha256")?,
            blake2s256: cells.take("blake2s256")?,
            length: cells.take("length")?,
            status: cells.take("status")?,
            ctime: cells.take("ctime")?,
            data: cells.take("data")?,
        }
        .into(),
        ObjectType::SkippedContent => skipped_content(cells)?.into(),
        ObjectType::Directory => directory(connection, cells)?.into(),
        ObjectType::Revision => revision(connection, cells)?.into(),
        ObjectType::Release => Release {
            id: cells.take("id")?,
            name: cells.take("name")?,
            target_type: cells.take("target_type")?,
            target: cells.take("target")?,
            synthetic: cells.take("synthetic")?,
            message: cells.take("message")?,
            metadata: cells.take("metadata")?,
            raw_manifest: cells.take("raw_manifest")?,
            author: person(cells, "author")?,
            date: date(cells, "date")?,
        }
        .into(),
        ObjectType::Snapshot => {
            let id = cells.take("id")?;
            Snapshot { branches: parts(connection, BRANCHES, &id, branch)?, id }.into()
        }
        ObjectType::MetadataAuthority => authority(cells, ["type", "url", "metadata"])?.into(),
        ObjectType::MetadataFetcher => fetcher(cells, ["name", "version", "metadata"])?.into(),
        ObjectType::RawExtrinsicMetadata => RawExtrinsicMetadata {
            id: cells.take("id")?,
            target: cells.take("target")?,
            discovery_date: cells.take("discovery_date")?,
            format: cells.take("format")?,
            origin: cells.take("origin")?,
            visit: cells.take("visit")?,
            snapshot: cells.take("snapshot")?,
            release: cells.take("release")?,
            revision: cells.take("revision")?,
            directory: cells.take("directory")?,
            path: cells.take("path")?,
            metadata: cells.take("metadata")?,
            authority: authority(cells, ["authority.type", "authority.url", "authority.metadata"])?,
            fetcher: fetcher(cells, ["fetcher.name", "fetcher.version", "fetcher.metadata"])?,
        }
        .into(),
        ObjectType::ExtId => ExtId {
            id: cells.take("id")?,
            extid_type: cells.take("extid_type")?,
            extid: cells.take("extid")?,
            extid_version: cells.take("extid_version")?,
            target: cells.take("target")?,
            payload_type: cells.take("payload_type")?,
            payload: cells.take("payload")?,
        }
        .into(),
    })
}

fn skipped_content(cells: &mut Cells<'_>) -> Result<SkippedContent> {
    let (sha1_git, sha1) = (cells.take("sha1_git")?, cells.take("sha1")?);
    let (sha256, blake2s256, length) = (cells.take("sha256")?, cells.take("blake2s256")?, cells.take("length")?);
    if cells.take::<ByteString>("status")? != SkippedContent::STATUS {
        return Err(Fault::broken("status", format!("expected \"{}\"", SkippedContent::STATUS)));
    }
    let (ctime, reason, origin) = (cells.take("ctime")?, cells.take("reason")?, cells.take("origin")?);
    Ok(SkippedContent { sha1, sha1_git, sha256, blake2s256, length, reason, origin, ctime })
}

const ENTRIES: &str = "SELECT name, type, target, perms FROM directory_entry WHERE directory_id = ? ORDER BY position";
const PARENTS: &str = "SELECT parent_id FROM revision_parent WHERE revision_id = ? ORDER BY position";
const HEADERS: &str = "SELECT name, value FROM revision_header WHERE revision_id = ? ORDER BY position";
const BRANCHES: &str = "SELECT name, target_type, target FROM snapshot_branch WHERE snapshot_id = ? ORDER BY position";

fn parts<T>(
    connection: &Connection,
    query: &str,
    id: &Bytes,
    part: impl Fn(&mut Cells<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut query = connection.prepare_cached(query)?;
    query.query_and_then([&id[..]], |row| part(&mut Cells::new(row)))?.collect()
}

fn directory(connection: &Connection, cells: &mut Cells<'_>) -> Result<Directory> {
    let (id, raw_manifest) = (cells.take("id")?, cells.take("raw_manifest")?);
    let rows: Vec<(Bytes, EntryType, Bytes, Int)> = parts(connection, ENTRIES, &id, |cells| {
        let (name, entry_type) = (cells.take("entries.name")?, cells.take("entries.type")?);
        Ok((name, entry_type, cells.take("entries.target")?, cells.take("entries.perms")?))
    })?;
    let entries = rows.iter().map(|(name, entry_type, target, perms)| DirectoryEntry {
        name,
        entry_type: *entry_type,
        target,
        perms: perms.clone(),
    });
    Ok(Directory { entries: entries.collect(), id, raw_manifest })
}

fn revision(connection: &Connection, cells: &mut Cells<'_>) -> Result<Revision> {
    let id = cells.take("id")?;
    Ok(Revision {
        revision_type: cells.take("type")?,
        directory: cells.take("directory")?,
        synthetic: cells.take("synthetic")?,
        message: cells.take("message")?,
        raw_manifest: cells.take("raw_manifest")?,
        author: person(cells, "author")?,
        date: date(cells, "date")?,
        committer: person(cells, "committer")?,
        committer_date: date(cells, "committer_date")?,
        parents: parts(connection, PARENTS, &id, |cells| cells.take("parents"))?,
        extra_headers: parts(connection, HEADERS, &id, |cells| {
            Ok((cells.take("extra_headers")?, cells.take("extra_headers")?))
        })?,
        id,
    })
}

fn branch(cells: &mut Cells<'_>) -> Result<(Bytes, Option<Branch>)> {
    let name = cells.take("branches")?;
    match (cells.take("branches.target_type")?, cells.take("branches.target")?) {
        (Some(target_type), Some(target)) => Ok((name, Some(Branch { target, target_type }))),
        (None, None) => Ok((name, None)),
        _ => Err(Fault::broken("branches", "one has only one of a target and its type")),
    }
}

fn person(cells: &mut Cells<'_>, field: &str) -> Result<Option<Person>> {
    match (cells.take(field)?, cells.take(field)?, cells.take(field)?) {
        (Some(fullname), name, email) => Ok(Some(Person { fullname, name, email })),
        (None, None, None) => Ok(None),
        _ => Err(Fault::broken(field, "there is a name or an email, but no fullname")),
    }
}

fn date(cells: &mut Cells<'_>, field: &str) -> Result<Option<GitDate>> {
    match (cells.take(field)?, cells.take(field)?, cells.take(field)?) {
        (Some(seconds), Some(microseconds), Some(offset_bytes)) => {
            Ok(Some(GitDate { seconds, microseconds, offset_bytes }))
        }
        (None, None, None) => Ok(None),
        _ => Err(Fault::broken(field, "only some of its seconds, microseconds and offset are null")),
    }
}

fn authority(cells: &mut Cells<'_>, [kind, url, metadata]: [&str; 3]) -> Result<MetadataAuthority> {
    Ok(MetadataAuthority { authority_type: cells.take(kind)?, url: cells.take(url)?, metadata: cells.take(metadata)? })
}

fn fetcher(cells: &mut Cells<'_>, [name, version, metadata]: [&str; 3]) -> Result<MetadataFetcher> {
    Ok(MetadataFetcher { name: cells.take(name)?, version: cells.take(version)?, metadata: cells.take(metadata)? })
}
