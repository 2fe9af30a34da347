//! Deletes objects for a takedown, in one transaction for each call.

use replay_model::{ObjectType, SwhidKind};
use replay_storage::{Holdings, Target};
use rusqlite::{Connection, Result, TransactionBehavior, params_from_iter};

use super::lookup::{MOST_VALUES, Selection};
use crate::sqlite::queries::parts_of;
use crate::sqlite::rows::Cell;

pub(super) const LEFTOVERS: &[&str] = &[
    "Edges in `object_reference`, the authorities and fetchers of metadata, and an origin's URL in `skipped_content`.",
    "Copies of the deleted rows in the write-ahead log, until each program has closed the file, and in backups.",
];

fn selections(connection: &Connection, targets: &[Target]) -> Result<Vec<Selection>> {
    let swhids = Vec::from_iter(targets.iter().map(|target| target.swhid));
    let (origins, mut selections): (Vec<_>, Vec<_>) =
        Selection::of_swhids(&swhids).partition(|it| it.object_type == ObjectType::Origin);
    let of_origins = targets.iter().filter(|target| target.swhid.kind == SwhidKind::Origin);
    let mut urls = Vec::from_iter(of_origins.filter_map(|target| Some(target.url.as_ref()?.to_string())));
    for selection in origins {
        urls.extend(selection.map(connection, "url", |row| row.get::<_, String>(0))?);
    }
    let core = Vec::from_iter(swhids.iter().filter(|swhid| swhid.kind.is_core()).map(ToString::to_string));
    for (object_type, expression, texts) in [
        (ObjectType::Origin, "url", &urls),
        (ObjectType::OriginVisit, "origin", &urls),
        (ObjectType::OriginVisitStatus, "origin", &urls),
        (ObjectType::ExtId, "target", &core),
    ] {
        let values = texts.iter().map(|text| Cell::Text(text.clone().into())).collect();
        selections.push(Selection { object_type, expression, values });
    }
    selections.retain(|selection| !selection.values.is_empty());
    Ok(selections)
}

pub(super) fn holdings(connection: &Connection, targets: &[Target]) -> Result<Holdings> {
    let mut holdings = Holdings::default();
    for targets in targets.chunks(MOST_VALUES) {
        for selection in selections(connection, targets)? {
            holdings.objects.extend(selection.objects(connection)?);
        }
    }
    Ok(holdings)
}

pub(super) fn delete(connection: &mut Connection, targets: &[Target]) -> Result<()> {
    // Else the bytes would stay in the file's free pages.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for targets in targets.chunks(MOST_VALUES) {
        for selection in selections(&transaction, targets)? {
            let (object_type, condition) = (selection.object_type, selection.condition());
            // The condition of a type that has parts is on `id`.
            let of_parts = parts_of(object_type)
                .iter()
                .map(|parts| format!("DELETE FROM {parts} WHERE {object_type}_{condition}"));
            for statement in of_parts.chain([format!("DELETE FROM {object_type} WHERE {condition}")]) {
                transaction.execute(&statement, params_from_iter(&selection.values))?;
            }
        }
    }
    transaction.commit()
}
