//! The counts of a run. Progress, the summary, metrics and health are all views of it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, histogram};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Outages, text};

/// A loop that has not turned for this long is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// What a job calls the things that it counts.
#[derive(Clone, Copy)]
pub struct Vocabulary {
    /// Starts the names of its metrics.
    pub metrics: &'static str,
    /// What a row stands for, as a label of the metrics.
    pub row: &'static str,
    pub items: &'static str,
    pub done: &'static str,
    pub skipped: &'static str,
}

impl Vocabulary {
    pub const REPLAY: Self =
        Self { metrics: "replay", row: "object_type", items: "objects", done: "stored", skipped: "tombstones" };
}

pub struct Tally {
    pub outages: Outages,
    pub words: Vocabulary,
    started: Instant,
    /// `None` while the run starts, which may take as long as a server is down.
    heartbeat: Mutex<Option<Instant>>,
    rows: Mutex<BTreeMap<String, Counts>>,
    headline: Mutex<Option<Headline>>,
}

/// How far a job is that does more than its rows count.
#[derive(Clone)]
pub struct Headline {
    pub text: String,
    /// From 0 to 1.
    pub done: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub done: u64,
    pub failed: u64,
    pub skipped: u64,
    /// Objects that a takedown has removed.
    pub held_back: u64,
    pub bytes: u64,
    /// Of this process's share of the journal, if it has one with a known end.
    pub lag: Option<u64>,
}

impl Counts {
    pub fn handled(&self) -> u64 {
        self.done + self.failed + self.skipped + self.held_back
    }

    pub fn sum<'a>(rows: impl IntoIterator<Item = &'a Self>) -> Self {
        rows.into_iter().fold(Self::default(), |sum, row| Self {
            done: sum.done + row.done,
            failed: sum.failed + row.failed,
            skipped: sum.skipped + row.skipped,
            held_back: sum.held_back + row.held_back,
            bytes: sum.bytes + row.bytes,
            lag: sum.lag.into_iter().chain(row.lag).reduce(|a, b| a + b),
        })
    }
}

pub struct Row<'a> {
    tally: &'a Tally,
    name: &'a str,
}

impl Tally {
    pub fn new(words: Vocabulary) -> Arc<Self> {
        let (outages, started) = (Outages::default(), Instant::now());
        let (heartbeat, rows, headline) = Default::default();
        Arc::new(Self { outages, words, started, heartbeat, rows, headline })
    }

    pub fn row<'a>(&'a self, name: &'a str) -> Row<'a> {
        Row { tally: self, name }
    }

    pub fn rows(&self) -> BTreeMap<String, Counts> {
        self.rows.lock().clone()
    }

    pub fn set_lag(&self, row: &str, lag: Option<u64>) {
        if lag.is_some() || self.rows.lock().contains_key(row) {
            self.row(row).update(|counts| counts.lag = lag);
        }
    }

    pub fn set_headline(&self, headline: Headline) {
        *self.headline.lock() = Some(headline);
    }

    pub fn headline(&self) -> Option<Headline> {
        self.headline.lock().clone()
    }

    /// The job's loop calls this at every turn.
    pub fn beat(&self) {
        *self.heartbeat.lock() = Some(Instant::now());
    }

    pub fn has_started(&self) -> bool {
        self.heartbeat.lock().is_some()
    }

    pub fn is_alive(&self) -> bool {
        self.heartbeat.lock().is_none_or(|last| last.elapsed() < LONGEST_SILENCE)
    }

    /// A table of the rows that had any message, and a line for the whole.
    pub fn summary(&self) -> String {
        let (rows, Vocabulary { row, items, done, skipped, .. }) = (self.rows(), self.words);
        let (total, seconds) = (Counts::sum(rows.values()), self.started.elapsed().as_secs_f64());
        let mut table = text::table(&[&row.replace('_', " "), done, "failed", skipped]);
        for (name, counts) in rows.iter().filter(|(_, counts)| counts.handled() > 0) {
            table.add_row([
                name.clone(),
                text::count(counts.done),
                text::count(counts.failed),
                text::count(counts.skipped),
            ]);
        }
        let table = text::paragraph(&table);
        let (count, rate) = (text::count(total.done), text::count((total.done as f64 / seconds.max(0.001)) as u64));
        let failed = text::count(total.failed);
        let held_back = match total.held_back {
            0 => String::new(),
            count => format!("\n{} held back, as a takedown has removed them.", text::count(count)),
        };
        format!("{table}{count} {items} {done} in {seconds:.1} s ({rate}/s), {failed} failed.{held_back}")
    }
}

impl Row<'_> {
    pub fn wrote(&self, items: usize, bytes: usize, latency: Duration) {
        self.update(|counts| {
            counts.done += items as u64;
            counts.bytes += bytes as u64;
        });
        let Vocabulary { metrics, row, .. } = self.tally.words;
        histogram!(format!("{metrics}_write_duration_seconds"), row => self.name.to_owned()).record(latency);
    }

    pub fn skipped(&self, items: usize) {
        self.update(|counts| counts.skipped += items as u64);
    }

    pub fn held_back(&self, items: usize) {
        if items > 0 {
            self.update(|counts| counts.held_back += items as u64);
            let Vocabulary { metrics, row, .. } = self.tally.words;
            counter!(format!("{metrics}_held_back_total"), row => self.name.to_owned()).increment(items as u64);
        }
    }

    pub fn failed(&self, kind: impl Display) {
        self.update(|counts| counts.failed += 1);
        let Vocabulary { metrics, row, .. } = self.tally.words;
        counter!(format!("{metrics}_failures_total"), row => self.name.to_owned(), "kind" => kind.to_string())
            .increment(1);
    }

    fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(self.tally.rows.lock().entry(self.name.to_owned()).or_default());
    }
}
