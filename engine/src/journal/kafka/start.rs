//! Where a newly assigned partition starts. Pure.

use rdkafka::Offset;
use replay_kafka::{Coverage, Note, Partition, StartAt};

/// What the brokers say of a partition's log.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub start: i64,
    pub end: i64,
    /// The group's commit lies past the log, open transactions included.
    pub commit_is_beyond: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// At the group's commit.
    Resume(i64),
    /// No commit, and the log's start is not known: let librdkafka find it.
    Beginning,
    /// No commit: at the log's start.
    First(i64),
    /// No commit: at the log's end, which must be committed before anything can be added after it.
    Latest(i64),
    /// No commit: where Storm left off.
    Adopted(i64),
    /// The messages from the commit to the log's start were deleted unread.
    AgedOut { committed: i64, start: i64 },
    /// The log was truncated or recreated. Reading it all again is safe; anything else may skip messages.
    Beyond { committed: i64, start: i64 },
    /// The commit that we knew of is gone: the brokers delete it with its topic.
    Vanished { start: i64 },
    /// Another message lies where the last one read was: the log was truncated or recreated, and has grown since.
    Replaced { at: i64, start: i64 },
}

/// `None` if the bounds are needed, and not known.
pub(super) fn plan(committed: Option<i64>, bounds: Option<Bounds>, start_at: StartAt) -> Option<Plan> {
    Some(match (committed, bounds, start_at) {
        (Some(committed), Some(Bounds { start, .. }), _) if committed < start => Plan::AgedOut { committed, start },
        (Some(committed), Some(Bounds { start, commit_is_beyond: true, .. }), _) => Plan::Beyond { committed, start },
        (Some(committed), ..) => Plan::Resume(committed),
        (None, Some(bounds), StartAt::Earliest) => Plan::First(bounds.start),
        (None, None, StartAt::Earliest) => Plan::Beginning,
        (None, bounds, StartAt::Latest) => Plan::Latest(bounds?.end),
    })
}

impl Plan {
    /// The first offset to read, and whether to commit it at once.
    pub(super) fn offset(self) -> (i64, bool) {
        match self {
            Self::Beginning => (0, false),
            Self::Resume(offset) | Self::First(offset) => (offset, false),
            Self::Latest(offset)
            | Self::Adopted(offset)
            | Self::AgedOut { start: offset, .. }
            | Self::Beyond { start: offset, .. }
            | Self::Vanished { start: offset }
            | Self::Replaced { start: offset, .. } => (offset, true),
        }
    }

    /// What the commits from here on say, given what the last one said.
    pub(super) fn note(self, earlier: Note) -> Note {
        let counts = Note { last: None, ..earlier };
        match self {
            Self::Resume(offset) => Note { last: earlier.last.filter(|last| last.offset < offset), ..earlier },
            Self::AgedOut { committed, start } => Note { missed: counts.missed + start.abs_diff(committed), ..counts },
            Self::Beyond { .. } | Self::Vanished { .. } | Self::Replaced { .. } => {
                Note { truncations: counts.truncations + 1, ..counts }
            }
            Self::Beginning | Self::First(_) | Self::Latest(_) | Self::Adopted(_) => counts,
        }
    }

    /// The coverage that the commits from here on carry. `offset` is the group's offset until now.
    pub(super) fn coverage(self, earlier: Coverage, offset: i64) -> Coverage {
        match self {
            // Only `on_eof: restart` begins before the offset.
            Self::Resume(start) | Self::First(start) if start < offset => earlier.moved(offset, start),
            Self::Resume(_) | Self::Beginning | Self::First(_) | Self::AgedOut { .. } => earlier,
            Self::Latest(start) | Self::Adopted(start) => earlier.moved(offset, start),
            Self::Beyond { .. } | Self::Vanished { .. } | Self::Replaced { .. } => Coverage::default(),
        }
    }
}

/// How one partition begins.
pub(crate) struct PartitionStart {
    pub partition: Partition,
    pub plan: Plan,
    pub note: Note,
    pub coverage: Coverage,
    /// Whether the note's message is fetched first, to see that the log is still the same.
    pub is_checked: bool,
}

impl PartitionStart {
    pub(super) fn first_fetch(&self) -> Offset {
        match self.note.last {
            Some(last) if self.is_checked => Offset::Offset(last.offset),
            _ if self.plan == Plan::Beginning => Offset::Beginning,
            _ => Offset::Offset(self.plan.offset().0),
        }
    }
}

#[cfg(test)]
mod tests {
    use StartAt::{Earliest, Latest};

    use super::*;

    #[test]
    fn a_start_is_the_commit_unless_that_is_absent_or_outside_the_log() {
        let log = |commit_is_beyond| Some(Bounds { start: 10, end: 20, commit_is_beyond });
        for (committed, bounds, start_at, expected) in [
            (Some(10), log(false), Latest, Some(Plan::Resume(10))),
            (Some(25), log(false), Earliest, Some(Plan::Resume(25))),
            (Some(3), None, Earliest, Some(Plan::Resume(3))),
            (Some(3), log(false), Latest, Some(Plan::AgedOut { committed: 3, start: 10 })),
            (Some(25), log(true), Latest, Some(Plan::Beyond { committed: 25, start: 10 })),
            (None, log(false), Earliest, Some(Plan::First(10))),
            (None, log(false), Latest, Some(Plan::Latest(20))),
            (None, None, Earliest, Some(Plan::Beginning)),
            (None, None, Latest, None),
        ] {
            assert_eq!(plan(committed, bounds, start_at), expected);
        }
    }
}
