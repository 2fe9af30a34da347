//! How far each partition is copied, and why it has stopped. Workers and commands judge it by the same code.

mod note;
mod standing;
mod stop;

use std::collections::BTreeMap;

pub(crate) use note::{LastRecord, Note};
use replay_common::Error;
use replay_kafka::{Partition, RawCommit};
pub(crate) use standing::{DIVERGED, Standing, standings};
pub(crate) use stop::{Cause, Stop};

use crate::cluster::Side;
use crate::copies::PartitionPair;

/// One commit of the link's group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// Every record of the source before it is copied, or dropped on purpose.
    pub next: i64,
    pub note: Note,
}

impl Progress {
    pub(crate) fn read(commit: &RawCommit) -> Self {
        Self { next: commit.offset, note: Note::parse(&commit.metadata, commit.offset) }
    }

    pub(crate) fn to_commit(&self) -> RawCommit {
        RawCommit { offset: self.next, metadata: self.note.text(self.next) }
    }

    /// Nothing of a source that was truncated or recreated is copied, so all of it is lag.
    pub(crate) fn copied(&self) -> i64 {
        if self.next == DIVERGED { 0 } else { self.next }
    }
}

/// The link's commits, by the target's partition.
pub(crate) fn stored(target: &Side, pairs: &[PartitionPair]) -> Result<BTreeMap<Partition, Progress>, Error> {
    let partitions: Vec<Partition> = pairs.iter().map(|pair| pair.target.clone()).collect();
    let commits = target.cluster.raw_commits(&partitions).and_then(|answers| answers.whole());
    let commits = commits.map_err(|error| error.context("reading the link's commits"))?;
    Ok(commits.into_iter().map(|(partition, commit)| (partition, Progress::read(&commit))).collect())
}
