"""Logs with gaps, huge messages, and offsets that lie outside their log."""

import json
import re
import signal
import time
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition

from harness import HOST
from harness.commits import last_note
from harness.generator import directory, origins
from harness.health import get
from harness.journal import Journal
from harness.messages import Message
from harness.ports import free_port
from harness.waiting import DEADLINE, wait_until

ORIGINS = origins(30)


@pytest.fixture
def config(postgresql, journal):
    return lambda **client: {"storage": postgresql.config(), "journal_client": journal.client(**client)}


def age_out(journal, until):
    partitions = [TopicPartition(journal.topic("origin"), at, until) for at in range(journal.partitions)]
    for deletion in journal.admin.delete_records(partitions).values():
        deletion.result()


def missed(worker):
    return [int(count) for count in re.findall(r"ERROR.* (\d+) messages were missed", worker.stderr)]


def test_on_eof_stop_passes_markers_and_ends_before_an_open_transaction(config, journal, postgresql, replay):
    journal.create(["origin"])
    producer = Producer({"bootstrap.servers": journal.broker, "transactional.id": journal.prefix})
    producer.init_transactions(DEADLINE)

    def send(messages):
        producer.begin_transaction()
        for message in messages:
            producer.produce(journal.topic("origin"), message.value, message.key)
        producer.flush(DEADLINE)

    send(ORIGINS[:10])
    producer.commit_transaction(DEADLINE)
    send(ORIGINS[10:20])
    producer.abort_transaction(DEADLINE)
    send(ORIGINS[20:])
    replay.run(config(), timeout=30)
    assert (postgresql.count("origin"), journal.lag()) == (10, 10)

    producer.commit_transaction(DEADLINE)
    wait_until(lambda: journal.lag() == 11, "the marker")
    replay.run(config(), timeout=30)
    assert (postgresql.count("origin"), journal.lag()) == (20, 0)
    postgresql.assert_lacks(ORIGINS[10:20])


def test_on_eof_stop_ends_on_a_compacted_topic(config, journal, postgresql, replay):
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    journal.create(["origin"], config=eager)
    journal.publish([*ORIGINS, *ORIGINS[::2], Message("origin", None, ORIGINS[1].key)])
    time.sleep(0.3)
    journal.publish(ORIGINS[-1:])  # closes the segment

    def is_compacted():
        with closing(Consumer({"bootstrap.servers": journal.broker, "group.id": journal.prefix})) as consumer:
            consumer.assign([TopicPartition(journal.topic("origin"), 0, OFFSET_BEGINNING)])
            return consumer.poll(DEADLINE).offset() > 1

    wait_until(is_compacted, "the log cleaner", interval=1)
    replay.run(config(), timeout=30)

    assert journal.lag() == 0
    postgresql.assert_holds([ORIGINS[0], *ORIGINS[2:]])


def test_on_eof_stop_ends_on_a_log_that_has_aged_out_whole(config, journal, replay):
    journal.publish(ORIGINS)
    age_out(journal, len(ORIGINS))

    assert missed(replay.run(config(), timeout=30)) == []


def test_every_compression_is_read(config, journal, postgresql, replay):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    directories = [directory(200, variant) for variant in range(len(codecs))]
    journal.create(["directory"])
    for codec, message in zip(codecs, directories, strict=True):
        producer = Producer({"bootstrap.servers": journal.broker, "compression.type": codec})
        producer.produce(journal.topic("directory"), message.value, message.key)
        producer.flush(DEADLINE)

    replay.run(config())

    postgresql.assert_holds(directories)


def test_a_huge_message_is_stored_or_named(config, journal, postgresql, replay):
    directories = [directory(1), directory(2), directory(10_000), directory(3)]
    for message in directories:  # each in a batch of its own
        journal.publish([message])
    small_fetches = {"fetch.message.max.bytes": 10_000}

    worker = replay.run(
        config(on_eof=None, **small_fetches, **{"receive.message.max.bytes": 100_000}), expect=1
    )
    assert f"{journal.topic('directory')}, partition 0, offset 2: this message can never" in worker.stderr
    assert journal.lag() == 2

    replay.run(config(**small_fetches))
    postgresql.assert_holds(directories)


def test_a_commit_that_has_aged_out_is_reported_once(config, journal, postgresql, replay):
    journal.publish(ORIGINS)
    replay.run(config(), "-n", "5")
    age_out(journal, 12)

    assert missed(replay.run(config())) == [7]
    postgresql.assert_holds(ORIGINS[12:])
    assert missed(replay.run(config())) == []


def test_missed_messages_stay_in_sight_until_they_are_cleared(config, journal, replay):
    def status():
        return json.loads(replay.run(config(), "status", "--json").stdout)

    def metrics_of_a_worker(*expected):
        address = f"{HOST}:{free_port()}"
        worker = replay.start(config(on_eof=None) | {"replayer": {"http": address}})
        worker.wait_for_output("assigned")
        worker.wait_until(lambda: all(it in get(address, "/metrics")[1] for it in expected), str(expected))
        worker.wait_until(lambda: journal.lag() == 0, "the rest")
        worker.stop()
        return worker

    journal.publish(ORIGINS)
    replay.run(config(), "-n", "5")
    age_out(journal, 12)
    assert status()["missed"] == 7

    first = metrics_of_a_worker("replay_missed_messages_total 7\n")
    assert "Missed: 7 messages" in first.stdout
    metrics_of_a_worker("replay_missed_messages_total 0\n", "replay_group_missed_messages 7\n")
    assert status()["missed"] == 7
    assert "clear-losses" in replay.run(config(), "check").stdout

    replay.run(config(), "offsets", "clear-losses", "--dry-run")
    assert "Missed: 7 messages" in replay.run(config(), "status").stdout
    replay.run(config(), "offsets", "clear-losses")
    assert (status()["missed"], journal.lag()) == (0, 0)


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_logs_that_age_out_under_a_worker_are_reported(strategy, servers, own, postgresql, replay):
    journal = own(Journal(servers, partitions=2))
    journal.publish(ORIGINS[:3], partition=0)  # the other partition has no commit yet
    client = journal.client(on_eof=None) | {"partition.assignment.strategy": strategy}
    worker = replay.start({"storage": postgresql.config(), "journal_client": client})
    worker.wait_until(lambda: journal.lag() == 0, "the first messages")

    worker.signal(signal.SIGSTOP)
    time.sleep(2)  # its last fetch comes back empty
    journal.publish(ORIGINS[3:15], partition=0)
    journal.publish(ORIGINS[15:], partition=1)
    age_out(journal, 10)
    worker.signal(signal.SIGCONT)
    worker.wait_until(lambda: journal.lag() == 0, "the rest")
    worker.stop()

    assert sorted(missed(worker)) == [7, 10]
    postgresql.assert_holds(ORIGINS[10:15] + ORIGINS[25:])


def test_a_commit_past_the_end_reads_the_log_again(config, journal, postgresql, replay):
    journal.publish(ORIGINS)
    beyond = ConsumerGroupTopicPartitions(journal.group, [TopicPartition(journal.topic("origin"), 0, 1000)])
    journal.admin.alter_consumer_group_offsets([beyond])[journal.group].result()

    worker = replay.run(config())

    assert re.search("ERROR.* offset 1000 is past the end", worker.stderr)
    assert "Truncated or recreated: 1 log." in worker.stdout
    assert json.loads(replay.run(config(), "status", "--json").stdout)["truncated"] == 1
    assert journal.lag() == 0
    postgresql.assert_holds(ORIGINS)


def test_a_topic_recreated_under_a_worker_is_read_from_its_start(config, journal, postgresql, replay):
    journal.publish(ORIGINS[:25])
    worker = replay.start(config(on_eof=None))
    worker.wait_until(lambda: journal.lag() == 0, "the old topic")

    journal.delete("origin")
    journal.publish(ORIGINS[25:])
    worker.wait_until(lambda: postgresql.count("origin") == len(ORIGINS), "the new topic")
    worker.stop()

    assert journal.lag() == 0


def test_a_topic_that_is_recreated_and_outgrows_a_frozen_worker(config, journal, postgresql, replay):
    journal.publish(ORIGINS[:10])
    worker = replay.start(config(on_eof=None, **{"topic.metadata.refresh.interval.ms": 1000}))
    worker.wait_until(lambda: journal.lag() == 0, "the old topic")

    worker.signal(signal.SIGSTOP)
    journal.delete("origin")
    journal.publish(ORIGINS[10:])
    worker.signal(signal.SIGCONT)

    worker.wait_until(lambda: postgresql.count("origin") == len(ORIGINS), "the new topic")
    worker.stop()
    assert "Truncated or recreated: 1 log." in worker.stdout


def test_a_log_that_was_replaced_and_is_longer_is_read_from_its_start(config, journal, postgresql, replay):
    """As after an unclean election, which leaves the group's commit in place."""
    journal.publish(ORIGINS[:10])
    replay.run(config())
    with closing(Consumer({"bootstrap.servers": journal.broker, "group.id": journal.group})) as group:
        commits = [TopicPartition(journal.topic("origin"), 0, 10, metadata=last_note(journal))]
        journal.delete("origin")
        wait_until(lambda: not journal.committed(), "the commit to go with its topic")
        journal.publish(ORIGINS[10:])
        group.commit(offsets=commits, asynchronous=False)

    assert re.search("ERROR.* another message than before lies at offset 9", replay.run(config()).stderr)

    postgresql.assert_holds(ORIGINS)


def test_latest_commits_its_start_at_once(config, journal, postgresql, replay):
    journal.publish(ORIGINS[:10])
    latest = config(on_eof=None, auto_offset_reset="latest", **{"group.instance.id": "only"})
    worker = replay.start(latest)
    worker.wait_until(lambda: journal.lag() == 0, "the commit")
    worker.kill()

    journal.publish(ORIGINS[10:])
    replay.start(latest).wait_until(lambda: journal.lag() == 0, "what came meanwhile")

    postgresql.assert_holds(ORIGINS[10:])
    postgresql.assert_lacks(ORIGINS[:10])
