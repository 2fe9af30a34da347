//! `replay publish`.

use std::path::PathBuf;

use clap::Args;
use replay_common::Counts;

use super::output::say;
use crate::jobs::{JobContext, publish};

#[derive(Args)]
pub(super) struct Options {
    /// A stream file, plain or .zst; - is standard input
    file: PathBuf,

    /// Create the topics that do not exist
    #[arg(long)]
    create_topics: bool,

    /// How many partitions a new topic gets [default: as the brokers are set]
    #[arg(long, value_name = "N", requires = "create_topics", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
}

pub(super) async fn run(context: &JobContext, options: Options) -> anyhow::Result<()> {
    let tally = publish::run(context, &options.file, options.create_topics, options.partitions).await?;
    say(&format!("{}\n", tally.summary()))?;
    anyhow::ensure!(Counts::sum(tally.rows().values()).failed == 0, "some items were not published: see above");
    Ok(say("Done.\n")?)
}
