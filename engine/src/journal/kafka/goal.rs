//! Where `on_eof: stop` ends: at the ends that the logs had when this worker started.

use std::collections::BTreeSet;

use replay_common::Error;
use replay_kafka::{Answers, Offsets, Partition};

use super::planner::confirmed_beyond;
use super::shared::Shared;

pub(super) struct Goal {
    pub ends: Offsets,
    /// The partitions that have not told their end yet. The goal is not reached without them.
    unknown: BTreeSet<Partition>,
}

impl Goal {
    pub(super) fn new(ends: Answers<i64>) -> Self {
        Self { ends: ends.found, unknown: ends.unavailable.0.into_keys().collect() }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.ends.keys().chain(&self.unknown)
    }

    /// Fills in the ends that were unknown, and lowers those of logs that were truncated. Blocks.
    pub(super) fn update(&mut self, shared: &Shared, ends: &Offsets) -> Result<(), Error> {
        let truncated = confirmed_beyond(shared, &self.ends, ends)?;
        self.ends.extend(truncated.into_keys().filter_map(|it| Some((it.clone(), *ends.get(&it)?))));

        let answered: Offsets = self.unknown.iter().filter_map(|it| Some((it.clone(), *ends.get(it)?))).collect();
        if answered.is_empty() {
            return Ok(());
        }
        // A topic that could not answer did not tell how many partitions it has, either.
        shared.list_topics()?;
        let topics: BTreeSet<&String> = answered.keys().map(|it| &it.topic).collect();
        self.unknown.extend(shared.subscription().partitions.iter().filter(|it| topics.contains(&it.topic)).cloned());
        self.ends.extend(answered);
        self.unknown.retain(|it| !self.ends.contains_key(it));
        Ok(())
    }

    /// Whether the whole group has reached it. Blocks.
    pub(super) fn is_reached(&self, shared: &Shared) -> Result<bool, Error> {
        if !self.unknown.is_empty() {
            return Ok(false);
        }
        let cluster = &shared.cluster;
        let commits = cluster.available_commits(&self.ends.keys().cloned().collect::<Vec<_>>())?;
        let committed: Offsets = commits.found.into_iter().map(|(it, commit)| (it, commit.offset)).collect();
        let uncommitted = uncommitted_if_reached(&self.ends, &committed).filter(|_| commits.unavailable.is_empty());
        let Some(uncommitted) = uncommitted else { return Ok(false) };
        let starts = cluster.available_starts(&uncommitted)?.found;
        if uncommitted.iter().any(|it| starts.get(it) < self.ends.get(it)) {
            return Ok(false);
        }
        let beyond = cluster.available_beyond(&committed, &self.ends)?;
        Ok(beyond.found.is_empty() && beyond.unavailable.is_empty())
    }
}

/// `None` if a commit is short of its goal. Else the partitions without one, which have reached theirs only if empty.
fn uncommitted_if_reached(goal: &Offsets, committed: &Offsets) -> Option<Vec<Partition>> {
    let mut uncommitted = Vec::new();
    for (partition, end) in goal {
        match committed.get(partition) {
            Some(offset) if offset < end => return None,
            None if *end > 0 => uncommitted.push(partition.clone()),
            _ => {}
        }
    }
    Some(uncommitted)
}
