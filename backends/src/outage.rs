//! Waiting for a server that is down, and saying so.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{Error, ErrorKind, lock};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
/// A call that has had no answer for this long is an outage.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// How long that outage outlasts the call: until the next one would show that it is as slow.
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
    pub fn patience(&self, server: &str) -> Patience {
        Patience { outages: self.clone(), server: server.to_owned(), failures: 0, waiting: false }
    }

    /// Repeats `call` through outages of `server`, for as long as `keep_trying` says. Blocks.
    pub fn wait_out<T>(
        &self,
        server: &str,
        keep_trying: impl Fn() -> bool,
        call: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut patience = self.patience(server);
        loop {
            match call() {
                Err(error) if error.kind() == ErrorKind::Outage && keep_trying() => {
                    std::thread::sleep(patience.failed(&error));
                }
                result => return result.inspect(|_| patience.succeeded()),
            }
        }
    }

    /// Awaits `call`, and reports an outage of `server` while it is overdue. A run of slow calls is one outage.
    pub(crate) async fn watch<T>(&self, server: &str, call: impl Future<Output = T>) -> T {
        let (mut call, start, mut overdue) = (pin!(call), Instant::now(), None);
        let answer = loop {
            if let Ok(answer) = timeout(LONGEST_SILENCE, &mut call).await {
                break answer;
            }
            let silence = format!("a call has had no answer for {} s", start.elapsed().as_secs());
            overdue.get_or_insert_with(|| self.patience(server)).announce(&silence);
        };
        if let Some(mut patience) = overdue {
            tokio::spawn(async move {
                sleep(AFTER_SILENCE).await;
                patience.succeeded();
            });
        }
        answer
    }

    /// The servers that are down now.
    pub fn ongoing(&self) -> Vec<String> {
        lock(&self.0).iter().filter(|(_, server)| server.ongoing.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// How long each server that was ever down has been, in all.
    pub fn durations(&self) -> Vec<(String, Duration)> {
        let current = |server: &Server| server.ongoing.as_ref().map_or(Duration::ZERO, |outage| outage.since.elapsed());
        lock(&self.0).iter().map(|(name, server)| (name.clone(), server.earlier + current(server))).collect()
    }
}

/// One caller's attempts at a server. Two failures in a row are an outage, until it succeeds or is dropped.
pub struct Patience {
    outages: Outages,
    server: String,
    failures: u32,
    waiting: bool,
}

impl Patience {
    /// Notes a failure, and returns how long to pause before the next attempt.
    pub fn failed(&mut self, error: &dyn Display) -> Duration {
        tracing::debug!("{} failed: {error}", self.server);
        if self.failures > 0 {
            self.announce(error);
        }
        self.failures = self.failures.saturating_add(1);
        pause_after(self.failures).mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Notes that a part of the work succeeded. Pauses start short again, and an outage goes on.
    pub(crate) fn progressed(&mut self) {
        self.failures = self.failures.min(1);
    }

    pub fn succeeded(&mut self) {
        self.failures = 0;
        if let Some(lasted) = self.withdraw() {
            tracing::info!("{} is back after {} s", self.server, lasted.as_secs());
        }
    }

    fn announce(&mut self, error: &dyn Display) {
        let now = Instant::now();
        let mut servers = lock(&self.outages.0);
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
        let mut servers = lock(&self.outages.0);
        let server = servers.get_mut(&self.server)?;
        server.ongoing.as_mut()?.waiters -= 1;
        let lasted = server.ongoing.take_if(|outage| outage.waiters == 0)?.since.elapsed();
        server.earlier += lasted;
        Some(lasted)
    }
}

impl Drop for Patience {
    fn drop(&mut self) {
        self.withdraw();
    }
}

fn pause_after(failures: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap() {
        let pauses = [1, 2, 3, 7, u32::MAX].map(|failures| pause_after(failures).as_millis());
        assert_eq!(pauses, [100, 200, 400, 5000, 5000]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_runs_from_a_second_failure_until_its_last_waiter_leaves() {
        let outages = Outages::default();
        let (mut first, mut second) = (outages.patience("Redis"), outages.patience("Redis"));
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
