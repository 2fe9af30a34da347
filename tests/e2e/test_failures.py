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

# The valid vectors that each storage refuses.
CASSANDRA_REFUSES = {
    "origin_visit/no_visit",  # each replay would add another visit
    "origin_visit/visit_zero",
    "origin_visit/big_visit",  # the rest do not fit a column
    "origin_visit/big_negative_visit",
    "directory/odd_perms",
    "content/length_u64_max",
    "content/defaults",
}
POSTGRESQL_REFUSES = CASSANDRA_REFUSES | {
    "content/short_hash",
    "directory/short_target",
    "origin/nul_in_url",
    "origin_visit_status/short_snapshot",
}
REFUSES = {
    "cassandra": CASSANDRA_REFUSES,
    "postgresql": POSTGRESQL_REFUSES,
    "remote": POSTGRESQL_REFUSES | {"release/offset_empty", "release/offset_garbage"},
}
# One needs its visit to be stored first. The other shares its id with a revision that may be.
DEPEND_ON_ORDER = {"origin_visit_status/no_type", "revision/empty_parent"}


def config(storage, journal, redis):
    return {"storage": storage, "journal_client": journal.client(), "replayer": redis.reporter()}


@pytest.mark.parametrize("storage", KINDS, indirect=True)
def test_every_vector_is_stored_recorded_or_a_tombstone(storage, journal, redis, replay):
    journal.publish((vector.message for vector in vectors()), privileged=True)

    worker = replay.run(config(pipeline(tenacious(1000), storage.config()), journal, redis))

    assert journal.lag() == 0
    records = redis.records()
    for record in records:
        assert KEY.fullmatch(record.key)
        assert record.fields.keys() <= {"obj", "exc", "kafka_message"}
        assert journal.topic(record.object_type, privileged=True) in record.fields["exc"][0]
    recorded = {(record.object_type, record.value) for record in records}
    assert len(recorded) == len(records)

    live = [vector for vector in vectors() if vector.expect != "tombstone"]
    stored = [v for v in live if (v.message.object_type, v.message.value) not in recorded]
    assert [vector.name for vector in stored if vector.expect != "valid"] == []
    refused = {v.name for v in live if v.expect == "valid" and not v.is_quirk and v not in stored}
    assert refused - DEPEND_ON_ORDER == REFUSES[storage.config()["cls"]]
    storage.assert_holds(vector.message for vector in stored)

    summary = re.findall(r"^[a-z_]+ +(\d+) +(\d+) +(\d+)$", worker.stdout, re.MULTILINE)
    totals = [sum(map(int, column)) for column in zip(*summary, strict=True)]
    assert totals == [len(stored), len(records), len(vectors()) - len(live)]


def test_the_default_limit_stops_the_worker(postgresql, journal, redis, replay):
    journal.publish((vector.message for vector in vectors()), privileged=True)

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
    journal.publish(known, privileged=True)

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
