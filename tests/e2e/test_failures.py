"""Bad messages are recorded, and good ones are never blamed."""

import re
import time

import pytest

from harness.fresh import KINDS
from harness.generator import generate
from harness.journal import Journal
from harness.messages import Message, of_type
from harness.storages import Postgresql
from harness.vectors import vectors
from harness.workers import pipeline, tenacious

KEY = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?\+00:00/[a-z_]+(:[0-9a-f]*)?")
UNDECODABLE = Message("directory", b"\xc1")

# Valid objects that may still be recorded.
REFUSED_EVERYWHERE = {
    "origin_visit/no_visit",  # each replay would add another visit
    "origin_visit/visit_zero",
    "origin_visit_status/no_type",  # unless its visit came first
    "origin_visit/big_visit",  # the rest are beyond a column's range, or lack what it needs
    "origin_visit/big_negative_visit",
    "directory/odd_perms",
    "content/length_u64_max",
    "content/defaults",
}


def config(storage, journal, redis):
    return {"storage": storage, "journal_client": journal.client(), "replayer": redis.reporter()}


@pytest.mark.parametrize("storage", KINDS, indirect=True)
def test_every_vector_is_stored_recorded_or_a_tombstone(storage, journal, redis, replay):
    journal.publish(vector.message for vector in vectors())

    worker = replay.run(config(pipeline(tenacious(1000), storage.config()), journal, redis))

    assert journal.lag() == 0
    assert re.search(r"\b3 tombstones", worker.output)
    records = redis.records()
    for record in records:
        assert KEY.fullmatch(record.key)
        assert record.fields.keys() <= {"obj", "exc", "kafka_message"}
        assert journal.topic(record.object_type) in record.fields["exc"][0]
    recorded = {(record.object_type, record.value) for record in records}
    assert len(recorded) == len(records)

    live = [vector for vector in vectors() if vector.expect != "tombstone"]
    stored = [v for v in live if (v.message.object_type, v.message.value) not in recorded]
    assert [vector.name for vector in stored if vector.expect != "valid"] == []
    refused = {v.name for v in live if v.expect == "valid" and not v.is_quirk and v not in stored}
    assert refused - REFUSED_EVERYWHERE == set()
    storage.assert_holds(vector.message for vector in stored)


def test_the_default_limit_stops_the_worker(postgresql, journal, redis, replay):
    journal.publish(vector.message for vector in vectors())

    worker = replay.run(config(pipeline("tenacious", postgresql.config()), journal, redis), expect=1)

    assert "error_rate_limit" in worker.stderr
    assert len(redis.records()) > 10
    assert journal.lag() > 0


def test_without_tenacious_each_start_stops_at_the_same_message(postgresql, journal, redis, replay):
    directories = of_type(generate(200), "directory")
    journal.publish([*directories[:5], UNDECODABLE, *directories[5:]])

    for starts in (1, 2):
        replay.run(config(postgresql.config(), journal, redis), expect=1)

        assert [record.value for record in redis.records()] == [UNDECODABLE.value] * starts
        assert journal.committed().get((journal.topic("directory"), 0), 0) <= 5
    assert "offset 5" in redis.records()[-1].explanation

    replay.run(config(pipeline("tenacious", postgresql.config()), journal, redis))
    assert journal.lag() == 0
    postgresql.assert_holds(directories)


def test_known_failures_are_recorded_and_stop_nothing(postgresql, journal, redis, replay):
    known = [v.message for v in vectors() if v.expect == "mismatched_id" or v.reference == "reports"]
    known.remove(next(v.message for v in vectors() if v.name == "revision/legacy_headers_in_metadata"))
    journal.publish(known)

    replay.run(config(postgresql.config(), journal, redis))

    assert journal.lag() == 0
    assert sorted(record.value for record in redis.records()) == sorted(message.value for message in known)


def test_an_outage_of_postgresql_is_waited_out(private_servers, servers, own, redis, replay):
    database, journal = own(Postgresql(private_servers)), own(Journal(servers, partitions=2))
    messages = list(generate(600))
    journal.publish(messages[:300])
    worker = replay.start(
        config(pipeline("tenacious", database.config()), journal, redis)
        | {"journal_client": journal.client(on_eof=None)}
    )
    worker.wait_until(lambda: journal.lag() == 0, "the first half")
    committed = journal.committed()

    private_servers.down("postgres")
    journal.publish(messages[300:])
    time.sleep(20)
    assert worker.running
    assert journal.committed() == committed

    private_servers.up("postgres")
    worker.wait_until(lambda: journal.lag() == 0, "the second half")
    worker.stop()
    database.assert_holds(messages)
    assert redis.records() == []
