//! Objects by their key, or by their SWHID.

use replay_model::{ObjectType, Swhid, SwhidKind};
use replay_storage::{Entry, Stored};
use rusqlite::{Connection, OptionalExtension, Result, params_from_iter};

use super::objects;
use crate::sqlite::rows::{key, key_condition};

pub(super) fn get(connection: &Connection, batch: &[Entry]) -> Result<Vec<Option<Stored>>> {
    let Some(object_type) = batch.first().map(|entry| entry.object_type()) else { return Ok(Vec::new()) };
    let mut query =
        connection.prepare_cached(&format!("SELECT * FROM {object_type} WHERE {}", key_condition(object_type)))?;
    let stored = batch.iter().map(|entry| {
        query
            .query_row(params_from_iter(key(entry)), |row| Ok(objects::read(connection, object_type, row)?.0))
            .optional()
    });
    stored.collect()
}

pub(super) fn find(connection: &Connection, swhid: Swhid) -> Result<Vec<Stored>> {
    let tables: &[(ObjectType, &str)] = match swhid.kind {
        SwhidKind::Content => &[(ObjectType::Content, "sha1_git"), (ObjectType::SkippedContent, "ifnull(sha1_git, 0)")],
        SwhidKind::Directory => &[(ObjectType::Directory, "id")],
        SwhidKind::Revision => &[(ObjectType::Revision, "id")],
        SwhidKind::Release => &[(ObjectType::Release, "id")],
        SwhidKind::Snapshot => &[(ObjectType::Snapshot, "id")],
        // This one has no index.
        SwhidKind::Origin => &[(ObjectType::Origin, "id")],
        SwhidKind::RawExtrinsicMetadata => &[(ObjectType::RawExtrinsicMetadata, "id")],
    };
    let mut found = Vec::new();
    for &(object_type, id) in tables {
        let mut query = connection.prepare_cached(&format!("SELECT * FROM {object_type} WHERE {id} = ?"))?;
        for read in query.query_map([swhid.id], |row| objects::read(connection, object_type, row))? {
            found.push(read?.0);
        }
    }
    Ok(found)
}
