//! Counts the objects that the archive has withdrawn, and that the storage still has.

use std::collections::{BTreeMap, BTreeSet};

use replay_engine::journal::kafka::JournalScan;
use replay_engine::takedowns::Withdrawn;
use replay_model::ObjectType;
use replay_storage::{Access, Pipeline};

use crate::jobs::runner::Runner;

const AT_ONCE: usize = 1000;

/// By the tombstones that were read, so also of objects whose messages are compacted away. Visits, statuses and extids
/// do not count apart from their origins and targets. `None` if the storage cannot tell.
pub(super) async fn still_stored(
    scan: &JournalScan,
    runner: &Runner,
    pipeline: &Pipeline,
) -> anyhow::Result<Option<BTreeMap<ObjectType, u64>>> {
    let (tombstones, mut counts) = (scan.standing_tombstones(), BTreeMap::new());
    if tombstones.is_empty() || pipeline.open_reader()?.is_none() {
        return Ok(tombstones.is_empty().then_some(counts));
    }
    let (reader, mut named) = (runner.reader(pipeline, Access::Read, "verify").await?, BTreeSet::new());
    for (object_type, withdrawn) in tombstones {
        match withdrawn {
            Withdrawn::Object(swhid, _) => drop(named.insert((object_type, swhid))),
            Withdrawn::Content(sha1) => {
                let Some(found) = reader.find_by_sha1(sha1).await? else { return Ok(None) };
                named.extend(found.iter().flatten().filter_map(|content| Some((object_type, content.swhid()?))));
            }
            Withdrawn::Part(_) | Withdrawn::Unknown(_) => {}
        }
    }
    for named in Vec::from_iter(named).chunks(AT_ONCE) {
        let stored = reader.holds(&Vec::from_iter(named.iter().map(|(_, swhid)| *swhid))).await?;
        for ((object_type, _), _) in named.iter().zip(stored).filter(|(_, is_stored)| *is_stored) {
            *counts.entry(*object_type).or_default() += 1;
        }
    }
    Ok(Some(counts))
}
