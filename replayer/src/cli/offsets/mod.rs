//! `replay offsets`: a group's commits, read and moved from outside it.

mod change;
mod from_storm;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use change::shown;
use clap::{Args, Subcommand};
use replay_common::text::{self, plural, terminal_safe};
use replay_kafka::{Partition, Position};
use serde_json::json;

use super::output::say;
use crate::jobs::offsets::{self, Losses, Place};
use crate::jobs::{JobContext, JournalGroup, blocking};

#[derive(Args)]
pub(super) struct Options {
    #[command(subcommand)]
    action: Action,

    /// This group, instead of the config's
    #[arg(short, long, global = true, value_name = "GROUP", alias = "group", display_order = 90)]
    group_id: Option<String>,

    /// These brokers, instead of the config's. With --group-id, no config is needed
    #[arg(long, global = true, value_name = "HOST:PORT", display_order = 91)]
    brokers: Option<String>,
}

#[derive(Subcommand)]
enum Action {
    /// Show each partition's commit, end and lag
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write the commits as `swh journal client offsets` does
    Export {
        /// The file to write, or `-`
        #[arg(short, long, value_name = "FILE", default_value = "-", alias = "output-file")]
        output: PathBuf,
    },
    /// Commit the offsets of an exported file
    Import {
        /// The file to read, or `-`
        file: PathBuf,
        /// Move the partitions that the file lacks to their start, as after restoring a backup
        #[arg(long)]
        rewind_others: bool,
        #[command(flatten)]
        change: change::Options,
    },
    /// Move the group to the start, the end, a time, or before what the storage has lost
    Reset {
        /// `earliest`, `latest`, `storage`, or a time such as 2026-03-01 or 2026-03-01T12:00:00Z
        #[arg(long, value_name = "PLACE", value_parser = target)]
        to: Target,
        #[command(flatten)]
        change: change::Options,
    },
    /// Forget the missed messages, truncated logs and lost objects that `status` shows, and move no offset
    ClearLosses(change::Options),
    /// Commit the offsets that a Storm spout left in ZooKeeper
    FromStorm(from_storm::Options),
}

#[derive(Clone, Copy)]
enum Target {
    Place(Place),
    /// Just before the first object that the storage has lost.
    Storage,
}

fn target(text: &str) -> Result<Target, String> {
    if text.eq_ignore_ascii_case("storage") { Ok(Target::Storage) } else { place(text).map(Target::Place) }
}

fn place(text: &str) -> Result<Place, String> {
    match text.to_ascii_lowercase().as_str() {
        "earliest" => Ok(Place::Earliest),
        "latest" => Ok(Place::Latest),
        _ => crate::cli::time::parse(text)
            .map(Place::Time)
            .map_err(|why| format!("{why}; or earliest, latest or storage")),
    }
}

pub(super) async fn run(context: &JobContext, options: Options) -> anyhow::Result<()> {
    let mut keys = vec![
        ("journal_client.group_id", options.group_id.as_deref()),
        ("journal_client.brokers", options.brokers.as_deref()),
        ("journal_client.cls", options.brokers.as_ref().and(Some("kafka"))),
    ];
    if let Action::FromStorm(storm) = &options.action {
        keys.extend(storm.keys());
    }
    let config = context.source.load_with(&keys)?;
    let replayer = config.replayer()?;
    let journal = JournalGroup::open(&config.journal(&context.types)?, &replayer)?;
    let by_type = !context.types.is_empty();
    let any_topic = options.group_id.is_some() && !by_type;
    let context = context.clone();
    blocking(move || match options.action {
        Action::Show { json } => show(&journal, any_topic, json),
        Action::Export { output } => export(&journal, by_type, &output),
        Action::Import { file, rewind_others, change } => {
            change::apply(offsets::import(journal, by_type, &file, rewind_others, change.dry_run)?, change)
        }
        Action::Reset { to: Target::Place(to), change } => {
            change::apply(offsets::reset(journal, to, change.dry_run)?, change)
        }
        Action::Reset { to: Target::Storage, change } => {
            change::apply(offsets::reset_to_storage(journal, &context, &config, change.dry_run)?, change)?;
            Ok(say("This rests on samples: only `replay verify` proves that nothing else is missing.\n")?)
        }
        Action::ClearLosses(change) => change::clear(Losses::find(journal, &context, &config, change.dry_run)?, change),
        Action::FromStorm(from_storm::Options { topics, force, change, .. }) => {
            change::apply(offsets::from_storm(journal, replayer.storm, topics, by_type, force, change.dry_run)?, change)
        }
    })
    .await
}

fn export(journal: &JournalGroup, by_type: bool, output: &Path) -> anyhow::Result<()> {
    let (text, count) = offsets::export(journal, by_type)?;
    if output == Path::new("-") {
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    offsets::save(output, &text)?;
    tracing::info!("wrote {} to {}", plural(count as u64, "offset"), output.display());
    Ok(())
}

fn show(journal: &JournalGroup, any_topic: bool, json: bool) -> anyhow::Result<()> {
    let group_state = if any_topic { journal.state_in_any_topic()? } else { journal.state()? };
    let rows = group_state.positions.iter().map(|(it, position)| (it, position, position.lag(journal.start_at)));
    if json {
        let rows = rows.map(|(it @ Partition { topic, index }, Position { start, end, committed, .. }, lag)| {
            json!({
                "topic": topic, "partition": index, "start": start, "committed": committed, "end": end, "lag": lag,
                "missed": group_state.missed(it), "truncated": group_state.was_truncated(it),
            })
        });
        let (group, rows) = (&journal.group.name, Vec::from_iter(rows));
        let report = json!({"group": group, "partitions": rows, "unavailable_partitions": group_state.unavailable});
        return Ok(writeln!(io::stdout(), "{report}")?);
    }
    let mut table = text::table(&["topic", "part", "committed", "end", "lag"]);
    for (Partition { topic, index }, Position { committed, end, .. }, lag) in rows {
        table.add_row([
            terminal_safe(topic).into_owned(),
            index.to_string(),
            shown(*committed),
            end.to_string(),
            lag.to_string(),
        ]);
    }
    writeln!(io::stdout(), "{}", table.trim_fmt())?;
    for (partition, reason) in &group_state.unavailable.0 {
        writeln!(io::stdout(), "Unavailable: {}: {reason}", terminal_safe(&partition.to_string()))?;
    }
    Ok(())
}
