//! Waiting for a server that is down, and saying so.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::retry::{retry, retry_blocking};
use crate::{Error, ErrorKind};

/// Jitter makes each up to twice as long: first 50 to 100 ms, and at last 2.5 to 5 s.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// A call that has had no answer for this long is an outage.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The outage of a slow call lasts this long after its answer, so that a run of slow calls counts as one.
const AFTER_SILENCE: Duration = Duration::from_secs(12);

/// The servers that this process is waiting for. Clones share one state.
#[derive(Clone, Default)]
pub struct Outages(Arc<Mutex<BTreeMap<String, Server>>>);

#[derive(Default)]
struct Server {
    ongoing: Option<Outage>,
    earlier: Duration,
}

struct Outage {
    waiters: usize,
    since: Instant,
    reminded: Instant,
}

impl Outages {
    /// Starts a run of attempts at `server`, such as `Redis`.
    pub fn backoff(&self, server: &str) -> Backoff {
        Backoff { outages: self.clone(), server: server.to_owned(), pauses: None, has_failed: false, waiting: false }
    }

    /// The first release's name for [`Self::backoff`].
    #[doc(hidden)]
    pub fn patience(&self, server: &str) -> Backoff {
        self.backoff(server)
    }

    /// Repeats `call` until it succeeds, or fails with a set-up error.
    pub async fn retry<T, F>(&self, server: &str, call: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut backoff = self.backoff(server);
        let policy = |error: &Error| (error.kind() != ErrorKind::Setup).then(|| backoff.failed(error));
        retry(policy, call).await.inspect(|_| backoff.succeeded())
    }

    /// As [`Self::retry`], but a refusal, which waiting would not mend, is given as the inner error.
    #[doc(hidden)]
    pub async fn retry_unless_refused<T, F>(
        &self,
        server: &str,
        call: impl Fn() -> F,
    ) -> Result<Result<T, Error>, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let attempt = || async {
            match call().await {
                Err(error) if error.kind() != ErrorKind::Refused => Err(error),
                outcome => Ok(outcome),
            }
        };
        self.retry(server, attempt).await
    }

    /// As [`Self::watch`], but `call` fails as an outage at the `deadline`.
    #[doc(hidden)]
    pub async fn within<T>(
        &self,
        server: &str,
        deadline: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = |_| Err(Error::new(ErrorKind::Outage, format!("no answer in {deadline:?}")));
        self.watch(server, timeout(deadline, call)).await.unwrap_or_else(late)
    }

    /// Repeats `call` through outages of `server`, for as long as `keep_trying` says. Blocks.
    pub fn wait_out<T>(
        &self,
        server: &str,
        keep_trying: impl Fn() -> bool,
        call: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = self.backoff(server);
        let policy =
            |error: &Error| (error.kind() == ErrorKind::Outage && keep_trying()).then(|| backoff.failed(error));
        retry_blocking(policy, call).inspect(|_| backoff.succeeded())
    }

    /// Awaits `call`, and reports an outage of `server` while it is overdue. A run of slow calls is one outage.
    pub async fn watch<T>(&self, server: &str, call: impl Future<Output = T>) -> T {
        let (mut call, start, mut overdue) = (pin!(call), Instant::now(), None);
        let answer = loop {
            if let Ok(answer) = timeout(LONGEST_SILENCE, &mut call).await {
                break answer;
            }
            let silence = format!("a call has had no answer for {} s", start.elapsed().as_secs());
            overdue.get_or_insert_with(|| self.backoff(server)).announce(&silence);
        };
        if let Some(mut backoff) = overdue {
            tokio::spawn(async move {
                sleep(AFTER_SILENCE).await;
                backoff.succeeded();
            });
        }
        answer
    }

    /// The servers that are down now.
    pub fn ongoing(&self) -> Vec<String> {
        self.0.lock().iter().filter(|(_, server)| server.ongoing.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// How long each server that was ever down has been, in all.
    pub fn durations(&self) -> Vec<(String, Duration)> {
        let current = |server: &Server| server.ongoing.as_ref().map_or(Duration::ZERO, |outage| outage.since.elapsed());
        self.0.lock().iter().map(|(name, server)| (name.clone(), server.earlier + current(server))).collect()
    }
}

/// One caller's attempts at a server. Two failures in a row are an outage, until it succeeds or is dropped.
pub struct Backoff {
    outages: Outages,
    server: String,
    pauses: Option<ExponentialBackoff>,
    has_failed: bool,
    /// Whether it counts among the waiters of an outage.
    waiting: bool,
}

impl Backoff {
    /// Notes a failure, and returns how long to pause before the next attempt.
    pub fn failed(&mut self, error: &dyn Display) -> Duration {
        tracing::debug!("{} failed: {error}", self.server);
        if std::mem::replace(&mut self.has_failed, true) {
            self.announce(error);
        }
        self.pauses.get_or_insert_with(|| PAUSES.build()).next().unwrap_or_default()
    }

    /// Notes that a part of the work succeeded. Pauses start short again, and an outage goes on.
    pub fn progressed(&mut self) {
        self.pauses = None;
    }

    /// Notes a success, which ends this caller's part in an outage.
    pub fn succeeded(&mut self) {
        (self.pauses, self.has_failed) = (None, false);
        if let Some(lasted) = self.withdraw() {
            tracing::info!("{} is back after {} s", self.server, lasted.as_secs());
        }
    }

    fn announce(&mut self, error: &dyn Display) {
        let now = Instant::now();
        let mut servers = self.outages.0.lock();
        let ongoing = &mut servers.entry(self.server.clone()).or_default().ongoing;
        let is_new = ongoing.is_none();
        let outage = ongoing.get_or_insert(Outage { waiters: 0, since: now, reminded: now });
        outage.waiters += usize::from(!std::mem::replace(&mut self.waiting, true));
        let remind = now >= outage.reminded + REMINDER_INTERVAL;
        if remind {
            outage.reminded = now;
        }
        let lasted = (now - outage.since).as_secs();
        drop(servers);
        if is_new {
            tracing::warn!("outage: waiting for {}, and trying again until it answers: {error}", self.server);
        } else if remind {
            tracing::warn!("outage: still waiting for {} after {lasted} s: {error}", self.server);
        }
    }

    /// Returns the length of the outage if this was its last waiter.
    fn withdraw(&mut self) -> Option<Duration> {
        if !std::mem::take(&mut self.waiting) {
            return None;
        }
        let mut servers = self.outages.0.lock();
        let server = servers.get_mut(&self.server)?;
        server.ongoing.as_mut()?.waiters -= 1;
        let lasted = server.ongoing.take_if(|outage| outage.waiters == 0)?.since.elapsed();
        server.earlier += lasted;
        Some(lasted)
    }
}

impl Drop for Backoff {
    fn drop(&mut self) {
        self.withdraw();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap() {
        let mut backoff = Outages::default().backoff("Redis");
        for least in [50, 100, 200, 400, 800, 1600, 2500, 2500, 2500] {
            assert!((least - 1..=2 * least).contains(&backoff.failed(&"down").as_millis()), "{least}");
        }
        backoff.progressed();
        assert!(backoff.failed(&"down").as_millis() <= 100);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_runs_from_a_second_failure_until_its_last_waiter_leaves() {
        let outages = Outages::default();
        let (mut first, mut second) = (outages.backoff("Redis"), outages.backoff("Redis"));
        first.failed(&"down");
        second.failed(&"down");
        assert!(outages.ongoing().is_empty());
        first.failed(&"down");
        second.failed(&"down");
        tokio::time::advance(Duration::from_secs(7)).await;
        first.succeeded();
        assert_eq!(outages.ongoing(), ["Redis"]);
        drop(second);
        assert!(outages.ongoing().is_empty());
        assert_eq!(outages.durations(), [("Redis".to_owned(), Duration::from_secs(7))]);
    }
}
