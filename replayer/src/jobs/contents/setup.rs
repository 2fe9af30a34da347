//! From the config to a copier.

use std::sync::Arc;

use replay_common::{Error, Usage};
use replay_contents::{Copier, Limits, Observer, Stores};
use replay_engine::Statsd;
use replay_engine::batches::RateLimit;
use replay_storage::objstorage::ObjStorages;
use tokio::sync::watch;

use super::metrics::RequestMetrics;
use crate::config::{Config, ReplayerConfig};

/// It fills a link of 30 ms with 8,000 small files a second, and stays within the usual limit of 1,024 open files.
pub(crate) const REQUESTS: usize = 256;
/// So many that a few large files hold up no others.
pub(in crate::jobs) const BATCHES: usize = 8;

pub(super) struct Sections {
    pub source: ObjStorages,
    pub destination: ObjStorages,
}

impl Sections {
    pub(super) fn read(config: &Config) -> anyhow::Result<Self> {
        let (source, destination) = (config.file_source()?, config.file_destination()?);
        let is_writable = destination.members.iter().any(|member| !member.is_read_only);
        anyhow::ensure!(is_writable, Usage("objstorage_dst: it can only be read".into()));
        Ok(Self { source, destination })
    }

    /// No server is contacted yet.
    pub(super) fn open(
        &self,
        replayer: &ReplayerConfig,
        limits: &Limits,
        mut rate_limit: watch::Receiver<RateLimit>,
        statsd: Option<&Arc<Statsd>>,
    ) -> Result<Copier, Error> {
        let open = |section, role| {
            let observer = statsd.map(|it| Arc::new(RequestMetrics::new(it.clone(), section)) as Arc<dyn Observer>);
            Stores::open(section, role, limits, observer)
        };
        let (bytes, rate) = watch::channel(rate_limit.borrow_and_update().bytes);
        tokio::spawn(async move {
            while rate_limit.changed().await.is_ok() {
                bytes.send_replace(rate_limit.borrow_and_update().bytes);
            }
        });
        Ok(Copier::new(
            open(&self.source, "source")?,
            open(&self.destination, "destination")?,
            replayer.file_memory_limit,
            rate,
        ))
    }

    /// For a command that reads its config once.
    pub(super) fn open_for_command(&self, replayer: &ReplayerConfig, limits: &Limits) -> Result<Copier, Error> {
        self.open(replayer, limits, watch::channel(replayer.rate_limit.clone()).1, None)
    }
}
