//! Holds the files' bytes to a rate.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

pub(crate) struct Pacer {
    /// Bytes a second.
    rate: watch::Receiver<Option<f64>>,
    /// When the next may go. Callers take their turns one at a time, so that a new rate counts at once.
    turn: Mutex<(Instant, watch::Receiver<Option<f64>>)>,
}

impl Pacer {
    pub(crate) fn new(rate: watch::Receiver<Option<f64>>) -> Self {
        Self { turn: (Instant::now(), rate.clone()).into(), rate }
    }

    pub(crate) async fn spend(&self, bytes: u64) {
        if self.rate.borrow().is_none() {
            return;
        }
        let mut turn = self.turn.lock().await;
        let (free_at, rate) = &mut *turn;
        if *free_at > Instant::now() {
            tokio::select! {
                () = sleep_until(*free_at) => {}
                Ok(()) = rate.changed() => *free_at = Instant::now(),
            }
        }
        let cost = rate.borrow_and_update().and_then(|rate| Duration::try_from_secs_f64(bytes as f64 / rate).ok());
        // The timer is coarse, so what it overslept is made up for.
        *free_at = (*free_at).max(Instant::now() - Duration::from_millis(20)) + cost.unwrap_or_default();
    }
}
