//! `replay offsets`: a group's commits, read and moved from outside it.

mod change;
mod file;
mod from_storm;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use chrono::{DateTime, Utc};
use clap::{Args, Subcommand};
use replay_backends::Error;
use serde_json::json;

use super::journal_group::JournalGroup;
use super::{blocking, loss_check, say};
use crate::cli::Common;
use crate::config::Config;
use crate::engine::DEFAULT_BATCH_SIZE;
use crate::exit::Usage;
use crate::kafka::{Cluster, Offsets, Partition, Position, Positions};
use crate::loss::LossCheck;
use crate::telemetry::text::{self, harmless, plural};

/// A million partitions would fit.
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Args)]
pub(crate) struct Options {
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
    /// Before what it has lost.
    Storage,
}

#[derive(Clone, Copy)]
enum Place {
    Earliest,
    Latest,
    Time(DateTime<Utc>),
}

fn target(text: &str) -> Result<Target, String> {
    if text.eq_ignore_ascii_case("storage") { Ok(Target::Storage) } else { place(text).map(Target::Place) }
}

fn place(text: &str) -> Result<Place, String> {
    match text.to_ascii_lowercase().as_str() {
        "earliest" => Ok(Place::Earliest),
        "latest" => Ok(Place::Latest),
        _ => crate::cli::time(text).map(Place::Time).map_err(|why| format!("{why}; or earliest, latest or storage")),
    }
}

pub(super) async fn run(common: &Common, options: Options) -> anyhow::Result<()> {
    let mut keys = vec![
        ("journal_client.group_id", options.group_id.as_deref()),
        ("journal_client.brokers", options.brokers.as_deref()),
        ("journal_client.cls", options.brokers.as_ref().and(Some("kafka"))),
    ];
    if let Action::FromStorm(storm) = &options.action {
        keys.extend(storm.keys());
    }
    let config = common.source.load_with(&keys)?;
    let replayer = config.replayer()?;
    let journal = JournalGroup::open(&config.journal(&common.types)?, &replayer)?;
    let by_type = !common.types.is_empty();
    let asks_the_storage = matches!(options.action, Action::ClearLosses(_) | Action::Reset { to: Target::Storage, .. });
    let check = if asks_the_storage { loss_check::of_config(common, &config)? } else { None };
    blocking(move || match options.action {
        Action::Show { json } => show(&journal, json),
        Action::Export { output } => export(&journal, by_type, &output),
        Action::Import { file, rewind_others, change } => import(journal, by_type, &file, rewind_others, change),
        Action::Reset { to: Target::Place(to), change } => reset(journal, to, change),
        Action::Reset { to: Target::Storage, change } => reset_to_storage(journal, check, &config, change),
        Action::ClearLosses(change) => change::clear_losses(journal, check, change),
        Action::FromStorm(storm) => from_storm::run(journal, replayer.storm, by_type, storm),
    })
    .await
}

fn show(journal: &JournalGroup, json: bool) -> anyhow::Result<()> {
    let standing = journal.group.standing(&journal.subscription()?.partitions)?;
    let rows = standing.positions.iter().map(|(it, position)| (it, position, position.lag(journal.start_at)));
    if json {
        let rows = rows.map(|(it @ Partition { topic, index }, Position { start, end, committed, .. }, lag)| {
            json!({
                "topic": topic, "partition": index, "start": start, "committed": committed, "end": end, "lag": lag,
                "missed": standing.missed(it), "truncated": standing.was_truncated(it),
            })
        });
        let (group, rows) = (&journal.group.name, Vec::from_iter(rows));
        let report = json!({"group": group, "partitions": rows, "unavailable_partitions": standing.unavailable});
        return Ok(writeln!(io::stdout(), "{report}")?);
    }
    let mut table = text::table(&["topic", "part", "committed", "end", "lag"]);
    for (Partition { topic, index }, Position { committed, end, .. }, lag) in rows {
        table.add_row([
            harmless(topic).into_owned(),
            index.to_string(),
            shown(*committed),
            end.to_string(),
            lag.to_string(),
        ]);
    }
    writeln!(io::stdout(), "{}", table.trim_fmt())?;
    for (partition, reason) in &standing.unavailable.0 {
        writeln!(io::stdout(), "Unavailable: {}: {reason}", harmless(&partition.to_string()))?;
    }
    Ok(())
}

/// Without commas, as offsets are copied into files and other tools.
fn shown(committed: Option<i64>) -> String {
    committed.map_or_else(|| "-".to_owned(), |offset| offset.to_string())
}

/// A file is a backup, so it covers the whole group unless `-t` narrows it.
fn partitions_for_a_file(journal: &JournalGroup, by_type: bool) -> anyhow::Result<Vec<Partition>> {
    if by_type {
        return Ok(journal.subscription()?.partitions);
    }
    Ok(journal.group.ask(Cluster::topics)?.into_values().flatten().collect())
}

fn export(journal: &JournalGroup, by_type: bool, output: &Path) -> anyhow::Result<()> {
    let (group, partitions) = (&journal.group, partitions_for_a_file(journal, by_type)?);
    let offsets = group.ask(|cluster| cluster.committed(&partitions))?;
    if offsets.is_empty() {
        tracing::warn!("the group {} has committed nothing", group.name);
    }
    let text = file::write(&group.name, &offsets);
    if output == Path::new("-") {
        return Ok(io::stdout().write_all(text.as_bytes())?);
    }
    std::fs::write(output, text).with_context(|| format!("cannot write {}", output.display()))?;
    tracing::info!("wrote {} to {}", plural(offsets.len() as u64, "offset"), output.display());
    Ok(())
}

fn import(
    journal: JournalGroup,
    by_type: bool,
    path: &Path,
    rewind_others: bool,
    options: change::Options,
) -> anyhow::Result<()> {
    let in_the_file = |why: String| Usage(format!("offsets file {}: {why}", path.display()));
    let mut wanted = read(path).and_then(|text| file::parse(&text)).map_err(in_the_file)?;
    let known = partitions_for_a_file(&journal, by_type)?;
    if by_type {
        let topics: BTreeSet<_> = known.iter().map(|it| &it.topic).collect();
        wanted.retain(|partition, _| topics.contains(&partition.topic));
    }
    if wanted.is_empty() && !rewind_others {
        return Err(in_the_file(format!("it has no offset{}", if by_type { " for these types" } else { "" })).into());
    }
    let other_cluster =
        |why| Error::setup(why, "Offsets hold only on the cluster that they came from. Else remove the line.");
    if let Some(unknown) = wanted.keys().find(|it| known.binary_search(it).is_err()) {
        return Err(other_cluster(format!("the file names {unknown}, which the brokers do not list")).into());
    }
    let mut positions = journal.group.positions(&Vec::from_iter(wanted.keys().cloned()))?;
    let ends: Offsets = positions.iter().map(|(partition, position)| (partition.clone(), position.end)).collect();
    if let Some(partition) = journal.group.ask(|cluster| cluster.beyond_the_log(&wanted, &ends))?.first() {
        return Err(other_cluster(format!("{partition}: the file's offset is past the end of the log")).into());
    }
    let aged_out = positions.values().zip(wanted.values()).filter(|(it, offset)| **offset < it.start).count() as u64;
    if aged_out > 0 {
        tracing::warn!(
            "the offset has aged out of the log in {}: a worker will begin at its start",
            plural(aged_out, "partition")
        );
    }
    let others = advanced_others(&journal, known, &wanted)?;
    if rewind_others {
        wanted.extend(others.iter().map(|(partition, position)| (partition.clone(), position.start)));
        positions.extend(others);
    } else if !others.is_empty() {
        tracing::warn!(
            "the file lacks {} where the group has moved on, which will stay there; \
             after restoring a backup, add --rewind-others, or their objects stay missing",
            plural(others.len() as u64, "partition")
        );
    }
    change::apply(journal, &positions, wanted, options)
}

/// The partitions that the group has read and the file lacks: an export has none that was still unread.
fn advanced_others(journal: &JournalGroup, mut known: Vec<Partition>, file: &Offsets) -> Result<Positions, Error> {
    known.retain(|partition| !file.contains_key(partition));
    let committed = journal.group.ask(|cluster| cluster.committed(&known))?;
    let mut positions = journal.group.positions(&Vec::from_iter(committed.into_keys()))?;
    positions.retain(|_, position| position.committed > Some(position.start));
    Ok(positions)
}

fn read(path: &Path) -> Result<String, String> {
    let input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|error| error.to_string())?),
    };
    let text = io::read_to_string(input.take(LARGEST_FILE + 1)).map_err(|error| error.to_string())?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(format!("it is larger than {} MiB; is this the right file?", LARGEST_FILE >> 20));
    }
    Ok(text)
}

fn reset_to_storage(
    journal: JournalGroup,
    check: Option<LossCheck>,
    config: &Config,
    options: change::Options,
) -> anyhow::Result<()> {
    let check = check.ok_or(Usage("--to storage: the config has no `storage`, or one that keeps nothing".into()))?;
    change::refuse_early(&journal.group, options)?;
    // Batches land out of order, so a backup may lack one and have those after it.
    let batch_size = config.journal(&[])?.batch_size.map_or(DEFAULT_BATCH_SIZE, usize::from);
    let margin = batch_size.saturating_mul(2 * config.replayer()?.concurrency(&config.storage()?));
    let wanted =
        check.before_the_loss(&journal.group, &journal.subscription()?, margin.try_into().unwrap_or(i64::MAX))?;
    let positions = journal.group.positions(&Vec::from_iter(wanted.keys().cloned()))?;
    change::apply(journal, &positions, wanted, options)?;
    Ok(say("This rests on samples: only `replay verify` proves that nothing else is missing.\n")?)
}

fn reset(journal: JournalGroup, to: Place, options: change::Options) -> anyhow::Result<()> {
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
    change::apply(journal, &positions, wanted, options)
}
