//! `replay mirror`: runs the links of a config, or shows what they would do.

use std::collections::BTreeMap;
use std::io::Write;

use clap::Args;
use replay_common::text::{plural, terminal_safe};
use replay_mirror::{Link, Outcome};

use super::links::LinkChoice;
use super::output::say;
use crate::config::ReplayerConfig;
use crate::jobs::{self, JobContext, blocking};

#[derive(Args)]
#[command(after_help = "Examples:
  replay -C mirror.yml mirror --dry-run        Show what would be copied, and under which names
  replay -C mirror.yml mirror --link old:new   Run one link until stopped

SIGHUP reads `topics`, `exclude` and `groups` again.")]
pub(super) struct Options {
    #[command(flatten)]
    links: LinkChoice,

    /// Print each topic and group with its new name, or why it is skipped, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Accept a changed transform: copy topics anew under their new names, and leave the old copies
    #[arg(long)]
    rename: bool,
}

pub(super) async fn run(context: &JobContext, options: &Options) -> anyhow::Result<()> {
    let config = context.source.load()?;
    let (links, replayer) = (config.mirror()?.choose(&options.links.names)?, config.replayer()?);
    if options.dry_run {
        let may_rename = options.rename;
        return blocking(move || dry_run(links, &replayer, may_rename)).await;
    }

    let (summary, ending) = jobs::mirror::run(context, links, &replayer, options.rename).await?;
    let printed = writeln!(std::io::stdout(), "{summary}");
    ending.and(printed.map_err(Into::into))
}

fn dry_run(links: Vec<Link>, replayer: &ReplayerConfig, may_rename: bool) -> anyhow::Result<()> {
    let mut problems = 0;
    for link in links {
        let jobs::mirror::Preview { link, topics, groups } = jobs::mirror::preview(link, replayer, may_rename)?;
        say(&format!("link {link}\n{}{}", listing("topic", &topics), listing("group", &groups)))?;
        let outcomes = topics.values().chain(groups.values());
        problems += outcomes.filter(|outcome| matches!(outcome, Outcome::Problem { .. })).count() as u64;
    }
    anyhow::ensure!(problems == 0, "found {}", plural(problems, "problem"));
    Ok(())
}

fn listing(kind: &str, outcomes: &BTreeMap<String, Outcome>) -> String {
    let line = |(name, outcome): (&String, &Outcome)| {
        let line = match outcome {
            Outcome::Mirrored(renamed) => format!("{name} -> {renamed}"),
            Outcome::Skipped(why) => format!("{name} is skipped: {why}"),
            Outcome::Problem { what, remedy } => format!("{name} is a PROBLEM: {what}. {remedy}"),
        };
        format!("  {kind} {}\n", terminal_safe(&line))
    };
    outcomes.iter().map(line).collect()
}
