//! Runs the links of a `mirror` section until a signal, previews them, or waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use parking_lot::Mutex;
use replay_common::{Error, ErrorKind, Tally, Vocabulary};
use replay_mirror::{AccessPlan, Inspector, Link, Outcome, Problem, RunningLink, Waiter};

use super::{JobContext, blocking};
use crate::config::ReplayerConfig;
use crate::signals;
use crate::telemetry::{self, Reporting};

const WORDS: Vocabulary =
    Vocabulary { metrics: "replay_mirror", row: "link", items: "records", done: "copied", skipped: "echoes" };

const WAIT_LOOK: Duration = Duration::from_millis(300);
const WAIT_REMINDER: Duration = Duration::from_secs(15);

/// Returns the summary, and how the run ended.
pub(crate) async fn run(
    context: &JobContext,
    links: Vec<Link>,
    replayer: &ReplayerConfig,
    may_rename: bool,
) -> anyhow::Result<(String, anyhow::Result<()>)> {
    let (stop, tally) = (signals::stop_token()?, Tally::new(WORDS));
    let start =
        |link| RunningLink::new(link, replayer.memory_limit, may_rename, tally.clone(), stop.clone()).map(Arc::new);
    let links: Vec<Arc<RunningLink>> = links.into_iter().map(start).collect::<Result<_, _>>()?;
    let (source, for_reload) = (context.source.clone(), links.clone());
    signals::on_hangup(move || {
        let new = source.load()?.mirror()?.links;
        for link in &for_reload {
            match link.reselect(&new) {
                Ok(()) => tracing::info!("link {}: read the selection again", link.name()),
                Err(error) => tracing::error!("the old selection stays: {error}"),
            }
        }
        Ok(())
    })?;
    let reporting = Reporting::start(&tally, replayer.http).await?;
    telemetry::ready();
    let ending = replay_mirror::run(&links, &tally, &stop).await;
    drop(reporting);
    // Closing a client may block on brokers that are down, and the process is about to end.
    std::mem::forget(links);
    Ok((tally.summary(), ending))
}

/// What a link would do with each topic and group of its source.
pub(crate) struct Preview {
    pub link: String,
    pub topics: BTreeMap<String, Outcome>,
    pub groups: BTreeMap<String, Outcome>,
    pub access: Result<AccessPlan, Problem>,
    pub warnings: Vec<Problem>,
}

/// Writes nothing. Blocks.
pub(crate) fn preview(link: Link, replayer: &ReplayerConfig, may_rename: bool) -> anyhow::Result<Preview> {
    let inspector = Inspector::new(link, replayer.memory_limit)?;
    let inspection = inspector.inspect(may_rename)?;
    let groups = inspector.groups(&inspection)?;
    if let Some(why) = &groups.unknown {
        anyhow::bail!("{}: {why}", inspector.link);
    }
    let (link, access) = (inspector.link.to_string(), inspector.access(&inspection, &groups)?);
    Ok(Preview { link, topics: inspection.topics(), groups: groups.outcomes(), access, warnings: inspection.warnings })
}

/// Returns once every link has caught up with its source as it is now. `groups` are the source's names; none means all.
pub(crate) async fn wait(
    links: Vec<Link>,
    replayer: &ReplayerConfig,
    groups: &[String],
    timeout: Option<Duration>,
) -> anyhow::Result<Vec<Waiter>> {
    let left = Mutex::new(BTreeMap::new());
    let all = try_join_all(links.into_iter().map(async |link| {
        wait_for(Waiter::new(Inspector::new(link, replayer.memory_limit)?, groups.to_vec()), &left).await
    }));
    let Ok(waiters) = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), all).await else {
        let left: Vec<String> = std::mem::take(&mut *left.lock()).into_values().collect();
        let remedy = "`replay status` shows whether the link has workers, and how fast they are.";
        return Err(Error::setup(format!("the time is up: {}", left.join("; ")), remedy).into());
    };
    let waiters = waiters?;
    let remedy = "`mirror --dry-run` says why each is skipped.";
    if waiters.iter().all(|waiter| waiter.partitions() == 0) {
        return Err(Error::setup("no topic is copied", remedy).into());
    }
    match groups.iter().find(|name| !waiters.iter().flat_map(Waiter::groups).any(|(it, _)| it == *name)) {
        Some(name) => {
            Err(Error::setup(format!("the source has no group {name} with offsets to translate"), remedy).into())
        }
        None => Ok(waiters),
    }
}

/// Keeps what the link still lacks in `left`.
async fn wait_for(mut waiter: Waiter, left: &Mutex<BTreeMap<String, String>>) -> anyhow::Result<Waiter> {
    let (link, mut reminded) = (waiter.inspector.link.to_string(), None::<Instant>);
    left.lock().insert(link.clone(), format!("{link}: the brokers have not answered"));
    loop {
        let look;
        (look, waiter) = blocking(move || Ok((waiter.look(), waiter))).await?;
        let what = match look {
            Ok(None) => {
                left.lock().remove(&link);
                return Ok(waiter);
            }
            Ok(Some(what)) => format!("{link}: {what}"),
            Err(error) if error.kind() == ErrorKind::Outage => error.to_string(),
            Err(error) => return Err(error.into()),
        };
        if reminded.is_none_or(|at| at.elapsed() >= WAIT_REMINDER) {
            tracing::info!("waiting: {what}");
            reminded = Some(Instant::now());
        }
        left.lock().insert(link.clone(), what);
        tokio::time::sleep(WAIT_LOOK).await;
    }
}
