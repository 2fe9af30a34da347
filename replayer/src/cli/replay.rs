//! `replay`, with no command: the main job.

use std::num::NonZeroU64;

use clap::{Args, ValueEnum};
use replay_storage::Access;

use super::output;
use crate::jobs::JobContext;
use crate::jobs::replay::{self, StartCheck};

#[derive(Args)]
#[group(id = "worker")]
pub(super) struct Options {
    /// Stop after this many messages; 0 leaves it to the config
    #[arg(short = 'n', long, value_name = "N", env = "SWH_STORAGE_REPLAY_STOP_AFTER_OBJECTS")]
    pub stop_after_objects: Option<u64>,

    /// What to ask of the storage at start [default: write]
    #[arg(long, value_name = "RIGHTS", ignore_case = true, env = "SWH_STORAGE_CHECK_CONFIG")]
    check_config: Option<CheckConfig>,

    /// Wait for topics that do not exist yet, instead of exiting with 2
    #[arg(long)]
    pub wait_for_topics: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum CheckConfig {
    No,
    Read,
    Write,
}

pub(super) async fn run(context: &JobContext, options: Options) -> anyhow::Result<()> {
    let check = match options.check_config {
        None => StartCheck::AsConfigured,
        Some(CheckConfig::No) => StartCheck::Nothing,
        Some(CheckConfig::Read) => StartCheck::Rights(Access::Read),
        Some(CheckConfig::Write) => StartCheck::Rights(Access::Write),
    };
    let stop_after = options.stop_after_objects.and_then(NonZeroU64::new);
    let options = replay::Options { stop_after, check, wait_for_topics: options.wait_for_topics };
    output::conclude(replay::run(context, options).await?)
}
