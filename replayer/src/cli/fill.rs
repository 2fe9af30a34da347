//! `replay fill`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::Args;
use replay_common::settings::{ByteSize, Node, Setting};
use replay_common::text::{self, plural};
use replay_storage::fill::Resources;

use super::output::say;
use crate::jobs::JobContext;
use crate::jobs::fill::{self, Estimate, Outcome};

const LEAST_MEMORY: usize = 1_000_000;

#[derive(Args)]
pub(super) struct Options {
    /// A folder on a large, fast disk
    #[arg(long, value_name = "DIR", required_unless_present = "abort")]
    scratch: Option<PathBuf>,

    /// The most that it may hold, such as 4TB [default: 95% of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    scratch_size: Option<usize>,

    /// Memory for finding duplicates; the process takes up to 256 MB more
    #[arg(long, value_name = "SIZE", value_parser = memory, default_value = "1GB")]
    memory: usize,

    /// The most messages that a crash may lose, such as 50GB [default: grows with the archive]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    window: Option<usize>,

    /// How many indexes to build at once
    #[arg(long, value_name = "N", default_value = "2")]
    index_jobs: NonZeroU16,

    /// Make the checks and estimate the scratch space, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Begin even if the scratch space seems too small
    #[arg(long)]
    ignore_estimate: bool,

    /// Delete all that an unfinished fill has stored, and give the indexes back
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,

    /// Confirm --abort
    #[arg(long, requires = "abort")]
    yes: bool,
}

fn size(text: &str) -> Result<usize, String> {
    Setting::new("", Node::Scalar(text.to_owned())).read().map(|ByteSize(bytes)| bytes).map_err(|error| error.problem)
}

fn memory(text: &str) -> Result<usize, String> {
    Some(size(text)?).filter(|bytes| *bytes >= LEAST_MEMORY).ok_or_else(|| "expected at least 1MB".to_owned())
}

pub(super) async fn run(context: &JobContext, options: Options) -> anyhow::Result<()> {
    let resources = &Resources {
        scratch: options.scratch,
        scratch_size: options.scratch_size.map(|bytes| bytes as u64),
        memory: options.memory,
        window: options.window.map(|bytes| bytes as u64),
        index_jobs: options.index_jobs.get().into(),
    };
    if options.abort {
        fill::abort(context, resources, options.yes).await?;
        return Ok(say("The archive is empty again, and has its indexes.\n")?);
    }
    if options.dry_run {
        let estimate = fill::estimate(context, resources).await?;
        say(&describe(&estimate))?;
        return Ok(if options.ignore_estimate { Ok(()) } else { estimate.check() }?);
    }
    let Outcome { summary, progress } = fill::run(context, resources, options.ignore_estimate).await?;
    say(&format!("{summary}\n"))?;
    if progress.missed > 0 {
        say(&format!("Missed: {} left the log unread.\n", plural(progress.missed, "message")))?;
    }
    if progress.truncated > 0 {
        say(&format!("Truncated or recreated: {}.\n", plural(progress.truncated, "log")))?;
    }
    Ok(say("Done. The indexes are built, and workers may start.\n")?)
}

fn describe(Estimate { messages, space, is_begun }: &Estimate) -> String {
    let (messages, [needed, available]) =
        (plural(*messages, "message"), [space.needed, space.available].map(text::size));
    let state = if *is_begun { "A fill was begun here, and would go on." } else { "The archive is empty." };
    format!(
        "{state}\nThe journal has up to {messages}.\nScratch space: about {needed} needed, {available} available.\n"
    )
}
