//! A worker's place in the link's group on the target. It subscribes to the copies only to be given a share of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::types::RDKafkaRespErr;
use replay_backends::Error;
use replay_backends::kafka::{Client, Observer, client_error};

use crate::kafka::Partition;
use crate::lock;
use crate::mirror::cluster::{Side, settings};
use crate::mirror::topics::Lane;

pub(super) struct Member(Client<BaseConsumer<Listener>>);

pub(super) struct Assignment {
    pub lanes: Vec<Lane>,
    /// Taken with the partitions and never again. librdkafka blanks the member's id and generation when it has lost
    /// them, and the brokers let a blank one commit anything.
    pub generation: ConsumerGroupMetadata,
}

struct Listener {
    observer: Observer,
    lanes: Vec<Lane>,
    assignment: Mutex<Option<Arc<Assignment>>>,
}

impl Member {
    pub(super) fn join(target: &Side, lanes: &[Lane]) -> Result<Self, Error> {
        let listener = Listener { observer: Observer::default(), lanes: lanes.to_vec(), assignment: Mutex::default() };
        let topics: BTreeSet<&str> = lanes.iter().map(|lane| lane.target.topic.as_str()).collect();
        let member = Self(Client::new(&settings::member(&target.properties, &target.group), listener)?);
        member.0.subscribe(&Vec::from_iter(topics)).map_err(|error| client_error(&error))?;
        Ok(member)
    }

    /// Takes part in any rebalance, and gives what the worker holds afterwards.
    pub(super) fn assignment(&self, wait: Duration) -> Result<Option<Arc<Assignment>>, Error> {
        let listener = self.0.context();
        self.0.poll(wait);
        listener.observer.drain(|wait| self.0.poll(wait));
        listener.observer.check()?;
        Ok(lock(&listener.assignment).clone())
    }
}

impl ConsumerContext for Listener {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let given: BTreeSet<Partition> = list.elements().iter().map(Partition::from).collect();
        // The client cannot join again before it has our answer, so this is the generation that made the list.
        *lock(&self.assignment) = consumer.group_metadata().filter(|_| is_assignment).map(|generation| {
            let lanes = self.lanes.iter().filter(|lane| given.contains(&lane.target)).cloned().collect();
            Arc::new(Assignment { lanes, generation })
        });
        // Nothing is ever fetched from the copies.
        let answered = if is_assignment { consumer.assign(&TopicPartitionList::new()) } else { consumer.unassign() };
        if let Err(error) = answered {
            tracing::warn!("cannot answer a rebalance: {error}");
        }
    }
}

replay_backends::observed_context!(Listener);
