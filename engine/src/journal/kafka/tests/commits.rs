//! What is committed, and what is stored before an exit.

use rdkafka::types::RDKafkaApiKey::OffsetCommit;
use rdkafka::types::RDKafkaRespErr as Code;

use super::*;
use crate::journal::kafka::assigned::Assigned;
use crate::journal::kafka::start::{PartitionStart, Plan};
use crate::journal::{Lease, Log};

#[test]
fn what_the_poller_holds_is_stored_before_a_message_that_cannot_be_fetched_ends_the_run() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    storage.is_stalled.store(true, Ordering::Relaxed);
    mock.publish(&origins(0), values(0..700));
    let mut worker = Worker::start(&mock, &storage, &[RANGE, "receive.message.max.bytes: 100000"]);
    until("a full engine", || worker.shared.assigned().first().is_some_and(|it| it.next() == 700));
    mock.publish(&origins(0), values(700..1211));
    mock.publish(&origins(0), ["x".repeat(200_000)]);

    until("the end", || worker.has_heard_the_end.load(Ordering::Relaxed));
    storage.is_stalled.store(false, Ordering::Relaxed);

    let error = worker.wait().unwrap_err().to_string();
    assert!(error.contains("partition 0, offset 1211: this message can never be fetched"), "{error}");
    assert_eq!((storage.count(), committed(&mock.group(), &origins(0))), (1211, Some(1211)));
}

#[test]
fn a_commit_is_sent_until_it_is_accepted_and_is_named_while_it_fails() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.cluster().request_errors(OffsetCommit, &[Code::RD_KAFKA_RESP_ERR_INVALID_COMMIT_OFFSET_SIZE; 1000]);

    let mut worker = Worker::start(&mock, &storage, &[STOP, RANGE]);
    until("its name", || worker.problems() == "\nNot committed: topic j.origin, partition 0.");
    assert!(worker.is_running());

    mock.cluster().clear_request_errors(OffsetCommit);
    assert_eq!(worker.wait().unwrap(), Ending::Finished);
    assert_eq!((committed(&mock.group(), &origins(0)), worker.problems()), (Some(10), String::new()));
}

#[test]
fn each_partition_of_a_commit_is_judged_alone() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    let worker = Worker::start(&mock, &storage, &[RANGE]);
    until("the assignment", || worker.shared.assigned().len() == 1);
    // The mock refuses a single partition only if it does not know it.
    let unknown = Partition { topic: "other".into(), index: 0 };
    let partition_start = PartitionStart {
        partition: unknown.clone(),
        plan: Plan::First(0),
        note: Default::default(),
        coverage: Default::default(),
        is_checked: false,
    };
    let (ours, refused) = (worker.shared.assigned()[0].lease.clone(), Lease::new(Log::Records));
    worker.shared.commits.open(Assigned::new(&partition_start, refused.clone(), replay_model::ObjectType::Origin));

    worker.shared.commits.queue(vec![(ours, 0), (refused, 7)]);

    until("its name", || worker.problems() == "\nNot committed: topic other, partition 0.");
    until_committed(&mock, &[0]);
    mock.create("other", &[1]);
    until("its commit", || worker.problems().is_empty());
    assert_eq!(committed(&mock.group(), &unknown), Some(7));
}

#[test]
fn brokers_with_no_room_for_a_note_still_get_the_offsets() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.cluster().request_errors(OffsetCommit, &[Code::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE]);

    assert_eq!(Worker::start(&mock, &storage, &[STOP, RANGE]).wait().unwrap(), Ending::Finished);

    let group_state = mock.group().group_state(&[origins(0)]).unwrap();
    assert_eq!((group_state.positions[&origins(0)].committed, group_state.notes[&origins(0)].last), (Some(10), None));
}

#[test]
fn a_commit_that_is_not_allowed_ends_the_run() {
    let (mock, storage) = (Mock::new(&[1]), Arc::new(Storage::default()));
    mock.publish(&origins(0), values(0..10));
    mock.cluster().request_errors(OffsetCommit, &[Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED]);
    let mut worker = Worker::start(&mock, &storage, &[RANGE]);

    until("the stop", || worker.shared.is_closing());

    assert!(worker.wait().unwrap_err().to_string().contains("cannot commit offsets"));
}
