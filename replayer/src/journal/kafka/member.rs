//! Taking and giving up partitions. librdkafka calls this inside a poll, on the poller's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use replay_backends::Error;
use replay_backends::kafka::{Client, Observer, client_error};

use super::assigned::Assigned;
use super::planner::{Opening, Planner, Plans};
use super::shared::Shared;
use crate::journal::{Event, Lease, Log, Start};
use crate::kafka::{Partition, native_list};
use crate::lock;

/// How long a last commit may hold up the group.
const LAST_COMMIT: Duration = Duration::from_secs(5);

pub(super) type GroupConsumer = Client<BaseConsumer<Member>>;

pub(super) struct Member {
    shared: Arc<Shared>,
    pub observer: Observer,
    /// Rises whenever the assignment changes.
    generation: AtomicU64,
    pub planner: Planner,
}

impl Member {
    /// Makes the group's consumer, which has not subscribed yet.
    pub(super) fn new_consumer(shared: &Arc<Shared>) -> Result<Arc<GroupConsumer>, Error> {
        let (observer, generation, planner) = (Observer::default(), AtomicU64::new(0), Planner::new(shared));
        let member = Self { shared: shared.clone(), observer, generation, planner };
        let consumer = Client::new(&shared.config.properties, member)?;
        Ok(lock(&shared.consumer).insert(Arc::new(consumer)).clone())
    }

    pub(super) fn successor(&self) -> Result<Arc<GroupConsumer>, Error> {
        Self::new_consumer(&self.shared)
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Tells the engine of new partitions, before any of their messages.
    pub(super) fn take(&self, openings: impl IntoIterator<Item = Opening>) {
        let subscription = self.shared.subscription();
        let mut assignment = lock(&self.shared.assignment);
        let starts = openings.into_iter().filter_map(|opening| {
            let (partition, (offset, commit)) = (opening.partition.clone(), opening.plan.offset());
            let topic = subscription.topics.get(&partition.topic)?;
            let lease = Lease::new(Log::Topic { partition: partition.clone(), topic: topic.clone() });
            let source = Assigned::new(&opening, lease.clone(), topic.object_type);
            self.planner.report(&self.shared, &opening);
            self.shared.commits.open(source.clone());
            assignment.insert(partition, source);
            Some(Start { lease, offset, commit })
        });
        self.shared.send(Event::Assigned(starts.collect()));
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns when the engine has let go of the partitions, and their last offsets are committed or never will be.
    pub(super) fn give_up(&self, partitions: &[Partition], lost: bool) {
        let mut assignment = lock(&self.shared.assignment);
        let leases: Vec<_> = partitions.iter().filter_map(|it| Some(assignment.remove(it)?.lease.clone())).collect();
        drop(assignment);
        lock(&self.shared.deferred).retain(|it| !partitions.contains(it));
        self.generation.fetch_add(1, Ordering::Relaxed);
        if leases.is_empty() {
            return;
        }
        if lost {
            tracing::warn!("lost {} partitions to the group; their last messages will be read again", leases.len());
        }
        self.shared.demand.lock().released = false;
        self.shared.send(Event::Revoked { leases: leases.clone(), lost });
        drop(self.shared.demand.wait(Duration::MAX, |demand| demand.released || demand.closing));
        if !lost {
            self.shared.commits.flush(LAST_COMMIT);
        }
        self.shared.commits.forget(&leases, LAST_COMMIT);
    }

    pub(super) fn give_up_all(&self, lost: bool) {
        let partitions: Vec<Partition> = lock(&self.shared.assignment).keys().cloned().collect();
        self.give_up(&partitions, lost);
    }

    fn assign(&self, consumer: &BaseConsumer<Self>, partitions: &[Partition]) -> Result<(), Error> {
        let shared = &self.shared;
        let plan = |_: &_| self.planner.plan(shared, partitions);
        let Plans { openings, deferred, ends } =
            shared.cluster.insist_while(&shared.tally.outages, || !shared.is_closing(), plan)?;
        // What comes of a deferred partition is dropped, as it has no lease.
        let offsets = openings.iter().map(|it| (&it.partition, it.first_fetch()));
        native_list(offsets.chain(deferred.iter().map(|it| (it, Offset::End))))
            .and_then(|list| {
                if is_incremental(consumer) { consumer.incremental_assign(&list) } else { consumer.assign(&list) }
            })
            .map_err(|error| client_error(&error).context("cannot take the assigned partitions"))?;
        self.take(openings);
        lock(&shared.deferred).extend(deferred);
        let assigned = shared.assigned();
        shared.send(Event::Ends(
            assigned.iter().filter_map(|it| Some((it.lease.clone(), *ends.get(&it.partition)?))).collect(),
        ));
        let count = assigned.len() + lock(&shared.deferred).len();
        tracing::info!("assigned {count} of {} partitions", shared.subscription().partitions.len().max(count));
        Ok(())
    }
}

fn is_incremental(consumer: &BaseConsumer<Member>) -> bool {
    matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

impl ConsumerContext for Member {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions: Vec<Partition> = list.elements().iter().map(Partition::from).collect();
        let result = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.assign(consumer, &partitions).inspect_err(|_| {
                // librdkafka waits for an answer, even to close.
                let nothing = TopicPartitionList::new();
                if is_incremental(consumer) {
                    consumer.incremental_assign(&nothing)
                } else {
                    consumer.assign(&nothing)
                }
                .ok();
            })
        } else {
            self.give_up(&partitions, consumer.assignment_lost());
            let result =
                if is_incremental(consumer) { consumer.incremental_unassign(list) } else { consumer.unassign() };
            result.map_err(|error| client_error(&error).context("cannot give up the revoked partitions"))
        };
        if let Err(error) = result {
            self.shared.send(Event::Failed(error));
        }
    }
}

replay_backends::observed_context!(Member);
