//! Adds a batch: reads what is there, writes the earlier rows, then the last ones.

use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};
use replay_model::{ByteString, ObjectType, OriginVisitStatus};

use super::cluster::Cluster;
use super::layout::{self, Layout};
use super::packing::{self, Mutation};
use super::row::Row;
use super::{lookup, origins, ring};
use crate::implied::NO_VISIT_TO_TAKE_TYPE_FROM;
use crate::{Entry, Error, Reason, Refusal};

/// The later timestamp wins, so anonymised rows are dated back by more than a racing write of the real names can be.
/// By no more, as a row that is older than a takedown's tombstone stays hidden.
const ANONYMISED_AGE: TimeDelta = TimeDelta::hours(1);

struct Pending<'a> {
    layout: Layout<'a>,
    anonymised: bool,
}

pub(super) async fn add(cluster: &Cluster, batch: &[Entry], allow_overwrite: bool) -> Result<Vec<Refusal>, Error> {
    let Some(object_type) = batch.first().map(|object| object.object_type()) else { return Ok(Vec::new()) };
    let batch = with_visit_types(cluster, batch).await?;
    let (mut pending, refusals) = lay_out(&batch);

    let mut counters = HashMap::default();
    for (url, least) in pending.iter().filter_map(|it| it.layout.origin) {
        let counter = counters.entry(url).or_insert(least);
        *counter = least.max(*counter);
    }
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

/// For the other types the last write wins.
fn keeps_what_is_stored(object_type: ObjectType) -> bool {
    use ObjectType::*;
    matches!(object_type, Content | SkippedContent | Directory | Revision | Release | Snapshot | ExtId)
}

/// Gives each status that has no type that of its visit, if that is stored.
async fn with_visit_types(cluster: &Cluster, batch: &[Entry]) -> Result<Vec<Entry>, Error> {
    let mut typeless = Vec::new();
    for (index, object) in batch.iter().enumerate() {
        if let Some(status) = object.as_origin_visit_status().filter(|status| status.visit_type.is_none())
            && let Ok(visit) = layout::visit_key(&status.origin, &status.visit)
        {
            typeless.push((index, status, visit));
        }
    }
    let visits = typeless.iter().map(|(_, _, visit)| visit).collect();
    let types = lookup::find(cluster, visits).await?;
    let mut batch = batch.to_vec();
    for (index, status, visit) in typeless {
        let visit_type = types.get(visit.key()).cloned().flatten().and_then(|text| ByteString::try_from(text).ok());
        batch[index] = Arc::new(OriginVisitStatus { visit_type, ..status.clone() }.into());
    }
    Ok(batch)
}

/// One layout per key, as two writes of a row in one request would be merged column by column.
/// The last one stays, unless it is anonymised and an earlier one is not.
fn lay_out(batch: &[Entry]) -> (Vec<Pending<'_>>, Vec<Refusal>) {
    let mut by_key = HashMap::<Vec<u8>, Pending>::default();
    let mut refusals = Vec::new();
    for (index, object) in batch.iter().enumerate() {
        let lacks_type = object.as_origin_visit_status().is_some_and(|status| status.visit_type.is_none());
        match Layout::of(object) {
            Err(why) => refusals.push(Refusal::new(index, Reason::Unacceptable, why)),
            Ok(_) if lacks_type => refusals.push(Refusal::new(index, Reason::Unacceptable, NO_VISIT_TO_TAKE_TYPE_FROM)),
            Ok(layout) => {
                let anonymised = object.looks_anonymised();
                match by_key.entry(layout.last.key().to_vec()) {
                    Slot::Occupied(earlier) if anonymised && !earlier.get().anonymised => {}
                    slot => drop(slot.insert_entry(Pending { layout, anonymised })),
                }
            }
        }
    }
    (by_key.into_values().collect(), refusals)
}

async fn write(
    cluster: &Cluster,
    pending: Vec<Pending<'_>>,
    replace: bool,
    timestamp: Option<i64>,
) -> Result<(), Error> {
    let (mut earlier, last) = in_two_steps(pending, replace, cluster.joins_rows());
    // A lookup spreads the last row to a quorum, so the others must be on one already.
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
            let batch = [Arc::new(Directory { entries, id: vec![2; 20].into(), raw_manifest: None }.into())];
            let (earlier, last) = in_two_steps(lay_out(&batch).0, false, join);
            let earlier: Vec<Row> = earlier.flatten().collect();
            assert!(earlier.iter().all(|row| row.table.name == "directory_entry"));
            assert_eq!((last.len(), (earlier.len(), last[0].len())), (1, expected));
        }
    }
}
