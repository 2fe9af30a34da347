//! Where `offsets reset` moves a group.

use chrono::{DateTime, Utc};
use replay_common::Usage;
use replay_engine::batches::DEFAULT_BATCH_SIZE;
use replay_kafka::{Offsets, Partition, Position};

use super::change::Change;
use crate::config::Config;
use crate::jobs::{JobContext, JournalGroup, loss_check};

#[derive(Clone, Copy)]
pub(crate) enum Place {
    Earliest,
    Latest,
    Time(DateTime<Utc>),
}

pub(crate) fn reset_to_storage(
    journal: JournalGroup,
    context: &JobContext,
    config: &Config,
    dry_run: bool,
) -> anyhow::Result<Change> {
    let check = loss_check::of_config(context, config)?
        .ok_or(Usage("--to storage: the config has no `storage`, or one that keeps nothing".into()))?;
    if !dry_run {
        // Before a search that may take minutes.
        journal.group.check_is_stopped()?;
    }
    // Batches are stored out of order, so a backup may lack one and have those after it.
    let batch_size = config.journal(&[])?.batch_size.map_or(DEFAULT_BATCH_SIZE, usize::from);
    let margin = batch_size.saturating_mul(2 * config.replayer()?.concurrency(&config.storage()?));
    let wanted =
        check.before_the_loss(&journal.group, &journal.subscription()?, margin.try_into().unwrap_or(i64::MAX))?;
    let positions = journal.group.positions(&Vec::from_iter(wanted.keys().cloned()))?;
    Ok(Change::new(journal, positions, wanted, dry_run)?)
}

pub(crate) fn reset(journal: JournalGroup, to: Place, dry_run: bool) -> anyhow::Result<Change> {
    let partitions = journal.subscription()?.partitions;
    // The ends come first: a message that arrives between the two questions must not be skipped.
    let positions = journal.group.positions(&partitions)?;
    let since = match to {
        Place::Time(time) => journal.group.ask(|cluster| cluster.first_since(&partitions, time))?,
        Place::Earliest | Place::Latest => Offsets::new(),
    };
    let offset = |partition: &Partition, position: &Position| match to {
        Place::Earliest => position.start,
        Place::Latest | Place::Time(_) => since.get(partition).copied().unwrap_or(position.end),
    };
    let wanted =
        positions.iter().map(|(partition, position)| (partition.clone(), offset(partition, position))).collect();
    Ok(Change::new(journal, positions, wanted, dry_run)?)
}
