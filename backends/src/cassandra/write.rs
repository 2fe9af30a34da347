//! Adds a batch: reads what is there, writes the earlier rows, then the last ones.

use std::collections::hash_map::Entry as Slot;

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};
use replay_common::Error;
use replay_model::{ByteString, Object, ObjectType, OriginVisitStatus};
use replay_storage::{CheckedBatch, Entry, Refusal};

use super::cluster::Cluster;
use super::layout::{self, Layout, Unfit};
use super::packing::{self, Mutation};
use super::row::Row;
use super::{lookup, origins, ring};

/// The later timestamp wins, so anonymised rows are dated back by more than a racing write of the real names can be.
/// Not further back, as a row that is older than a takedown's tombstone stays hidden.
const ANONYMISED_AGE: TimeDelta = TimeDelta::hours(1);

struct Pending<'a> {
    layout: Layout<'a>,
    anonymised: bool,
}

impl<'a> Pending<'a> {
    fn of(object: &'a Object) -> Result<Self, Unfit> {
        Ok(Self { layout: Layout::of(object)?, anonymised: object.looks_anonymised() })
    }
}

pub(super) async fn add(cluster: &Cluster, batch: &[Entry], allow_overwrite: bool) -> Result<Vec<Refusal>, Error> {
    let Some(object_type) = batch.first().map(|object| object.object_type()) else { return Ok(Vec::new()) };
    let mut batch = CheckedBatch::new(batch);
    batch.set_visit_types(visit_types(cluster, batch.untyped_statuses()).await?);
    let objects = batch.objects().to_vec();
    let (mut pending, refusals) = lay_out(&objects, batch);

    let counters = origins::highest(pending.iter().filter_map(|it| it.layout.origin));
    origins::ensure(cluster, counters).await?;
    if object_type == ObjectType::Origin {
        return Ok(refusals);
    }

    if keeps_what_is_stored(object_type) {
        let guarded = pending.iter().filter(|it| it.anonymised || !allow_overwrite);
        let keys = guarded.map(|it| &it.layout.last).collect();
        let stored = lookup::find(cluster, keys).await?;
        pending.retain(|it| !stored.contains_key(it.layout.last.key()));
    }
    let (anonymised, plain) = pending.into_iter().partition(|it| it.anonymised);
    write(cluster, plain, allow_overwrite, None).await?;
    write(cluster, anonymised, false, Some((Utc::now() - ANONYMISED_AGE).timestamp_micros())).await?;
    Ok(refusals)
}

/// Refuses the objects that the schema cannot hold. `objects` are the batch's own, for the layouts to borrow.
fn lay_out(objects: &[Entry], mut batch: CheckedBatch) -> (Vec<Pending<'_>>, Vec<Refusal>) {
    let layouts: Vec<_> = objects.iter().map(|object| Pending::of(object)).collect();
    let mut problems = layouts.iter().map(|layout| layout.as_ref().err().cloned());
    batch.require(|_| problems.next().flatten().map_or(Ok(()), Err));
    (one_per_key(layouts.into_iter().flatten()), batch.into_refusals())
}

/// For the other types the last write wins.
fn keeps_what_is_stored(object_type: ObjectType) -> bool {
    use ObjectType::*;
    matches!(object_type, Content | SkippedContent | Directory | Revision | Release | Snapshot | ExtId)
}

/// The type of each status's visit, if that is stored.
pub(super) async fn visit_types(
    cluster: &Cluster,
    statuses: Vec<&OriginVisitStatus>,
) -> Result<Vec<Option<ByteString>>, Error> {
    let keys: Vec<_> = statuses.iter().map(|status| layout::visit_key(&status.origin, &status.visit).ok()).collect();
    let types = lookup::find(cluster, keys.iter().flatten().collect()).await?;
    Ok(keys.iter().map(|key| ByteString::try_from(types.get(key.as_ref()?.key())?.clone()?).ok()).collect())
}

/// One layout per key, as two writes of a row in one request would be merged column by column.
/// The last one stays, unless it is anonymised and an earlier one is not.
fn one_per_key<'a>(objects: impl Iterator<Item = Pending<'a>>) -> Vec<Pending<'a>> {
    let mut by_key = HashMap::<Vec<u8>, Pending>::default();
    for object in objects {
        match by_key.entry(object.layout.last.key().to_vec()) {
            Slot::Occupied(earlier) if object.anonymised && !earlier.get().anonymised => {}
            slot => drop(slot.insert_entry(object)),
        }
    }
    by_key.into_values().collect()
}

async fn write(
    cluster: &Cluster,
    pending: Vec<Pending<'_>>,
    replace: bool,
    timestamp: Option<i64>,
) -> Result<(), Error> {
    let (mut earlier, last) = in_two_steps(pending, replace, cluster.joins_rows());
    // Read repair may copy the last row to a quorum, so the earlier rows must be on a quorum first.
    cluster.write(&cluster.inserts, &mut earlier, ring::at_least_quorum(cluster.consistency), timestamp).await?;
    cluster.write(&cluster.inserts, &mut last.into_iter(), cluster.consistency, timestamp).await
}

/// What must be acknowledged first, and what then makes the objects exist.
///
/// With `join`, an object's members go with its last row if they make one mutation, as most do.
fn in_two_steps(
    pending: Vec<Pending<'_>>,
    replace: bool,
    join: bool,
) -> (impl Iterator<Item = Mutation> + Send, Vec<Mutation>) {
    let (mut elsewhere, mut large, mut lasts) = (Vec::new(), Vec::new(), Vec::new());
    for Pending { layout, .. } in pending {
        elsewhere.extend(layout.elsewhere);
        let mut members = packing::mutations(layout.members).peekable();
        let mut mutation = members.next().unwrap_or_default();
        if members.peek().is_some() || (!join && !mutation.is_empty()) {
            large.push(std::iter::once(std::mem::take(&mut mutation)).chain(members));
        }
        mutation.push(if replace { layout.last.replacing() } else { layout.last });
        lasts.push(mutation);
    }
    let mut seen = HashSet::default();
    elsewhere.retain(|row: &Row| seen.insert((row.table.name, row.key().to_vec())));
    (elsewhere.into_iter().map(|row| vec![row]).chain(large.into_iter().flatten()), lasts)
}

#[cfg(test)]
mod tests {
    use replay_model::{Directory, DirectoryEntry, EntryType};

    use super::*;

    #[test]
    fn a_directorys_row_comes_with_all_its_entries_or_after_them() {
        for (count, join, expected) in [
            (0, false, (0, 1)),
            (100, true, (0, 101)),
            (100, false, (100, 1)),
            (101, true, (101, 1)),
            (1000, true, (1000, 1)),
        ] {
            let names: Vec<String> = (0..count).map(|number: usize| number.to_string()).collect();
            let entry = |name| DirectoryEntry { name, entry_type: EntryType::File, target: &[1; 20], perms: 1.into() };
            let entries = names.iter().map(String::as_bytes).map(entry).collect();
            let directory = Directory { entries, id: vec![2; 20].into(), raw_manifest: None }.into();
            let (earlier, last) = in_two_steps(vec![Pending::of(&directory).unwrap()], false, join);
            let earlier: Vec<Row> = earlier.flatten().collect();
            assert!(earlier.iter().all(|row| row.table.name == "directory_entry"));
            assert_eq!((last.len(), (earlier.len(), last[0].len())), (1, expected));
        }
    }
}
