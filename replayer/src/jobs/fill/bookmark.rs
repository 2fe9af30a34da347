//! How much of the journal a fill has stored. The backend keeps it as JSON, with each window. Pure.

use std::ops::Range;

use replay_common::{Error, ErrorKind};
use replay_engine::journal::storage::Part;
use replay_kafka::{Commit, Note, Partition};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// Tells the journal that the fill began with from any other.
    pub journal: String,
    pub logs: Vec<LogMark>,
    /// Whether the last window is stored.
    pub is_loaded: bool,
}

/// A partition, a part of a storage, or the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LogMark {
    topic: String,
    index: i32,
    start: i64,
    pub position: i64,
    /// Where the log ended when the fill began.
    pub end: i64,
    /// The metadata of a commit at `position`.
    note: String,
    pub part: Option<Part>,
}

impl Bookmark {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let unreadable =
            |error| Error::from_source(ErrorKind::Setup, &error).context("cannot read the fill's bookmark");
        serde_json::from_str(text).map_err(unreadable)
    }

    pub(super) fn text(&self) -> Result<String, Error> {
        serde_json::to_string(self).map_err(|error| Error::from_source(ErrorKind::Setup, &error))
    }

    /// The offsets that are stored, and all of them.
    pub(super) fn offsets(&self) -> (u64, u64) {
        let sum = |until: fn(&LogMark) -> i64| self.logs.iter().map(|log| until(log).abs_diff(log.start)).sum();
        (sum(|log| log.position), sum(|log| log.end))
    }

    /// The sums of its partitions' missed messages and truncations.
    pub(super) fn losses(&self) -> Note {
        self.logs.iter().map(|log| log.commit().note).fold(Note::default(), |sum, note| Note {
            missed: sum.missed + note.missed,
            truncations: sum.truncations + note.truncations,
            last: None,
        })
    }
}

impl LogMark {
    pub(super) fn new(Partition { topic, index }: Partition, span: Range<i64>, note: Note) -> Self {
        let note = Commit { offset: span.start, note, ..Commit::default() }.metadata();
        Self { topic, index, start: span.start, position: span.start, end: span.end, note, part: None }
    }

    pub(super) fn of_file(end: i64) -> Self {
        Self::new(Partition { topic: String::new(), index: 0 }, 0..end, Note::default())
    }

    pub(super) fn of_part(part: Part) -> Self {
        Self { position: part.offset, part: Some(part.clone()), ..Self::of_file(part.end()) }
    }

    pub(super) fn partition(&self) -> Partition {
        Partition { topic: self.topic.clone(), index: self.index }
    }

    pub(super) fn commit(&self) -> Commit {
        Commit::read(self.position, &self.note)
    }

    /// Moves on to `commit`. Of the `expired` offsets, those that are passed now count as missed.
    pub(super) fn advance<'a>(&mut self, mut commit: Commit, expired: impl Iterator<Item = &'a Range<i64>>) {
        let passed = expired.map(|span| span.end.min(commit.offset) - span.start.max(self.position));
        commit.note.missed += passed.map(|count| count.max(0).unsigned_abs()).sum::<u64>();
        (self.position, self.note) = (commit.offset, commit.metadata());
    }
}

#[cfg(test)]
mod tests {
    use replay_kafka::Fingerprint;

    use super::*;

    #[test]
    fn an_expired_offset_counts_once_and_the_fingerprint_stays() {
        let last = Some(Fingerprint { offset: 99, time: 5, length: 7 });
        let mut log =
            LogMark::new(Partition { topic: "t".into(), index: 1 }, 10..100, Note { last, ..Note::default() });
        for (offset, missed) in [(20, 0), (25, 5), (60, 10), (100, 30)] {
            log.advance(Commit { offset, ..log.commit() }, [20..30, 80..100].iter());
            assert_eq!(log.commit().note, Note { missed, truncations: 0, last });
        }
    }

    #[test]
    fn version_1_can_be_read() {
        let log = r#"{"topic":"t","index":3,"start":10,"position":40,"end":110,"note":"replay/1 missed=7 at=40"}"#;
        let bookmark = Bookmark::parse(&format!(r#"{{"journal":"j","logs":[{log}],"is_loaded":false}}"#)).unwrap();
        assert_eq!((bookmark.offsets(), bookmark.losses().missed), ((30, 100), 7));
    }
}
