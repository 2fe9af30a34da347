//! Finds the offset of a copy that stands for an offset of its source.

use std::ops::{ControlFlow, Range};

use rdkafka::Message;
use replay_common::Error;
use replay_kafka::Partition;

use super::bisect::{self, Sample};
use crate::cluster::{Side, Sides};
use crate::copies::PartitionPair;
use crate::progress::Progress;
use crate::stamp;

/// Also returns whether that is exact, as it is unless the copy has yet to reach `commit`. `progress` must be older
/// than `extent`, the copy's. `is_settled` says that no transaction was open there in between.
pub(super) fn locate(
    sides: &Sides,
    pair: &PartitionPair,
    commit: i64,
    progress: &Progress,
    extent: Range<i64>,
    is_settled: bool,
) -> Result<(i64, bool), Error> {
    let (target, source_id) = (&sides.target, sides.source.id()?);
    if commit < pair.from {
        return Ok((before_the_cut_over(sides, pair, commit, extent.start)?, true));
    }
    let log = extent.start.max(pair.since).max(progress.note.since).min(extent.end)..extent.end;
    let offset = bisect::translate(commit, log, |range| first_in(target, &pair.target, range, source_id))?;
    Ok((offset, offset < extent.end || (is_settled && progress.next >= commit)))
}

/// Where the link's records end in a copy of its own. What producers wrote there too early lies past that.
pub(crate) fn end_of_copied(sides: &Sides, pair: &PartitionPair, extent: Range<i64>) -> Result<i64, Error> {
    let (target, source_id) = (&sides.target, sides.source.id()?);
    let log = extent.start.max(pair.since).min(extent.end)..extent.end;
    let stray = bisect::translate(i64::MAX, log, |range| first_in(target, &pair.target, range, source_id))?;
    let mut end = None;
    target.scanner.scan(&pair.target, stray..extent.end, |record| {
        end = if stamp::offset_on(record, source_id).is_some() { None } else { end.or(Some(record.offset())) };
        ControlFlow::Continue(())
    })?;
    Ok(end.unwrap_or(extent.end))
}

/// On the way back, the source's own record says where it was on the target.
fn before_the_cut_over(sides: &Sides, pair: &PartitionPair, commit: i64, target_start: i64) -> Result<i64, Error> {
    let Sides { source, target } = sides;
    let start = source.extents(std::slice::from_ref(&pair.source))?.remove(0).start;
    let offset = match first_in(source, &pair.source, commit.max(start)..pair.from, target.id()?)? {
        None => return Ok(pair.since),
        Some(Sample { stamp: Some(stamp), .. }) => return Ok(stamp.min(pair.since)),
        Some(Sample { offset, .. }) => offset,
    };
    // The record is older than the last link, so it went to the target before that.
    let first_in = |range| first_in(target, &pair.target, range, source.id()?);
    let found = bisect::translate(offset, target_start..pair.since, first_in)?;
    if first_in(found..pair.since)?.is_some_and(|it| it.stamp == Some(offset)) {
        return Ok(found);
    }
    let problem = format!("{}: the record at its commit, {offset}, is not found on the target", pair.source);
    Err(Error::setup(problem, "Let the group read on, or set its offsets on the target by hand."))
}

fn first_in(side: &Side, partition: &Partition, range: Range<i64>, from_id: &str) -> Result<Option<Sample>, Error> {
    let mut first = None;
    side.scanner.scan(partition, range, |record| {
        first = Some(Sample { offset: record.offset(), stamp: stamp::offset_on(record, from_id) });
        ControlFlow::Break(())
    })?;
    Ok(first)
}
