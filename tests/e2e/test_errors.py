"""`replay errors`, on our records and on the reference's."""

import json
from collections import Counter

import yaml
from swh.journal.serializers import kafka_to_value, value_to_kafka
from swh.model.model import Origin

from harness.generator import generate
from harness.messages import Message, as_message, of_type
from harness.ports import free_port
from harness.streams import write_stream
from harness.values import exactly, troublesome
from harness.workers import pipeline, tenacious

MESSAGES = list(generate(200))
DIRECTORY = of_type(MESSAGES, "directory")[-1]
WRONG_ID = Message.from_fields("directory", DIRECTORY.fields() | {"id": b"\x22" * 20})
WRONG_SWHID = "swh:1:dir:" + "22" * 20
# The reference's `tenacious` lets the errors of other types through.
DROPPABLE = ("origin", "content", "skipped_content", "directory", "revision", "release", "snapshot", "extid")
NO_JOURNAL = {"cls": "stream", "path": "unread", "privileged": True}


def errors(replay, config, *args, expect=0):
    return json.loads(replay.run(config, "errors", *args, "--json", expect=expect).stdout)


def test_retry_stores_what_the_reference_dropped_in_an_outage(postgresql, journal, redis, replay, reference):
    dropped = [message for name in DROPPABLE for message in of_type(MESSAGES, name)[:2]]
    journal.publish([*dropped, WRONG_ID])
    # As in a failover. The reference would wait 30 s for each connection to a closed port.
    down = postgresql.config(db=postgresql.uri() + "?options=-cdefault_transaction_read_only%3Don")
    config = {"journal_client": journal.client(), "replayer": redis.reporter()}
    reference.run(config | {"storage": pipeline(tenacious(1000), down)})
    client = redis.client()
    assert sum(b"kafka_message" not in client.get(key) for key in client.scan_iter()) == len(dropped)
    (wrong,) = client.keys("*:" + "22" * 20)
    record = client.get(wrong)
    assert b"!!python/tuple" in record
    config = config | {"storage": postgresql.config(), "journal_client": NO_JOURNAL}

    replay.run(config | {"storage": {"cls": "noop"}}, "errors", "retry", expect=2)
    outcome = errors(replay, config, "retry")

    assert (outcome["stored"], outcome["left"]) == (len(dropped), 1)
    postgresql.assert_holds(dropped)
    assert {key: client.get(key) for key in client.scan_iter()} == {wrong: record}

    known = replay.run(config, "errors", "list", "--known-mismatched-hashes").stdout
    assert known == f"{WRONG_SWHID},{DIRECTORY.fields()['id'].hex()}\n"
    (replay.folder / "known.csv").write_text(known)
    assert "WrongId" in replay.run(config, "-X", "known.csv", "errors", "list").stdout
    assert errors(replay, config, "retry", "-X", "known.csv")["stored"] == 1
    assert client.keys() == []
    assert list(postgresql.reference.directory_missing([b"\x22" * 20])) == []


def test_retry_waits_for_the_storage_and_keeps_what_it_refuses(postgresql, redis, replay):
    good, unstorable = Origin("https://example.org/a"), Origin("https://example.org/\0")
    client = redis.client()
    for second, origin in enumerate([good, unstorable]):
        client.set(f"2026-01-01T00:00:0{second}+00:00/origin", yaml.dump({"obj": origin.to_dict()}))
    config = {"journal_client": NO_JOURNAL, "replayer": redis.reporter()}

    waiting = replay.start(config | {"storage": postgresql.config(free_port())}, "errors", "retry")
    waiting.wait_for_output("the storage")
    waiting.stop(expect=1)
    assert client.dbsize() == 2

    replay.run(config | {"storage": postgresql.config()}, "errors", "retry")
    postgresql.assert_holds([good])
    assert client.keys() == [b"2026-01-01T00:00:01+00:00/origin"]


def test_retry_does_not_count_a_record_that_is_gone_already(postgresql, redis, replay, job):
    """As when a scan gives its key twice."""
    keys = [f"2026-01-01T00:00:0{n}+00:00/origin" for n in range(2)]
    client = redis.client()
    client.mset({key: yaml.dump({"obj": {"url": f"https://example.org/{n}"}}) for n, key in enumerate(keys)})
    config = job(postgresql.config(), [], replayer=redis.reporter())
    with postgresql.connect() as connection, connection.transaction():
        connection.execute("LOCK TABLE origin")
        process = replay.start(config, "errors", "retry", "--json")
        waiting = (
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        process.wait_until(lambda: postgresql.query(waiting), "its write")
        client.delete(keys[0])

    process.wait()

    assert (json.loads(process.stdout)["stored"], client.keys()) == (1, [])


def test_filters_choose_records_and_other_keys_are_left_alone(redis, replay):
    origin = as_message(Origin("https://example.org/\x1b[2J"))
    traceback = ["Traceback (most recent call last):\n", "swh.storage.exc.HashCollision: \x1b[2J\n"]
    records = {
        WRONG_SWHID: WRONG_ID.value,
        "origin:uuid:8225a7b1-2720-49a0-99ad-0bdc59e96413": b"\xc1",
        "2026-01-01T00:00:00+00:00/origin": yaml.dump({"obj": origin.fields(), "exc": traceback}),
        "2026-02-01T00:00:00.000001+00:00/origin": yaml.dump({"obj": origin.fields()}),
        "2026-03-01T00:00:00+00:00/release": "{",
    }
    client, config = redis.client(), {"replayer": redis.reporter()}
    client.mset(records | {f"other:{number}": "" for number in range(2500)} | {b"\xff": ""})
    client.rpush("2026-01-01T00:00:00+00:00/content", "no string")
    others = client.dbsize() - len(records)

    groups = errors(replay, config, "summary")["groups"]
    assert Counter({(group["type"], group["kind"]): group["count"] for group in groups}) == {
        ("directory", "WrongId"): 1,
        ("origin", "Unknown"): 2,
        ("origin", "HashCollision"): 1,
        ("release", "Unreadable"): 1,
    }
    keys = list(records)
    for filters, expected in [
        (["-t", "origin", "--kind", "unknown"], [keys[1], keys[3]]),
        (["--since", "2026-02-01"], keys[3:]),
        (["--until", "2026-02-01"], [keys[2]]),
        (["--since", "500y", "--until", "2026-02-01"], [keys[2]]),
        (["2222", "2026-02-01T00:00:00.000001Z"], [keys[0], keys[3]]),
        (["-t", "snapshot"], []),
        ([str(origin.to_object().swhid())], keys[2:4]),
        ([origin.fields()["id"].hex()[:6]], keys[2:4]),
    ]:
        assert [record["key"] for record in errors(replay, config, "list", *filters)] == expected
    shown = replay.run(config, "errors", "show").stdout
    assert all(key in shown for key in keys)
    assert "22" * 20 in shown
    assert "\x1b" not in shown
    replay.run(config, "errors", "show", "ffff", expect=1)

    assert errors(replay, config, "purge", expect=2) == {"matched": 5, "deleted": 0}
    assert errors(replay, config, "purge", "-t", "origin", "--yes")["deleted"] == 3
    assert errors(replay, config, "purge", "--yes")["deleted"] == 2
    assert client.dbsize() == others


def test_python_and_we_read_each_others_yaml_exactly(redis, replay, tmp_path):
    values = troublesome(100)
    messages = [Message("origin", value_to_kafka(value)) for value in values]
    name = "yes: \x85 \u2028 \ufeff \ufffe '\" #"
    write_stream(tmp_path / name, messages)
    client, config = redis.client(), {"replayer": redis.reporter()}
    job = {"storage": pipeline(tenacious(1000), "noop"), "journal_client": {"cls": "stream", "path": name}}

    replay.run(config | job, "-o", "replayer.concurrency=1")

    records = redis.records()
    ours = {record["key"]: record for record in errors(replay, config, "show")}
    for record, value, message in zip(records, values, messages, strict=True):
        assert exactly(record.fields["obj"]) == exactly(value)
        assert record.value == message.value == bytes.fromhex(ours[record.key]["message"])
        assert record.fields["exc"][0].startswith(f"file {name}, byte ")
        assert record.fields["exc"] == ours[record.key]["exc"]

    # Decoded as the reference does, and twice in a tuple so that Python writes aliases.
    client.mset({record.key: yaml.dump({"obj": (kafka_to_value(record.value),) * 2}) for record in records})
    read = {record["key"]: record["message"] for record in errors(replay, config, "show")}
    for record, value in zip(records, values, strict=True):
        assert read[record.key], client.get(record.key)
        assert exactly(kafka_to_value(bytes.fromhex(read[record.key]))) == exactly([value, value])
