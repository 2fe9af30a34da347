//! Finds which rows are stored.

use foldhash::HashMap;
use replay_common::Error;
use replay_storage::Entry;
use scylla::deserialize::row::ColumnIterator;

use super::cluster::{self, Cluster};
use super::errors;
use super::layout::Layout;
use super::routing::Replica;
use super::row::{Cells, Row};

/// A larger group saves little, and hosted services allow no more.
pub(super) const KEYS_PER_READ: usize = 20;

/// The keys of stored rows, each with the value of its table's detail column.
pub(super) type Found = HashMap<Vec<u8>, Option<Vec<u8>>>;

pub(super) async fn missing(cluster: &Cluster, batch: &[Entry]) -> Result<Vec<usize>, Error> {
    let keys: Vec<Option<Row>> = batch.iter().map(|object| Some(Layout::of(object).ok()?.last.key_only())).collect();
    let found = find(cluster, keys.iter().flatten().collect()).await?;
    let is_stored = |index: &usize| keys[*index].as_ref().is_some_and(|row| found.contains_key(row.key()));
    Ok((0..batch.len()).filter(|index| !is_stored(index)).collect())
}

/// Looks up rows of one table by their keys.
#[expect(clippy::mutable_key_type, reason = "a node is hashed by its id alone")]
pub(super) async fn find(cluster: &Cluster, rows: Vec<&Row>) -> Result<Found, Error> {
    let mut reads = Vec::new();
    let mut by_replica = HashMap::<Replica, Vec<&Row>>::default();
    for row in rows {
        match row.table.is_read_in_groups() {
            true => by_replica.entry(cluster.replica_of(row)).or_default().push(row),
            false => reads.push(read(cluster, None, vec![row])),
        }
    }
    for (replica, rows) in by_replica {
        reads.extend(rows.chunks(KEYS_PER_READ).map(|rows| read(cluster, replica.clone(), rows.to_vec())));
    }
    Ok(cluster.run_all(&mut reads.into_iter()).await?.into_iter().flatten().collect())
}

async fn read(cluster: &Cluster, replica: Replica, rows: Vec<&Row>) -> Result<Found, Error> {
    let Some(first) = rows.first() else { return Ok(Found::default()) };
    let statement = cluster.selects.of(first.table);
    let reply = if first.table.is_read_in_groups() {
        let hashes: Vec<&[u8]> = rows.iter().map(|row| row.first_value()).collect();
        cluster.read(statement, (hashes,), replica).await?
    } else {
        cluster.read(statement, first.key_only(), replica).await?
    };
    let mut found = Found::default();
    for columns in cluster::rows::<ColumnIterator>(&reply)? {
        let values = columns.map(|column| Ok(column.map_err(errors::in_reply)?.slice.map(|slice| slice.as_slice())));
        let mut values = values.collect::<Result<Vec<_>, Error>>()?.into_iter();
        let key = values.by_ref().take(first.table.key_len()).fold(Cells::default(), Cells::with_optional);
        let detail = first.table.detail().and(values.next().flatten());
        found.insert(key.as_ref().to_vec(), detail.map(<[u8]>::to_vec));
    }
    Ok(found)
}
