//! How far a fill is: for the terminal, the metrics and `status`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;
use replay_common::text::{self, plural};
use replay_common::{Headline, Tally};
use replay_engine::journal::kafka::PartitionProblems;
use replay_kafka::Note;
use replay_storage::fill::{Activity, Meter, Phase};
use serde::{Deserialize, Serialize};

use super::bookmark::Bookmark;

/// Until the indexes are being built, they are taken to need as long as the rows.
const LOADING: f64 = 0.5;
const TICK: Duration = Duration::from_millis(500);

/// It is also the JSON of `status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    pub phase: String,
    /// The index or the dictionary that it works on, if any.
    pub subject: String,
    /// Of the whole fill, from 0 to 1.
    pub done: f64,
    /// Until the last index is built.
    pub seconds_left: Option<u64>,
    pub missed: u64,
    pub truncated: u64,
    /// Of the window or the index that it works on.
    pub failed_tries: u32,
}

impl Progress {
    /// Such as `indexing content_pkey, 71% done, 3h left`.
    pub(crate) fn line(&self) -> String {
        let doing = format!("{} {}", self.phase, self.subject);
        let mut parts = vec![doing.trim_end().to_owned(), format!("{}% done", (100.0 * self.done).floor())];
        parts.extend(self.seconds_left.and_then(|left| text::time_left(left, 1.0)).map(|left| format!("{left} left")));
        parts.extend((self.missed > 0).then(|| format!("{} missed", plural(self.missed, "message"))));
        parts.extend((self.truncated > 0).then(|| format!("{} truncated", plural(self.truncated, "log"))));
        parts.extend((self.failed_tries > 1).then(|| format!("{} tries failed", self.failed_tries)));
        text::terminal_safe(&parts.join(", ")).into_owned()
    }
}

/// The offsets of the journal.
#[derive(Clone, Copy, Default)]
struct Offsets {
    stored: u64,
    in_window: u64,
    all: u64,
}

fn share_done(Activity { phase, share, .. }: &Activity, offsets: Offsets) -> f64 {
    let of_window = match phase {
        Phase::Starting | Phase::Rebuilding => 0.0,
        Phase::Reading => 0.3,
        Phase::Deduplicating => 0.3 + 0.1 * share,
        Phase::Writing => 0.4 + 0.6 * share,
        Phase::Indexing | Phase::Analysing => return LOADING + (1.0 - LOADING) * share,
        Phase::Committing => return 1.0,
    };
    LOADING * ((offsets.stored as f64 + of_window * offsets.in_window as f64) / offsets.all.max(1) as f64).min(1.0)
}

/// The time left, at the mean pace since the loading or the indexing began in this process.
#[derive(Default)]
struct Estimate {
    since: Option<(bool, Instant, f64)>,
}

impl Estimate {
    fn seconds_left(&mut self, phase: Phase, done: f64, now: Instant) -> Option<u64> {
        let is_loading = matches!(phase, Phase::Reading | Phase::Deduplicating | Phase::Writing);
        self.since.take_if(|(was_loading, ..)| *was_loading != is_loading);
        if matches!(phase, Phase::Starting | Phase::Rebuilding) {
            return None;
        }
        let (_, then, done_then) = *self.since.get_or_insert((is_loading, now, done));
        (done > done_then).then(|| ((now - then).as_secs_f64() * (1.0 - done) / (done - done_then)).round() as u64)
    }
}

/// The tries in a row that failed at one piece of work.
#[derive(Default)]
struct FailedTries {
    count: u32,
    stored: u64,
    subject: String,
}

impl FailedTries {
    /// Between two tries, the fill is starting and has no subject.
    fn at(&self, stored: u64, Activity { phase, subject, .. }: &Activity) -> u32 {
        if self.stored == stored && (*phase == Phase::Starting || self.subject == *subject) { self.count } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct Tracker {
    pub meter: Meter,
    /// The offsets that the open window has taken.
    pub in_window: Arc<AtomicU64>,
    stored: Mutex<(Offsets, Note)>,
    estimate: Mutex<Estimate>,
    failed_tries: Mutex<FailedTries>,
}

impl Tracker {
    /// For a bookmark that is in the database.
    pub(super) fn note(&self, bookmark: &Bookmark) {
        let (stored, all) = bookmark.offsets();
        *self.stored.lock() = (Offsets { stored, all, in_window: 0 }, bookmark.losses());
        self.in_window.store(0, Ordering::Relaxed);
    }

    pub(super) fn note_failure(&self) {
        let (activity, stored, mut tries) = (self.meter.get(), self.stored.lock().0.stored, self.failed_tries.lock());
        *tries = FailedTries { count: tries.at(stored, &activity) + 1, stored, subject: activity.subject };
    }

    pub(super) fn progress(&self) -> Progress {
        let (activity, (offsets, losses)) = (self.meter.get(), *self.stored.lock());
        let done = share_done(&activity, Offsets { in_window: self.in_window.load(Ordering::Relaxed), ..offsets });
        let seconds_left = self.estimate.lock().seconds_left(activity.phase, done, Instant::now());
        let failed_tries = self.failed_tries.lock().at(offsets.stored, &activity);
        let subject = match activity.phase {
            Phase::Rebuilding => format!("the dictionary of {} ({:.0}%)", activity.subject, 100.0 * activity.share),
            _ => activity.subject,
        };
        let phase = activity.phase.name().to_owned();
        Progress {
            phase,
            subject,
            done,
            seconds_left,
            missed: losses.missed,
            truncated: losses.truncations,
            failed_tries,
        }
    }

    pub(super) async fn show(&self, tally: &Tally) -> Infallible {
        describe_gauge!("replay_fill_phase", "1 for the phase that the fill is in.");
        describe_gauge!("replay_fill_done_ratio", "The share of the fill that is done, index builds included.");
        describe_gauge!("replay_fill_seconds_left", "An estimate, or NaN while there is none.");
        describe_gauge!("replay_fill_failed_tries", "How often the present window or index has failed.");
        let problems = PartitionProblems::new();
        loop {
            let progress = self.progress();
            for phase in Phase::ALL.map(Phase::name) {
                gauge!("replay_fill_phase", "phase" => phase).set(u8::from(phase == progress.phase));
            }
            gauge!("replay_fill_done_ratio").set(progress.done);
            gauge!("replay_fill_seconds_left").set(progress.seconds_left.map_or(f64::NAN, |left| left as f64));
            gauge!("replay_fill_failed_tries").set(progress.failed_tries);
            problems.set_noted([self.stored.lock().1].into_iter());
            tally.set_headline(Headline { text: progress.line(), done: progress.done });
            tally.beat();
            tokio::time::sleep(TICK).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_includes_the_indexes_and_then_follows_their_own_pace() {
        let (start, mut estimate) = (Instant::now(), Estimate::default());
        for (seconds, phase, share, stored, in_window, done, left) in [
            (0, Phase::Rebuilding, 0.9, 200, 0, 0.1, None),
            (900, Phase::Reading, 0.0, 200, 0, 0.1, None),
            (1000, Phase::Writing, 1.0, 200, 200, 0.2, Some(800)),
            (1300, Phase::Indexing, 0.0, 1000, 0, 0.5, None),
            (1310, Phase::Indexing, 0.5, 1000, 0, 0.75, Some(10)),
        ] {
            let activity = Activity { phase, share, ..Activity::default() };
            assert!((share_done(&activity, Offsets { stored, in_window, all: 1000 }) - done).abs() < 1e-9);
            assert_eq!(estimate.seconds_left(phase, done, start + Duration::from_secs(seconds)), left);
        }
    }
}
