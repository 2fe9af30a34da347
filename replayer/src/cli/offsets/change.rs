//! Prints a change to a group's commits, and makes it unless this is a dry run.

use clap::Args;
use replay_common::text::{self, plural, terminal_safe};
use replay_kafka::Partition;

use crate::cli::output::say;
use crate::jobs::offsets::{Change, Loss, Losses};

const DRY_RUN: &str = "Dry run: nothing was changed.\n";

#[derive(Args, Clone, Copy)]
pub(super) struct Options {
    /// Print the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

pub(super) fn apply(change: Change, options: Options) -> anyhow::Result<()> {
    let name = terminal_safe(&change.journal.group.name).into_owned();
    if change.wanted.is_empty() {
        return Ok(say(&format!("Nothing to change in the group {name}.\n"))?);
    }
    say(&plan(&change))?;
    if options.dry_run {
        return Ok(say(DRY_RUN)?);
    }
    let offsets = plural(change.wanted.len() as u64, "offset");
    change.commit()?;
    Ok(say(&format!("Committed {offsets} for the group {name}.\n"))?)
}

fn plan(change: &Change) -> String {
    let mut table = text::table(&["topic", "part", "from", "to"]);
    for (partition @ Partition { topic, index }, to) in &change.wanted {
        let from = change.positions.get(partition).and_then(|position| position.committed);
        table.add_row([terminal_safe(topic).into_owned(), index.to_string(), shown(from), to.to_string()]);
    }
    let (again, skipped) = change.effect();
    let (again, skipped) = (plural(again, "message"), text::count(skipped));
    format!("{}\n\nThe group goes back over {again}, and skips {skipped}.\n", table.trim_fmt())
}

pub(super) fn clear(losses: Losses, options: Options) -> anyhow::Result<()> {
    if losses.found.is_empty() {
        return Ok(say(&format!("Nothing to clear in the group {}.\n", terminal_safe(&losses.group.name)))?);
    }
    let mut table = text::table(&["topic", "part", "missed", "truncations", "absent at"]);
    for (Partition { topic, index }, Loss { commit, absent_at }) in &losses.found {
        let [missed, truncations] = [commit.note.missed, commit.note.truncations].map(text::count);
        table.add_row([terminal_safe(topic).into_owned(), index.to_string(), missed, truncations, shown(*absent_at)]);
    }
    say(&text::paragraph(&table))?;
    if options.dry_run {
        return Ok(say(DRY_RUN)?);
    }
    let cleared = plural(losses.found.len() as u64, "partition");
    losses.clear()?;
    Ok(say(&format!("Cleared the losses of {cleared}.\n"))?)
}

/// Without commas, as offsets are copied into files and other tools.
pub(super) fn shown(committed: Option<i64>) -> String {
    committed.map_or_else(|| "-".to_owned(), |offset| offset.to_string())
}
