//! What a run shows of itself: to a person, to dashboards, and to whatever supervises the process.

mod http;
pub(crate) mod logging;
mod progress;
pub(crate) mod sentry;
mod statsd;
mod systemd;
mod tally;
pub(crate) mod text;
mod trouble;

use std::net::SocketAddr;
use std::sync::Arc;

use replay_backends::Error;
use tokio::task::JoinSet;

pub(crate) use progress::above_bars;
pub(crate) use statsd::Statsd;
pub(crate) use systemd::ready;
pub(crate) use tally::{Counts, Tally, Vocabulary};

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
