//! What a fact of the register is about. Pure.

use std::fmt;

use replay_model::{Sha1, Swhid};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Object(Swhid),
    /// The contents that an old tombstone names.
    Sha1(Sha1),
    /// A message that names no SWHID, by `TOPIC:PARTITION:OFFSET`.
    Message(String),
    /// The archive's removals, each with its identifier and reason.
    Removals,
    /// The register itself.
    Register,
}

impl Subject {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("swh", _)) => Swhid::parse(text).map(Self::Object),
            Some(("sha1", digits)) => hex::decode(digits).ok()?.try_into().ok().map(Self::Sha1),
            Some(("message", place)) if !place.contains(char::is_control) => Some(Self::Message(place.to_owned())),
            None if text == "removals" => Some(Self::Removals),
            None if text == "register" => Some(Self::Register),
            _ => None,
        }
    }

    pub(crate) fn swhid(&self) -> Option<Swhid> {
        if let Self::Object(swhid) = self { Some(*swhid) } else { None }
    }

    /// The start of its hash, which is all that a worker keeps in memory.
    pub(super) fn fingerprint(&self) -> Option<u64> {
        let (Self::Object(Swhid { id, .. }) | Self::Sha1(id)) = self else { return None };
        id.first_chunk().copied().map(u64::from_be_bytes)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(swhid) => write!(f, "{swhid}"),
            Self::Sha1(sha1) => write!(f, "sha1:{}", hex::encode(sha1)),
            Self::Message(place) => write!(f, "message:{place}"),
            Self::Removals => f.write_str("removals"),
            Self::Register => f.write_str("register"),
        }
    }
}
