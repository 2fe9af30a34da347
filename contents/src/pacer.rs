//! Holds the files' bytes to a rate.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

pub(crate) struct Pacer {
    /// Bytes a second.
    rate: watch::Receiver<Option<f64>>,
    /// Callers take their turns one at a time, so that a new rate counts at once.
    free_at: Mutex<Instant>,
}

impl Pacer {
    pub(crate) fn new(rate: watch::Receiver<Option<f64>>) -> Self {
        Self { rate, free_at: Instant::now().into() }
    }

    pub(crate) async fn spend(&self, bytes: u64) {
        if self.rate.borrow().is_none() {
            return;
        }
        let mut free_at = self.free_at.lock().await;
        if *free_at > Instant::now() {
            sleep_until(*free_at).await;
        }
        let cost = self.rate.borrow().and_then(|rate| Duration::try_from_secs_f64(bytes as f64 / rate).ok());
        // The timer is coarse, so what it overslept is made up for.
        *free_at = (*free_at).max(Instant::now() - Duration::from_millis(20)) + cost.unwrap_or_default();
    }
}
