//! Holds requests to their [`Window`], pauses them all after a failure, and reports an outage.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use metrics::Gauge;
use parking_lot::Mutex;
use replay_common::{Backoff, Error, ErrorKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use crate::window::Window;

/// However long a server asks for.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(crate) struct Throttle {
    permits: Arc<Semaphore>,
    state: Mutex<State>,
    /// From a second failure in a row to the next success.
    is_down: watch::Sender<bool>,
    /// Made at the first request, so that a kind of request that is never sent has no series.
    gauge: LazyLock<Gauge, Box<dyn FnOnce() -> Gauge + Send>>,
}

struct State {
    window: Window,
    /// Those in use included. It follows the window's width down as they come back.
    permits: usize,
    paused_until: Instant,
    /// Rises with each failure that counts. Requests that were sent before it fail for the same reason.
    epoch: u64,
    has_failed: bool,
    successes: u64,
    backoff: Backoff,
}

/// One request's place in the window.
pub(crate) struct Slot {
    throttle: Arc<Throttle>,
    permit: Option<OwnedSemaphorePermit>,
    epoch: u64,
    /// The server's, when it was sent.
    successes: u64,
    pub since: Instant,
}

impl Throttle {
    /// `gauge` shows the width.
    pub(crate) fn new(widest: usize, backoff: Backoff, gauge: impl FnOnce() -> Gauge + Send + 'static) -> Arc<Self> {
        let (window, paused_until) = (Window::new(widest), Instant::now());
        let permits = window.width();
        let state = State { window, permits, paused_until, epoch: 0, has_failed: false, successes: 0, backoff };
        let shown = move || {
            let gauge = gauge();
            gauge.set(permits as f64);
            gauge
        };
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(permits)),
            state: state.into(),
            is_down: watch::Sender::new(false),
            gauge: LazyLock::new(Box::new(shown)),
        })
    }

    pub(crate) fn successes(&self) -> u64 {
        self.state.lock().successes
    }

    pub(crate) async fn enter(self: &Arc<Self>) -> Slot {
        LazyLock::force(&self.gauge);
        let permit = self.permits.clone().acquire_owned().await.ok();
        let mut slot = Slot { throttle: self.clone(), permit, epoch: 0, successes: 0, since: Instant::now() };
        loop {
            let paused_until;
            (paused_until, slot.epoch, slot.successes) = {
                let state = self.state.lock();
                (state.paused_until, state.epoch, state.successes)
            };
            slot.since = Instant::now();
            if paused_until <= slot.since {
                return slot;
            }
            sleep_until(paused_until).await;
        }
    }

    /// The same for a caller that can turn elsewhere. While the server is down, only a request that needs not wait tries it.
    pub(crate) async fn enter_unless_down(self: &Arc<Self>) -> Option<Slot> {
        let mut is_down = self.is_down.subscribe();
        tokio::select! {
            biased;
            slot = self.enter() => Some(slot),
            _ = is_down.wait_for(|is_down| *is_down) => None,
        }
    }

    fn resize(&self, state: &mut State) {
        let width = state.window.width();
        if width != state.permits {
            self.permits.add_permits(width.saturating_sub(state.permits));
            state.permits = width.max(state.permits - self.permits.forget_permits(state.permits.saturating_sub(width)));
            self.gauge.set(width as f64);
        }
    }
}

impl Slot {
    /// `latency` is `None` if the request's size would distort it.
    pub(crate) fn succeeded(&self, latency: Option<Duration>) {
        let (throttle, state) = (&self.throttle, &mut *self.throttle.state.lock());
        state.successes += 1;
        if self.epoch != state.epoch {
            return;
        }
        if std::mem::take(&mut state.has_failed) {
            state.backoff.succeeded();
            throttle.is_down.send_replace(false);
        }
        latency.inspect(|latency| state.window.answered(*latency, throttle.permits.available_permits() == 0));
        throttle.resize(state);
    }

    pub(crate) fn failed(&self, error: &Error) {
        let (throttle, state) = (&self.throttle, &mut *self.throttle.state.lock());
        let is_outage = error.kind() == ErrorKind::Outage;
        // While the server answers others, such a failure is the file's own.
        let may_be_down = error.kind() == ErrorKind::Suspect && self.successes == state.successes;
        if !is_outage && !may_be_down {
            return;
        }
        let mut pause = error.retry_after().unwrap_or_default().min(LONGEST_PAUSE);
        if self.epoch == state.epoch {
            state.epoch += 1;
            // Else a run of files that each fail would be tried one at a time.
            if is_outage {
                state.window.failed();
                throttle.resize(state);
            }
            throttle.is_down.send_replace(std::mem::replace(&mut state.has_failed, true));
            pause = pause.max(state.backoff.failed(error));
        }
        state.paused_until = state.paused_until.max(Instant::now() + pause);
    }

    /// Gives its place to another request. It may still tell how it ended.
    pub(crate) fn release(&mut self) {
        let state = &mut *self.throttle.state.lock();
        if let Some(permit) = self.permit.take()
            && state.permits > state.window.width()
        {
            permit.forget();
            state.permits -= 1;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use replay_common::Outages;

    use super::*;

    fn free_slots(throttle: &Arc<Throttle>) -> Vec<Slot> {
        std::iter::from_fn(|| throttle.enter().now_or_never()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn files_that_fail_beside_good_ones_slow_nothing_down() {
        let throttle = Throttle::new(64, Outages::default().backoff("the source"), Gauge::noop);
        let mut slots = free_slots(&throttle);
        slots.pop().unwrap().succeeded(None);
        slots.into_iter().for_each(|slot| slot.failed(&Error::new(ErrorKind::Suspect, "403")));
        assert_eq!(free_slots(&throttle).len(), 16);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_that_come_together_halve_it_once_and_it_waits_as_long_as_it_is_asked() {
        let outages = Outages::default();
        let throttle = Throttle::new(64, outages.backoff("the source"), Gauge::noop);
        let busy = Error::new(ErrorKind::Outage, "503").with_retry_after(Duration::from_secs(7));
        for (width, is_down) in [(16, false), (8, true), (4, true)] {
            let slots = free_slots(&throttle);
            assert_eq!(slots.len(), width);
            slots.into_iter().for_each(|slot| slot.failed(&busy));
            assert_eq!(outages.ongoing().len(), usize::from(is_down));
            assert_eq!(throttle.enter_unless_down().now_or_never().is_some_and(|slot| slot.is_none()), is_down);
            tokio::time::advance(Duration::from_secs(6)).await;
            assert!(free_slots(&throttle).is_empty());
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        throttle.enter_unless_down().await.unwrap().succeeded(None);
        assert!(outages.ongoing().is_empty());
    }
}
