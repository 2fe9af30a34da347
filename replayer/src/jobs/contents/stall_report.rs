//! `--stall-report-filename`: a file that a probe reads, which holds for how many seconds the worker has been stuck.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use replay_common::{Tally, Usage};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(5);

/// It is written for as long as the result is kept. An outage is no stall, as a restart would not help.
pub(super) fn keep(path: PathBuf, tally: Arc<Tally>) -> Result<JoinSet<()>, Usage> {
    std::fs::write(&path, "0\n")
        .map_err(|error| Usage(format!("--stall-report-filename {}: {error}", path.display())))?;
    let (mut task, mut alive_at, mut written) = (JoinSet::new(), Instant::now(), 0);
    task.spawn(async move {
        loop {
            sleep(INTERVAL).await;
            if tally.is_alive() {
                alive_at = Instant::now();
            }
            let seconds = alive_at.elapsed().as_secs();
            if seconds != written && std::fs::write(&path, format!("{seconds}\n")).is_ok() {
                written = seconds;
            }
        }
    });
    Ok(task)
}
