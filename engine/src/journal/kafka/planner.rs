//! Asks the brokers what [`start`] needs to know of newly assigned partitions, and reports what was lost of them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use replay_common::Error;
use replay_kafka::{Offsets, Partition, StartAt};

use super::shared::Shared;
use super::start::{self, Bounds, PartitionStart, Plan};

/// A leader that was frozen still answers for a moment after it is replaced, and shows its log as it was.
const SECOND_LOOK: Duration = Duration::from_secs(3);

pub(super) struct Plans {
    pub partition_starts: Vec<PartitionStart>,
    /// Those whose start cannot be chosen while they do not answer. They must not hold up the others.
    pub deferred: Vec<Partition>,
    pub ends: Offsets,
}

pub(super) struct Planner {
    started: DateTime<Utc>,
    /// The partitions at start-up. Later ones are read from their start, even with `auto_offset_reset: latest`.
    first_partitions: BTreeSet<Partition>,
    ever_deferred: Mutex<BTreeSet<Partition>>,
    /// Where we began each log without a commit, to notice if retention deletes messages before the first commit.
    first_starts: Mutex<Offsets>,
    /// The offset up to which missed messages were counted, so that a failed commit does not count them twice.
    counted_until: Mutex<Offsets>,
    checks_logs: AtomicBool,
}

impl Planner {
    pub(super) fn new(shared: &Shared) -> Self {
        Self {
            started: Utc::now(),
            first_partitions: shared.subscription().partitions.iter().cloned().collect(),
            ever_deferred: Mutex::default(),
            first_starts: Mutex::default(),
            counted_until: Mutex::default(),
            checks_logs: AtomicBool::new(true),
        }
    }

    /// One attempt. Blocks.
    pub(super) fn plan(&self, shared: &Shared, partitions: &[Partition]) -> Result<Plans, Error> {
        let cluster = &shared.cluster;
        shared.list_topics()?;
        let commits = cluster.available_commits(partitions)?;
        let committed: Offsets = commits.found.iter().map(|(it, commit)| (it.clone(), commit.offset)).collect();
        let starts = cluster.available_starts(partitions)?;
        let ends = cluster.available_ends(&starts.unavailable.others(partitions))?.found;
        let beyond = confirmed_beyond(shared, &committed, &ends)?;
        let bounds = |it: &Partition| {
            Some(Bounds {
                start: *starts.found.get(it)?,
                end: *ends.get(it)?,
                commit_is_beyond: beyond.contains_key(it),
            })
        };
        let is_open = |it: &Partition| !committed.contains_key(it) && !shared.commits.has_existed(it);
        let answering = commits.unavailable.others(partitions);
        let open: Vec<Partition> = answering.iter().filter(|it| is_open(it) && bounds(it).is_some()).cloned().collect();
        let (adopted, written_since) = (adopt(shared, &open)?, self.written_while_deferred(shared, &open)?);

        // A commit outside a log that does not answer now shows at the first fetch.
        let plan = |it: &Partition| {
            if let Some(&offset) = committed.get(it) {
                return start::plan(Some(offset), bounds(it), shared.config.start_at);
            }
            if !is_open(it) {
                return Some(Plan::Vanished { start: bounds(it)?.start });
            }
            if shared.config.storm.is_some() {
                bounds(it)?;
            }
            let chosen = adopted.get(it).copied().map(Plan::Adopted);
            chosen
                .or(written_since.get(it).copied().map(Plan::Latest))
                .or_else(|| self.first_plan(shared, it, bounds(it)))
        };
        let partition_start = |it: &Partition| {
            let plan = plan(it)?;
            let earlier = commits.found.get(it).cloned().unwrap_or_default();
            let (note, coverage) = (plan.note(earlier.note), plan.coverage(earlier.coverage, earlier.offset));
            let is_in_log =
                note.last.is_some_and(|last| starts.found.get(it).is_none_or(|start| *start <= last.offset));
            let is_checked = is_in_log && self.checks_logs.load(Ordering::Relaxed);
            Some(PartitionStart { partition: it.clone(), plan, note, coverage, is_checked })
        };
        let partition_starts: Vec<PartitionStart> = answering.iter().filter_map(partition_start).collect();
        let opened: BTreeSet<&Partition> = partition_starts.iter().map(|it| &it.partition).collect();
        let deferred: Vec<Partition> = partitions.iter().filter(|it| !opened.contains(it)).cloned().collect();
        self.ever_deferred.lock().extend(deferred.iter().cloned());
        opened.iter().for_each(|it| shared.commits.set_exists(it, committed.contains_key(it)));
        Ok(Plans { partition_starts, deferred, ends })
    }

    /// For a partition that has never had a commit.
    fn first_plan(&self, shared: &Shared, partition: &Partition, bounds: Option<Bounds>) -> Option<Plan> {
        if shared.config.start_at == StartAt::Latest && !self.first_partitions.contains(partition) {
            return Some(Plan::Latest(bounds?.start));
        }
        let plan = start::plan(None, bounds, shared.config.start_at)?;
        let Plan::First(start) = plan else { return Some(plan) };
        let earlier = self.first_starts.lock().insert(partition.clone(), start).filter(|it| *it < start);
        Some(earlier.map_or(plan, |committed| Plan::AgedOut { committed, start }))
    }

    /// With `auto_offset_reset: latest`, a deferred partition begins where it ended when this worker started.
    fn written_while_deferred(&self, shared: &Shared, open: &[Partition]) -> Result<Offsets, Error> {
        let is_late = |it: &&Partition| self.first_partitions.contains(it) && self.ever_deferred.lock().contains(it);
        let late = open.iter().filter(is_late).filter(|_| shared.config.start_at == StartAt::Latest);
        shared.cluster.first_since(&late.cloned().collect::<Vec<_>>(), self.started)
    }

    /// Stops fetching the message before each commit. Returns false, and does nothing, if no such fetch is pending.
    pub(super) fn stop_checking_logs(&self, shared: &Shared) -> bool {
        let is_awaited = shared.assigned().iter().any(|it| it.is_being_checked());
        self.checks_logs.fetch_and(!is_awaited, Ordering::Relaxed);
        is_awaited
    }

    /// Logs and counts what the plan says is lost.
    pub(super) fn report(&self, shared: &Shared, PartitionStart { partition, plan, .. }: &PartitionStart) {
        let (sign, start) = match *plan {
            Plan::AgedOut { committed, start } => {
                let counted = self.counted_until.lock().insert(partition.clone(), start).unwrap_or(committed);
                shared.problems.add_missed(u64::try_from(start - committed.max(counted)).unwrap_or(0));
                return tracing::error!(
                    "{partition}: {} messages were missed: the group's offset {committed} has aged out of the log, which \
                     now starts at {start}. Going on from there; the missed objects must come from another copy of the \
                     journal",
                    start - committed
                );
            }
            Plan::Beyond { committed, start } => {
                (format!("the committed offset {committed} is past the end of"), start)
            }
            Plan::Vanished { start } => ("the group's commit is gone from".to_owned(), start),
            Plan::Replaced { at, start } => (format!("another message than before lies at offset {at} of"), start),
            Plan::Resume(_) | Plan::Beginning | Plan::First(_) | Plan::Latest(_) | Plan::Adopted(_) => return,
        };
        self.counted_until.lock().remove(partition);
        shared.problems.add_truncation();
        tracing::error!("{partition}: {sign} the log, which was truncated or recreated. Reading it again from {start}");
    }
}

/// The logs that end before their offset, and still do a few seconds later, with where they end. Blocks.
pub(super) fn confirmed_beyond(shared: &Shared, offsets: &Offsets, ends: &Offsets) -> Result<Offsets, Error> {
    let suspects = shared.cluster.available_beyond(offsets, ends)?.found;
    if suspects.is_empty() || !shared.sleep(SECOND_LOOK) {
        return Ok(Offsets::new());
    }
    Ok(shared.cluster.available_beyond(offsets, &suspects)?.found)
}

/// Storm's offsets, if the config asks for that.
fn adopt(shared: &Shared, open: &[Partition]) -> Result<Offsets, Error> {
    let Some(spout) = &shared.config.storm else { return Ok(Offsets::new()) };
    spout.adopt(&shared.cluster, open, &shared.tally.outages, || !shared.is_closing())
}
