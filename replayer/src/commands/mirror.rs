//! `replay mirror`: runs the links of a config, or shows what they would do.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures::stream::{FuturesUnordered, StreamExt};
use replay_backends::Error;
use tokio_util::sync::CancellationToken;

use super::{blocking, say};
use crate::cli::Common;
use crate::config::ReplayerConfig;
use crate::mirror::{Inspector, Job, Link, LinkChoice, MirrorConfig, Outcome, THREADS};
use crate::signals;
use crate::telemetry::text::{harmless, plural};
use crate::telemetry::{self, Reporting, Tally, Vocabulary};

const WORDS: Vocabulary =
    Vocabulary { metrics: "replay_mirror", row: "link", items: "records", done: "copied", skipped: "echoes" };
const HEALTH_INTERVAL: Duration = Duration::from_millis(200);
/// How long a stop waits for the last transactions. One that is cut off is aborted by the brokers.
const LAST_COMMIT: Duration = Duration::from_secs(8);

#[derive(Args)]
#[command(after_help = "Examples:
  replay -C mirror.yml mirror --dry-run        Show what would be copied, and under which names
  replay -C mirror.yml mirror --link old:new   Run one link until stopped

SIGHUP reads `topics`, `exclude` and `groups` again.")]
pub(crate) struct Options {
    #[command(flatten)]
    links: LinkChoice,

    /// Print each topic and group with its new name, or why it is skipped, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Accept a changed transform: copy topics anew under their new names, and leave the old copies
    #[arg(long)]
    rename: bool,
}

pub(super) async fn run(common: &Common, options: &Options) -> anyhow::Result<()> {
    let config = common.source.load()?;
    let (links, replayer) = (options.links.among(config.section("mirror")?)?, config.replayer()?);
    if options.dry_run {
        let may_rename = options.rename;
        return blocking(move || dry_run(links, &replayer, may_rename)).await;
    }

    let (stop, tally) = (signals::stop_token()?, Tally::new(WORDS));
    let job = |link| Job::new(link, replayer.memory_limit, options.rename, tally.clone(), stop.clone()).map(Arc::new);
    let jobs: Vec<Arc<Job>> = links.into_iter().map(job).collect::<Result<_, _>>()?;
    let (source, for_reload) = (common.source.clone(), jobs.clone());
    signals::on_hangup(move || {
        let MirrorConfig { links } = source.load()?.section("mirror")?;
        for job in &for_reload {
            match job.reselect(&links) {
                Ok(()) => tracing::info!("link {}: read the selection again", job.name()),
                Err(error) => tracing::error!("the old selection stays: {error}"),
            }
        }
        Ok(())
    })?;
    let reporting = Reporting::start(&tally, replayer.http).await?;
    telemetry::ready();
    let ending = tokio::select! {
        ending = supervise(&jobs, &stop) => ending,
        () = report_health(&jobs, &tally) => Ok(()),
    };
    drop(reporting);
    // Closing a client may block on brokers that are down, and the process is about to end.
    std::mem::forget(jobs);
    let printed = writeln!(std::io::stdout(), "{}", tally.summary());
    ending.and(printed.map_err(Into::into))
}

/// Runs the threads until a signal or the first failure, and lets the others commit what they have.
async fn supervise(jobs: &[Arc<Job>], stop: &CancellationToken) -> anyhow::Result<()> {
    let (mut copiers, mut others) = (FuturesUnordered::new(), FuturesUnordered::new());
    for job in jobs {
        for (index, thread) in THREADS.into_iter().enumerate() {
            let job = job.clone();
            let work = move || thread(&job).map_err(|error| error.context(format!("link {}", job.name())));
            if index == 0 { &mut copiers } else { &mut others }.push(tokio::task::spawn_blocking(work));
        }
    }
    let first: Result<Result<(), Error>, _> = tokio::select! {
        Some(ending) = copiers.next() => ending,
        Some(ending) = others.next() => ending,
        () = stop.cancelled() => Ok(Ok(())),
    };
    stop.cancel();
    if tokio::time::timeout(LAST_COMMIT, copiers.count()).await.is_err() {
        tracing::warn!("the brokers do not answer; what is not committed will be copied by the next worker");
    }
    Ok(first??)
}

async fn report_health(jobs: &[Arc<Job>], tally: &Tally) {
    loop {
        if jobs.iter().all(|job| job.is_running()) {
            tally.beat();
        }
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}

fn dry_run(links: Vec<Link>, replayer: &ReplayerConfig, may_rename: bool) -> anyhow::Result<()> {
    let mut problems = 0;
    for link in links {
        let inspector = Inspector::new(link, replayer.memory_limit)?;
        let inspection = inspector.inspect(may_rename)?;
        let groups = inspector.groups(&inspection)?;
        say(&format!(
            "link {}\n{}{}",
            inspector.link,
            listing("topic", &inspection.topics),
            listing("group", &groups)
        ))?;
        let outcomes = inspection.topics.values().chain(groups.values());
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
        format!("  {kind} {}\n", harmless(&line))
    };
    outcomes.iter().map(line).collect()
}
