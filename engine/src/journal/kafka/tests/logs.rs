//! Logs that lose messages.

use super::*;

fn replay_to_the_end(mock: &Mock, storage: &Arc<Storage>) -> String {
    let mut worker = Worker::start(mock, storage, &[STOP, BY_THE_BROKERS]);
    assert_eq!(worker.wait().unwrap(), Ending::Finished);
    worker.problems()
}

#[test]
fn missed_messages_are_counted_once_and_remembered_by_the_group() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    let missed = || mock.group().group_state(&[origins(0)]).unwrap().missed(&origins(0));
    mock.publish(&origins(0), values(0..3));
    assert_eq!(replay_to_the_end(&mock, &storage), "");
    mock.publish(&origins(0), values(3..780));
    mock.publish(&origins(0), values(780..790));
    mock.age_out(&origins(0), 780);
    assert_eq!(missed(), 777);

    assert_eq!(replay_to_the_end(&mock, &storage), "\nMissed: 777 messages left the log unread.");
    mock.publish(&origins(0), values(790..800));
    assert_eq!(replay_to_the_end(&mock, &storage), "");

    assert_eq!((missed(), storage.count()), (777, 23));
}

#[test]
fn a_new_leader_that_has_not_caught_up_moves_no_commit() {
    use rdkafka::types::RDKafkaApiKey::ListOffsets;
    use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    replay_to_the_end(&mock, &storage);
    mock.publish(&origins(0), values(10..15));
    mock.cluster().request_errors(ListOffsets, &[RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE; 1000]);

    let mut worker = Worker::start(&mock, &storage, &[STOP, BY_THE_BROKERS]);
    until_committed(&mock, &[15]);
    assert!(worker.is_running());
    mock.cluster().clear_request_errors(ListOffsets);

    assert_eq!(worker.wait().unwrap(), Ending::Finished);
    assert_eq!((storage.received.load(Ordering::Relaxed), worker.problems()), (15, String::new()));
}

/// The worker hears of it when it is waiting for the group's answer.
fn goes_on_after_an_offset_ages_out_during_a_rebalance(protocol: &str) {
    use rdkafka::types::RDKafkaApiKey::Fetch;
    use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
    let (mock, storage) = (Mock::new(&[2, 2]), Arc::new(Storage::default()));
    (0..2).for_each(|index| mock.publish(&origins(index), values(0..5)));
    let first = Worker::start(&mock, &storage, &[protocol]);
    until_committed(&mock, &[5, 5]);
    mock.cluster().request_errors(Fetch, &[RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION; 10_000]);
    // The fetch that was waiting comes back empty.
    std::thread::sleep(Duration::from_millis(500));
    for index in 0..2 {
        mock.publish(&origins(index), values(5..20));
        mock.publish(&origins(index), values(20..30));
        mock.age_out(&origins(index), 20);
    }

    let second = Worker::start(&mock, &storage, &[protocol]);
    std::thread::sleep(Duration::from_millis(700));
    mock.cluster().clear_request_errors(Fetch);

    until_committed(&mock, &[30, 30]);
    assert!(first.is_running() && second.is_running());
    assert!((first.problems() + &second.problems()).contains("Missed"));
}

#[test]
fn an_offset_that_ages_out_during_a_cooperative_rebalance_stalls_nothing() {
    goes_on_after_an_offset_ages_out_during_a_rebalance(COOPERATIVE);
}

#[test]
fn an_offset_that_ages_out_while_the_brokers_reassign_stalls_nothing() {
    goes_on_after_an_offset_ages_out_during_a_rebalance(BY_THE_BROKERS);
}

#[test]
fn a_log_that_was_replaced_and_has_grown_past_the_commit_is_read_again() {
    use rdkafka::consumer::{CommitMode, Consumer};
    let (old, new, storage) = (Mock::new(&[1]), Mock::new(&[1]), Arc::new(Storage::default()));
    old.publish(&origins(0), values(0..10));
    replay_to_the_end(&old, &storage);
    let note = old.group().group_state(&[origins(0)]).unwrap().notes[&origins(0)];
    new.publish(&origins(0), values(100..125));
    let mut list = rdkafka::TopicPartitionList::new();
    let mut element = list.add_partition(ORIGINS, 0);
    element.set_offset(rdkafka::Offset::Offset(10)).unwrap();
    element.set_metadata(format!("{note} at=10"));
    new.group().ask(|cluster| cluster.ask(|client, _| client.commit(&list, CommitMode::Sync))).unwrap();

    assert_eq!(replay_to_the_end(&new, &storage), "\nTruncated or recreated: 1 log.");

    assert_eq!(storage.count(), 35);
    assert!(new.group().group_state(&[origins(0)]).unwrap().was_truncated(&origins(0)));
}

#[test]
fn a_topic_recreated_under_a_worker_is_counted_and_read_from_its_start() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    let worker = Worker::start(&mock, &storage, &[RANGE, "auto_offset_reset: latest"]);
    until_committed(&mock, &[0]);
    mock.publish(&origins(0), values(0..10));
    until_committed(&mock, &[10]);

    mock.delete(ORIGINS);
    mock.create(ORIGINS, &[1]);
    mock.publish(&origins(0), values(10..14));

    until_committed(&mock, &[4]);
    assert_eq!(storage.count(), 14);
    assert!(worker.problems().contains("Truncated or recreated: 1 log."));
}
