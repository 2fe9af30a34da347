//! Revisions and releases, which both have persons.

use replay_model::{Person, Release, Revision};

use super::{Failure, RowWriter, Rows, columns};

pub(super) async fn rows(writer: &mut RowWriter<'_>, revisions: &[&Revision]) -> Result<Rows, Failure> {
    let persons: Vec<_> = revisions.iter().flat_map(|revision| [&revision.author, &revision.committer]).collect();
    let persons = person_ids(writer, &persons).await?;
    let mut rows = Rows::default();
    for (revision, persons) in revisions.iter().zip(persons.as_chunks().0) {
        columns::revision(&mut rows, revision, *persons);
    }
    Ok(rows)
}

pub(super) async fn release_rows(writer: &mut RowWriter<'_>, releases: &[&Release]) -> Result<Rows, Failure> {
    let authors: Vec<_> = releases.iter().map(|release| &release.author).collect();
    let authors = person_ids(writer, &authors).await?;
    let mut rows = Rows::default();
    for (release, author) in releases.iter().zip(authors) {
        columns::release(&mut rows, release, author);
    }
    Ok(rows)
}

async fn person_ids(writer: &mut RowWriter<'_>, persons: &[&Option<Person>]) -> Result<Vec<Option<i64>>, Failure> {
    let mut rows = Rows::default();
    let places: Vec<_> = persons.iter().map(|person| Some(columns::person(&mut rows, person.as_ref()?))).collect();
    let ids = writer.ids(&rows).await?;
    Ok(places.into_iter().map(|place| Some(ids[place?])).collect())
}
