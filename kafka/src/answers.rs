//! What the brokers said of some partitions, and why they said nothing of the others. Pure.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::error::RDKafkaErrorCode as Code;
use replay_common::{Error, ErrorKind};
use serde::{Serialize, Serializer};

use crate::Partition;

/// How many partitions a sentence names.
const MOST_NAMED: usize = 8;

pub struct Answers<T> {
    pub found: BTreeMap<Partition, T>,
    pub unavailable: Unavailable,
}

/// The partitions that cannot answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unavailable(pub BTreeMap<Partition, Reason>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NoLeader,
    NotListed,
    SilentLeader(i32),
    Refused(Code),
}

impl<T> Answers<T> {
    /// The values, if every partition has answered. Else an outage that names those which have not.
    pub fn whole(self) -> Result<BTreeMap<Partition, T>, Error> {
        self.unavailable.check().map(|()| self.found)
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        self.found.extend(other.found);
        self.unavailable.0.extend(other.unavailable.0);
        self
    }

    pub(super) fn none(partitions: &[Partition], reason: Reason) -> Self {
        let unavailable = Unavailable(partitions.iter().map(|it| (it.clone(), reason)).collect());
        Self { found: BTreeMap::new(), unavailable }
    }
}

impl<T> Default for Answers<T> {
    fn default() -> Self {
        BTreeMap::new().into()
    }
}

impl<T> From<BTreeMap<Partition, T>> for Answers<T> {
    fn from(found: BTreeMap<Partition, T>) -> Self {
        Self { found, unavailable: Unavailable::default() }
    }
}

impl Unavailable {
    pub const REMEDY: &str = "Bring back a broker that holds a replica of each.";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, partition: &Partition) -> bool {
        self.0.contains_key(partition)
    }

    /// Those of `partitions` that are not among these.
    pub fn others(&self, partitions: &[Partition]) -> Vec<Partition> {
        partitions.iter().filter(|it| !self.contains(it)).cloned().collect()
    }

    /// Whether an election may be under way. The brokers list a dead leader until they have chosen the next.
    pub fn may_be_electing(&self) -> bool {
        self.0.values().any(|reason| matches!(reason, Reason::SilentLeader(_) | Reason::Refused(_)))
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Outage, self.to_string()).with_remedy(Self::REMEDY))
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&first_few(self.0.iter().map(|(partition, reason)| format!("{partition}: {reason}"))))
    }
}

impl Serialize for Unavailable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|(Partition { topic, index }, reason)| {
            serde_json::json!({"topic": topic, "partition": index, "reason": reason.to_string()})
        }))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLeader => f.write_str("it has no leader"),
            Self::NotListed => f.write_str("the brokers do not list it"),
            Self::SilentLeader(broker) => write!(f, "its leader, broker {broker}, does not answer"),
            Self::Refused(code) => write!(f, "{code}"),
        }
    }
}

/// Such as `a; b; and 3 more`.
pub fn first_few(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().checked_sub(MOST_NAMED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    items.take(MOST_NAMED).map(|item| item.to_string()).chain(more).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut_and_counted() {
        assert_eq!(first_few(1..9), "1; 2; 3; 4; 5; 6; 7; 8");
        assert_eq!(first_few(1..12), "1; 2; 3; 4; 5; 6; 7; 8; and 3 more");
    }
}
