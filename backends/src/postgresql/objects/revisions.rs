//! Revisions and releases, which both have persons and dates.

use replay_model::{GitDate, Person, Release, Revision};

use super::{Failure, RowWriter, Rows, Table};
use crate::postgresql::wire::{Field, Pairs, instant};

pub(super) async fn add(writer: &mut RowWriter<'_>, revisions: &[&Revision]) -> Result<(), Failure> {
    let persons: Vec<_> = revisions.iter().flat_map(|revision| [&revision.author, &revision.committer]).collect();
    let persons = person_ids(writer, &persons).await?;
    let mut rows = Rows::default();
    for (revision, &[author, committer]) in revisions.iter().zip(persons.as_chunks().0) {
        let Revision { id, directory, message, synthetic, raw_manifest, .. } = revision;
        let (kind, headers) = (revision.revision_type.name(), Pairs(&revision.extra_headers));
        let (author, committer) = (Signature(author, &revision.date), Signature(committer, &revision.committer_date));
        rows.push(
            Table::Revision,
            &[id, &kind, directory, message, synthetic, &headers, raw_manifest, &author, &committer],
        );
        for (parent, rank) in revision.parents.iter().zip(0_i32..) {
            rows.push(Table::Parent, &[id, &rank, parent]);
        }
    }
    writer.store(&rows).await
}

pub(super) async fn add_releases(writer: &mut RowWriter<'_>, releases: &[&Release]) -> Result<(), Failure> {
    let authors: Vec<_> = releases.iter().map(|release| &release.author).collect();
    let authors = person_ids(writer, &authors).await?;
    let mut rows = Rows::default();
    for (release, author) in releases.iter().zip(authors) {
        let Release { id, name, target, message, synthetic, raw_manifest, .. } = release;
        let (target_type, author) = (release.target_type.name(), Signature(author, &release.date));
        rows.push(Table::Release, &[id, name, target, &target_type, message, synthetic, raw_manifest, &author]);
    }
    writer.store(&rows).await
}

async fn person_ids(writer: &mut RowWriter<'_>, persons: &[&Option<Person>]) -> Result<Vec<Option<i64>>, Failure> {
    let mut rows = Rows::default();
    let mut push = |Person { fullname, name, email }: &Person| rows.push(Table::Person, &[fullname, name, email]);
    let places: Vec<_> = persons.iter().map(|person| person.as_ref().map(&mut push)).collect();
    let ids = writer.ids(&rows).await?;
    Ok(places.into_iter().map(|place| Some(ids[place?])).collect())
}

/// Five columns: the person's id, the instant, the offset in minutes, whether it is `-0000`, and its raw bytes.
struct Signature<'a>(Option<i64>, &'a Option<GitDate>);

impl Field for Signature<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let date = self.1.as_ref();
        let minutes = date.map_or(0, GitDate::offset_minutes);
        self.0.put(out);
        date.and_then(|date| instant(date.seconds, date.microseconds)).put(out);
        minutes.put(out);
        date.map(|date| minutes == 0 && date.offset_bytes.starts_with(b"-")).put(out);
        date.map(|date| &date.offset_bytes).put(out);
    }
}
