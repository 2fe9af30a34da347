//! The statements. Each call is one transaction, and of two objects with one key the first stays.

use bytes::Bytes;
use replay_model::{ByteString, Object, ObjectType, OriginVisitStatus, Reference};
use replay_storage::{Access, CheckedBatch, Entry, Refusal, implied_by};
use rusqlite::{CachedStatement, Connection, OptionalExtension, Result, TransactionBehavior, params_from_iter};

use super::rows::{Cell, NULL, ToCell, integer, key, key_condition, row};
use crate::hashed_names::HashedNames;

pub(super) fn add(connection: &mut Connection, batch: &[Entry], hashed_names: &HashedNames) -> Result<Vec<Refusal>> {
    write(connection, batch, |connection, object| compare_names(connection, object, hashed_names))
}

pub(super) fn replace(connection: &mut Connection, batch: &[Entry]) -> Result<Vec<Refusal>> {
    write(connection, batch, delete)
}

fn write(
    connection: &mut Connection,
    batch: &[Entry],
    before_insert: impl Fn(&Connection, &Object) -> Result<()>,
) -> Result<Vec<Refusal>> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut batch = CheckedBatch::new(batch);
    let types = batch.untyped_statuses().into_iter().map(|status| visit_type(&transaction, status));
    batch.set_visit_types(types.collect::<Result<_>>()?);
    for object in batch.objects() {
        before_insert(&transaction, object)?;
        let implied = implied_by(object).unwrap_or_default();
        implied.iter().chain([&**object]).try_for_each(|object| insert(&transaction, object))?;
    }
    transaction.commit().and(Ok(batch.into_refusals()))
}

/// The tables of an object's lists. Each has the object's id as `<type>_id`.
pub(super) fn parts_of(object_type: ObjectType) -> &'static [&'static str] {
    match object_type {
        ObjectType::Directory => &["directory_entry"],
        ObjectType::Revision => &["revision_header", "revision_parent"],
        ObjectType::Snapshot => &["snapshot_branch"],
        _ => &[],
    }
}

fn delete(connection: &Connection, object: &Object) -> Result<()> {
    let object_type = object.object_type();
    let of_parts = parts_of(object_type).iter().map(|table| format!("DELETE FROM {table} WHERE {object_type}_id = ?"));
    for statement in of_parts.chain([format!("DELETE FROM {object_type} WHERE {}", key_condition(object_type))]) {
        connection.prepare_cached(&statement)?.execute(params_from_iter(key(object)))?;
    }
    Ok(())
}

fn compare_names(connection: &Connection, object: &Object, hashed_names: &HashedNames) -> Result<()> {
    let Some(id) = object.id().filter(|_| hashed_names.concerns(object)) else { return Ok(()) };
    let mut query = connection.prepare_cached(match object {
        Object::Revision(_) => "SELECT coalesce(author_fullname, committer_fullname) FROM revision WHERE id = ?",
        _ => "SELECT author_fullname FROM release WHERE id = ?",
    })?;
    if let Some(fullname) = query.query_row([id.cell()], |row| row.get::<_, Option<Vec<u8>>>(0)).optional()?.flatten() {
        hashed_names.compare(object, &fullname);
    }
    Ok(())
}

/// The type of the status's visit, if that is stored.
fn visit_type(connection: &Connection, status: &OriginVisitStatus) -> Result<Option<ByteString>> {
    let mut query = connection.prepare_cached("SELECT type FROM origin_visit WHERE origin = ? AND visit = ?")?;
    let name =
        query.query_row([status.origin.cell(), status.visit.cell()], |row| row.get::<_, String>(0)).optional()?;
    Ok(name.map(ByteString::from))
}

fn insert(connection: &Connection, object: &Object) -> Result<()> {
    let on_conflict = match object.object_type() {
        // An implied one has no metadata. If it came first, the real one fills that in.
        ObjectType::MetadataAuthority | ObjectType::MetadataFetcher => {
            "UPDATE SET metadata = excluded.metadata WHERE metadata IS NULL AND excluded.metadata IS NOT NULL"
        }
        _ => "NOTHING",
    };
    let row = row(object);
    let mut statement = prepare_insert(connection, object.object_type().name(), row.len(), on_conflict)?;
    if statement.execute(params_from_iter(row))? == 0 {
        return Ok(());
    }
    match object {
        Object::Directory(directory) => {
            let entries = directory.entries.iter().map(|entry| {
                [entry.name.cell(), entry.entry_type.name().cell(), entry.target.cell(), integer(&entry.perms)]
            });
            insert_parts(connection, "directory_entry", &directory.id, entries)
        }
        Object::Revision(revision) => {
            let headers = revision.extra_headers.iter().map(|(name, value)| [name.cell(), value.cell()]);
            insert_parts(connection, "revision_header", &revision.id, headers)?;
            insert_parts(connection, "revision_parent", &revision.id, revision.parents.iter().map(|id| [id.cell()]))
        }
        Object::Snapshot(snapshot) => {
            let branches = snapshot.branches.iter().map(|(name, branch)| match branch {
                Some(branch) => [name.cell(), branch.target_type.name().cell(), branch.target.cell()],
                None => [name.cell(), NULL, NULL],
            });
            insert_parts(connection, "snapshot_branch", &snapshot.id, branches)
        }
        _ => Ok(()),
    }
}

/// Inserts the rows of one of an object's lists, each after the object's id and its position.
fn insert_parts<'a, const N: usize>(
    connection: &Connection,
    table: &str,
    id: &'a Bytes,
    parts: impl Iterator<Item = [Cell<'a>; N]>,
) -> Result<()> {
    let mut statement = prepare_insert(connection, table, N + 2, "NOTHING")?;
    for (position, cells) in (0_i64..).zip(parts) {
        statement.execute(params_from_iter([id.cell(), Cell::Integer(position)].into_iter().chain(cells)))?;
    }
    Ok(())
}

fn prepare_insert<'a>(
    connection: &'a Connection,
    table: &str,
    columns: usize,
    on_conflict: &str,
) -> Result<CachedStatement<'a>> {
    let more = ", ?".repeat(columns - 1);
    connection.prepare_cached(&format!("INSERT INTO {table} VALUES (?{more}) ON CONFLICT DO {on_conflict}"))
}

/// The objects that are not stored. With `hashed_names`, the others are checked for anonymised persons.
pub(super) fn missing(
    connection: &mut Connection,
    batch: &[Entry],
    hashed_names: Option<&HashedNames>,
) -> Result<Vec<usize>> {
    let Some(object_type) = batch.first().map(|entry| entry.object_type()) else { return Ok(Vec::new()) };
    let transaction = connection.transaction()?;
    let mut query =
        transaction.prepare_cached(&format!("SELECT 1 FROM {object_type} WHERE {}", key_condition(object_type)))?;
    let mut missing = Vec::new();
    for (index, entry) in batch.iter().enumerate() {
        if !query.exists(params_from_iter(key(entry)))? {
            missing.push(index);
        } else if let Some(hashed_names) = hashed_names {
            compare_names(&transaction, entry, hashed_names)?;
        }
    }
    Ok(missing)
}

pub(super) fn add_references(connection: &mut Connection, edges: &[Reference]) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut statement = prepare_insert(&transaction, "object_reference", 4, "NOTHING")?;
    for Reference { source, target } in edges {
        statement.execute((target.kind.name(), target.id, source.kind.name(), source.id))?;
    }
    drop(statement);
    transaction.commit()
}

/// Opening the file has checked its schema already.
pub(super) fn check(connection: &mut Connection, access: Access) -> Result<()> {
    connection.execute_batch(match access {
        Access::Read => "SELECT 1 FROM origin WHERE 0",
        Access::Write => "DELETE FROM origin WHERE 0",
    })
}
