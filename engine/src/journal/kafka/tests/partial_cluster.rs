//! Some of the cluster does not answer.

use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
use replay_common::Outages;
use replay_kafka::{Affixes, Reason};

use super::*;
use crate::journal::config::tests::read_kafka;
use crate::journal::kafka::{JournalScan, TopicSelector, WhenOffline};

fn goes_on_without_broker_1(end_it: impl Fn(&Mock)) {
    let (mock, storage) = (Mock::new(&[1, 1]), Arc::new(Storage::default()));
    (0..2).for_each(|index| mock.publish(&origins(index), values(index as u32 * 400..(index as u32 + 1) * 400)));
    let (watcher, partitions) = (mock.group(), [origins(0), origins(1)]);
    assert_eq!(watcher.positions(&partitions).unwrap().len(), 2);
    storage.is_stalled.store(true, Ordering::Relaxed);
    // With a session so long that its end does not help.
    let mut worker = Worker::start(&mock, &storage, &[STOP, "session.timeout.ms: 100000, heartbeat.interval.ms: 200"]);
    until("the assignment", || worker.shared.assigned().len() == 2);

    end_it(&mock);
    mock.unlist(1);
    mock.move_coordinator(2);
    (0..2).for_each(|index| mock.elect(&origins(index), Some(2)));
    storage.is_stalled.store(false, Ordering::Relaxed);

    // Clients turn from a silent broker to the others by asking all for their groups: see `fetch_metadata`. The mock has
    // no such request, so it reaches a broker only as a new connection.
    mock.while_disconnecting(3, || {
        assert_eq!(worker.wait().unwrap(), Ending::Finished);
        assert_eq!((storage.count(), worker.shared.tally.outages.ongoing()), (800, Vec::new()));
        assert!(watcher.positions(&partitions).unwrap().values().all(|it| (it.committed, it.end) == (Some(400), 400)));
    });
}

#[test]
fn a_dead_broker_is_left_behind() {
    goes_on_without_broker_1(|mock| mock.cluster().broker_down(1).unwrap());
}

#[test]
fn a_frozen_broker_is_left_behind() {
    goes_on_without_broker_1(|mock| mock.cluster().broker_round_trip_time(1, Duration::from_secs(600)).unwrap());
}

#[test]
fn an_offline_partition_is_named_and_waited_for_while_the_rest_is_stored() {
    let (mock, storage) = (Mock::new(&[1, 2]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.publish(&origins(1), values(10..30));
    mock.elect(&origins(1), None);
    let group_state = mock.group().group_state(&[origins(0), origins(1)]).unwrap();
    assert_eq!(Vec::from_iter(group_state.positions.keys()), [&origins(0)]);
    assert_eq!(group_state.unavailable.to_string(), "topic j.origin, partition 1: it has no leader");

    let mut worker = Worker::start(&mock, &storage, &[STOP, RANGE]);
    until_committed(&mock, &[10]);
    until("its name", || worker.problems() == "\nUnavailable: topic j.origin, partition 1.");
    assert!(worker.is_running() && worker.shared.tally.outages.ongoing().is_empty());

    mock.elect(&origins(1), Some(3));
    assert_eq!(worker.wait().unwrap(), Ending::Finished);
    assert_eq!((storage.count(), worker.problems()), (30, String::new()));
}

#[test]
fn a_leader_that_is_listed_and_silent_costs_only_its_own_partitions() {
    let mock = Mock::new(&[1, 2, 3]);
    mock.cluster().broker_round_trip_time(2, Duration::from_secs(600)).unwrap();

    let ends = mock.group().ask(|cluster| cluster.available_ends(&[0, 1, 2].map(origins))).unwrap();

    assert_eq!(Vec::from_iter(ends.found.into_keys()), [origins(0), origins(2)]);
    assert_eq!(Vec::from_iter(ends.unavailable.0), [(origins(1), Reason::SilentLeader(2))]);
}

#[test]
fn a_topic_that_cannot_answer_does_not_pass_for_empty() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.create("j.release", &[1, 2]);
    mock.publish(&origins(0), values(0..10));
    mock.publish(&Partition { topic: "j.release".into(), index: 1 }, values(10..20));
    mock.cluster().topic_error("j.release", RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE).unwrap();

    let mut worker = Worker::start(&mock, &storage, &[STOP, RANGE, "topic.metadata.refresh.interval.ms: 500"]);
    until_committed(&mock, &[10]);
    until("its name", || worker.problems().contains("Unavailable: topic j.release"));

    mock.cluster().topic_error("j.release", rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    assert_eq!(worker.wait().unwrap(), Ending::Finished);
    assert_eq!(storage.count(), 20);
}

#[test]
fn a_scan_has_every_partition_of_a_topic_that_comes_back() {
    let (mock, outages) = (Mock::new(&[1, 2, 3]), Outages::default());
    mock.cluster().topic_error(ORIGINS, RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE).unwrap();
    let brokers = mock.cluster().bootstrap_servers();
    let (journal, kafka) = read_kafka(&format!("brokers: '{brokers}', group_id: g, prefix: j")).unwrap();
    let (wanted, watched) = (TopicSelector::new(&journal, &kafka, &[Affixes::default()]), outages.clone());
    let scan =
        std::thread::spawn(move || JournalScan::open(&kafka, &wanted, None, WhenOffline::Wait, 1 << 20, outages));

    until("the outage", || !watched.ongoing().is_empty());
    mock.cluster().topic_error(ORIGINS, rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    assert_eq!(Vec::from_iter(scan.join().unwrap().unwrap().spans.keys().cloned()), [0, 1, 2].map(origins));
}

#[test]
fn latest_begins_the_other_partitions_while_one_is_offline() {
    let (mock, storage) = (Mock::new(&[1, 2]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.publish(&origins(1), values(10..30));
    mock.elect(&origins(1), None);

    let _worker = Worker::start(&mock, &storage, &[COOPERATIVE, "auto_offset_reset: latest"]);
    until_committed(&mock, &[10]);
    mock.publish(&origins(0), values(30..35));
    until_committed(&mock, &[15]);

    mock.elect(&origins(1), Some(2));
    until_committed(&mock, &[15, 20]);
    mock.publish(&origins(1), values(35..40));
    until_committed(&mock, &[15, 25]);
    assert_eq!(storage.count(), 10);
}

#[test]
fn a_topic_that_is_deleted_is_named_while_the_rest_goes_on() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.create("j.release", &[2]);
    let keys = [RANGE, "topic.metadata.refresh.interval.ms: 500, topic.metadata.propagation.max.ms: 0"];
    let worker = Worker::start(&mock, &storage, &keys);
    until("the assignment", || worker.shared.assigned().len() == 2);

    mock.delete("j.release");
    until("the rebalance", || worker.shared.assigned().len() == 1);
    mock.publish(&origins(0), values(0..10));

    until_committed(&mock, &[10]);
    until("its name", || worker.problems() == "\nUnavailable: topic j.release, partition 0.");
}

#[test]
fn a_group_without_a_coordinator_is_an_outage() {
    let (mock, storage) = (Mock::new(&[2]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.cluster().broker_down(1).unwrap();

    let worker = Worker::start(&mock, &storage, &[RANGE]);
    until("the outage", || worker.shared.tally.outages.ongoing() == ["Kafka"]);

    mock.cluster().broker_up(1).unwrap();
    until("the messages", || storage.count() == 10 && worker.shared.tally.outages.ongoing().is_empty());
}
