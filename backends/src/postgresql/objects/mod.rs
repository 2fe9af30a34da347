//! Which rows each type of object becomes.
//!
//! Rows that objects share, such as entries and persons, are committed first. An object's own rows follow in one
//! transaction, so an object that can be found is whole.

mod contents;
mod directories;
mod metadata;
mod replace;
mod revisions;
mod snapshots;
mod visits;

pub(super) use replace::replace;
use replay_model::{ExtId, Object, ObjectType, Reference};
pub(super) use visits::visit_types;

use super::client::Failure;
use super::columns;
use super::rows::Rows;
use super::sql::{self, Absent};
use super::tables::Table;
use super::writer::RowWriter;
use crate::hashed_names::HashedNames;

/// Stores objects that are within the schema's limits.
pub(super) async fn add(
    writer: &mut RowWriter<'_>,
    object_type: ObjectType,
    objects: &[&Object],
    hashed_names: &HashedNames,
) -> Result<(), Failure> {
    // A lookup would cost visits and statuses two more round trips, and save nothing.
    let new: Vec<&Object> = match object_type {
        ObjectType::OriginVisit | ObjectType::OriginVisitStatus => objects.to_vec(),
        _ => {
            let missing = missing(writer, objects, Some(hashed_names)).await?;
            missing.iter().filter(|it| !it.repeats).map(|it| objects[it.index]).collect()
        }
    };
    if object_type == ObjectType::Snapshot {
        return snapshots::add(writer, &only(&new, Object::as_snapshot)).await;
    }
    let rows = own_rows(writer, object_type, &new).await?;
    writer.store(&rows).await
}

/// The rows that the objects share with no other, once those that they point at are stored. A snapshot's lack its links.
async fn own_rows(writer: &mut RowWriter<'_>, object_type: ObjectType, objects: &[&Object]) -> Result<Rows, Failure> {
    match object_type {
        ObjectType::OriginVisitStatus => {
            visits::status_rows(writer, &only(objects, Object::as_origin_visit_status)).await
        }
        ObjectType::OriginVisit => visits::visit_rows(writer, &only(objects, Object::as_origin_visit)).await,
        ObjectType::Content => Ok(contents::rows(&only(objects, Object::as_content))),
        ObjectType::SkippedContent => contents::skipped_rows(writer, &only(objects, Object::as_skipped_content)).await,
        ObjectType::Directory => directories::rows(writer, &only(objects, Object::as_directory)).await,
        ObjectType::Revision => revisions::rows(writer, &only(objects, Object::as_revision)).await,
        ObjectType::Release => revisions::release_rows(writer, &only(objects, Object::as_release)).await,
        ObjectType::RawExtrinsicMetadata => {
            metadata::rows(writer, &only(objects, Object::as_raw_extrinsic_metadata)).await
        }
        // These rows are all key.
        ObjectType::Origin
        | ObjectType::Snapshot
        | ObjectType::MetadataAuthority
        | ObjectType::MetadataFetcher
        | ObjectType::ExtId => {
            let mut rows = Rows::default();
            for object in objects {
                push_key(&mut rows, object, None);
            }
            Ok(rows)
        }
    }
}

/// An object that is not stored.
pub(super) struct Missing {
    pub(super) index: usize,
    /// Whether an earlier one has its key.
    repeats: bool,
}

/// The objects that are not stored. With `hashed_names`, a few of the others are checked for anonymised persons.
pub(super) async fn missing(
    writer: &mut RowWriter<'_>,
    objects: &[&Object],
    hashed_names: Option<&HashedNames>,
) -> Result<Vec<Missing>, Failure> {
    let urls = objects.iter().map(|object| match object {
        Object::OriginVisit(visit) => Some(&visit.origin),
        Object::OriginVisitStatus(status) => Some(&status.origin),
        _ => None,
    });
    let origins = visits::stored_origins(writer, &urls.collect::<Vec<_>>()).await?;
    let mut keys = Rows::default();
    let mut places = Vec::with_capacity(objects.len());
    for (index, (object, origin)) in objects.iter().zip(origins).enumerate() {
        let earlier = keys.len();
        let place = push_key(&mut keys, object, origin);
        places.push((place, Missing { index, repeats: place < earlier }));
    }
    let is_named = |index: &usize| hashed_names.is_some_and(|it| it.concerns(objects[*index]));
    let named: Vec<_> = (0..objects.len()).filter(is_named).map(|index| keys.get(places[index].0)).collect();
    let question = named.first().map(|row| sql::first_persons(row.table, &named));
    let (stored, answer) = writer.look_up_and_ask(&keys.to_vec(), Absent::Zero, question).await?;
    if let Some((hashed_names, answer)) = hashed_names.zip(answer) {
        for (id, fullname) in answer.column::<Vec<Vec<u8>>>(0)?.iter().zip(answer.column::<Vec<Option<Vec<u8>>>>(1)?) {
            let mut sent = objects.iter().filter(|object| object.id().is_some_and(|it| it == id));
            if let Some((object, fullname)) = sent.find(|object| hashed_names.concerns(object)).zip(fullname) {
                hashed_names.compare(object, &fullname);
            }
        }
    }
    Ok(places.into_iter().filter(|(place, _)| stored[*place] == 0).map(|(_, missing)| missing).collect())
}

pub(super) async fn add_references(writer: &mut RowWriter<'_>, edges: &[Reference]) -> Result<(), Failure> {
    let mut rows = Rows::default();
    for Reference { source, target } in edges {
        rows.push(Table::Reference, &[&target.kind.name(), &&target.id[..], &source.kind.name(), &&source.id[..]]);
    }
    writer.store(&rows).await
}

/// `origin` is the id of a visit's or status's origin.
pub(super) fn push_key(rows: &mut Rows, object: &Object, origin: Option<i64>) -> usize {
    match object {
        Object::Origin(it) => rows.push(Table::Origin, &[&it.url]),
        Object::OriginVisit(it) => rows.push(Table::Visit, &[&origin, &it.visit]),
        Object::OriginVisitStatus(it) => rows.push(Table::VisitStatus, &[&origin, &it.visit, &it.date]),
        Object::Content(it) => rows.push(Table::Content, &[&it.sha256, &it.sha1, &it.sha1_git, &it.blake2s256]),
        Object::SkippedContent(it) => rows.push(Table::SkippedContent, &[&it.sha1, &it.sha1_git, &it.sha256]),
        Object::Directory(it) => rows.push(Table::Directory, &[&it.id]),
        Object::Revision(it) => rows.push(Table::Revision, &[&it.id]),
        Object::Release(it) => rows.push(Table::Release, &[&it.id]),
        Object::Snapshot(it) => rows.push(Table::Snapshot, &[&it.id]),
        Object::MetadataAuthority(it) => metadata::push_authority(rows, it),
        Object::MetadataFetcher(it) => metadata::push_fetcher(rows, it),
        Object::RawExtrinsicMetadata(it) => rows.push(Table::Metadata, &[&it.id]),
        Object::ExtId(ExtId { extid_type, extid, extid_version, target, .. }) => {
            rows.push(Table::ExtId, &[extid_type, extid, extid_version, &target.kind.name(), &&target.id[..]])
        }
    }
}

fn only<'a, T>(objects: &[&'a Object], as_type: fn(&Object) -> Option<&T>) -> Vec<&'a T> {
    objects.iter().copied().filter_map(as_type).collect()
}
