//! Where the copying of each partition goes on.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use replay_common::Error;
use replay_kafka::{Offsets, Partition, Position, StartAt};

use crate::cluster::{Side, Sides};
use crate::copies::PartitionPair;
use crate::running_link::RunningLink;
use crate::{outage, stamp};

pub(crate) const OUTSIDE_THE_LOG: &str =
    "Delete the copy to have it made anew, or set the source's `auto.offset.reset` to go on regardless.";
/// An offset that no log reaches. It is committed for a source that has become shorter than its copy, so that the
/// partition stays stopped even if the source grows again.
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

/// A start for each pair of partitions. `commits` are the group's, by the target's partitions.
pub(super) fn starts(
    running: &RunningLink,
    source_id: &str,
    partition_pairs: &[PartitionPair],
    commits: &Offsets,
) -> Result<Vec<Start>, Error> {
    let target = &running.sides.target;
    let uncommitted: Vec<&PartitionPair> =
        partition_pairs.iter().filter(|pair| !commits.contains_key(&pair.target)).collect();
    let (mut known, mut foreign) = (commits.clone(), Vec::new());
    for (pair, extent) in uncommitted.iter().zip(settled_extents(target, &uncommitted)?) {
        match last_stamp(target, pair, extent, source_id, || running.beat())? {
            Found::Stamp(offset) => drop(known.insert(pair.target.clone(), offset + 1)),
            Found::OnlyOthers if !pair.is_merged => foreign.push(&pair.target.topic),
            Found::OnlyOthers | Found::Nothing => {}
        }
    }

    let reset = reset_policy(&running.sides.source);
    let start = |(pair, position): (&PartitionPair, Position)| {
        let offset = position.committed.unwrap_or(position.start);
        if foreign.contains(&&pair.target.topic) && !commits.contains_key(&pair.target) {
            let problem = format!("its copy {} holds records from elsewhere. Delete that topic.", pair.target.topic);
            return Start { offset, problem: Some(problem) };
        }
        match (outside_the_log(position), reset) {
            (Some(problem), Some(reset)) => {
                let offset = if reset == StartAt::Earliest { position.start } else { position.end };
                running.report_problem("reset", &format!("{}: {problem}. Going on from {offset}.", pair.source));
                Start { offset, problem: None }
            }
            (problem, _) => {
                let offset = if position.is_beyond { DIVERGED } else { offset };
                Start { offset, problem: problem.map(|it| format!("{it}. {OUTSIDE_THE_LOG}")) }
            }
        }
    };
    Ok(partition_pairs.iter().zip(positions(&running.sides, partition_pairs, &known)?).map(start).collect())
}

/// Where each pair of partitions stands in its source's log, given the `commits` of their targets.
pub(crate) fn positions(
    sides: &Sides,
    partition_pairs: &[PartitionPair],
    commits: &Offsets,
) -> Result<Vec<Position>, Error> {
    let partitions: Vec<Partition> = partition_pairs.iter().map(|pair| pair.source.clone()).collect();
    let extents = sides.source.extents(&partitions)?;
    let commits: Offsets =
        partition_pairs.iter().filter_map(|it| Some((it.source.clone(), *commits.get(&it.target)?))).collect();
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

pub(crate) fn outside_the_log(position: Position) -> Option<String> {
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
fn settled_extents(target: &Side, partition_pairs: &[&PartitionPair]) -> Result<Vec<Range<i64>>, Error> {
    if partition_pairs.is_empty() {
        return Ok(Vec::new());
    }
    let partitions: Vec<Partition> = partition_pairs.iter().map(|pair| pair.target.clone()).collect();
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
