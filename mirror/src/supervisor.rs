//! Runs the threads of some links until they are stopped, or one fails.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use replay_common::{Error, Tally};
use tokio_util::sync::CancellationToken;

use crate::running_link::RunningLink;
use crate::{allocator, copying, gauges, groups, topics};

const HEALTH_INTERVAL: Duration = Duration::from_millis(200);
/// How long a stop waits for the last transactions. One that is cut off is aborted by the brokers.
const LAST_COMMIT: Duration = Duration::from_secs(8);

/// `tally` and `stop` are those that the links were made with.
pub async fn run(links: &[Arc<RunningLink>], tally: &Tally, stop: &CancellationToken) -> anyhow::Result<()> {
    gauges::describe();
    allocator::keep_free_memory(links.iter().map(|running| 2 * running.memory_limit).max().unwrap_or(0));
    tokio::select! {
        ending = supervise(links, stop) => ending,
        () = report_health(links, tally) => Ok(()),
    }
}

/// Runs the threads until a signal or the first failure, and lets the others commit what they have.
async fn supervise(links: &[Arc<RunningLink>], stop: &CancellationToken) -> anyhow::Result<()> {
    let (mut copiers, mut others) = (FuturesUnordered::new(), FuturesUnordered::new());
    for running in links {
        let spawn = |thread: fn(&RunningLink) -> Result<(), Error>| {
            let running = running.clone();
            tokio::task::spawn_blocking(move || {
                thread(&running).map_err(|error| error.context(format!("link {}", running.name())))
            })
        };
        copiers.push(spawn(copying::run));
        others.extend([spawn(topics::run), spawn(groups::run)]);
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

async fn report_health(links: &[Arc<RunningLink>], tally: &Tally) {
    loop {
        if links.iter().all(|running| running.is_running()) {
            tally.beat();
        }
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}
