//! Runs the links of a `mirror` section until a signal.

use std::collections::BTreeMap;
use std::sync::Arc;

use replay_common::{Tally, Vocabulary};
use replay_mirror::{Inspector, Link, Outcome, RunningLink};

use super::JobContext;
use crate::config::ReplayerConfig;
use crate::signals;
use crate::telemetry::{self, Reporting};

const WORDS: Vocabulary =
    Vocabulary { metrics: "replay_mirror", row: "link", items: "records", done: "copied", skipped: "echoes" };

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
}

/// Writes nothing. Blocks.
pub(crate) fn preview(link: Link, replayer: &ReplayerConfig, may_rename: bool) -> anyhow::Result<Preview> {
    let inspector = Inspector::new(link, replayer.memory_limit)?;
    let inspection = inspector.inspect(may_rename)?;
    let groups = inspector.groups(&inspection)?;
    Ok(Preview { link: inspector.link.to_string(), topics: inspection.topics, groups })
}
