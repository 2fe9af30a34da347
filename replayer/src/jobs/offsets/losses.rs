//! Commits the same offsets again, with notes that no longer tell of what was lost.

use std::collections::BTreeMap;

use replay_common::Error;
use replay_kafka::{Commit, Group, Note, Partition};

use super::change;
use crate::config::Config;
use crate::jobs::{JobContext, JournalGroup, loss_check};

pub(crate) struct Losses {
    pub group: Group,
    pub found: BTreeMap<Partition, Loss>,
}

pub(crate) struct Loss {
    pub commit: Commit,
    /// A message whose object the storage lacks.
    pub absent_at: Option<i64>,
}

impl Losses {
    pub(crate) fn find(
        journal: JournalGroup,
        context: &JobContext,
        config: &Config,
        dry_run: bool,
    ) -> anyhow::Result<Self> {
        let check = loss_check::of_config(context, config)?;
        change::check_is_stopped(&journal.group, dry_run)?;
        let topics = journal.subscription()?;
        let commits = journal.group.commits(&topics.partitions)?.whole()?;
        let findings =
            check.map(|check| check.run_on_all(&journal.group, &topics, &commits)).transpose()?.unwrap_or_default();
        findings.check_all_were_read()?;
        let found = commits.into_iter().filter_map(|(partition, commit)| {
            let absent_at =
                findings.losses.get(&partition).map(|loss| loss.offset).or(commit.coverage.lost.first().copied());
            (commit.note.tells_of_loss() || absent_at.is_some()).then_some((partition, Loss { commit, absent_at }))
        });
        Ok(Self { group: journal.group, found: found.collect() })
    }

    pub(crate) fn clear(self) -> Result<(), Error> {
        let cleared = |Loss { commit: Commit { offset, note, coverage }, absent_at }| Commit {
            offset,
            note: Note { last: note.last, ..Note::default() },
            coverage: if absent_at.is_some() { coverage.accepted(offset) } else { coverage },
        };
        change::commit(self.group, self.found.into_iter().map(|(partition, loss)| (partition, cleared(loss))).collect())
    }
}
