//! A worker's place in the link's group on the target. It subscribes to the copies only to be given a share of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::types::RDKafkaRespErr;
use replay_common::Error;
use replay_kafka::{Client, Observer, Partition, client_error};

use crate::cluster::{Side, settings};
use crate::copies::PartitionPair;

pub(super) struct Member(Client<BaseConsumer<Callbacks>>);

pub(super) struct Assignment {
    pub partition_pairs: Vec<PartitionPair>,
    /// Captured at the assignment and never refreshed. Once the partitions are lost librdkafka blanks the member's id
    /// and generation, and the brokers do not fence a blank one.
    pub generation: Arc<ConsumerGroupMetadata>,
}

struct Callbacks {
    observer: Observer,
    partition_pairs: Vec<PartitionPair>,
    assignment: Mutex<Option<Arc<Assignment>>>,
}

impl Member {
    pub(super) fn join(target: &Side, partition_pairs: &[PartitionPair]) -> Result<Self, Error> {
        let callbacks = Callbacks {
            observer: Observer::default(),
            partition_pairs: partition_pairs.to_vec(),
            assignment: Mutex::default(),
        };
        let topics: BTreeSet<&str> = partition_pairs.iter().map(|pair| pair.target.topic.as_str()).collect();
        let member = Self(Client::new(&settings::member(&target.properties, &target.group), callbacks)?);
        member.0.subscribe(&Vec::from_iter(topics)).map_err(|error| client_error(&error))?;
        Ok(member)
    }

    /// Takes part in any rebalance, and gives what the worker holds afterwards.
    pub(super) fn assignment(&self, wait: Duration) -> Result<Option<Arc<Assignment>>, Error> {
        let callbacks = self.0.context();
        self.0.poll(wait);
        callbacks.observer.drain(|wait| self.0.poll(wait));
        callbacks.observer.check()?;
        Ok(callbacks.assignment.lock().clone())
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let given: BTreeSet<Partition> = list.elements().iter().map(Partition::from).collect();
        // The client cannot join again before it has our answer, so this is the generation that made the list.
        *self.assignment.lock() = consumer.group_metadata().filter(|_| is_assignment).map(|generation| {
            let partition_pairs =
                self.partition_pairs.iter().filter(|pair| given.contains(&pair.target)).cloned().collect();
            Arc::new(Assignment { partition_pairs, generation: Arc::new(generation) })
        });
        // Nothing is ever fetched from the copies.
        let answered = if is_assignment { consumer.assign(&TopicPartitionList::new()) } else { consumer.unassign() };
        if let Err(error) = answered {
            tracing::warn!("cannot answer a rebalance: {error}");
        }
    }
}

replay_kafka::observed_context!(Callbacks);
