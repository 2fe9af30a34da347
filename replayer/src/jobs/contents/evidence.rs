//! Evidence that the source works, so that a fault of the whole source is not recorded file by file.
//!
//! A wrong `url` or `compression`, or a gateway that answers 404 in an outage, makes every file look missing or corrupt.

use std::time::Duration;

use parking_lot::Mutex;
use replay_common::Error;
use replay_contents::{Copier, File};
use tokio::time::Instant;

/// So many files in a row may be blamed with no evidence.
const MOST_IN_A_ROW: u32 = 1000;
const LARGEST_PROBE: u64 = 1 << 20;
const BETWEEN_PROBES: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Evidence(Mutex<State>);

#[derive(Default)]
struct State {
    /// One that the source should have.
    good_file: Option<File>,
    /// Since the source last gave a file right.
    blamed: u32,
    probed_at: Option<Instant>,
    warned_at: Option<Instant>,
}

fn is_due(last: &mut Option<Instant>, interval: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= interval);
    *last = if is_due { Some(Instant::now()) } else { *last };
    is_due
}

impl Evidence {
    /// Of a file that the destination has, now or since earlier.
    pub(super) fn stored(&self, file: &File, was_read: bool) {
        let mut state = self.0.lock();
        state.blamed = if was_read { 0 } else { state.blamed };
        if file.length <= LARGEST_PROBE {
            state.good_file = Some(file.clone());
        }
    }

    /// Reads a good file again, as a file that fails alone has no other to show that its server answers.
    pub(super) async fn probe(&self, copier: &Copier) -> Result<(), Error> {
        let file = {
            let state = &mut *self.0.lock();
            state.good_file.clone().filter(|_| is_due(&mut state.probed_at, BETWEEN_PROBES))
        };
        if let Some(file) = file
            && copier.measure(&file.id).await?.is_ok()
        {
            self.0.lock().blamed = 0;
        }
        Ok(())
    }

    /// Whether one more file may be recorded as missing or wrong in the source.
    pub(super) async fn allows_blame(&self, copier: &Copier) -> Result<bool, Error> {
        if self.0.lock().blamed >= MOST_IN_A_ROW {
            self.probe(copier).await?;
        }
        let state = &mut *self.0.lock();
        if state.blamed < MOST_IN_A_ROW {
            state.blamed += 1;
            return Ok(true);
        }
        if is_due(&mut state.warned_at, BETWEEN_WARNINGS) {
            tracing::error!(
                remedy = "Check the address and the `compression` of `objstorage`.",
                "{MOST_IN_A_ROW} files in a row were missing or wrong in the source: the next ones wait until it gives a good one"
            );
        }
        Ok(false)
    }
}
