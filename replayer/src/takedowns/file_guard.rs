//! Keeps the files that a person has removed out of the object storage.
//!
//! Files are written one by one, thousands in a second. So the writes that begin within a moment share one announcement,
//! which lasts until the last of them has ended.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use replay_common::Error;
use replay_contents::Permit;
use replay_storage::objstorage::FileId;
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::gate::Gate;
use super::register::SERVER;

const SHARED_FOR: Duration = Duration::from_secs(1);
const LONGEST_CLOSE: Duration = Duration::from_secs(2);

pub(crate) struct FileGuard {
    pub gate: Arc<Gate>,
    state: Mutex<State>,
}

/// Dropping it ends its announcement.
type Share = oneshot::Sender<()>;

#[derive(Default)]
struct State {
    latest: Option<(Instant, Weak<Share>)>,
    announcements: JoinSet<()>,
}

impl FileGuard {
    pub(crate) fn new(gate: Arc<Gate>) -> Self {
        Self { gate, state: Mutex::default() }
    }

    async fn share(&self) -> Result<Arc<Share>, Error> {
        let mut state = self.state.lock().await;
        let latest = state.latest.as_ref().filter(|(since, _)| since.elapsed() < SHARED_FOR);
        if let Some(share) = latest.and_then(|(_, share)| share.upgrade()) {
            return Ok(share);
        }
        let (gate, write) = (self.gate.clone(), self.gate.outages.retry(SERVER, || self.gate.begin(&[])).await?);
        let (share, ended) = oneshot::channel();
        let share = Arc::new(share);
        state.latest = Some((Instant::now(), Arc::downgrade(&share)));
        while state.announcements.try_join_next().is_some() {}
        state.announcements.spawn(async move {
            gate.renewing(&write, ended).await.ok();
            // Else it expires.
            gate.end(&write, &[]).await.ok();
        });
        Ok(share)
    }

    /// Before the process ends, so that no removal waits for it.
    pub(crate) async fn close(&self) {
        let close = async { std::mem::take(&mut self.state.lock().await.announcements).join_all().await };
        timeout(LONGEST_CLOSE, close).await.ok();
    }
}

#[async_trait]
impl Permit for FileGuard {
    async fn admit(&self, id: &FileId) -> Result<Option<Arc<dyn Send + Sync>>, Error> {
        let (share, owners) = (self.share().await?, [id.swhid()]);
        let removed = self.gate.outages.retry(SERVER, || self.gate.removed_so_far(&owners)).await?;
        Ok((removed != [true]).then_some(share as _))
    }
}
