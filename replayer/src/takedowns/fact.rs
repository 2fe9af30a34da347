//! What the register holds. Users keep these as JSON, in Redis and in exports, so a released form never changes.

use std::fmt;

use replay_storage::objstorage::FileId;
use serde::{Deserialize, Serialize};

use super::subject::Subject;

/// Times are in milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Fact {
    /// A tombstone. An origin's has its URL.
    Withdrawn {
        at: Place,
        object_type: String,
        url: Option<String>,
    },
    /// A message with the object, before or after its tombstone.
    Written {
        at: Place,
        object_type: String,
    },
    /// A removal's notification lists it.
    Notified {
        at: Place,
        removal: String,
    },
    /// The tombstone of a visit, a status or an extid.
    PartWithdrawn {
        at: Place,
        object: String,
    },
    /// A tombstone or a notification that a person must look at.
    Unreadable {
        at: Place,
        problem: String,
    },
    Decided {
        decision: Decision,
        time: i64,
        url: Option<String>,
    },
    /// The hashes of a content's file, by which an object storage names it. Its SWHID has only one of them.
    File {
        id: String,
    },
    /// A message of it, or of one of its parts, was not stored because of its removal.
    HeldBack,
    /// About [`Subject::Removals`].
    Removal {
        at: Place,
        identifier: String,
        reason: Option<String>,
        requested: Vec<String>,
    },
    /// About [`Subject::Register`]. After an import it also has the ids of the other one.
    Created {
        id: String,
        time: i64,
    },
}

impl Fact {
    pub(crate) fn of_file(id: &FileId) -> Option<(Subject, Self)> {
        Some((Subject::Object(id.swhid()?), Self::File { id: id.to_string() }))
    }
}

/// Of two that were made in one millisecond, the later in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    /// Undoes a removal, and leaves the object undecided.
    Restored,
    Kept,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub time: Option<i64>,
}

impl Place {
    /// Only clocks order two partitions. In doubt it is not.
    pub(super) fn is_after(&self, other: &Self) -> bool {
        match (&self.topic, self.partition) == (&other.topic, other.partition) {
            // A topic that was recreated has its old offsets again, with later times.
            true => {
                self.offset > other.offset
                    && self.time.zip(other.time).is_none_or(|(it, other)| it.saturating_add(CLOCK_SKEW) >= other)
            }
            false => self.time.zip(other.time).is_some_and(|(it, other)| it > other),
        }
    }
}

/// The most that the clocks of two of the archive's writers are taken to differ.
const CLOCK_SKEW: i64 = 60_000;

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}
