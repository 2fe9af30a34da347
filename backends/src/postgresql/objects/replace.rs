//! Makes stored objects equal to others with their keys.
//!
//! Shared rows are found or added as for a new object, so a damaged one is left behind and harms no other object further.
//! The object's own row is updated in place, with its parents or links, in one transaction.

use replay_model::{Object, ObjectType, Person};

use super::{Absent, Failure, RowWriter, Rows, Table, columns, only, own_rows, snapshots, sql};
use crate::postgresql::wire::Row;

/// The objects are within the schema's limits. One that is not stored, as after a takedown, stays so.
pub(in crate::postgresql) async fn replace(
    writer: &mut RowWriter<'_>,
    object_type: ObjectType,
    objects: &[&Object],
) -> Result<(), Failure> {
    let mut statements = vec![sql::join_by_probes()];
    let rows = match object_type {
        // These rows are all key.
        ObjectType::Origin | ObjectType::MetadataAuthority | ObjectType::MetadataFetcher | ObjectType::ExtId => {
            return Ok(());
        }
        ObjectType::Snapshot => {
            let snapshots = only(objects, Object::as_snapshot);
            let (wholes, branches) = snapshots::wholes_and_branches(writer, &snapshots).await?;
            let ids = writer.look_up(&wholes.to_vec(), Absent::Zero).await?;
            let (mut owners, mut links) = (Rows::default(), Rows::default());
            for id in &ids {
                owners.push(Table::SnapshotBranch, &[id]);
            }
            for (whole, branch) in branches {
                links.push(Table::SnapshotBranch, &[&ids[whole], &branch]);
            }
            statements.push(sql::update(Table::Snapshot, &sorted(&wholes)));
            statements.extend(sql::replace_parts(Table::Snapshot, &owners.to_vec(), &sorted(&links)));
            return writer.transaction(statements).await.map(drop);
        }
        _ => own_rows(writer, object_type, objects).await?,
    };
    let (rows, persons) = (sorted(&rows), named_persons(objects));
    let (wholes, parents) = rows.split_at(rows.partition_point(|row| row.table != Table::Parent));
    let Some(table) = wholes.first().map(|row| row.table) else { return Ok(()) };
    if persons.len() > 0 {
        statements.push(sql::update(Table::Person, &sorted(&persons)));
    }
    statements.push(sql::update(table, wholes));
    statements.extend(sql::replace_parts(table, wholes, parents));
    writer.transaction(statements).await.map(drop)
}

/// Writers that take their locks in one order cannot deadlock.
fn sorted(rows: &Rows) -> Vec<Row<'_>> {
    let mut rows = rows.to_vec();
    rows.sort_unstable();
    rows
}

/// A person who is only a hash says nothing of a name or an email, and so erases none.
fn named_persons(objects: &[&Object]) -> Rows {
    let is_a_hash = |person: &Person| person.fullname.len() == 32 && person.name.is_none() && person.email.is_none();
    let persons = objects.iter().flat_map(|object| match object {
        Object::Revision(revision) => [revision.author.as_ref(), revision.committer.as_ref()],
        Object::Release(release) => [release.author.as_ref(), None],
        _ => [None, None],
    });
    let mut rows = Rows::default();
    for person in persons.flatten().filter(|person| !is_a_hash(person)) {
        columns::person(&mut rows, person);
    }
    rows
}
