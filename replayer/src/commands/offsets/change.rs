//! The one way in which a command moves a group: refuse if it runs, print the plan, commit once.

use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use replay_backends::{Error, ErrorKind};

use crate::commands::journal_group::JournalGroup;
use crate::commands::say;
use crate::config::StartAt;
use crate::kafka::{Commit, Commits, Group, Note, Offsets, Partition, Positions};
use crate::loss::LossCheck;
use crate::telemetry::text::{self, harmless, plural};

/// librdkafka's commit has no deadline of its own.
const COMMIT_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Args, Clone, Copy)]
pub(super) struct Options {
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// `positions` has every partition of `wanted`.
pub(super) fn apply(
    journal: JournalGroup,
    positions: &Positions,
    mut wanted: Offsets,
    options: Options,
) -> anyhow::Result<()> {
    let JournalGroup { group, start_at, .. } = journal;
    check_is_stopped(&group, options)?;
    let name = harmless(&group.name).into_owned();
    wanted.retain(|partition, offset| positions.get(partition).is_some_and(|it| it.committed != Some(*offset)));
    if wanted.is_empty() {
        return Ok(say(&format!("Nothing to change in the group {name}.\n"))?);
    }
    say(&plan(positions, &wanted, start_at))?;
    if options.dry_run {
        return Ok(say("Dry run: nothing was changed.\n")?);
    }
    let offsets = plural(wanted.len() as u64, "offset");
    let mut earlier = group.commits(&Vec::from_iter(wanted.keys().cloned()))?.whole()?;
    let moved = |(partition, offset): (Partition, i64)| {
        let commit = earlier.remove(&partition).unwrap_or_default().moved(offset);
        (partition, commit)
    };
    commit(group, wanted.into_iter().map(moved).collect())?;
    Ok(say(&format!("Committed {offsets} for the group {name}.\n"))?)
}

/// Commits the same offsets again, with notes that no longer tell of what was lost.
pub(super) fn clear_losses(journal: JournalGroup, check: Option<LossCheck>, options: Options) -> anyhow::Result<()> {
    check_is_stopped(&journal.group, options)?;
    let topics = journal.subscription()?;
    let mut commits = journal.group.commits(&topics.partitions)?.whole()?;
    let found = check.map(|check| check.run_on_all(&journal.group, &topics, &commits)).transpose()?.unwrap_or_default();
    found.check_all_were_read()?;
    let lost_at = |partition: &Partition, commit: &Commit| {
        found.losses.get(partition).map(|loss| loss.offset).or(commit.coverage.lost.first().copied())
    };
    commits.retain(|partition, commit| commit.note.tells_of_loss() || lost_at(partition, commit).is_some());
    if commits.is_empty() {
        return Ok(say(&format!("Nothing to clear in the group {}.\n", harmless(&journal.group.name)))?);
    }
    let mut table = text::table(&["topic", "part", "missed", "truncations", "absent at"]);
    for (partition @ Partition { topic, index }, commit) in &mut commits {
        let (Note { missed, truncations, last }, lost) = (commit.note, lost_at(partition, commit));
        let numbers = [index.to_string(), text::count(missed), text::count(truncations), super::shown(lost)];
        table.add_row([harmless(topic).into_owned()].into_iter().chain(numbers));
        commit.note = Note { last, ..Note::default() };
        if lost.is_some() {
            commit.coverage = commit.coverage.clone().accepted(commit.offset);
        }
    }
    say(&text::paragraph(&table))?;
    if options.dry_run {
        return Ok(say("Dry run: nothing was changed.\n")?);
    }
    let cleared = plural(commits.len() as u64, "partition");
    commit(journal.group, commits)?;
    Ok(say(&format!("Cleared the losses of {cleared}.\n"))?)
}

fn check_is_stopped(group: &Group, options: Options) -> Result<(), Error> {
    match group.check_is_stopped() {
        Err(error) if options.dry_run => tracing::warn!("without --dry-run this would be refused: {error}"),
        result => result?,
    }
    Ok(())
}

/// Before a search that may take minutes.
pub(super) fn refuse_early(group: &Group, options: Options) -> Result<(), Error> {
    if options.dry_run { Ok(()) } else { group.check_is_stopped() }
}

fn plan(positions: &Positions, wanted: &Offsets, start_at: StartAt) -> String {
    let mut table = text::table(&["topic", "part", "from", "to"]);
    let (mut again, mut skipped) = (0, 0);
    for (partition @ Partition { topic, index }, position) in positions {
        let Some(&to) = wanted.get(partition) else { continue };
        let step = to.max(position.start) - position.next(start_at);
        *(if step < 0 { &mut again } else { &mut skipped }) += step.unsigned_abs();
        table.add_row([
            harmless(topic).into_owned(),
            index.to_string(),
            super::shown(position.committed),
            to.to_string(),
        ]);
    }
    let (again, skipped) = (plural(again, "message"), text::count(skipped));
    format!("{}\n\nThe group goes back over {again}, and skips {skipped}.\n", table.trim_fmt())
}

fn commit(group: Group, commits: Commits) -> Result<(), Error> {
    let (sender, outcome) = mpsc::channel();
    std::thread::spawn(move || sender.send(group.commit(&commits)));
    outcome.recv_timeout(COMMIT_DEADLINE).unwrap_or_else(|_| {
        let error =
            Error::new(ErrorKind::Outage, "the brokers did not answer the commit, which may or may not be made");
        Err(error.with_remedy("Run the command again once they are up."))
    })
}
