//! `replay contents`. Its flags and variables keep the names that `swh objstorage replay` gives them.

use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};
use parking_lot::Mutex;
use replay_common::text::{self, terminal_safe};
use serde_json::json;

use super::json_list::JsonList;
use super::output;
use super::scan_range::ScanRange;
use crate::jobs::JobContext;
use crate::jobs::contents::verify::{self, Counts, Listed};
use crate::jobs::contents::{self, REQUESTS, Selection};

#[derive(Args)]
#[group(id = "files")]
pub(super) struct Options {
    #[command(subcommand)]
    action: Option<Action>,

    /// Stop after this many messages, whatever becomes of them
    #[arg(short = 'n', long, value_name = "N", env = "SWH_OBJSTORAGE_REPLAY_STOP_AFTER_OBJECTS")]
    stop_after_objects: Option<u64>,

    /// Leave out the files whose SHA-1 is in this file: raw, 20 bytes each, and sorted
    #[arg(long, value_name = "FILE", global = true, env = "SWH_OBJSTORAGE_REPLAY_EXCLUDE_SHA1_FILE")]
    exclude_sha1_file: Option<PathBuf>,

    /// Leave out the files of more than this many bytes; 0 is no limit
    #[arg(long, value_name = "N", global = true, default_value_t = 0, env = "SWH_OBJSTORAGE_REPLAY_SIZE_LIMIT")]
    size_limit: u64,

    /// Ask the destination first whether it has each file, as by default
    #[arg(long, overrides_with = "no_check_dst")]
    check_dst: bool,

    /// Copy without asking
    #[arg(long)]
    no_check_dst: bool,

    /// No effect: the length and the hashes are always checked
    #[arg(long)]
    check_src_hashes: bool,

    /// Send an object storage at most this many requests of a kind at once [default: 256, as far as it keeps up]
    #[arg(long, value_name = "N", global = true, env = "SWH_OBJSTORAGE_REPLAY_CONCURRENCY")]
    concurrency: Option<NonZeroU16>,

    /// Keep in this file for how many seconds the worker has been stuck
    #[arg(long, value_name = "FILE")]
    stall_report_filename: Option<PathBuf>,

    /// Wait for a topic that does not exist yet, instead of exiting with 2
    #[arg(long)]
    wait_for_topics: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Check that the destination has each file of the journal
    Verify {
        /// Also read each file, and check its length and hashes
        #[arg(long)]
        deep: bool,
        /// Copy what is missing, and with --deep replace what is corrupt
        #[arg(long)]
        repair: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        range: ScanRange,
    },
}

/// `outer` are the worker's flags that stand before the command's name.
pub(super) async fn run(context: &JobContext, options: Options, outer: super::replay::Options) -> anyhow::Result<()> {
    let selection = Selection::new(options.size_limit, options.exclude_sha1_file.as_deref())?;
    let requests = options.concurrency.map_or(REQUESTS, |requests| requests.get().into());
    if let Some(Action::Verify { deep, repair, json, range: ScanRange { since, partitions } }) = options.action {
        return run_verify(context, verify::Options { deep, repair, since, partitions, selection, requests }, json)
            .await;
    }
    let options = contents::Options {
        stop_after: options.stop_after_objects.or(outer.stop_after_objects).and_then(NonZeroU64::new),
        selection,
        checks_destination: options.check_dst || !options.no_check_dst,
        requests,
        stall_report: options.stall_report_filename,
        wait_for_topics: options.wait_for_topics || outer.wait_for_topics,
    };
    output::conclude(contents::run(context, options).await?)
}

/// The JSON is one object, whose first member is the list.
async fn run_verify(context: &JobContext, options: verify::Options, json: bool) -> anyhow::Result<()> {
    let (deep, repair, list) = (options.deep, options.repair, Arc::new(Mutex::new(JsonList::as_member("files"))));
    let shared = list.clone();
    let each = move |listed: &Listed| {
        let mut list = shared.lock();
        output::above_bars(&if json { list.item(&json!(listed)) } else { line(listed) })
    };
    let counts = verify::run(context, options, Arc::new(each)).await?;
    let members = json!(counts).to_string();
    let ending = if json { format!("{},{}\n", list.lock().end(), &members[1..]) } else { table(&counts, deep) };
    let printed = output::above_bars(&ending);
    counts.check(repair).and(printed.map_err(Into::into))
}

fn line(Listed { id, problem, repaired, cause, .. }: &Listed) -> String {
    let state = if *repaired {
        "repaired"
    } else if problem.is_some() {
        "corrupt "
    } else {
        "missing "
    };
    let notes = String::from_iter(problem.iter().chain(cause).map(|note| format!(" ({note})")));
    format!("{}\n", terminal_safe(&format!("{state} {id}{notes}")))
}

fn table(counts: &Counts, is_deep: bool) -> String {
    let Counts { checked, missing, corrupt, repaired, skipped, withdrawn, removed, refused, .. } = *counts;
    let mut table =
        text::table(&["checked", "missing", "corrupt", "repaired", "skipped", "withdrawn", "removed", "refused"]);
    table.add_row([checked, missing, corrupt, repaired, skipped, withdrawn, removed, refused].map(text::count));
    let verdict = match (counts.check(false).is_ok(), is_deep) {
        (true, true) => "No file is missing or corrupt.\n",
        (true, false) => "No file is missing. This checked presence only: --deep reads each file.\n",
        (false, _) => "",
    };
    format!("{}{}{verdict}", if missing + corrupt > 0 { "\n" } else { "" }, text::paragraph(&table))
}
