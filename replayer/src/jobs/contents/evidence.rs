//! Evidence that the source works, so that a fault of the whole source is not recorded file by file.
//!
//! A wrong `url` or `compression`, or a gateway that answers 404 in an outage, makes every file look missing or corrupt.

use std::time::Duration;

use parking_lot::Mutex;
use replay_common::Error;
use replay_contents::{Copier, File};
use tokio::time::Instant;

/// So many files in a row may be blamed before the source has given a good one, as it may truly lack them.
const MOST_WITHOUT_EVIDENCE: u32 = 1000;
const LARGEST_PROBE: u64 = 1 << 20;
const BETWEEN_PROBES: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Evidence {
    state: Mutex<State>,
    /// When the last probe began. It is held during a probe, so that the files that wait for one share the next.
    probed_at: tokio::sync::Mutex<Option<Instant>>,
    warned_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct State {
    /// What a probe reads. While the source is unproven, it is one that the destination had, and the source may lack.
    good_file: Option<File>,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    /// It has given no file that a probe could read.
    Unproven {
        blamed: u32,
    },
    Works {
        recovered_at: Option<Instant>,
    },
    /// It does not give a file that it gave before.
    Fails,
}

impl Default for Source {
    fn default() -> Self {
        Self::Unproven { blamed: 0 }
    }
}

impl State {
    fn gave(&mut self, file: &File, now: Instant) {
        let can_probe = file.length <= LARGEST_PROBE;
        self.source = match self.source {
            Source::Unproven { .. } if can_probe => Source::Works { recovered_at: None },
            Source::Unproven { .. } => Source::default(),
            Source::Fails if can_probe => Source::Works { recovered_at: Some(now) },
            unchanged => unchanged,
        };
        if can_probe {
            self.good_file = Some(file.clone());
        }
    }

    fn failed_a_probe(&mut self) {
        if !matches!(self.source, Source::Unproven { .. }) {
            self.source = Source::Fails;
        }
    }

    fn allows_blame(&mut self, tried_at: Instant) -> bool {
        match &mut self.source {
            Source::Works { recovered_at } => recovered_at.is_none_or(|recovered_at| recovered_at <= tried_at),
            Source::Unproven { blamed } if *blamed < MOST_WITHOUT_EVIDENCE => {
                *blamed += 1;
                true
            }
            Source::Unproven { .. } | Source::Fails => false,
        }
    }
}

impl Evidence {
    pub(super) fn copied(&self, file: &File) {
        self.state.lock().gave(file, Instant::now());
    }

    pub(super) fn found_in_destination(&self, file: &File) {
        let state = &mut *self.state.lock();
        if file.length <= LARGEST_PROBE && matches!(state.source, Source::Unproven { .. }) {
            state.good_file = Some(file.clone());
        }
    }

    /// A file that fails alone has no other to show that its server answers.
    pub(super) async fn probe_now_and_then(&self, copier: &Copier) -> Result<(), Error> {
        match self.probed_at.try_lock() {
            Ok(mut last) if last.is_none_or(|last| last.elapsed() >= BETWEEN_PROBES) => {
                self.probe(copier, &mut last).await
            }
            _ => Ok(()),
        }
    }

    /// Whether a file may be recorded as missing or wrong in the source, after a try that began at `tried_at`.
    pub(super) async fn allows_blame(&self, copier: &Copier, tried_at: Instant) -> Result<bool, Error> {
        let (failed_at, mut last) = (Instant::now(), self.probed_at.lock().await);
        if last.is_none_or(|last| last < failed_at) {
            self.probe(copier, &mut last).await?;
        }
        let state = &mut *self.state.lock();
        let is_allowed = state.allows_blame(tried_at);
        if !is_allowed {
            self.warn(state.source);
        }
        Ok(is_allowed)
    }

    /// Reads a good file again.
    async fn probe(&self, copier: &Copier, probed_at: &mut Option<Instant>) -> Result<(), Error> {
        let Some(file) = self.state.lock().good_file.clone() else { return Ok(()) };
        *probed_at = Some(Instant::now());
        match copier.measure(&file.id).await? {
            Ok(_) => self.copied(&file),
            Err(_) => self.state.lock().failed_a_probe(),
        }
        Ok(())
    }

    fn warn(&self, source: Source) {
        let problem = match source {
            Source::Unproven { .. } => {
                format!("{MOST_WITHOUT_EVIDENCE} files in a row were missing or wrong in the source")
            }
            Source::Fails => "the source no longer gives a file that it gave before".to_owned(),
            Source::Works { .. } => return,
        };
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
            *warned_at = Some(Instant::now());
            tracing::error!(
                remedy = "Check the address and the `compression` of `objstorage`.",
                "{problem}: the files that it lacks wait until it gives a good one"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use replay_storage::objstorage::FileId;

    use super::*;

    fn file(length: u64) -> File {
        File { id: FileId::nobodys(), length }
    }

    #[test]
    fn no_file_is_blamed_for_a_try_during_an_outage() {
        let (mut state, start) = (State::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        state.gave(&file(1), at(1));
        assert!(state.allows_blame(at(0)));
        state.failed_a_probe();
        assert!(!state.allows_blame(at(2)));
        state.gave(&file(1), at(4));
        assert_eq!([3, 5].map(|tried_at| state.allows_blame(at(tried_at))), [false, true]);
    }

    #[test]
    fn an_unproven_source_is_blamed_for_only_so_many_files_in_a_row() {
        let (mut state, now) = (State::default(), Instant::now());
        for _ in 0..2 {
            state.failed_a_probe();
            assert_eq!((0..2000).filter(|_| state.allows_blame(now)).count(), 1000);
            state.gave(&file(LARGEST_PROBE + 1), now);
        }
    }
}
