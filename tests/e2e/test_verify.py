"""`replay verify` finds exactly what a storage lacks, and stores it."""

import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer, TopicPartition
from swh.journal.serializers import key_to_kafka
from swh.model.model import Origin

from harness.fresh import KINDS, fresh
from harness.generator import generate
from harness.journal import Journal
from harness.messages import OBJECT_TYPES, Message, as_message, of_type
from harness.streams import write_stream
from harness.workers import pipeline

MESSAGES = list(generate(300))
WRONG_ID = Message.from_fields("directory", of_type(MESSAGES, "directory")[0].fields() | {"id": b"2" * 20})
SQLITE = {"cls": "sqlite", "db": "mirror.db"}


def changed(object_type, **fields):
    first = of_type(MESSAGES, object_type)[0]
    return Message.from_fields(object_type, first.fields() | fields)


def one_of_each_type():
    """None of them is implied by an object of MESSAGES."""
    others = [message for message in generate(300, seed=1) if message not in MESSAGES]
    return [
        changed("metadata_authority", url="https://example.org/other"),
        changed("metadata_fetcher", version="other"),
        *(of_type(others, name)[0] for name in OBJECT_TYPES if not name.startswith("metadata_")),
    ]


def tombstone(message):
    return Message(message.object_type, None, message.key)


def verify(replay, config, *args, expect, **options):
    return json.loads(replay.run(config, "verify", "--json", *args, expect=expect, **options).stdout)


def counts(report):
    return report["checked"], report["missing"], report["repaired"]


@pytest.mark.parametrize("kind", [*KINDS, "sqlite"])
def test_one_object_of_each_type_is_found_and_repaired(kind, own, servers, replay):
    storage = None if kind == "sqlite" else fresh(kind, servers, own(ExitStack()))
    journal, left_out = own(Journal(servers, partitions=2)), one_of_each_type()
    config = {"storage": storage.config() if storage else SQLITE, "journal_client": journal.client()}
    journal.publish([*MESSAGES, WRONG_ID])
    replay.run(config)
    journal.publish(left_out)
    committed, total = journal.committed(), len(MESSAGES) + 13

    found = verify(replay, config, expect=1)
    repaired = verify(replay, config, "--repair", expect=0)
    whole = verify(replay, config, expect=0)

    assert [counts(it) for it in (found, repaired, whole)] == [(total, 13, 0), (total, 13, 13), (total, 0, 0)]
    assert found["refused_by_kind"] == {"WrongId": 1}
    names = {it["type"]: it["id"] for it in found["objects"]}
    assert names.keys() == set(OBJECT_TYPES)
    for message in of_type(left_out, "origin", "content", "directory", "revision", "release", "snapshot"):
        assert names[message.object_type] == str(message.to_object().swhid())
    assert journal.committed() == committed
    if storage:
        storage.assert_holds(left_out)


def test_withdrawn_objects_are_never_repaired(postgresql, own, servers, replay):
    journal = own(Journal(servers, partitions=2))
    gone, back, kept, moved = of_type(MESSAGES, "directory")[:4]
    old, spared = of_type(MESSAGES, "content")[:2]
    old_key = key_to_kafka(old.fields()["sha1"])
    journal.publish([gone, back, kept, Message("content", old.value, old_key), spared], partition=0)
    journal.publish([kept, tombstone(gone), tombstone(back), back], partition=0)
    journal.publish([moved], partition=0)
    journal.publish([tombstone(old), tombstone(moved)], partition=1)
    config = {"storage": postgresql.config(), "journal_client": journal.client()}

    report = verify(replay, config, "--repair", "--partitions", "0", expect=0)

    assert (report["missing"], report["repaired"]) == (3, 3)
    postgresql.assert_holds([back, kept, spared])
    postgresql.assert_lacks([gone, old, moved])
    assert verify(replay, config, expect=0)["withdrawn"] == 3
    assert journal.committed() == {}


def test_types_times_and_partitions_share_the_work_up_to_an_open_transaction(own, servers, replay):
    journal = own(Journal(servers, partitions=3))
    origins = [as_message(Origin(f"https://example.org/{number}")) for number in range(9)]
    journal.publish([*origins[:1], *of_type(MESSAGES, "release")[:1]], partition=0)
    time.sleep(0.002)
    since = datetime.now(UTC).isoformat()
    journal.publish(origins[1:3], partition=0)
    journal.publish(origins[3:7], partition=2)
    producer = Producer({"bootstrap.servers": journal.broker, "transactional.id": journal.group})
    producer.init_transactions()
    for origin, end in zip(origins[7:], [producer.abort_transaction, None], strict=True):
        producer.begin_transaction()
        producer.produce(journal.topic("origin"), origin.value, origin.key, 2)
        producer.flush()
        if end:
            end()
    config = {"storage": SQLITE, "journal_client": journal.client()}

    for args, count in [
        ([], 8),
        (["-t", "release"], 1),
        (["--since", since], 6),
        (["--partitions", "1-2"], 4),
        (["--partitions", "0,1", "--since", since], 2),
    ]:
        assert counts(verify(replay, config, *args, expect=1)) == (count, count, 0)
    replay.run(config, "verify", "--partitions", "3", expect=2)
    producer.abort_transaction()


def test_a_stream_is_verified_and_what_cannot_be_stored_stays_missing(postgresql, replay, tmp_path):
    unstorable = as_message(Origin("https://example.org/\0"))
    file = write_stream(tmp_path / "journal.msgpack", [*reversed(MESSAGES), WRONG_ID, unstorable])
    client = {"cls": "stream", "path": str(file)}
    config = {"storage": pipeline("validate", postgresql.config()), "journal_client": client}
    total = len(MESSAGES) + 1

    report = verify(replay, config, "--repair", expect=1)

    assert (counts(report), report["refused"]) == ((total, total, total - 1), 1)
    postgresql.assert_holds(MESSAGES)
    with file.open("rb") as stdin:
        piped = config | {"journal_client": client | {"path": "-"}}
        text = replay.run(piped, "verify", "--repair", expect=1, stdin=stdin).stdout
    assert text.startswith(f"missing  {unstorable.to_object().swhid()} (Refused: ")


def test_the_rate_limit_counts_only_what_is_repaired(replay, tmp_path):
    origins = [as_message(Origin(f"https://example.org/{number}")) for number in range(500)]
    client = {"cls": "stream", "path": str(write_stream(tmp_path / "journal.msgpack", origins))}
    config = {"storage": SQLITE, "journal_client": client}
    replay.run(config, "-n", "499")

    report = verify(replay, config | {"replayer": {"rate_limit": 0.1}}, "--repair", expect=0)

    assert counts(report) == (500, 1, 1)


def test_absent_objects_that_expire_between_the_readings_are_no_success(postgresql, own, servers, replay):
    journal = own(Journal(servers, partitions=3))
    for partition in range(3):
        journal.publish([Origin(f"https://example.org/{partition}")], partition=partition)
    with postgresql.connect() as connection, connection.transaction():
        connection.execute("LOCK TABLE origin")
        process = replay.start({"storage": postgresql.config(), "journal_client": journal.client()}, "verify")
        process.wait_until(
            lambda: postgresql.query(
                "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
                " AND wait_event_type = 'Lock'"
            ),
            "its question",
        )
        ends = [TopicPartition(journal.topic("origin"), partition, 1) for partition in range(3)]
        for deletion in journal.admin.delete_records(ends).values():
            deletion.result()

    process.wait(expect=1)

    assert "left the log before they could be listed" in process.stderr
    assert "Nothing is missing" not in process.stdout
