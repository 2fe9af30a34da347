//! Overwrites objects, without a transaction.
//!
//! Each step is on a quorum before the next starts, and none deletes a row that another writes. So an object can
//! always be found, and `get` shows it as wrong for as long as it is.

use foldhash::HashMap;
use replay_common::Error;
use replay_model::Object;
use replay_storage::{CheckedBatch, Entry, Refusal};
use scylla::statement::Consistency;

use super::by_id::{self, Search};
use super::get;
use super::pages::Pages;
use crate::cassandra::cluster::Cluster;
use crate::cassandra::layout::Layout;
use crate::cassandra::packing::{self, Mutation};
use crate::cassandra::queries::Query;
use crate::cassandra::row::Row;
use crate::cassandra::statements::Statements;
use crate::cassandra::tables::{METADATA, METADATA_BY_ID, ORIGIN, REVISION_PARENT, Table};
use crate::cassandra::{origins, ring, write};

pub(super) async fn replace(cluster: &Cluster, batch: &[Entry]) -> Result<Vec<Refusal>, Error> {
    let mut batch = CheckedBatch::new(batch);
    batch.set_visit_types(write::visit_types(cluster, batch.untyped_statuses()).await?);
    batch.require(|object| Layout::of(object).map(drop));
    overwrite(cluster, batch.objects()).await?;
    Ok(batch.into_refusals())
}

async fn overwrite(cluster: &Cluster, objects: &[Entry]) -> Result<(), Error> {
    // Statuses within a millisecond have one row, and two writes of it in a request would be merged.
    let layouts = objects.iter().flat_map(|object| Layout::of(object));
    let layouts: HashMap<Vec<u8>, Layout> = layouts.map(|layout| (layout.last.key().to_vec(), layout)).collect();
    let counters = origins::highest(layouts.values().filter_map(|layout| layout.origin));
    origins::ensure(cluster, counters).await?;

    let (mut elsewhere, mut members, mut lasts, mut by_id) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for layout in layouts.into_values() {
        for row in layout.elsewhere {
            if row.table == &METADATA_BY_ID { by_id.push(row) } else { elsewhere.push(vec![row]) }
        }
        members.push(packing::mutations(layout.members.map(Row::replacing)));
        lasts.push(match layout.origin {
            Some((url, _)) if layout.last.table == &ORIGIN => layout.last.with(url),
            _ => layout.last.replacing(),
        });
    }
    let Some(table) = lasts.first().map(|row| row.table) else { return Ok(()) };
    let mut earlier: Box<dyn Iterator<Item = Mutation> + Send> =
        Box::new(elsewhere.into_iter().chain(members.into_iter().flatten()));
    cluster.write(&cluster.inserts, &mut *earlier, level(cluster), None).await?;

    if let Some(parts) = table.parts() {
        let deletions = Vec::from_iter(objects.iter().map(|object| delete_surplus(cluster, parts, object)));
        cluster.run_all(&mut deletions.into_iter()).await?;
    }
    match table {
        // This leaves `next_visit_id` alone.
        table if table == &ORIGIN => send(cluster, &statement(cluster, Query::SetUrl, table).await?, lasts).await,
        table if table == &METADATA => move_metadata(cluster, lasts, by_id).await,
        _ => send(cluster, &cluster.inserts, lasts).await,
    }
}

/// Deletes the parts that the object does not have. Neighbours go as one range, since the server refuses to read past
/// too many tombstones.
async fn delete_surplus(cluster: &Cluster, table: &'static Table, object: &Object) -> Result<(), Error> {
    let Ok(Layout { last, members, .. }) = Layout::of(object) else { return Ok(()) };
    let mut right = Vec::from_iter(members.map(|part| sort_key(&part)));
    right.sort_unstable();
    let id = Row::new(table).with(last.first_value());

    // Each with the number of right parts before it, and with its first and last part.
    let mut runs = Vec::<(usize, Vec<u8>, Vec<u8>)>::new();
    let mut pages = Pages::under(id.clone());
    while let Some(page) = pages.next(cluster).await? {
        for part in page {
            let Err(gap) = right.binary_search(&sort_key(&part)) else { continue };
            let name = part.value(1).to_vec();
            match runs.last_mut() {
                Some((same, _, end)) if *same == gap => *end = name,
                _ => runs.push((gap, name.clone(), name)),
            }
        }
    }
    let ranges = Vec::from_iter(runs.into_iter().map(|(_, start, end)| id.clone().with(start).with(end)));
    let delete = statement(cluster, Query::DeleteParts, table).await?;
    cluster.write(&delete, &mut packing::mutations(ranges.into_iter()), level(cluster), None).await
}

/// Bytes that sort as the server sorts the parts: names as they are, and ranks as signed numbers.
fn sort_key(part: &Row) -> Vec<u8> {
    let mut key = part.value(1).to_vec();
    if let Some(first) = key.first_mut().filter(|_| part.table == &REVISION_PARENT) {
        *first ^= 0x80;
    }
    key
}

/// Writes the rows, and deletes those that have their ids under another date, authority or target.
///
/// A stale row with the same target goes in one mutation with the right one. One with another target is known only
/// through the index, which is therefore written last.
async fn move_metadata(cluster: &Cluster, rows: Vec<Row>, indexes: Vec<Row>) -> Result<(), Error> {
    let keys = Vec::from_iter(indexes.iter().cloned().map(Some));
    let mut searches = Vec::new();
    for (owner, stored) in get::rows(cluster, &keys).await?.into_iter().enumerate() {
        searches.extend(Search::of(owner, &indexes[owner]));
        let other = stored.filter(|stored| stored.cells() != indexes[owner].cells());
        searches.extend(other.and_then(|index| Search::of(owner, &index)));
    }
    let (mut beside, mut elsewhere) = (vec![Vec::new(); rows.len()], Vec::new());
    for (owner, found) in by_id::rows(cluster, searches).await? {
        if found.first_value() != rows[owner].first_value() {
            elsewhere.push(found.key_only());
        } else if found.key() != rows[owner].key() {
            beside[owner].push(found.key_only());
        }
    }

    let deletes = statement(cluster, Query::DeleteUnder(METADATA.key_len()), &METADATA).await?;
    let mut writes = Vec::new();
    for (row, mut mutation) in rows.into_iter().zip(beside) {
        let mut statements = vec![deletes.of(&METADATA); mutation.len()];
        statements.push(cluster.inserts.of(&METADATA));
        let replica = cluster.replica_of(&row);
        mutation.push(row);
        writes.push(cluster.write_batch(statements, replica, mutation, level(cluster), None));
    }
    cluster.run_all(&mut writes.into_iter()).await?;
    send(cluster, &deletes, elsewhere).await?;
    send(cluster, &cluster.inserts, indexes).await
}

async fn statement(cluster: &Cluster, query: Query, table: &'static Table) -> Result<Statements, Error> {
    let prepared = cluster.statement(query, table).await?;
    Ok(Statements([(table.name, prepared)].into_iter().collect()))
}

async fn send(cluster: &Cluster, statements: &Statements, rows: Vec<Row>) -> Result<(), Error> {
    let mutations = Vec::from_iter(rows.into_iter().map(|row| vec![row]));
    cluster.write(statements, &mut mutations.into_iter(), level(cluster), None).await
}

fn level(cluster: &Cluster) -> Consistency {
    ring::at_least_quorum(cluster.consistency)
}
