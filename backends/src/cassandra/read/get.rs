//! Reads objects by their keys.

use foldhash::HashMap;
use replay_common::Error;
use replay_model::ObjectType;
use replay_storage::{Entry, Stored};

use super::by_id::{self, Search};
use super::decode::{self, Parts};
use super::fields::Fault;
use super::groups::{self, Group};
use super::pages::{self, Pages};
use super::table_of;
use crate::cassandra::cluster::Cluster;
use crate::cassandra::layout::Layout;
use crate::cassandra::row::Row;
use crate::cassandra::tables::{CONTENT, METADATA, METADATA_BY_ID, Table};

/// Something for each object of a batch, if it has that.
type Each<T> = Vec<Option<T>>;

pub(super) async fn get(cluster: &Cluster, batch: &[Entry]) -> Result<Each<Stored>, Error> {
    let Some(object_type) = batch.first().map(|object| object.object_type()) else { return Ok(Vec::new()) };
    let (mut keys, mut owners, mut indexes) = (Vec::new(), Vec::new(), Vec::new());
    for (owner, object) in batch.iter().enumerate() {
        let layout = Layout::of(object).ok();
        keys.push(layout.as_ref().map(|layout| layout.last.key_only()));
        for index in layout.map(index_rows).unwrap_or_default() {
            owners.push(owner);
            indexes.push(Some(index));
        }
    }
    let mut found = rows(cluster, &keys).await?;
    let found_indexes = rows(cluster, &indexes).await?;

    let (mut lacking, mut searches) = (vec![None; batch.len()], Vec::new());
    for ((owner, wanted), stored) in owners.into_iter().zip(indexes.into_iter().flatten()).zip(found_indexes) {
        let is_right = stored.as_ref().is_some_and(|stored| stored.cells() == wanted.cells());
        if !is_right {
            lacking[owner] = Some(wanted.table);
        }
        // Where the index and the row are both as expected, the search would only lead to that row.
        if wanted.table == &METADATA_BY_ID && !(is_right && found[owner].is_some()) {
            searches.extend(stored.and_then(|index| Search::of(owner, &index)));
        }
    }
    for (owner, row) in by_id::rows(cluster, searches).await? {
        found[owner] = Some(row);
    }

    let mut stored = objects(cluster, object_type, &found).await?;
    for ((stored, row), lacking) in stored.iter_mut().zip(&found).zip(lacking) {
        if let (Some(stored @ Ok(_)), Some(row), Some(index)) = (stored, row, lacking) {
            *stored = Err(decode::broken(row, not_indexed(index)));
        }
    }
    Ok(stored)
}

/// The rows by which the archive's readers find the object.
fn index_rows(layout: Layout<'_>) -> Vec<Row> {
    let mut rows = layout.elsewhere;
    if layout.last.table == &CONTENT {
        rows.extend(layout.members);
    } else if layout.last.table == &METADATA {
        rows.retain(|row| row.table == &METADATA_BY_ID);
    }
    rows
}

fn not_indexed(index: &Table) -> Fault {
    let field = index.partition_key.last().copied().unwrap_or_default();
    Fault::new(field, format!("`{}` has no row that leads to the object", index.name))
}

/// The stored row of each key.
pub(super) async fn rows(cluster: &Cluster, keys: &[Option<Row>]) -> Result<Each<Row>, Error> {
    let reads = Vec::from_iter(grouped(cluster, keys).into_iter().map(|group| rows_of_group(cluster, group)));
    Ok(in_place(keys.len(), cluster.run_all(&mut reads.into_iter()).await?))
}

async fn rows_of_group(cluster: &Cluster, group: Group<'_>) -> Result<Vec<(usize, Row)>, Error> {
    let (query, lists) = group.read_of(group.table);
    let reply = cluster.read(&cluster.statement(query, group.table).await?, lists, group.replica).await?;
    let rows = pages::rows_of(group.table, &reply)?;
    let by_key: HashMap<&[u8], &Row> = rows.iter().map(|row| (row.key(), row)).collect();
    Ok(group.keys.iter().filter_map(|(index, key)| Some((*index, Row::clone(by_key.get(key.key())?)))).collect())
}

/// The object of each last row.
pub(super) async fn objects(
    cluster: &Cluster,
    object_type: ObjectType,
    rows: &[Option<Row>],
) -> Result<Each<Stored>, Error> {
    let Some(parts) = table_of(object_type).parts() else {
        return Ok(rows
            .iter()
            .map(|row| Some(decode::object(object_type, row.as_ref()?, &Parts::default())))
            .collect());
    };
    let groups = grouped(cluster, rows).into_iter();
    let reads = Vec::from_iter(groups.map(|group| objects_of_group(cluster, object_type, parts, group)));
    Ok(in_place(rows.len(), cluster.run_all(&mut reads.into_iter()).await?))
}

async fn objects_of_group(
    cluster: &Cluster,
    object_type: ObjectType,
    table: &'static Table,
    group: Group<'_>,
) -> Result<Vec<(usize, Stored)>, Error> {
    let (query, ids) = group.read_of(table);
    let mut pages = Pages::new(query, ids).at(group.replica);
    let mut by_id = HashMap::<Vec<u8>, Parts>::default();
    while let Some(page) = pages.next(cluster).await? {
        for run in page.chunk_by(|one, other| one.first_value() == other.first_value()) {
            let parts = by_id.entry(run[0].first_value().to_vec()).or_default();
            run.iter().for_each(|part| parts.push(part));
        }
    }
    let none = Parts::default();
    let object = |row: &Row| decode::object(object_type, row, by_id.get(row.first_value()).unwrap_or(&none));
    Ok(group.keys.into_iter().map(|(index, row)| (index, object(row))).collect())
}

fn grouped<'a>(cluster: &Cluster, keys: &'a [Option<Row>]) -> Vec<Group<'a>> {
    let keys = keys.iter().enumerate().filter_map(|(index, key)| Some((index, key.as_ref()?)));
    groups::groups(keys.map(|(index, key)| (index, key, cluster.replica_of(key))).collect())
}

fn in_place<T: Clone>(len: usize, results: Vec<Vec<(usize, T)>>) -> Each<T> {
    let mut placed = vec![None; len];
    for (index, result) in results.into_iter().flatten() {
        placed[index] = Some(result);
    }
    placed
}
