//! The one way in which a job moves a group: refuse if it runs, show the plan, commit once.

use std::sync::mpsc;
use std::time::Duration;

use replay_common::{Error, ErrorKind};
use replay_kafka::{Commits, Group, Offsets, Partition, Positions};

use crate::jobs::JournalGroup;

/// librdkafka's commit has no deadline of its own.
const COMMIT_DEADLINE: Duration = Duration::from_secs(20);

pub(crate) struct Change {
    pub journal: JournalGroup,
    /// Has every partition of `wanted`.
    pub positions: Positions,
    /// Only those that differ from the group's commits.
    pub wanted: Offsets,
}

impl Change {
    pub(super) fn new(
        journal: JournalGroup,
        positions: Positions,
        mut wanted: Offsets,
        dry_run: bool,
    ) -> Result<Self, Error> {
        check_is_stopped(&journal.group, dry_run)?;
        wanted.retain(|partition, offset| positions.get(partition).is_some_and(|it| it.committed != Some(*offset)));
        Ok(Self { journal, positions, wanted })
    }

    /// How many messages the group would read again, and how many it would skip.
    pub(crate) fn effect(&self) -> (u64, u64) {
        let (mut again, mut skipped) = (0, 0);
        for (to, position) in self.wanted.iter().filter_map(|(it, to)| Some((*to, self.positions.get(it)?))) {
            let step = to.max(position.start) - position.next(self.journal.start_at);
            *(if step < 0 { &mut again } else { &mut skipped }) += step.unsigned_abs();
        }
        (again, skipped)
    }

    pub(crate) fn commit(self) -> Result<(), Error> {
        let mut earlier = self.journal.group.commits(&Vec::from_iter(self.wanted.keys().cloned()))?.whole()?;
        let moved = |(partition, offset): (Partition, i64)| {
            let commit = earlier.remove(&partition).unwrap_or_default().moved(offset);
            (partition, commit)
        };
        commit(self.journal.group, self.wanted.into_iter().map(moved).collect())
    }
}

pub(super) fn check_is_stopped(group: &Group, dry_run: bool) -> Result<(), Error> {
    match group.check_is_stopped() {
        Err(error) if dry_run => tracing::warn!("without --dry-run this would be refused: {error}"),
        result => result?,
    }
    Ok(())
}

pub(in crate::jobs) fn commit(group: Group, commits: Commits) -> Result<(), Error> {
    let (sender, outcome) = mpsc::channel();
    std::thread::spawn(move || sender.send(group.commit(&commits)));
    outcome.recv_timeout(COMMIT_DEADLINE).unwrap_or_else(|_| {
        let error =
            Error::new(ErrorKind::Outage, "the brokers did not answer the commit, which may or may not be made");
        Err(error.with_remedy("Run the command again once they are up."))
    })
}
