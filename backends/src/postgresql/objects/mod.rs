//! Which rows each type of object becomes.
//!
//! Rows that objects share, such as entries and persons, are committed first. An object's own rows follow in one
//! transaction, so an object that can be found is whole.

mod contents;
mod directories;
mod metadata;
mod revisions;
mod snapshots;
mod visits;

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
    match object_type {
        ObjectType::OriginVisitStatus => {
            visits::add_statuses(writer, &only(&new, Object::as_origin_visit_status)).await?
        }
        ObjectType::OriginVisit => visits::add_visits(writer, &only(&new, Object::as_origin_visit)).await?,
        ObjectType::Content => contents::add(writer, &only(&new, Object::as_content)).await?,
        ObjectType::SkippedContent => contents::add_skipped(writer, &only(&new, Object::as_skipped_content)).await?,
        ObjectType::Directory => directories::add(writer, &only(&new, Object::as_directory)).await?,
        ObjectType::Revision => revisions::add(writer, &only(&new, Object::as_revision)).await?,
        ObjectType::Release => revisions::add_releases(writer, &only(&new, Object::as_release)).await?,
        ObjectType::Snapshot => snapshots::add(writer, &only(&new, Object::as_snapshot)).await?,
        ObjectType::RawExtrinsicMetadata => {
            metadata::add(writer, &only(&new, Object::as_raw_extrinsic_metadata)).await?
        }
        // These rows are all key.
        ObjectType::Origin | ObjectType::MetadataAuthority | ObjectType::MetadataFetcher | ObjectType::ExtId => {
            let mut rows = Rows::default();
            for object in new {
                push_key(&mut rows, object, None);
            }
            writer.store(&rows).await?;
        }
    }
    Ok(())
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
fn push_key(rows: &mut Rows, object: &Object, origin: Option<i64>) -> usize {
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
