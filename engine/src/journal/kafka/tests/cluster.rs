//! librdkafka's mock cluster, with three brokers. Broker 1 is the coordinator.

// `MockCluster` wraps only some of the mock's functions.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rdkafka::mocking::{MockCluster, MockCoordinator};
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaMockCluster, RDKafkaRespErr};
use rdkafka::{ClientConfig, bindings as native};
use replay_kafka::{Group, Partition, Properties};

use super::DEADLINE;

pub(super) const GROUP: &str = "g";
pub(super) const ORIGINS: &str = "j.origin";
/// The request's number in the protocol.
const CONSUMER_GROUP_HEARTBEAT: i16 = 68;

/// The cluster lives as long as its producer.
pub(super) struct Mock(BaseProducer);

pub(super) fn origins(index: i32) -> Partition {
    Partition { topic: ORIGINS.into(), index }
}

impl Mock {
    /// With the topic [`ORIGINS`], whose partitions have these leaders.
    pub(super) fn new(leaders: &[i32]) -> Self {
        let mock = Self(ClientConfig::new().set("test.mock.num.brokers", "3").create().unwrap());
        // SAFETY: the pointer is that of a live cluster, here and below.
        unsafe {
            native::rd_kafka_mock_group_initial_rebalance_delay_ms(mock.native(), 0);
            native::rd_kafka_mock_set_group_consumer_heartbeat_interval_ms(mock.native(), 200);
        }
        mock.move_coordinator(1);
        mock.create(ORIGINS, leaders);
        mock
    }

    pub(super) fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.0.client().mock_cluster().unwrap()
    }

    fn native(&self) -> *mut RDKafkaMockCluster {
        // SAFETY: the client is live.
        unsafe { native::rd_kafka_handle_mock_cluster(self.0.client().native_ptr()) }
    }

    pub(super) fn create(&self, topic: &str, leaders: &[i32]) {
        self.cluster().create_topic(topic, leaders.len() as i32, 3).unwrap();
        for (index, leader) in (0..).zip(leaders) {
            self.cluster().partition_leader(topic, index, Some(*leader)).unwrap();
        }
    }

    pub(super) fn delete(&self, topic: &str) {
        let topic = CString::new(topic).unwrap();
        // SAFETY: see `new`.
        succeed(unsafe { native::rd_kafka_mock_topic_delete(self.native(), topic.as_ptr()) });
    }

    pub(super) fn age_out(&self, partition: &Partition, until: i64) {
        let topic = CString::new(partition.topic.as_str()).unwrap();
        // SAFETY: see `new`.
        succeed(unsafe {
            native::rd_kafka_mock_partition_delete_records(self.native(), topic.as_ptr(), partition.index, until)
        });
    }

    /// What the controller does with a broker that has stopped answering.
    pub(super) fn unlist(&self, broker: i32) {
        // SAFETY: see `new`.
        succeed(unsafe { native::rd_kafka_mock_broker_remove_from_metadata(self.native(), broker) });
    }

    /// Closes the broker's connections every few seconds, until `call` ends.
    pub(super) fn while_disconnecting(&self, broker: i32, call: impl FnOnce()) {
        let (calling, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_secs(3)) == Err(RecvTimeoutError::Timeout) {
                    self.cluster().broker_down(broker).and_then(|()| self.cluster().broker_up(broker)).unwrap();
                }
            });
            let _calling = calling;
            call();
        });
    }

    /// Under `group.protocol: consumer`, turns every member away as if its last session were still alive.
    pub(super) fn hold_instance_ids(&self) {
        let errors = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNRELEASED_INSTANCE_ID; 1000];
        // SAFETY: see `new`. The errors are copied.
        unsafe {
            native::rd_kafka_mock_push_request_errors_array(
                self.native(),
                CONSUMER_GROUP_HEARTBEAT,
                errors.len(),
                errors.as_ptr(),
            );
        }
    }

    pub(super) fn release_instance_ids(&self) {
        // SAFETY: see `new`.
        unsafe { native::rd_kafka_mock_clear_request_errors(self.native(), CONSUMER_GROUP_HEARTBEAT) };
    }

    pub(super) fn elect(&self, partition: &Partition, leader: Option<i32>) {
        self.cluster().partition_leader(&partition.topic, partition.index, leader).unwrap();
    }

    pub(super) fn move_coordinator(&self, broker: i32) {
        self.cluster().coordinator(MockCoordinator::Group(GROUP.into()), broker).unwrap();
    }

    /// Through a producer of its own, which knows nothing of earlier leaders.
    pub(super) fn publish(&self, partition: &Partition, values: impl IntoIterator<Item = String>) {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster().bootstrap_servers()).set("batch.num.messages", "100");
        let producer: BaseProducer = config.create().unwrap();
        for value in values {
            let record = BaseRecord::<(), _>::to(&partition.topic).partition(partition.index).payload(&value);
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        super::until("the producer", || {
            producer.poll(Duration::ZERO);
            producer.in_flight_count() == 0
        });
        producer.flush(DEADLINE).unwrap();
    }

    pub(super) fn group(&self) -> Group {
        let mut properties = Properties::default();
        properties.set_brokers(&self.cluster().bootstrap_servers());
        Group::new(&properties, GROUP).unwrap()
    }
}

fn succeed(code: RDKafkaRespErr) {
    assert_eq!(code, RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
}
