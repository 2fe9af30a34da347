//! Where the copying of each partition goes on.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use rdkafka::{Message, Timestamp};
use replay_common::Error;
use replay_kafka::{Partition, Position, StartAt};

use crate::cluster::Side;
use crate::copies::PartitionPair;
use crate::progress::{Cause, DIVERGED, LastRecord, Note, Progress, Standing, Stop, standings};
use crate::running_link::RunningLink;
use crate::stamp;

const FIRST_WINDOW: i64 = 64;

/// A start for each pair of partitions, with its stop if it cannot go on. `commits` are by the target's partition.
pub(super) fn starts(
    running: &RunningLink,
    source_id: &str,
    pairs: &[PartitionPair],
    commits: &BTreeMap<Partition, Progress>,
) -> Result<Vec<Progress>, Error> {
    let (source, target) = (&running.sides.source, &running.sides.target);
    let mut unavailable = target.unwritable(pairs)?;
    let uncommitted: Vec<&PartitionPair> = pairs
        .iter()
        .filter(|it| commits.get(&it.target).is_none_or(|commit| commit.next < it.from))
        .filter(|it| !unavailable.contains_key(&it.source))
        .collect();
    let partitions: Vec<Partition> = uncommitted.iter().map(|pair| pair.target.clone()).collect();
    let (mut known, mut foreign) = (commits.clone(), Vec::new());
    for (pair, extent) in uncommitted.into_iter().zip(target.settled_extents(&partitions)?) {
        match last_stamp(target, pair, extent, source_id, || running.beat())? {
            Found::Stamp(last) => {
                let note = Note { last: Some(last), ..Note::default() };
                known.insert(pair.target.clone(), Progress { next: last.offset + 1, note });
            }
            Found::OnlyOthers if !pair.is_merged => foreign.push(&pair.target),
            Found::OnlyOthers | Found::Nothing => {}
        }
    }

    let mut standings = standings(source, pairs, || Ok(known))?;
    unavailable.extend(standings.unavailable.0.into_iter().map(|(partition, reason)| (partition, reason.to_string())));
    let start = |pair: &PartitionPair| {
        let (standing, why_not) = (standings.found.remove(&pair.source), unavailable.remove(&pair.source));
        let Some(Standing { position, mut note }) = standing.filter(|_| why_not.is_none()) else {
            let Progress { next, note } = commits.get(&pair.target).cloned().unwrap_or_default();
            let stop = Stop { offset: next, cause: Cause::Unavailable, detail: why_not.unwrap_or_default() };
            return Ok(Progress { next, note: Note { stop: Some(stop), ..note } });
        };
        let next = position.committed.unwrap_or(position.start);
        note.topic_id.clone_from(&pair.source_topic_id);
        if foreign.contains(&&pair.target) {
            let detail = format!("its copy {} holds records from elsewhere", pair.target.topic);
            note.stop = Some(Stop { offset: next, cause: Cause::Foreign, detail });
        }
        match (note.stop.as_ref().map(|stop| stop.cause), reset_policy(source)) {
            (Some(Cause::Missed | Cause::Diverged), Some(to)) => reset(running, pair, position, note, to),
            (Some(Cause::Diverged), None) => Ok(Progress { next: DIVERGED, note }),
            _ => Ok(Progress { next, note }),
        }
    };
    pairs.iter().map(start).collect()
}

/// Goes on regardless, and notes what that has cost.
fn reset(
    running: &RunningLink,
    pair: &PartitionPair,
    position: Position,
    mut note: Note,
    to: StartAt,
) -> Result<Progress, Error> {
    let next = if to == StartAt::Earliest { position.start } else { position.end }.max(pair.from);
    let detail = note.stop.take().map(|stop| stop.detail).unwrap_or_default();
    running.report_problem("reset", &format!("{}: {detail}. Going on from {next}.", pair.source));
    let passed = next - position.committed.filter(|_| !position.is_beyond).unwrap_or(position.start.max(pair.from));
    note.missed = note.missed.saturating_add(passed.max(0).try_into().unwrap_or(u32::MAX));
    if position.is_beyond {
        note.truncations = note.truncations.saturating_add(1);
        note.since = running.sides.target.settled_extents(std::slice::from_ref(&pair.target))?.remove(0).end;
    }
    Ok(Progress { next, note: Note { last: None, ..note } })
}

fn reset_policy(source: &Side) -> Option<StartAt> {
    match source.given.get("auto.offset.reset")?.to_ascii_lowercase().as_str() {
        "earliest" | "smallest" | "beginning" => Some(StartAt::Earliest),
        "latest" | "largest" | "end" => Some(StartAt::Latest),
        _ => None,
    }
}

enum Found {
    /// As it was on the source.
    Stamp(LastRecord),
    OnlyOthers,
    Nothing,
}

/// Searches backwards, in windows that double.
fn last_stamp(
    target: &Side,
    pair: &PartitionPair,
    extent: Range<i64>,
    source_id: &str,
    beat: impl Fn(),
) -> Result<Found, Error> {
    let (floor, mut end, mut window) = (extent.start.max(pair.since), extent.end, FIRST_WINDOW);
    let mut found = Found::Nothing;
    while end > floor && !matches!(found, Found::Stamp(_)) {
        let start = (end - window).max(floor);
        target.scanner.scan(&pair.target, start..end, |record| {
            beat();
            match (stamp::offset_on(record, source_id), &found) {
                (Some(offset), _) => {
                    let time =
                        if let Timestamp::CreateTime(time @ 2..) = record.timestamp() { Some(time) } else { None };
                    found = Found::Stamp(LastRecord { offset, length: record.payload_len(), time, epoch: None });
                }
                (None, Found::Nothing) => found = Found::OnlyOthers,
                (None, _) => {}
            }
            ControlFlow::Continue(())
        })?;
        (end, window) = (start, window.saturating_mul(2));
    }
    Ok(found)
}
