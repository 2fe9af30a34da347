//! Brings one group's commits to the target.

use std::collections::BTreeMap;

use replay_common::Error;
use replay_kafka::{Offsets, Partition, RawCommit};

use super::commits::{Entry, GroupCommits, commits_of};
use super::locate::locate;
use super::receipt::{self, GroupState, Receipt, Stage};
use crate::cluster::Sides;
use crate::progress::{DIVERGED, Progress};

/// Updates the entries of `commits` too. With `renew`, it also commits again what has not changed. `positions` are by
/// the source's partition, and `name` is the group's there.
pub(super) fn translate(
    sides: &Sides,
    name: &str,
    commits: &mut GroupCommits<'_>,
    positions: &BTreeMap<Partition, Progress>,
    renew: bool,
) -> Result<(), Error> {
    let new = translations(sides, name, &commits.entries, positions)?;
    let (mut intents, mut offsets, mut receipts) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for entry @ Entry { pair, source, target, receipt } in &commits.entries {
        let Some(wanted) = new.get(&pair.target).or(receipt.as_ref().filter(|_| renew)) else { continue };
        let commit = RawCommit { offset: wanted.to, metadata: source.metadata.clone() };
        if !new.contains_key(&pair.target) {
            let is_ours = entry.state(source.offset) == GroupState::Current;
            offsets.extend(is_ours.then(|| (pair.target.clone(), commit)));
        } else if wanted.stage == Stage::Committed && target.as_ref() != Some(&commit) {
            // Whatever a crash leaves on the target, the receipt then says that it is ours.
            let intent = wanted.at_stage(Stage::Replacing(target.as_ref().map(|it| it.offset)));
            intents.insert(pair.target.clone(), intent);
            offsets.insert(pair.target.clone(), commit);
        } else if !renew && receipt.as_ref() == Some(wanted) {
            continue;
        }
        receipts.insert(pair.target.clone(), wanted.clone());
    }

    store(commits, &intents)?;
    // The brokers protect a group that has members.
    if offsets.is_empty() || !commits.group.commit_if_stopped(&offsets)? {
        receipts.retain(|partition, _| !intents.contains_key(partition));
    } else {
        let stored = commits_of(&commits.group, offsets.keys())?;
        if offsets.iter().any(|(it, sent)| stored.get(it).is_some_and(|it| it.offset == sent.offset && it != sent)) {
            let problem = "the target does not take the metadata of its commits";
            return Err(Error::setup(problem, "Raise `offset.metadata.max.bytes` on its brokers."));
        }
        for entry in &mut commits.entries {
            entry.target = offsets.remove(&entry.pair.target).or(entry.target.take());
        }
    }
    store(commits, &receipts)?;
    for entry in &mut commits.entries {
        entry.receipt = receipts.remove(&entry.pair.target).or(entry.receipt.take());
    }
    Ok(())
}

fn store(commits: &GroupCommits<'_>, receipts: &BTreeMap<Partition, Receipt>) -> Result<(), Error> {
    if !receipts.is_empty() && commits.no_receipts.is_none() {
        commits.receipts.commit_if_stopped(&receipts.iter().map(|(at, it)| (at.clone(), it.to_commit())).collect())?;
    }
    Ok(())
}

/// The receipt that each commit which is behind should get, by the target's partition.
fn translations(
    sides: &Sides,
    name: &str,
    entries: &[Entry<'_>],
    positions: &BTreeMap<Partition, Progress>,
) -> Result<BTreeMap<Partition, Receipt>, Error> {
    let behind: Vec<&Entry<'_>> =
        entries.iter().filter(|it| it.state(it.source.offset) == GroupState::Behind).collect();
    let partitions: Vec<Partition> = behind.iter().map(|it| it.pair.target.clone()).collect();
    let written = sides.target.cluster.available_written_ends(&partitions)?.found;
    let mut extents = sides.target.available_extents(&partitions)?.found;
    let left_behind = left_behind(sides, name, &behind)?;
    let mut found = BTreeMap::new();
    for Entry { pair, source, target, receipt } in behind {
        // The stamps of a source that has diverged are another log's.
        let progress = positions.get(&pair.source).filter(|it| it.next != DIVERGED);
        let (Some(progress), Some(extent)) = (progress, extents.remove(&pair.target)) else { continue };
        let is_settled = written.get(&pair.target).is_some_and(|end| extent.end >= *end);
        let (to, is_exact) = locate(sides, pair, source.offset, progress, extent, is_settled)?;
        let left_behind = left_behind.get(&pair.source).copied();
        let may_replace =
            target.as_ref().is_none_or(|it| receipt::may_replace(it.offset, to, receipt.as_ref(), left_behind));
        let stage = if may_replace { Stage::Committed } else { Stage::Declined };
        found.insert(pair.target.clone(), Receipt::new(pair.turn, source, to, is_exact, stage));
    }
    Ok(found)
}

/// On the way back, where the group stood on the target when it left, by the source's partition.
fn left_behind(sides: &Sides, name: &str, entries: &[&Entry<'_>]) -> Result<Offsets, Error> {
    let returning: Vec<_> = entries.iter().filter(|it| it.pair.turn > 0 && it.receipt.is_none()).collect();
    if returning.is_empty() {
        return Ok(Offsets::new());
    }
    let receipts = sides.source.as_group(&receipt::group_for(sides.target.id()?, name))?;
    let stored = commits_of(&receipts, returning.iter().map(|it| &it.pair.source))?;
    Ok(stored.into_iter().filter_map(|(partition, it)| Some((partition, Receipt::read(&it)?.from))).collect())
}
