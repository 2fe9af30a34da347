//! The offsets that wait to be committed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use replay_common::Error;
use replay_kafka::{Commit, LastCheck, Partition};
use tokio::sync::watch;

use super::assigned::Assigned;
use super::watched::Watched;
use crate::journal::{Lease, LeaseId};

#[derive(Default)]
pub(super) struct Commits(Watched<Queue>);

#[derive(Default)]
struct Queue {
    /// Each with the last offset that may be committed.
    sources: HashMap<LeaseId, (Arc<Assigned>, i64)>,
    loss_checks: Option<watch::Receiver<LastCheck>>,
    /// An offset stays here until the brokers have acknowledged it.
    pending: HashMap<LeaseId, Pending>,
    /// The partitions in which the group is known to have had a commit.
    existing: BTreeSet<Partition>,
    sending: bool,
    failures: u64,
    last_failure: Option<Error>,
}

#[derive(Clone)]
pub(super) struct Pending {
    pub source: Arc<Assigned>,
    pub commit: Commit,
    /// Since when the partition has waited without any commit being acknowledged.
    since: Instant,
}

impl Commits {
    pub(super) fn open(&self, source: Arc<Assigned>) {
        self.0.lock().sources.insert(source.lease.id, (source.clone(), source.next()));
    }

    pub(super) fn follow(&self, loss_checks: watch::Receiver<LastCheck>) {
        self.0.lock().loss_checks = Some(loss_checks);
    }

    pub(super) fn queue(&self, offsets: Vec<(Arc<Lease>, i64)>) {
        self.0.update(|queue| offsets.into_iter().for_each(|(lease, offset)| queue.push(lease.id, offset)));
    }

    /// Commits the same offset again wherever the last loss check has changed the note's list of lost objects.
    pub(super) fn renew_loss_notes(&self) {
        self.0.update(|queue| {
            for (lease, offset) in queue.with_outdated_losses() {
                queue.push(lease, offset);
            }
        });
    }

    /// Waits for offsets to send. [`Self::forget`] then waits until [`Self::end_sending`].
    pub(super) fn start_sending(&self) -> Vec<Pending> {
        let mut queue = self.0.wait(Duration::MAX, |queue| !queue.pending.is_empty());
        queue.sending = true;
        queue.pending.values().cloned().collect()
    }

    pub(super) fn end_sending(&self) {
        self.0.update(|queue| queue.sending = false);
    }

    /// The outcome of one request: the offsets that the group now has, and why the others failed.
    pub(super) fn answered(&self, accepted: &[Pending], failure: Option<Error>) {
        self.0.update(|queue| {
            queue.failures += u64::from(failure.is_some());
            queue.last_failure = failure;
            queue.acknowledge(accepted);
        });
    }

    /// Waits until all is committed, a few attempts have failed, or time is up. Returns whether all is committed.
    pub(super) fn flush(&self, timeout: Duration) -> bool {
        const ATTEMPTS: u64 = 3;
        let failures = self.0.lock().failures;
        self.0
            .wait(timeout, |queue| queue.pending.is_empty() || queue.failures >= failures + ATTEMPTS)
            .pending
            .is_empty()
    }

    /// Drops the leases' unsent commits. Brokers do not check who owns a partition, so one sent after we rejoin could
    /// move the new owner's offset back. One already in librdkafka is safe: it rejoins only after the answer.
    pub(super) fn forget(&self, leases: &[Arc<Lease>], timeout: Duration) {
        self.0.update(|queue| {
            for lease in leases {
                queue.sources.remove(&lease.id);
                queue.pending.remove(&lease.id);
            }
        });
        drop(self.0.wait(timeout, |queue| !queue.sending));
    }

    /// The partitions that have waited at least so long for a commit, and why the last one failed, if it did.
    pub(super) fn overdue(&self, after: Duration) -> (BTreeSet<Partition>, Option<Error>) {
        let queue = self.0.lock();
        let overdue = queue.pending.values().filter(|it| it.since.elapsed() >= after);
        (overdue.map(|it| it.source.partition.clone()).collect(), queue.last_failure.clone())
    }

    pub(super) fn has_existed(&self, partition: &Partition) -> bool {
        self.0.lock().existing.contains(partition)
    }

    pub(super) fn set_exists(&self, partition: &Partition, exists: bool) {
        let existing = &mut self.0.lock().existing;
        if exists {
            existing.insert(partition.clone());
        } else {
            existing.remove(partition);
        }
    }
}

impl Queue {
    fn push(&mut self, lease: LeaseId, offset: i64) {
        let Some((source, latest)) = self.sources.get_mut(&lease) else { return };
        *latest = offset;
        let mut coverage = source.lease.coverage.lock();
        self.loss_checks.iter().for_each(|last| last.borrow().apply(&source.partition, &mut coverage));
        let commit = Commit { offset, note: source.note_at(offset), coverage: coverage.for_commit(offset) };
        let since = self.pending.get(&lease).map_or_else(Instant::now, |earlier| earlier.since);
        self.pending.insert(lease, Pending { source: source.clone(), commit, since });
    }

    fn with_outdated_losses(&self) -> Vec<(LeaseId, i64)> {
        let Some(last_check) = self.loss_checks.as_ref().map(watch::Receiver::borrow) else { return Vec::new() };
        let is_outdated = |source: &Assigned| {
            let mut coverage = source.lease.coverage.lock();
            let noted = coverage.lost.clone();
            last_check.apply(&source.partition, &mut coverage);
            coverage.lost != noted
        };
        self.sources
            .iter()
            .filter(|(_, (source, _))| is_outdated(source))
            .map(|(lease, (_, offset))| (*lease, *offset))
            .collect()
    }

    fn acknowledge(&mut self, sent: &[Pending]) {
        for Pending { source, commit, .. } in sent {
            if !self.existing.contains(&source.partition) {
                self.existing.insert(source.partition.clone());
            }
            match self.pending.get_mut(&source.lease.id) {
                Some(latest) if latest.commit != *commit => latest.since = Instant::now(),
                _ => drop(self.pending.remove(&source.lease.id)),
            }
        }
    }
}
