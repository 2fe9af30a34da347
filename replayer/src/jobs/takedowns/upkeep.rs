//! What a worker does for the register beside its batches. The fleet takes turns, so the load does not grow with it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use replay_common::Error;
use replay_common::text::plural;
use replay_engine::journal::{JournalConfig, JournalSource};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::storages::storages_of;
use crate::config::{Config, ReplayerConfig};
use crate::takedowns::{Census, Counts, Gate, Notifications, Register};

const INTERVAL: Duration = Duration::from_secs(2);
const NOTIFICATIONS_INTERVAL: Duration = Duration::from_secs(20);
/// After that, a turn's worker is taken for dead.
const LONGEST_TURN: Duration = Duration::from_secs(60);
/// The census rests this many times as long as it worked.
const REST: u32 = 50;
const REMINDER_INTERVAL: Duration = Duration::from_secs(3600);

/// What `status` shows, and the metrics.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    pub notifications_error: Option<String>,
}

impl Report {
    pub(crate) fn summary(&self) -> String {
        match (self.concerns().join("; ").as_str(), self.counts.complete) {
            ("", true) => "none awaits a decision".into(),
            ("", false) => "none found so far; `replay takedowns list` asks the storage for all".into(),
            (concerns, _) => format!("{concerns}; see `replay takedowns list`"),
        }
    }

    /// What needs a person.
    fn concerns(&self) -> Vec<String> {
        let Counts { undecided, removed_but_stored, complete, error } = &self.counts;
        let count = |count: u64, noun| format!("{}{}", if *complete { "" } else { "at least " }, plural(count, noun));
        let concerns = [
            (*undecided > 0).then(|| format!("{} stored and undecided", count(*undecided, "withdrawn object"))),
            (*removed_but_stored > 0).then(|| format!("{} still stored", count(*removed_but_stored, "removed object"))),
            error.as_ref().map(|error| format!("not known: {error}")),
            self.notifications_error.clone(),
        ];
        concerns.into_iter().flatten().collect()
    }
}

pub(crate) struct Upkeep {
    census: Census,
    notifications: Option<Notifications>,
}

impl Upkeep {
    pub(crate) fn new(
        register: &Arc<Register>,
        config: &Config,
        journal: &JournalConfig,
        replayer: &ReplayerConfig,
    ) -> anyhow::Result<Self> {
        let notifications = match &journal.source {
            JournalSource::Kafka(kafka) => Notifications::new(register, kafka, replayer.memory_limit),
            _ => None,
        };
        Ok(Self { census: Census::new(register.clone(), storages_of(config, replayer)?), notifications })
    }

    /// `None` without a gate. It reads the notifications before the worker's first message, so that the worker notices
    /// one with an object that they list.
    pub(crate) async fn of_worker(
        gate: Option<&Arc<Gate>>,
        config: &Config,
        journal: &JournalConfig,
        replayer: &ReplayerConfig,
    ) -> anyhow::Result<Option<Self>> {
        let Some(gate) = gate else { return Ok(None) };
        let upkeep = Self::new(&gate.register, config, journal, replayer)?;
        upkeep.read_notifications().await;
        Ok(Some(upkeep))
    }

    /// Brings the counts up to date first, as far as `budget` allows.
    pub(crate) async fn report_within(&self, budget: Duration) -> Result<Report, Error> {
        if !self.census.register.exists().await? {
            let error = Some("there is no register yet; a worker or `replay takedowns scan` makes it".into());
            return Ok(Report { counts: Counts { error, ..Counts::default() }, notifications_error: None });
        }
        self.census.update(budget, 5 * budget).await?;
        self.report().await
    }

    async fn report(&self) -> Result<Report, Error> {
        let problem = OptionFuture::from(self.notifications.as_ref().map(Notifications::problem)).await;
        Ok(Report { counts: self.census.counts().await?, notifications_error: problem.transpose()?.flatten() })
    }

    pub(crate) async fn run(&self) -> Infallible {
        tokio::join!(self.keep_counting(), self.keep_reading_notifications()).0
    }

    async fn keep_counting(&self) -> Infallible {
        describe_gauge!(
            "replay_takedowns_undecided",
            "Withdrawn objects that are stored, and that nobody has decided on."
        );
        describe_gauge!(
            "replay_takedowns_removed_but_stored",
            "Objects that a person has removed, and that are stored."
        );
        describe_gauge!(
            "replay_takedowns_unknown",
            "1 while those counts are behind, or notifications cannot be read."
        );
        describe_counter!("replay_held_back_total", "Messages that were not stored, as their object is removed.");
        counter!("replay_takedown_register_setbacks_total").increment(0);
        let mut logged: Option<(Instant, (u64, u64, usize))> = None;
        loop {
            let report = self.count().await;
            let is_known =
                |it: &Report| it.counts.complete && it.counts.error.is_none() && it.notifications_error.is_none();
            gauge!("replay_takedowns_unknown").set(u8::from(!report.as_ref().is_ok_and(is_known)));
            match report {
                Ok(report) => {
                    let (Counts { undecided, removed_but_stored, .. }, concerns) = (&report.counts, report.concerns());
                    gauge!("replay_takedowns_undecided").set(*undecided as f64);
                    gauge!("replay_takedowns_removed_but_stored").set(*removed_but_stored as f64);
                    let state = ((*undecided).min(1), (*removed_but_stored).min(1), concerns.len());
                    if logged.is_none_or(|(at, then)| then != state || at.elapsed() > REMINDER_INTERVAL) {
                        logged = Some((Instant::now(), state));
                        concerns.iter().for_each(|it| tracing::warn!("takedowns: {it}; see `replay takedowns list`"));
                    }
                }
                // The next write tells of it.
                Err(error) => tracing::debug!("cannot count the takedowns: {error}"),
            }
            sleep(INTERVAL).await;
        }
    }

    async fn count(&self) -> Result<Report, Error> {
        let Census { register, name, .. } = &self.census;
        if register.take_turn(name, LONGEST_TURN).await? {
            let started = Instant::now();
            self.census.update(INTERVAL / REST, LONGEST_TURN).await?;
            register.end_turn(name, (started.elapsed() * REST).clamp(INTERVAL / 2, LONGEST_TURN)).await?;
        }
        self.report().await
    }

    async fn keep_reading_notifications(&self) -> Infallible {
        loop {
            sleep(INTERVAL).await;
            self.read_notifications().await;
        }
    }

    /// Unless another worker just has. A failure shows in the report.
    async fn read_notifications(&self) {
        if let Some(notifications) = &self.notifications
            && self.census.register.take_turn("notifications", NOTIFICATIONS_INTERVAL).await == Ok(true)
        {
            notifications.read(false).await.ok();
        }
    }
}
