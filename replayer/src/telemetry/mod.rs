//! What a run shows of itself: to a person, to dashboards, and to whatever supervises the process.

mod fields;
mod http;
mod log_names;
pub(crate) mod logging;
mod progress;
pub(crate) mod sentry;
mod systemd;

use std::net::SocketAddr;
use std::sync::Arc;

pub(crate) use progress::above_bars;
use replay_common::{Error, Tally};
pub(crate) use systemd::ready;
use tokio::task::JoinSet;

/// Reports on a [`Tally`] for as long as it is kept: progress, the systemd watchdog and, with an address, HTTP.
pub(crate) struct Reporting {
    _tasks: JoinSet<()>,
}

impl Reporting {
    pub(crate) async fn start(tally: &Arc<Tally>, address: Option<SocketAddr>) -> Result<Self, Error> {
        let mut tasks = JoinSet::new();
        tasks.spawn(progress::show(tally.clone()));
        tasks.spawn(systemd::feed_watchdog(tally.clone()));
        if let Some(address) = address {
            tasks.spawn(http::listen(address, tally.clone()).await?);
        }
        Ok(Self { _tasks: tasks })
    }
}

impl Drop for Reporting {
    fn drop(&mut self) {
        progress::hide();
        systemd::stopping();
    }
}
