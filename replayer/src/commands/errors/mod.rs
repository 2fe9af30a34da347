//! `replay errors`: the failure records in Redis, ours and the reference's.

mod filter;
mod list;
mod retry;
mod show;
mod summary;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::cli::Common;
use crate::exit::Usage;
use crate::failures::{Explanation, RecordKey, Redis};
use crate::telemetry::text;
use filter::Filter;

/// What `list --known-mismatched-hashes` is set to. No path holds it.
const ASKED: &str = "\0";

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Count the records by type and kind
    Summary(Filter),
    /// Print a line for each record
    List {
        /// Print the objects with a wrong id instead, as a file for -X
        // It hides the global option of this name, and so must have its type.
        #[arg(long, num_args = 0, default_missing_value = ASKED)]
        known_mismatched_hashes: Option<PathBuf>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Print records whole, with their causes and objects
    Show(Filter),
    /// Store the records' objects, and delete the records of those that are stored
    Retry(Filter),
    /// Delete records, without storing anything
    Purge {
        /// Delete them; without this, they are only counted
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        filter: Filter,
    },
}

pub(super) async fn run(common: &Common, Options { mut action, json }: Options) -> anyhow::Result<()> {
    let config = common.source.load()?;
    let no_redis = || Usage("the config has no `replayer.error_reporter`, which names the Redis of the records".into());
    let redis = Arc::new(Redis::new(config.replayer()?.error_reporter.ok_or_else(no_redis)?));
    let (Action::Summary(filter)
    | Action::List { filter, .. }
    | Action::Show(filter)
    | Action::Retry(filter)
    | Action::Purge { filter, .. }) = &mut action;
    filter.only_types.clone_from(&common.types);

    match action {
        Action::Summary(filter) => summary::run(filter.select(&redis), json).await,
        Action::List { known_mismatched_hashes: Some(asked), filter } if asked.as_os_str() == ASKED => {
            anyhow::ensure!(!json, Usage("a file for -X is not JSON: leave out --json".into()));
            list::known_mismatches(filter.select(&redis)).await
        }
        Action::List { filter, .. } => list::run(filter.select(&redis), json).await,
        Action::Show(filter) => show::run(filter.select(&redis), json).await,
        Action::Retry(filter) => retry::run(common, &config, redis, filter, json).await,
        Action::Purge { yes, filter } => purge(&redis, &filter, yes, json).await,
    }
}

async fn purge(redis: &Redis, filter: &Filter, yes: bool, json: bool) -> anyhow::Result<()> {
    let (mut selection, mut matched, mut deleted) = (filter.select(redis), 0, 0);
    while let Some(records) = selection.next().await? {
        matched += records.len() as u64;
        if yes {
            deleted += redis.delete(&records.into_iter().map(|record| record.key.text).collect::<Vec<_>>()).await?;
        }
    }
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

fn exact(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// What `list` and `show` both say of a record.
fn described(key: &RecordKey, Explanation { kind, exc }: &Explanation) -> serde_json::Value {
    json!({
        "key": key.text,
        "time": key.time.map(exact),
        "type": key.object_type.name(),
        "id": key.id,
        "kind": kind,
        "cause": exc.last().map(|cause| cause.trim_end()),
    })
}
