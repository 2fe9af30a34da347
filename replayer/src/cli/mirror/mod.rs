//! `replay mirror`: runs the links of a config, shows what they would do, and takes a migration to its end.

mod compare;
mod dry_run;

use std::io::Write;
use std::time::Duration;

use clap::{Args, Subcommand};
use replay_common::Usage;
use replay_common::text::{plural, terminal_safe};
use replay_mirror::{Finished, Inspector, Waiter};

use super::links::LinkChoice;
use super::output::say;
use crate::jobs::{self, JobContext, blocking};

#[derive(Args)]
#[command(after_help = "Examples:
  replay -C mirror.yml mirror --dry-run        Show what would be copied, and under which names
  replay -C mirror.yml mirror --link old:new   Run one link until stopped
  replay -C mirror.yml mirror wait --group g   Wait until the stopped group g may move
  replay -C mirror.yml mirror compare          Prove that the copies are whole
  replay -C mirror.yml mirror finish           End the link

SIGHUP reads `topics`, `exclude` and `groups` again.")]
pub(super) struct Options {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    links: LinkChoice,

    /// Print each topic and group with its new name, or why it is skipped, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Accept a changed transform: copy topics again under their new names, and leave the old copies
    #[arg(long)]
    rename: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Wait until the copies have what the source has now, and the groups' offsets are translated
    Wait {
        #[command(flatten)]
        links: LinkChoice,
        /// Only this group, by its name on the source (repeats)
        #[arg(short, long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// Fail after this long, such as 90s or 10m
        #[arg(long, value_name = "TIME", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Read each topic and its copy, and prove that they hold the same records
    Compare {
        #[command(flatten)]
        links: LinkChoice,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a link whose source has stopped, so that producers may write to the copies
    Finish {
        #[command(flatten)]
        links: LinkChoice,
        /// How long the source must not grow
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5s")]
        quiet_for: Duration,
        /// Only say whether the link can be finished
        #[arg(long)]
        dry_run: bool,
    },
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

pub(super) async fn run(context: &JobContext, options: &Options) -> anyhow::Result<()> {
    let config = context.source.load()?;
    let (mirror, replayer) = (config.mirror()?, config.replayer()?);
    let names = |more: &LinkChoice| [&options.links.names[..], &more.names].concat();
    match &options.action {
        None if options.dry_run => {
            let (links, may_rename) = (mirror.choose(&options.links.names)?, options.rename);
            blocking(move || dry_run::run(links, &replayer, may_rename)).await
        }
        None => {
            let links = mirror.choose(&options.links.names)?;
            let (summary, ending) = jobs::mirror::run(context, links, &replayer, options.rename).await?;
            let printed = writeln!(std::io::stdout(), "{summary}");
            ending.and(printed.map_err(Into::into))
        }
        Some(_) if options.rename => Err(Usage("--rename is only for running a link".into()).into()),
        Some(Action::Wait { links, groups, timeout }) => {
            let waiters = jobs::mirror::wait(mirror.choose(&names(links))?, &replayer, groups, *timeout).await?;
            Ok(say(&waiters.iter().map(caught_up).collect::<String>())?)
        }
        Some(Action::Compare { links, json }) => {
            let (links, json) = (mirror.choose(&names(links))?, *json);
            blocking(move || compare::run(links, replayer.memory_limit, json)).await
        }
        Some(Action::Finish { links, quiet_for, dry_run }) => {
            let inspector = Inspector::new(mirror.choose_one(&names(links))?, replayer.memory_limit)?;
            let (link, quiet, dry_run) = (inspector.link.to_string(), *quiet_for, *dry_run || options.dry_run);
            let finished = blocking(move || Ok(replay_mirror::finish(&inspector, quiet, dry_run)?)).await?;
            Ok(say(&ended(&link, &finished, dry_run))?)
        }
    }
}

fn caught_up(waiter: &Waiter) -> String {
    let group = |(name, renamed)| format!("  {}\n", terminal_safe(&format!("group {name} -> {renamed} is translated")));
    let (link, partitions) = (&waiter.inspector.link, plural(waiter.partitions() as u64, "partition"));
    format!("link {link} has caught up in {partitions}\n{}", waiter.groups().map(group).collect::<String>())
}

fn ended(link: &str, Finished { topics, rules_added }: &Finished, dry_run: bool) -> String {
    let topics: String = topics.iter().map(|(name, copy)| format!("  topic {name} -> {copy}\n")).collect();
    let (state, added) = if dry_run { ("can be finished", "to add") } else { ("is finished", "added") };
    let rules = (*rules_added > 0).then(|| format!("  {} {added}\n", plural(*rules_added as u64, "access rule")));
    format!("link {link} {state}\n{topics}{}", rules.unwrap_or_default())
}
