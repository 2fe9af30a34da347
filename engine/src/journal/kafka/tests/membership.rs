//! Joining, sharing and leaving the group.

use rdkafka::types::RDKafkaApiKey::Heartbeat;
use rdkafka::types::RDKafkaRespErr as Code;

use super::*;

fn shares_and_takes_back(protocol: &str) {
    let (mock, storage) = (Mock::new(&[1, 2]), Arc::new(Storage::default()));
    let publish = |round: u32| {
        for index in 0..2 {
            let first = (round * 2 + index) * 10;
            mock.publish(&origins(index as i32), values(first..first + 10));
        }
    };
    publish(0);
    let first = Worker::start(&mock, &storage, &[protocol]);
    until_committed(&mock, &[10, 10]);

    let mut second = Worker::start(&mock, &storage, &[protocol]);
    until("a partition each", || [&first, &second].iter().all(|it| it.shared.assigned().len() == 1));
    publish(1);
    until_committed(&mock, &[20, 20]);

    second.stop();
    publish(2);
    until_committed(&mock, &[30, 30]);
    assert_eq!((storage.count(), first.shared.assigned().len()), (60, 2));
    until("no trouble", || first.problems().is_empty());
}

#[test]
fn partitions_change_hands_eagerly() {
    shares_and_takes_back(RANGE);
}

#[test]
fn partitions_change_hands_cooperatively() {
    shares_and_takes_back(COOPERATIVE);
}

#[test]
fn partitions_change_hands_as_the_brokers_say() {
    shares_and_takes_back(BY_THE_BROKERS);
}

#[test]
fn a_revoke_waits_for_the_writes_in_flight_and_commits_them() {
    let (mock, storage) = (Mock::new(&[1, 2]), Arc::new(Storage::default()));
    storage.is_stalled.store(true, Ordering::Relaxed);
    (0..2).for_each(|index| mock.publish(&origins(index), values(index as u32 * 10..index as u32 * 10 + 10)));
    let first = Worker::start(&mock, &storage, &[BY_THE_BROKERS]);
    until("the writes", || storage.received.load(Ordering::Relaxed) == 20);

    let others_storage = Arc::new(Storage::default());
    let second = Worker::start(&mock, &others_storage, &[BY_THE_BROKERS]);
    until("the revoke", || first.shared.assigned().len() == 1);
    storage.is_stalled.store(false, Ordering::Relaxed);

    until("the handover", || second.shared.assigned().len() == 1);
    until_committed(&mock, &[10, 10]);
    assert_eq!((storage.count(), others_storage.count()), (20, 0));
}

#[test]
fn an_expelled_member_joins_again_and_reads_what_it_had_not_committed() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    storage.is_stalled.store(true, Ordering::Relaxed);
    mock.publish(&origins(0), values(0..10));
    let worker = Worker::start(&mock, &storage, &[RANGE]);
    until("the write", || storage.received.load(Ordering::Relaxed) == 10);

    mock.cluster().request_errors(Heartbeat, &[Code::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION]);
    until("the second write", || storage.received.load(Ordering::Relaxed) == 20);
    assert_eq!(committed(&mock.group(), &origins(0)), None);

    storage.is_stalled.store(false, Ordering::Relaxed);
    until_committed(&mock, &[10]);
    assert!(worker.is_running());
}

#[test]
fn a_static_member_waits_for_its_old_session_to_end() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.hold_instance_ids();

    let worker = Worker::start(&mock, &storage, &[BY_THE_BROKERS, "group.instance.id: only"]);
    until("the outage", || worker.shared.tally.outages.ongoing() == ["Kafka"]);
    mock.release_instance_ids();

    until_committed(&mock, &[10]);
    until("its end", || worker.shared.tally.outages.ongoing().is_empty());
}

#[test]
fn a_topic_that_appears_later_is_read_whole() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    let keys = [COOPERATIVE, "auto_offset_reset: latest", "topic.metadata.refresh.interval.ms: 500"];
    let worker = Worker::start(&mock, &storage, &keys);
    until_committed(&mock, &[0]);

    mock.create("j.release", &[1, 2]);
    mock.publish(&Partition { topic: "j.release".into(), index: 1 }, values(0..10));

    until("its messages", || storage.count() == 10);
    assert_eq!(worker.shared.subscription().partitions.len(), 3);
}
