//! What a loss check found, and how that is said. Pure.

use std::collections::{BTreeMap, BTreeSet};

use replay_common::text::{count, plural};
use replay_common::{Error, ErrorKind};
use replay_kafka::{Partition, first_few};

use super::Certainty;

#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// Of the first message found whose object is absent. The loss may begin earlier.
    pub offset: i64,
    pub certainty: Certainty,
}

#[derive(Clone, Default)]
pub struct Findings {
    /// How many objects the storage was asked for.
    pub objects: u64,
    /// How many partitions.
    pub sampled: usize,
    /// Those that were to be sampled, and could not be read.
    pub unread: BTreeSet<Partition>,
    pub losses: BTreeMap<Partition, Loss>,
}

impl Findings {
    pub const REMEDY: &str = "Check that `storage` is this group's database. After a restore or a failover, stop \
        the workers and run `replay offsets reset --to storage`. If the objects are meant to be absent, run `replay \
        offsets clear-losses` instead.";

    pub fn certainty(&self) -> Option<Certainty> {
        self.losses.values().map(|loss| loss.certainty).max()
    }

    pub fn all_clear(&self) -> String {
        let unread = self.check_all_were_read().err().map(|error| format!(", but {error}")).unwrap_or_default();
        format!("no loss in a sample of {}{unread}", plural(self.objects, "committed object"))
    }

    pub fn check_all_were_read(&self) -> Result<(), Error> {
        if self.unread.is_empty() { Ok(()) } else { Err(unreadable(first_few(self.unread.iter()))) }
    }

    /// `None` if nothing is lost.
    pub fn problem(&self) -> Option<String> {
        let (partition, Loss { offset, certainty }) =
            self.losses.iter().rev().max_by_key(|(_, loss)| loss.certainty)?;
        let what = match certainty {
            Certainty::Certain => "the storage has lost objects that the group has committed",
            Certainty::Possible => "the storage lacks objects that another program committed, or skipped on purpose",
        };
        let (lacking, sampled) =
            (count(self.losses.len() as u64), plural((self.sampled + self.unread.len()) as u64, "partition"));
        Some(format!("{what}, in {lacking} of {sampled} sampled, as at {partition}, offset {offset}"))
    }
}

pub(super) fn unreadable(partitions: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Outage, format!("{partitions} cannot be read"))
        .with_remedy("Try again once each has a leader, or leave its type out with -t.")
}
