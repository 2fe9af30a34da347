//! What `status` found, which is also its JSON. Pure.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use replay_kafka::{GroupMember, GroupState, Position, StartAt, Unavailable};
use serde::Serialize;

use super::fill::FillReport;
use super::storage::StorageReport;
use crate::jobs::takedowns::upkeep;

/// Rates are averages over about this long.
const RATE_WINDOW: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub(crate) struct Report {
    pub group: String,
    #[serde(flatten)]
    pub total: Progress,
    #[serde(rename = "types")]
    pub rows: BTreeMap<String, Progress>,
    pub unavailable_partitions: Unavailable,
    /// `None` if the brokers do not tell.
    pub members: Option<Vec<GroupMember>>,
    /// `None` without an `error_reporter`.
    pub failures: Option<Failures>,
    /// `None` without a `storage` that keeps what it is given.
    pub storage: Option<StorageReport>,
    /// `None` unless the storage says that a fill has not ended.
    pub fill: Option<FillReport>,
    /// `None` without `replayer.takedowns`.
    pub takedowns: Option<upkeep::Report>,
}

/// Sums over partitions.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Progress {
    pub partitions: u64,
    pub start: u64,
    pub end: u64,
    /// A partition without a commit inside its log counts with the offset where a worker would begin.
    pub committed: u64,
    pub lag: u64,
    pub missed: u64,
    /// Partitions whose log was truncated or recreated.
    pub truncated: u64,
    /// Partitions that cannot answer. Their offsets are in no sum.
    pub unavailable: u64,
    #[serde(flatten)]
    pub pace: Option<Pace>,
}

/// Messages per second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Pace {
    pub rate: f64,
    /// The rate, less what the journal gains meanwhile.
    pub catch_up_rate: f64,
    /// `None` if the lag does not shrink.
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Failures {
    pub total: u64,
    pub types: BTreeMap<String, u64>,
    /// If false, the counts are lower bounds.
    pub complete: bool,
    /// Why Redis could not be asked.
    pub error: Option<String>,
}

impl Report {
    /// Each position counts for the row that it names.
    pub(crate) fn new<'a>(
        group: &str,
        positions: impl IntoIterator<Item = (&'a str, Position)>,
        start_at: StartAt,
        members: Option<Vec<GroupMember>>,
    ) -> Self {
        let (mut total, mut rows) = (Progress::default(), BTreeMap::<String, Progress>::new());
        for (row, position) in positions {
            total.add(position, start_at);
            rows.entry(row.to_owned()).or_default().add(position, start_at);
        }
        let unavailable_partitions = Unavailable::default();
        Self {
            group: group.to_owned(),
            total,
            rows,
            unavailable_partitions,
            members,
            failures: None,
            storage: None,
            fill: None,
            takedowns: None,
        }
    }

    /// Adds what positions do not show: the partitions without one, and the losses that workers have moved past.
    pub(crate) fn with_trouble(
        mut self,
        group_state: &GroupState,
        row_of: impl Fn(&str) -> Option<&'static str>,
    ) -> Self {
        for partition in group_state.positions.keys().chain(group_state.unavailable.0.keys()) {
            let Some(row) = row_of(&partition.topic) else { continue };
            let missed = group_state.notes.get(partition).map_or(0, |note| note.missed);
            self.add_trouble(
                row,
                group_state.unavailable.contains(partition),
                missed,
                group_state.was_truncated(partition),
            );
        }
        Self { unavailable_partitions: group_state.unavailable.clone(), ..self }
    }

    /// The same for one partition of `row`.
    pub(super) fn add_trouble(&mut self, row: &str, is_unavailable: bool, missed: u64, was_truncated: bool) {
        for progress in [&mut self.total, self.rows.entry(row.to_owned()).or_default()] {
            progress.partitions += u64::from(is_unavailable);
            progress.unavailable += u64::from(is_unavailable);
            progress.missed += missed;
            progress.truncated += u64::from(was_truncated);
        }
    }
}

impl Progress {
    fn add(&mut self, position: Position, start_at: StartAt) {
        let (end, lag) = (position.end.unsigned_abs(), position.lag(start_at));
        self.partitions += 1;
        self.start += position.start.unsigned_abs();
        self.end += end;
        self.committed += end - lag;
        self.lag += lag;
        self.missed += position.missed();
    }

    /// Of what the logs still hold, from 0 to 1.
    pub(crate) fn share_done(&self) -> f64 {
        1.0 - self.lag as f64 / self.end.saturating_sub(self.start).max(1) as f64
    }

    fn pace_since(&self, earlier: &Self, elapsed: Duration) -> Pace {
        let per_second = |from: u64, to: u64| (to as f64 - from as f64) / elapsed.as_secs_f64().max(0.001);
        let catch_up_rate = per_second(self.lag, earlier.lag);
        let will_end = self.unavailable == 0 && (self.lag == 0 || catch_up_rate > 0.0);
        let seconds_left = will_end.then(|| (self.lag as f64 / catch_up_rate).ceil() as u64);
        Pace { rate: per_second(earlier.committed, self.committed).max(0.0), catch_up_rate, seconds_left }
    }
}

/// The last reports of a watch.
#[derive(Default)]
pub(crate) struct History(VecDeque<(Instant, Progress, BTreeMap<String, Progress>)>);

impl History {
    /// Remembers the report and, unless it is the first, gives it its pace.
    pub(crate) fn add(&mut self, report: &mut Report, now: Instant) {
        // Sums over other partitions cannot be compared.
        let shape = |total: &Progress| (total.partitions, total.unavailable);
        self.0.retain(|(_, total, _)| shape(total) == shape(&report.total));
        while self.0.get(1).is_some_and(|(then, ..)| now - *then >= RATE_WINDOW) {
            self.0.pop_front();
        }
        if let Some((then, total, rows)) = self.0.front() {
            report.total.pace = Some(report.total.pace_since(total, now - *then));
            for (name, row) in &mut report.rows {
                row.pace = rows.get(name).map(|earlier| row.pace_since(earlier, now - *then));
            }
        }
        self.0.push_back((now, report.total, report.rows.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_allows_for_a_growing_journal() {
        let at = |committed, end| Progress { committed, end, lag: end - committed, ..Progress::default() };
        for (now, rate, catch_up_rate, seconds_left) in [
            (at(300, 1100), 20.0, 10.0, Some(80)),
            (at(300, 1300), 20.0, -10.0, None),
            (at(100, 1000), 0.0, 0.0, None),
            (at(0, 1000), 0.0, -10.0, None),
            (at(1000, 1000), 90.0, 90.0, Some(0)),
        ] {
            assert_eq!(
                now.pace_since(&at(100, 1000), Duration::from_secs(10)),
                Pace { rate, catch_up_rate, seconds_left }
            );
        }
        assert_eq!(at(5, 5).pace_since(&at(5, 5), Duration::from_secs(1)).seconds_left, Some(0));
    }
}
