//! Messages that were not stored: what kinds there are, and how each is recorded before its offset may be committed.

mod file;
mod key;
mod record;
mod recorder;
mod stored;
mod yaml;

use std::fmt;

pub use file::FileRecord;
pub use key::RecordKey;
pub use recorder::{Recorder, Reporter};
use replay_model::DecodeError;
use replay_storage::{Entry, Reason, Refusal};
pub use stored::{Explanation, Stored};

use crate::takedowns::is_held_back;

/// Why a message was not stored.
#[derive(Clone)]
pub struct Failure {
    pub kind: Kind,
    /// From the outermost cause to the innermost.
    pub causes: Vec<String>,
    /// `None` if the message could not be decoded.
    pub object: Option<Entry>,
}

/// The names are part of the records' format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    WrongId,
    BrokenRule,
    BrokenRow,
    UnnumberedVisit,
    BlockedOrigin,
    HashCollision,
    Undecodable,
    Malformed,
    Refused,
    Poison,
    /// It is held back, and gets no record: that would keep its bytes.
    Removed,
}

impl Kind {
    /// Known failures are flaws that the archive is known to hold. The others may mean that the journal or the storage
    /// has changed, so a worker tolerates only so many.
    pub(crate) fn is_known(self) -> bool {
        match self {
            Self::WrongId | Self::BrokenRule | Self::BrokenRow | Self::UnnumberedVisit => true,
            Self::BlockedOrigin | Self::HashCollision | Self::Removed => true,
            Self::Undecodable | Self::Malformed | Self::Refused | Self::Poison => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Failure {
    pub fn new(kind: Kind, cause: impl Into<String>, object: Option<Entry>) -> Self {
        Self { kind, causes: vec![cause.into()], object }
    }

    pub fn of_decoding(error: DecodeError, object: Option<Entry>) -> Self {
        match error {
            DecodeError::Undecodable(cause) => Self::new(Kind::Undecodable, cause, object),
            DecodeError::Malformed(cause) => Self::new(Kind::Malformed, cause, object),
            DecodeError::BrokenRule(cause) => Self::new(Kind::BrokenRule, cause, object),
        }
    }

    pub fn of_refusal(refusal: Refusal, object: Entry) -> Self {
        let kind = match refusal.reason {
            _ if is_held_back(&refusal) => Kind::Removed,
            Reason::BlockedOrigin => Kind::BlockedOrigin,
            Reason::HashCollision => Kind::HashCollision,
            Reason::Unacceptable => Kind::Refused,
            Reason::Poison => Kind::Poison,
        };
        Self { kind, causes: refusal.causes, object: Some(object) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.causes.join(": "))
    }
}
