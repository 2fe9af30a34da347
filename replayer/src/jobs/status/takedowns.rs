//! Counts the takedowns that need a person, as far as a moment allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use replay_engine::journal::JournalConfig;

use crate::config::{Config, ReplayerConfig};
use crate::jobs::takedowns::upkeep::{Report, Upkeep};
use crate::takedowns::{Counts, Register};

const BUDGET: Duration = Duration::from_secs(2);
/// `--watch` waits this many times as long as a count took before the next, to spare the storage.
const REST: u32 = 10;

pub(super) struct TakedownCounter {
    /// A mistake in `storage` does not keep the lag from being shown.
    upkeep: Result<Upkeep, String>,
    last: Option<(Instant, Report)>,
}

impl TakedownCounter {
    pub(super) fn new(config: &Config, journal: &JournalConfig, replayer: &ReplayerConfig) -> Option<Self> {
        let register = Arc::new(Register::new(replayer.takedowns.as_ref()?, BUDGET));
        Some(Self {
            upkeep: Upkeep::new(&register, config, journal, replayer).map_err(|error| format!("{error:#}")),
            last: None,
        })
    }

    pub(super) async fn count(&mut self) -> Report {
        let started = Instant::now();
        if let Some((_, report)) = self.last.as_ref().filter(|(next_at, _)| started < *next_at) {
            return report.clone();
        }
        let report = match &self.upkeep {
            Ok(upkeep) => upkeep.report_within(BUDGET).await.map_err(|error| error.to_string()),
            Err(mistake) => Err(mistake.clone()),
        };
        let not_known =
            |error| Report { counts: Counts { error: Some(error), ..Counts::default() }, ..Report::default() };
        self.last.insert((Instant::now() + started.elapsed() * REST, report.unwrap_or_else(not_known))).1.clone()
    }
}
