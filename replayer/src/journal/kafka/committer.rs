//! Sends offsets to the group, one request at a time, so that they arrive in order and a failure is seen.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use replay_backends::kafka::client_error;
use replay_backends::{Error, ErrorKind};
use tokio::sync::watch;

use super::assigned::Assigned;
use super::member::Member;
use super::shared::Shared;
use super::watched::Watched;
use crate::journal::{Lease, LeaseId};
use crate::kafka::{Commit, LastCheck, Partition};
use crate::lock;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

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
struct Pending {
    source: Arc<Assigned>,
    commit: Commit,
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

    /// Commits the same offset again where a loss of stored objects was found or mended, and the note does not say so.
    pub(super) fn renew_loss_notes(&self) {
        self.0.update(|queue| {
            for (lease, offset) in queue.with_outdated_losses() {
                queue.push(lease, offset);
            }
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

    /// Brokers do not check who owns a partition, so a commit sent after we rejoin could move another's offset back.
    /// One that librdkafka already has is safe: it does not rejoin before that is answered.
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
        let mut coverage = lock(&source.lease.coverage);
        self.loss_checks.iter().for_each(|last| coverage.learn(&source.partition, &last.borrow()));
        let commit = Commit { offset, note: source.note_at(offset), coverage: coverage.for_commit(offset) };
        let since = self.pending.get(&lease).map_or_else(Instant::now, |earlier| earlier.since);
        self.pending.insert(lease, Pending { source: source.clone(), commit, since });
    }

    fn with_outdated_losses(&self) -> Vec<(LeaseId, i64)> {
        let Some(last_check) = self.loss_checks.as_ref().map(watch::Receiver::borrow) else { return Vec::new() };
        let is_outdated = |source: &Assigned| {
            let mut coverage = lock(&source.lease.coverage);
            let noted = coverage.lost.clone();
            coverage.learn(&source.partition, &last_check);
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

/// Runs until the process ends.
pub(super) fn run(shared: &Shared) -> Result<(), Error> {
    let mut with_notes = true;
    loop {
        let mut queue = shared.commits.0.wait(Duration::MAX, |queue| !queue.pending.is_empty());
        queue.sending = true;
        let mut sent: Vec<Pending> = queue.pending.values().cloned().collect();
        drop(queue);

        let consumer = shared.consumer().ok_or_else(|| super::bug("there is a commit, and no consumer"))?;
        let Err(error) = send(&consumer, &sent, with_notes) else {
            shared.commits.0.update(|queue| {
                (queue.sending, queue.last_failure) = (false, None);
                queue.acknowledge(&sent);
            });
            continue;
        };
        shared.commits.0.update(|queue| queue.sending = false);
        let (code, error) = (error.rdkafka_error_code(), client_error(&error).context("cannot commit offsets"));
        if error.kind() == ErrorKind::Setup {
            return Err(error);
        }
        if code == Some(Code::OffsetMetadataTooLarge) && std::mem::take(&mut with_notes) {
            tracing::warn!(
                "the brokers' `offset.metadata.max.bytes` leaves no room for a commit's note, so `status` will not \
                 remember missed messages or lost objects, and a log that was replaced may go unnoticed"
            );
        }
        // Usual during a rebalance. The monitor speaks up if it lasts.
        tracing::debug!("{error}");
        let accepted = if code.is_some_and(may_spare_others) { accepted(shared, &mut sent) } else { &[] };
        shared.commits.0.update(|queue| {
            (queue.failures, queue.last_failure) = (queue.failures + 1, Some(error));
            queue.acknowledge(accepted);
        });
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Fails if any one partition does, without saying which.
fn send(consumer: &BaseConsumer<Member>, commits: &[Pending], with_notes: bool) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for Pending { source, commit, .. } in commits {
        let mut element = list.add_partition(&source.partition.topic, source.partition.index);
        element.set_offset(Offset::Offset(commit.offset))?;
        if with_notes {
            element.set_metadata(commit.metadata());
        }
    }
    consumer.commit(&list, CommitMode::Sync)
}

/// Whether the brokers give this error to single partitions of a commit.
fn may_spare_others(code: Code) -> bool {
    matches!(code, Code::UnknownTopicOrPartition | Code::UnknownTopicId | Code::OffsetMetadataTooLarge | Code::Unknown)
}

/// Those of a failed commit that the group has all the same.
fn accepted<'a>(shared: &Shared, sent: &'a mut Vec<Pending>) -> &'a [Pending] {
    let partitions: Vec<Partition> = sent.iter().map(|it| it.source.partition.clone()).collect();
    let commits = shared.cluster.available_commits(&partitions).unwrap_or_default().found;
    sent.retain(|it| commits.get(&it.source.partition).is_some_and(|commit| commit.offset == it.commit.offset));
    sent
}
