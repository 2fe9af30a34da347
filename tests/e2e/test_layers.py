"""`journal_writer` and `record_references`, judged by the reference."""

import re
from functools import partial
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from confluent_kafka import Consumer, TopicPartition
from swh.journal.writer import get_journal_writer
from swh.model.model import Origin
from swh.storage import get_storage

from harness import CHECKOUT, HOST
from harness.clusters import BROKERS, ReplicatedJournal
from harness.generator import generate, origins
from harness.journal import Journal, anonymised
from harness.messages import as_message, of_type
from harness.ports import free_port
from harness.storages import Postgresql
from harness.streams import read_stream
from harness.vectors import vectors
from harness.workers import pipeline

VECTORS = {vector.name: vector.message for vector in vectors()}
SAMPLE = [
    *(message for name, message in VECTORS.items() if name.endswith("/plain")),
    *(VECTORS[name] for name in ("directory/all_kinds", "snapshot/all_kinds", "snapshot/alias")),
    *(VECTORS[name] for name in ("revision/merge", "revision/gpgsig", "release/bare")),
]


@pytest.fixture
def job(job):
    """Ids are left to the layers."""
    return partial(job, privileged=False)


def writer(journal, **settings):
    """A `journal_writer` block."""
    client = {"brokers": [journal.broker], "prefix": journal.prefix, "client_id": "test"}
    return {"cls": "kafka", **client, **settings}


def with_all_topics(journal):
    journal.create()
    journal.create(["revision", "release"], privileged=True)
    return journal


def published(journal):
    """Each message as (topic without the prefix, partition, key, value)."""
    ends = {at: end for at, end in journal.ends().items() if end}
    consumer = Consumer(
        {"bootstrap.servers": journal.broker, "group.id": "unused", "enable.auto.commit": False}
    )
    consumer.assign([TopicPartition(*at, 0) for at in ends])
    messages = consumer.consume(sum(ends.values()), timeout=60)
    consumer.close()
    return [
        (it.topic().removeprefix(journal.prefix), it.partition(), it.key(), it.value()) for it in messages
    ]


def test_topics_partitions_keys_and_bytes_are_those_of_the_reference(replay, own, servers, job):
    ours, theirs = (with_all_topics(own(Journal(servers, partitions=2))) for _ in range(2))
    storage = {"cls": "sqlite", "db": "archive.db", "journal_writer": writer(ours, anonymize=True)}
    config = job(storage, SAMPLE)
    replay.run(config)
    ends = ours.ends()
    replay.run(config)
    assert ours.ends() == ends, "what is stored is not published again"

    reference_writer = get_journal_writer(**writer(theirs, anonymize=True, auto_flush=False))
    for message in SAMPLE:
        reference_writer.write_addition(message.object_type, message.to_object())
    reference_writer.flush()
    assert set(published(ours)) == set(published(theirs))


def test_the_reference_replays_both_kinds_of_topic(replay, reference, own, servers, journal, tmp_path):
    upstream = own(Journal(servers))
    upstream.publish_anonymising(SAMPLE)
    config = yaml.safe_load((CHECKOUT / "config-examples/republish.yml").read_text())
    config["journal_client"] |= upstream.client()
    backend = config["storage"]["steps"][-1]
    backend["db"] = own(Postgresql(servers)).uri()
    backend["journal_writer"] |= writer(with_all_topics(journal))
    replay.run(config)

    with_names, without_names = own(Postgresql(servers)), own(Postgresql(servers))
    workers = [
        reference.start(
            {
                "journal_client": journal.client(
                    privileged=privileged, group_id=f"{journal.group}.{privileged}"
                ),
                "storage": storage.reference_config(),
            }
        )
        for privileged, storage in ((True, with_names), (False, without_names))
    ]
    for worker in workers:
        worker.wait()
    with_names.assert_holds(SAMPLE)
    without_names.assert_holds(map(anonymised, SAMPLE))


def test_nothing_is_stored_until_it_is_acknowledged(replay, journal, postgresql, job):
    origin = Origin("https://example.org/unpublished")
    silent = writer(journal, brokers=[f"127.0.0.1:{free_port()}"], flush_timeout=1)
    worker = replay.start(job(postgresql.config(journal_writer=silent), [origin]))
    worker.wait_for_output("publishing to")
    assert worker.running
    postgresql.assert_lacks([origin])


def run_through_an_outage(replay, postgresql, config):
    """The database is read-only for the first dozen writes."""
    postgresql.query(
        "CREATE TABLE failing AS SELECT; CREATE SEQUENCE attempts;"
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " IF EXISTS (SELECT FROM failing) THEN PERFORM nextval('attempts');"
        " RAISE read_only_sql_transaction; END IF; RETURN NEW; END $$"
    )
    for table in ("content", "directory", "revision", "origin"):
        postgresql.query(
            f"CREATE TRIGGER refuse BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION refuse()"
        )
    worker = replay.start(config)
    worker.wait_until(lambda: postgresql.query("SELECT last_value FROM attempts")[0][0] > 12, "some retries")
    postgresql.query("DELETE FROM failing")
    worker.wait()


def test_a_blocked_origin_is_logged_once_through_an_outage(replay, own, servers, postgresql, job):
    block_list, (blocked, *others) = own(Postgresql(servers, references=False)), origins(40)
    block_list.query(
        "CREATE TYPE blocked_state AS ENUM ('blocked');"
        "CREATE TABLE blocked_origin_log (url text, url_match text, request uuid, state blocked_state);"
        "CREATE TABLE blocked_origin (url_match text, request uuid, state blocked_state)"
    )
    url = blocked.fields()["url"]
    block_list.query("INSERT INTO blocked_origin VALUES (%s, gen_random_uuid(), 'blocked')", url)
    config = job(
        pipeline({"cls": "blocking", "db": block_list.uri()}, postgresql.config()), [blocked, *others]
    )
    config["journal_client"]["batch_size"] = 10

    run_through_an_outage(replay, postgresql, config)

    postgresql.assert_holds(others)
    assert block_list.query("SELECT url FROM blocked_origin_log") == [(url,)]


@pytest.mark.parametrize("sink", ["kafka", "stream"])
def test_a_read_only_database_makes_nothing_be_published_twice(
    replay, journal, postgresql, job, tmp_path, sink
):
    messages, path = list(generate(300, seed=51)), tmp_path / "output.msgpack"
    journal.create()
    block = writer(journal) if sink == "kafka" else {"cls": "stream", "output_stream": str(path)}
    config = job(postgresql.config(journal_writer=block), messages)
    config["journal_client"]["batch_size"] = 20

    run_through_an_outage(replay, postgresql, config)

    postgresql.assert_holds(messages)
    values = (
        [it[-1] for it in published(journal)] if sink == "kafka" else [it.value for it in read_stream(path)]
    )
    assert len(values) == len(set(values)) >= len({it.value for it in messages})


def test_brokers_that_freeze_and_die_get_each_object_once(replay, own, private_servers, journal, redis):
    target, messages = own(ReplicatedJournal(private_servers)), origins(3000)
    target.create(["origin"])
    target.wait_until_whole()
    block = writer(target, brokers=target.broker.split(","), flush_timeout=1)
    config = {
        "storage": pipeline("tenacious", {"cls": "memory", "journal_writer": block}),
        "journal_client": journal.client(on_eof=None, batch_size=100),
        "replayer": redis.reporter() | {"write_timeout": 2, "poison_after": 1},
    }
    journal.publish(messages[:1000])
    worker = replay.start(config)
    worker.wait_until(lambda: journal.lag() == 0, "the first objects")

    # The other leaders append their messages, and cannot acknowledge them without this follower.
    private_servers.stall(BROKERS[2])
    journal.publish(messages[1000:2000])
    worker.wait_for_output("no acknowledgement")
    private_servers.kill(BROKERS[2])
    journal.publish(messages[2000:])
    worker.wait_until(lambda: journal.lag() == 0, "the failover")
    worker.stop()

    assert sorted(value for *_, value in published(target)) == sorted(it.value for it in messages)
    assert redis.records() == []


def test_a_write_that_gets_no_answer_is_an_outage_and_is_not_cancelled(replay, journal, postgresql):
    first, second = origins(2)
    address = f"{HOST}:{free_port()}"

    def get(path):
        try:
            with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=60) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def waiting():
        return postgresql.query(
            "SELECT pid, query_start FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event = 'PgSleep'"
        )

    journal.publish([first])
    client = journal.client(on_eof=None)
    worker = replay.start(
        {"storage": postgresql.config(), "journal_client": client, "replayer": {"http": address}}
    )
    worker.wait_until(lambda: journal.lag() == 0, "the first object")

    postgresql.query(
        "CREATE TABLE hanging AS SELECT; CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " WHILE EXISTS (SELECT FROM hanging) LOOP PERFORM pg_sleep(1); END LOOP; RETURN NEW; END $$;"
        "CREATE TRIGGER hang BEFORE INSERT ON origin FOR EACH ROW EXECUTE FUNCTION hang()"
    )
    journal.publish([second])
    write = worker.wait_until(waiting, "the write")
    worker.wait_until(
        lambda: re.search(r"has had no answer for 1\d s", worker.stderr), "the outage", timeout=30
    )
    assert get("/readyz") == (503, "waiting for the storage\n")
    assert "replay_outage 1\n" in get("/metrics")[1]
    assert worker.wait_until(waiting, "the same write") == write

    postgresql.query("DELETE FROM hanging")
    worker.wait_until(lambda: journal.lag() == 0, "the write's end")
    postgresql.assert_holds([second])


def test_an_object_too_large_to_publish_is_refused_alone(replay, journal, postgresql, job):
    journal.create(["revision"], config={"max.message.bytes": "2000"})
    plain = VECTORS["revision/plain"].to_object()
    first, large, last = (plain.evolve(message=text) for text in (b"first", bytes(3000), b"last"))
    legacy = {"cls": "kafka", "args": {k: v for k, v in writer(journal).items() if k != "cls"}}
    storage = pipeline("tenacious", postgresql.config(journal_writer=legacy))

    assert "too large to publish" in replay.run(job(storage, [first, large, last])).output
    assert {value for *_, value in published(journal)} == {as_message(it).value for it in (first, last)}
    postgresql.assert_holds([first, last])
    postgresql.assert_lacks([large])


def test_a_wrong_password_stops_the_worker(replay, journal, job):
    secure = journal.secure() | {"sasl.password": "not-the-password"}
    block = writer(journal, brokers=secure.pop("brokers"), producer_config=secure)
    output = replay.run(job({"cls": "memory", "journal_writer": block}, SAMPLE), expect=1).output
    assert "sasl.username" in output
    assert "not-the-password" not in output


def test_a_stream_is_appended_to_with_what_objects_imply(replay, job, tmp_path):
    path = tmp_path / "output.msgpack"
    block = {"cls": "stream", "output_stream": str(path)}
    storage = {"cls": "sqlite", "db": "archive.db", "journal_writer": block}
    visit, content = VECTORS["origin_visit/plain"], VECTORS["content/with_data"]
    replay.run(job(storage, [visit, visit]))
    replay.run(job(storage, [visit, content]))
    expected = [Origin(visit.fields()["origin"]), visit.to_object(), content.to_object()]
    assert [it.value for it in read_stream(path)] == [as_message(it).value for it in expected]

    whole = path.read_bytes()
    path.write_bytes(whole + whole[:9])
    assert f"truncate -s {len(whole)}" in replay.run(job(storage, SAMPLE), expect=1).output
    assert path.read_bytes() == whole + whole[:9]


@pytest.mark.parametrize("storage", ["postgresql", "cassandra", "remote"], indirect=True)
def test_the_reference_reads_the_edges_that_it_would_record(replay, storage, job):
    layers = ("buffer", "filter", "validate", "record_references")
    replay.run(job(pipeline(*layers, storage.config()), SAMPLE))
    storage.assert_holds(SAMPLE)

    edges = []
    recorder = get_storage(**pipeline("record_references", "noop"))
    recorder.storage.object_references_add = lambda references: edges.extend(references) or {}
    for message in of_type(SAMPLE, "directory", "revision", "release", "snapshot", "origin_visit_status"):
        getattr(recorder, f"{message.object_type}_add")([message.to_object()])
    assert len(edges) > 15
    for target in {edge.target for edge in edges}:
        sources = {edge.source for edge in edges if edge.target == target}
        assert set(storage.reference.object_find_recent_references(target, limit=100)) == sources
