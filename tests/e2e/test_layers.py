"""`journal_writer` and `record_references`, judged by the reference."""

from functools import partial

import pytest
import yaml
from confluent_kafka import Consumer, TopicPartition
from swh.journal.writer import get_journal_writer
from swh.model.model import Origin
from swh.storage import get_storage

from harness import CHECKOUT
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
