//! Adds offsets to a transaction, within a deadline.
//!
//! librdkafka ignores the call's timeout while it has no connection to the group's coordinator, and looks for a new
//! coordinator only when some other connection opens or closes. So once that broker dies, the call may never return.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use replay_kafka::Client;

/// So that librdkafka's own error, which says more, comes first.
const GRACE: Duration = Duration::from_secs(1);

/// After a timeout, a thread keeps the producer until the call returns. That does no harm: it never commits, and the
/// next producer's epoch fences its offsets.
pub(super) fn send<C: ProducerContext + 'static>(
    producer: &Arc<Client<ThreadedProducer<C>>>,
    offsets: TopicPartitionList,
    generation: &Arc<ConsumerGroupMetadata>,
    timeout: Duration,
) -> KafkaResult<()> {
    let (producer, generation, (reply, answer)) = (producer.clone(), generation.clone(), mpsc::channel());
    let call = move || reply.send(producer.send_offsets_to_transaction(&offsets, &generation, timeout)).ok();
    std::thread::Builder::new().spawn(call).map_err(|_| KafkaError::Global(Code::CriticalSystemResource))?;
    answer.recv_timeout(timeout + GRACE).unwrap_or(Err(KafkaError::Global(Code::CoordinatorNotAvailable)))
}

#[cfg(test)]
mod tests {
    use rdkafka::Offset;
    use rdkafka::consumer::Consumer;
    use rdkafka::mocking::{MockCluster, MockCoordinator};
    use replay_common::ErrorKind;
    use replay_kafka::{Partition, Properties, client_error, native_list, standalone_consumer};

    use super::*;
    use crate::copying::producer::Callbacks;

    const PATIENCE: Duration = Duration::from_secs(30);

    #[test]
    fn the_call_ends_though_the_groups_coordinator_has_died() {
        let mock = MockCluster::new(2).unwrap();
        mock.create_topic("t", 1, 1).unwrap();
        mock.coordinator(MockCoordinator::Transaction("id".into()), 1).unwrap();
        mock.coordinator(MockCoordinator::Group("g".into()), 2).unwrap();
        let mut properties = Properties::default();
        properties.set_brokers(&mock.bootstrap_servers());
        let generation = Arc::new(standalone_consumer(&properties, "g").unwrap().group_metadata().unwrap());
        properties.set("transactional.id", "id");
        let producer: Arc<Client<ThreadedProducer<Callbacks>>> =
            Arc::new(Client::new(&properties, Callbacks::default()).unwrap());
        let offsets = || native_list([(&Partition { topic: "t".into(), index: 0 }, Offset::Offset(1))]).unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        send(&producer, offsets(), &generation, PATIENCE).unwrap();

        mock.broker_down(2).unwrap();
        let error = send(&producer, offsets(), &generation, Duration::from_secs(1)).unwrap_err();

        assert_eq!(client_error(&error).kind(), ErrorKind::Outage);
        assert!(producer.commit_transaction(Duration::from_secs(1)).is_err());
    }
}
