//! A fill that has not ended, as its archive shows it.

use std::time::Duration;

use replay_common::{Error, ErrorKind};
use replay_storage::fill::FillTarget;
use serde::Serialize;

use crate::jobs::fill::Progress;

const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub(crate) struct FillReport {
    pub running: bool,
    #[serde(flatten)]
    pub progress: Progress,
}

impl FillReport {
    pub(crate) async fn of(target: &dyn FillTarget) -> Result<Option<Self>, Error> {
        let late = |_| Error::new(ErrorKind::Outage, "the storage does not answer");
        let Some(fill) = tokio::time::timeout(DEADLINE, target.unfinished()).await.map_err(late)?? else {
            return Ok(None);
        };
        let starting = || Progress { phase: "starting".into(), ..Progress::default() };
        let mut progress = fill.report.and_then(|report| serde_json::from_str(&report).ok()).unwrap_or_else(starting);
        progress.seconds_left.take_if(|_| !fill.is_running);
        Ok(Some(Self { running: fill.is_running, progress }))
    }

    pub(crate) fn line(&self) -> String {
        match self.running {
            true => format!("Fill: {}", self.progress.line()),
            false => format!("Fill: stopped while {}. Run its command again.", self.progress.line()),
        }
    }
}
