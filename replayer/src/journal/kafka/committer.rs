//! Sends offsets to the group, one request at a time, so that they arrive in order and a failure is seen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use replay_backends::kafka::client_error;
use replay_backends::{Error, ErrorKind};

use super::member::Member;
use super::shared::Shared;
use super::watched::Watched;
use crate::journal::{Lease, LeaseId, Log};
use crate::kafka::native_list;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Commits(Watched<Queue>);

#[derive(Default)]
struct Queue {
    /// An offset stays here until the brokers have acknowledged it.
    pending: HashMap<LeaseId, (Arc<Lease>, i64)>,
    sending: bool,
    failures: u64,
}

impl Commits {
    pub(super) fn queue(&self, offsets: Vec<(Arc<Lease>, i64)>) {
        self.0.update(|queue| queue.pending.extend(offsets.into_iter().map(|commit| (commit.0.id, commit))));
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
        self.0.update(|queue| leases.iter().for_each(|lease| drop(queue.pending.remove(&lease.id))));
        drop(self.0.wait(timeout, |queue| !queue.sending));
    }
}

/// Runs until the process ends.
pub(super) fn run(shared: &Shared, consumer: &BaseConsumer<Member>) -> Result<(), Error> {
    loop {
        let mut queue = shared.commits.0.wait(Duration::MAX, |queue| !queue.pending.is_empty());
        queue.sending = true;
        let offsets: Vec<(Arc<Lease>, i64)> = queue.pending.values().cloned().collect();
        drop(queue);

        let partitions = offsets.iter().filter_map(|(lease, offset)| match &lease.log {
            Log::Topic { partition, .. } => Some((partition, Offset::Offset(*offset))),
            Log::File(_) | Log::Records => None,
        });
        let result = native_list(partitions).and_then(|list| consumer.commit(&list, CommitMode::Sync));
        shared.commits.0.update(|queue| {
            queue.sending = false;
            queue.failures += u64::from(result.is_err());
            for (lease, sent) in offsets.iter().filter(|_| result.is_ok()) {
                if queue.pending.get(&lease.id).is_some_and(|(_, latest)| latest == sent) {
                    queue.pending.remove(&lease.id);
                }
            }
        });
        match result.map_err(|error| client_error(&error).context("cannot commit offsets")) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
            // Usual during a rebalance. The monitor speaks up if the brokers are down.
            Err(error) => {
                tracing::debug!("{error}");
                std::thread::sleep(RETRY_PAUSE);
            }
        }
    }
}
