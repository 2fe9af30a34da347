"""Several workers share one consumer group and one database."""

import pytest

from harness.generator import generate
from harness.journal import Journal
from harness.messages import of_type
from harness.storages import Postgresql
from harness.workers import pipeline


@pytest.fixture
def journal(own, servers):
    journal = own(Journal(servers, partitions=3))
    journal.create()
    return journal


@pytest.mark.parametrize("flavor", ["mirror", "default"])
def test_three_workers_store_once_what_is_sent_twice(flavor, servers, own, journal, redis, replay):
    database = own(Postgresql(servers, flavor))
    config = {
        "storage": pipeline("tenacious", database.config()),
        "journal_client": journal.client(on_eof=None, batch_size=20),
        "replayer": redis.reporter(),
    }
    workers = [replay.start(config) for _ in range(3)]
    workers[0].wait_until(lambda: len(journal.members()) == 3, "three members")

    # The copies go to different partitions, so that workers race for the same rows.
    messages = list(generate(1200))
    for start in range(0, len(messages), 100):
        for copy in range(2):
            journal.publish(messages[start : start + 100], partition=(start // 100 + copy) % 3)
    workers[0].wait_until(lambda: journal.lag() == 0, "lag 0")
    for worker in workers:
        worker.stop()

    database.assert_holds(messages)
    assert redis.records() == []
    for table in (
        "content",
        "skipped_content",
        "directory",
        "revision",
        "origin_visit",
        "origin_visit_status",
    ):
        assert database.count(table) == len(of_type(messages, table)), table


def test_a_reference_worker_and_ours_finish_together(journal, postgresql, redis, replay, reference):
    # Without `retry` the reference stops when another writer adds the same person first.
    config = {
        "storage": pipeline("retry", postgresql.config()),
        "journal_client": journal.client(on_eof=None),
        "replayer": redis.reporter(),
    }
    ours, theirs = replay.start(config), reference.start(config)
    theirs.wait_until(lambda: len(journal.members()) == 2, "both members")

    messages = list(generate(1000))
    journal.publish(messages)
    theirs.wait_until(lambda: journal.lag() == 0, "lag 0")
    ours.stop()
    theirs.stop()

    postgresql.assert_holds(messages)
    assert redis.records() == []
    assert any(line.startswith("swh_graph_replayer_operations_total") for line in reference.statsd.packets())


def test_a_static_member_keeps_its_partitions_across_a_restart(journal, postgresql, replay):
    config = {"storage": postgresql.config(), "journal_client": journal.client(on_eof=None)}

    def start(name):
        return replay.start(config, env={"KAFKA_GROUP_INSTANCE_ID": name})

    def members():
        return {member.group_instance_id: member for member in journal.members()}

    def partitions(member):
        return {(at.topic, at.partition) for at in member.assignment.topic_partitions}

    first, second = start("first"), start("second")
    before = first.wait_until(lambda: len(found := members()) == 2 and found, "both members")
    second.stop()
    assert members().keys() == {"first", "second"}

    messages = list(generate(200))
    journal.publish(messages)
    start("second").wait_until(lambda: journal.lag() == 0, "lag 0")

    after = members()
    assert after["first"].member_id == before["first"].member_id
    assert partitions(after["second"]) == partitions(before["second"])
    postgresql.assert_holds(messages)
