//! Compares the link's commits with the source's logs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use replay_common::{Error, ErrorKind};
use replay_kafka::{Answers, Offsets, Partition, Position, Reason, Spans, read_excerpts};

use super::Progress;
use super::note::{LastRecord, Note};
use super::stop::{Cause, Stop};
use crate::cluster::Side;
use crate::copies::PartitionPair;

/// An offset that no log reaches. It is committed for a source that is no longer the log that was copied, so that the
/// partition stays stopped whatever the source gains.
pub(crate) const DIVERGED: i64 = 1 << 52;
/// How many offsets before the last record are looked at too, in case that one is gone.
const WINDOW: i64 = 8;

pub(crate) struct Standing {
    /// In the source's log.
    pub position: Position,
    /// With the stop that holds now.
    pub note: Note,
}

/// By the source's partition. `commits` gives the link's, by the target's. It is called between the looks at the logs'
/// starts and ends, so that a link that moves meanwhile never seems to be outside a log.
pub(crate) fn standings(
    source: &Side,
    pairs: &[PartitionPair],
    commits: impl FnOnce() -> Result<BTreeMap<Partition, Progress>, Error>,
) -> Result<Answers<Standing>, Error> {
    let partitions: Vec<Partition> = pairs.iter().map(|pair| pair.source.clone()).collect();
    let starts = source.cluster.available_starts(&partitions)?;
    let mut commits = commits()?;
    let progress =
        |pair: &PartitionPair| Some((pair.source.clone(), in_this_turn(pair, commits.remove(&pair.target))?));
    let mut progress: BTreeMap<Partition, Progress> = pairs.iter().filter_map(progress).collect();
    let ends = source.cluster.available_ends(&starts.unavailable.others(&partitions))?;
    let offsets: Offsets = progress.iter().map(|(partition, it)| (partition.clone(), it.next)).collect();
    let beyond = source.cluster.available_beyond(&offsets, &ends.found)?;

    let span = |(partition, it): (&Partition, &Progress)| {
        let first = it.note.last?.offset.saturating_sub(WINDOW).max(*starts.found.get(partition)?);
        Some((partition.clone(), first..it.next.min(*ends.found.get(partition)?)))
    };
    let spans = progress.iter().filter(|(it, _)| !beyond.found.contains_key(it)).filter_map(span).collect();
    let replaced = replaced_logs(source, spans, &progress)?;

    let mut answers = Answers::default();
    let unavailable = [replaced.unavailable, beyond.unavailable, ends.unavailable, starts.unavailable];
    answers.unavailable.0.extend(unavailable.into_iter().flat_map(|it| it.0));
    for pair @ PartitionPair { source: partition, .. } in pairs {
        if answers.unavailable.contains(partition) {
            continue;
        }
        let (Some(&start), Some(&end)) = (starts.found.get(partition), ends.found.get(partition)) else {
            answers.unavailable.0.insert(partition.clone(), Reason::NoLeader);
            continue;
        };
        let (committed, note) = progress.remove(partition).map(|it| (Some(it.next), it.note)).unwrap_or_default();
        let is_recreated =
            note.topic_id.as_ref().zip(pair.source_topic_id.as_ref()).is_some_and(|(then, now)| then != now);
        let is_beyond = is_recreated || beyond.found.contains_key(partition) || replaced.found.contains_key(partition);
        let position = Position { start, end, committed, is_beyond };
        let stop = stop_at(position, note.stop.clone(), pair.is_merged);
        answers.found.insert(partition.clone(), Standing { position, note: Note { stop, ..note } });
    }
    Ok(answers)
}

/// On the way back nothing before the cut-over is copied, whatever an earlier link of this name has committed.
fn in_this_turn(pair: &PartitionPair, commit: Option<Progress>) -> Option<Progress> {
    let at_the_cut_over = (pair.turn > 0).then(|| Progress { next: pair.from, note: Note::default() });
    commit.filter(|it| it.next >= pair.from).or(at_the_cut_over)
}

fn stop_at(position: Position, noted: Option<Stop>, is_merged: bool) -> Option<Stop> {
    let (offset, start) = (position.committed?, position.start);
    let stop = |offset, cause, detail| Some(Stop { offset, cause, detail });
    let diverged = "its source was truncated or recreated";
    match noted {
        Some(Stop { cause: Cause::Foreign, .. }) if !is_merged => noted,
        Some(Stop { cause: Cause::Diverged, .. }) if offset == DIVERGED => noted,
        _ if offset == DIVERGED => stop(start, Cause::Diverged, diverged.to_owned()),
        _ if position.is_beyond => {
            stop(offset, Cause::Diverged, format!("it is copied up to offset {offset}, but {diverged}"))
        }
        _ if offset < start => {
            let detail = format!("the offsets {offset} to {} left the source before they were copied", start - 1);
            stop(offset, Cause::Missed, detail)
        }
        _ => noted.filter(|it| it.cause.is_tried_again()),
    }
}

/// Finds the logs that hold other records among `spans` than those that were copied.
fn replaced_logs(source: &Side, spans: Spans, progress: &BTreeMap<Partition, Progress>) -> Result<Answers<()>, Error> {
    let replaced = RefCell::new(BTreeSet::new());
    let look_at = |record: &BorrowedMessage<'_>| {
        let partition = Partition { topic: record.topic().to_owned(), index: record.partition() };
        let last = progress.get(&partition).and_then(|it| it.note.last);
        if last.is_some_and(|last| last.is_contradicted_by(&LastRecord::of(record))) {
            replaced.borrow_mut().insert(partition);
        }
        false
    };
    let read = read_excerpts(&source.properties, &source.group, spans.clone(), usize::MAX, look_at)?;
    let mut answers = Answers::default();
    // A scan is slower, but tells a log that is silent from one that has nothing to send.
    for (partition, span) in spans.into_iter().filter(|(it, _)| !read.contains_key(it)) {
        let visit = |record: &BorrowedMessage<'_>| {
            look_at(record);
            ControlFlow::Continue(())
        };
        match source.scanner.scan(&partition, span, visit).map_err(|error| (error.kind(), error)) {
            Ok(()) | Err((ErrorKind::Refused, _)) => {}
            Err((ErrorKind::Setup, error)) => return Err(error),
            Err(_) => drop(answers.unavailable.0.insert(partition, Reason::Refused(RDKafkaErrorCode::RequestTimedOut))),
        }
    }
    answers.found.extend(replaced.into_inner().into_iter().map(|partition| (partition, ())));
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use Cause::*;

    use super::*;

    #[test]
    fn the_log_outweighs_a_note_that_another_attempt_could_clear() {
        for (committed, is_beyond, noted, expected) in [
            (None, false, None, None),
            (Some(10), false, None, None),
            (Some(10), false, Some(TooLarge), Some(TooLarge)),
            (Some(10), false, Some(Missed), None),
            (Some(10), false, Some(Foreign), Some(Foreign)),
            (Some(9), false, Some(Unreadable), Some(Missed)),
            (Some(9), true, None, Some(Diverged)),
            (Some(DIVERGED), true, None, Some(Diverged)),
        ] {
            let noted = noted.map(|cause| Stop { offset: 10, cause, detail: String::new() });
            let stop = stop_at(Position { start: 10, end: 20, committed, is_beyond }, noted, false);
            assert_eq!(stop.map(|it| it.cause), expected, "{committed:?}");
        }
    }
}
