//! `replay takedowns`: what the archive has withdrawn, and what this mirror does about it.

pub(super) mod history;
mod list;
mod names;
mod remove;

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::{Args, Subcommand};
use names::Names;
use replay_common::Usage;
use replay_common::text::{self, count, plural};
use serde_json::json;

use super::output::say;
use crate::jobs::JobContext;
use crate::jobs::takedowns::{self as job, export, keep, restore, scan};

#[derive(Args)]
pub(super) struct Options {
    #[command(subcommand)]
    action: Action,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Print the withdrawn objects that are stored, and that nobody has decided on
    List {
        /// Only the objects of the removal with this identifier
        removal: Option<String>,
        /// Also those that are decided, not stored, or written again
        #[arg(long)]
        all: bool,
        /// Print bare SWHIDs, for `swh storage masking update-objects`
        #[arg(long, conflicts_with = "json")]
        swhids: bool,
    },
    /// Decide that objects stay in this mirror
    Keep(Names),
    /// Save objects, delete them, and never store them again
    Remove(remove::Options),
    /// Undo a `remove`
    Restore {
        /// What its --save wrote
        file: PathBuf,
    },
    /// Note the tombstones and notifications of a journal that was replayed before
    Scan {
        /// Only the tombstones from this time on: 2026-01-31, 2026-01-31T08:00:00Z, or 2h for two hours ago
        #[arg(long, value_name = "TIME", value_parser = crate::cli::time::parse)]
        since: Option<DateTime<Utc>>,
    },
    /// Save the register to a file
    Export { file: PathBuf },
    /// Add an export to the register, or bring back one that is lost
    Import { file: PathBuf },
}

pub(super) async fn run(context: &JobContext, Options { action, json }: Options) -> anyhow::Result<()> {
    let (members, lines) = match action {
        Action::List { removal, all, swhids } => {
            let (outcome, mut out) =
                (job::list::run(context, &job::list::Options { all, removal }).await?, BufWriter::new(stdout()));
            let write = if swhids {
                list::write_swhids
            } else if json {
                list::write_json
            } else {
                list::write_text
            };
            return Ok(write(&mut out, &outcome).and_then(|()| out.flush())?);
        }
        Action::Remove(options) => return remove::run(context, options, json).await,
        Action::Scan { since } => {
            anyhow::ensure!(!json, Usage("a scan prints no JSON: leave out --json".into()));
            (json!(null), vec![scan::run(context, since).await?, "Done.".into()])
        }
        Action::Keep(names) => {
            keep::run(context, &names.into()).await.map(|outcome| (json!(outcome), kept(&outcome)))?
        }
        Action::Restore { file } => {
            restore::run(context, &file).await.map(|outcome| (json!(outcome), restored(&outcome)))?
        }
        Action::Export { file } => facts("Exported", export::export(context, &file).await?),
        Action::Import { file } => facts("Imported", export::import(context, &file).await?),
    };
    Ok(say(&format!("{}\n", if json { members.to_string() } else { lines.join("\n") }))?)
}

fn facts(done: &str, number: u64) -> (serde_json::Value, Vec<String>) {
    (json!({"facts": number}), vec![format!("{done} {}.", plural(number, "fact"))])
}

fn kept(keep::Outcome { kept, were_removed, left_out }: &keep::Outcome) -> Vec<String> {
    let lifted = (*were_removed > 0).then(|| {
        format!(
            "{} of them had been removed, and are no longer held back. `restore` puts back what was deleted.",
            count(*were_removed)
        )
    });
    [format!("Kept {}.", plural(*kept, "object"))]
        .into_iter()
        .chain(lifted)
        .chain(remove::left_out_lines(left_out))
        .collect()
}

fn restored(outcome: &restore::Outcome) -> Vec<String> {
    let others = [(&"file", &outcome.files), (&"failure record", &outcome.failure_records)];
    let mut table = text::table(&["restored", "count"]);
    let rows = outcome.types.iter().chain(others).filter(|(_, number)| **number > 0);
    table.add_rows(rows.map(|(name, number)| [(*name).to_owned(), count(*number)]));
    let mut lines = vec![format!("{}No longer removed: {}.", text::paragraph(&table), plural(outcome.names, "object"))];
    for (left, noun, section) in
        [(outcome.objects_left, "object", "storage"), (outcome.files_left, "file", "objstorage_dst")]
    {
        lines.extend((left > 0).then(|| {
            format!(
                "This config has no `{section}` for {}. Run this with one that has, unless you did.",
                plural(left, noun)
            )
        }));
    }
    lines.extend((outcome.held_back > 0).then(|| {
        let objects = plural(outcome.held_back, "object");
        format!("Messages of {objects} were held back meanwhile. `replay verify --repair` stores any that were not in the file.")
    }));
    lines
}
