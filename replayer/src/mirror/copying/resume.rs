//! Where the copying of each partition goes on.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use replay_backends::Error;

use crate::config::StartAt;
use crate::kafka::{Offsets, Partition, Position};
use crate::mirror::cluster::{Side, Sides};
use crate::mirror::job::Job;
use crate::mirror::topics::Lane;
use crate::mirror::{outage, stamp};

pub(in crate::mirror) const OUTSIDE_THE_LOG: &str =
    "Delete the copy to have it made anew, or set the source's `auto.offset.reset` to go on regardless.";
/// Committed for a source that has become shorter than its copy, so that it stays stopped however it grows again.
pub(super) const DIVERGED: i64 = 1 << 52;
const FIRST_WINDOW: i64 = 64;
const SETTLING: Duration = Duration::from_secs(5);
const SETTLING_LOOK: Duration = Duration::from_millis(100);

pub(super) struct Start {
    /// On the source.
    pub offset: i64,
    /// Why the partition cannot go on.
    pub problem: Option<String>,
}

/// A start for each lane. `commits` are the group's, by the target's partitions.
pub(super) fn starts(job: &Job, source_id: &str, lanes: &[Lane], commits: &Offsets) -> Result<Vec<Start>, Error> {
    let target = &job.sides.target;
    let uncommitted: Vec<&Lane> = lanes.iter().filter(|lane| !commits.contains_key(&lane.target)).collect();
    let (mut known, mut foreign) = (commits.clone(), Vec::new());
    for (lane, extent) in uncommitted.iter().zip(settled_extents(target, &uncommitted)?) {
        match last_stamp(target, lane, extent, source_id, || job.beat())? {
            Found::Stamp(offset) => drop(known.insert(lane.target.clone(), offset + 1)),
            Found::OnlyOthers if !lane.is_merged => foreign.push(&lane.target.topic),
            Found::OnlyOthers | Found::Nothing => {}
        }
    }

    let reset = reset_policy(&job.sides.source);
    let start = |(lane, position): (&Lane, Position)| {
        let offset = position.committed.unwrap_or(position.start);
        if foreign.contains(&&lane.target.topic) && !commits.contains_key(&lane.target) {
            let problem = format!("its copy {} holds records from elsewhere. Delete that topic.", lane.target.topic);
            return Start { offset, problem: Some(problem) };
        }
        match (outside_the_log(position), reset) {
            (Some(problem), Some(reset)) => {
                let offset = if reset == StartAt::Earliest { position.start } else { position.end };
                job.complain("reset", &format!("{}: {problem}. Going on from {offset}.", lane.source));
                Start { offset, problem: None }
            }
            (problem, _) => {
                let offset = if position.is_beyond { DIVERGED } else { offset };
                Start { offset, problem: problem.map(|it| format!("{it}. {OUTSIDE_THE_LOG}")) }
            }
        }
    };
    Ok(lanes.iter().zip(positions(&job.sides, lanes, &known)?).map(start).collect())
}

/// Where each lane stands in its source's log, given the `commits` of their targets.
pub(in crate::mirror) fn positions(sides: &Sides, lanes: &[Lane], commits: &Offsets) -> Result<Vec<Position>, Error> {
    let partitions: Vec<Partition> = lanes.iter().map(|lane| lane.source.clone()).collect();
    let extents = sides.source.extents(&partitions)?;
    let commits: Offsets = lanes.iter().filter_map(|it| Some((it.source.clone(), *commits.get(&it.target)?))).collect();
    let ends: Offsets = partitions.iter().cloned().zip(extents.iter().map(|extent| extent.end)).collect();
    let beyond = sides.source.cluster.beyond_the_log(&commits, &ends)?;
    let position = |(partition, Range { start, end })| Position {
        start,
        end,
        committed: commits.get(partition).copied(),
        is_beyond: beyond.contains(partition),
    };
    Ok(partitions.iter().zip(extents).map(position).collect())
}

pub(in crate::mirror) fn outside_the_log(position: Position) -> Option<String> {
    let Position { start, end, committed, is_beyond } = position;
    match committed? {
        next if next < start => {
            Some(format!("the offsets {next} to {} left the source before they were copied", start - 1))
        }
        DIVERGED => Some("its source was truncated or made anew".to_owned()),
        next if is_beyond => Some(format!(
            "it is copied up to offset {next}, but the source ends at {end}: it was truncated or made anew"
        )),
        _ => None,
    }
}

fn reset_policy(source: &Side) -> Option<StartAt> {
    match source.given.get("auto.offset.reset")?.to_ascii_lowercase().as_str() {
        "earliest" | "smallest" | "beginning" => Some(StartAt::Earliest),
        "latest" | "largest" | "end" => Some(StartAt::Latest),
        _ => None,
    }
}

/// The targets' extents, once the transactions that are open now have ended: committed stamps may lie behind them.
fn settled_extents(target: &Side, lanes: &[&Lane]) -> Result<Vec<Range<i64>>, Error> {
    if lanes.is_empty() {
        return Ok(Vec::new());
    }
    let partitions: Vec<Partition> = lanes.iter().map(|lane| lane.target.clone()).collect();
    let written = target.cluster.written_ends(&partitions)?;
    let deadline = Instant::now() + SETTLING;
    loop {
        let extents = target.extents(&partitions)?;
        match partitions.iter().zip(&extents).find(|(it, extent)| written.get(*it).is_none_or(|end| extent.end < *end))
        {
            None => return Ok(extents),
            Some((it, _)) if Instant::now() >= deadline => return Err(outage(format!("{it}: a transaction is open"))),
            Some(_) => std::thread::sleep(SETTLING_LOOK),
        }
    }
}

enum Found {
    Stamp(i64),
    OnlyOthers,
    Nothing,
}

/// Searches backwards, in windows that double.
fn last_stamp(
    target: &Side,
    lane: &Lane,
    extent: Range<i64>,
    source_id: &str,
    beat: impl Fn(),
) -> Result<Found, Error> {
    let (floor, mut end, mut window) = (extent.start.max(lane.since), extent.end, FIRST_WINDOW);
    let mut found = Found::Nothing;
    while end > floor && !matches!(found, Found::Stamp(_)) {
        let start = (end - window).max(floor);
        target.scan(&lane.target, start..end, |record| {
            beat();
            match (stamp::offset_on(record, source_id), &found) {
                (Some(offset), _) => found = Found::Stamp(offset),
                (None, Found::Nothing) => found = Found::OnlyOthers,
                (None, _) => {}
            }
            ControlFlow::Continue(())
        })?;
        (end, window) = (start, window.saturating_mul(2));
    }
    Ok(found)
}
