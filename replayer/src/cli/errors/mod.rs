//! `replay errors`: the failure records in Redis, ours and those of `swh storage replay`.

mod filter;
mod list;
mod show;
mod summary;

use std::io::{Write, stdout};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use filter::FilterFlags;
use replay_common::{Usage, text};
use replay_engine::failures::{Explanation, RecordKey};
use serde_json::json;

use crate::cli::values::exact;
use crate::failures::Filter;
use crate::jobs::{JobContext, errors, retry};
use crate::redis_client::Redis;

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
    /// Count the records by type and kind
    Summary(FilterFlags),
    /// Print a line for each record
    List {
        /// Print the objects with a wrong id instead, as a file for -X
        // It replaces the global option of this name, and takes no file. With `-X FILE` instead, it has that file.
        #[arg(long, num_args = 0)]
        known_mismatched_hashes: Option<Vec<PathBuf>>,
        #[command(flatten)]
        filter: FilterFlags,
    },
    /// Print records whole, with their causes and objects
    Show(FilterFlags),
    /// Store the records' objects, and delete the records of those that are stored
    Retry(FilterFlags),
    /// Delete records, without storing anything
    Purge {
        /// Delete them; without this, they are only counted
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        filter: FilterFlags,
    },
}

pub(super) async fn run(context: &JobContext, Options { action, json }: Options) -> anyhow::Result<()> {
    let config = context.source.load()?;
    let redis = errors::open_redis(&config)?;
    let chosen = |flags: FilterFlags| flags.into_filter(&context.types, errors::subjects_of(&config));
    match action {
        Action::Summary(filter) => summary::print(errors::summarise(chosen(filter).select(&redis)).await?, json),
        Action::List { known_mismatched_hashes: Some(files), filter } if files.is_empty() => {
            anyhow::ensure!(!json, Usage("a file for -X is not JSON: leave out --json".into()));
            list::known_mismatches(chosen(filter).select(&redis)).await
        }
        Action::List { filter, .. } => list::run(chosen(filter).select(&redis), json).await,
        Action::Show(filter) => show::run(chosen(filter).select(&redis), json).await,
        Action::Retry(filter) => {
            let (tally, ending) = retry::run(context, &config, redis, chosen(filter)).await?;
            ending.and(summary::print_retried(&tally, json))
        }
        Action::Purge { yes, filter } => purge(&redis, &chosen(filter), yes, json).await,
    }
}

async fn purge(redis: &Redis, filter: &Filter, yes: bool, json: bool) -> anyhow::Result<()> {
    let (matched, deleted) = errors::purge(redis, filter, yes).await?;
    match (json, yes) {
        (true, _) => writeln!(stdout(), "{}", json!({"matched": matched, "deleted": deleted}))?,
        (false, true) => writeln!(stdout(), "Deleted {}.", records(deleted))?,
        (false, false) => writeln!(stdout(), "This would delete {}.", records(matched))?,
    }
    anyhow::ensure!(yes || matched == 0, Usage("nothing was deleted: add --yes".into()));
    Ok(())
}

fn records(count: u64) -> String {
    text::plural(count, "record")
}

/// What `list` and `show` both say of a record.
fn described(key: &RecordKey, Explanation { kind, exc }: &Explanation) -> serde_json::Value {
    json!({
        "key": key.text,
        "time": key.time.map(exact),
        "type": key.type_name(),
        "id": key.id,
        "kind": kind,
        "cause": exc.last().map(|cause| cause.trim_end()),
    })
}
