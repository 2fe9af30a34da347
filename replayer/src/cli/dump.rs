//! `replay dump`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::output;
use crate::jobs::{JobContext, dump};

#[derive(Args)]
pub(super) struct Options {
    /// The stream file to write. A name that ends in .zst compresses it; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub(super) async fn run(context: &JobContext, options: Options) -> anyhow::Result<()> {
    let outcome = dump::run(context, &options.output).await?;
    let mut out = output::for_summary(outcome.stdout_is_taken);
    writeln!(out, "{}\nDone.", outcome.summary)?;
    Ok(outcome.shortfall.iter().try_for_each(|line| writeln!(out, "{line}"))?)
}
