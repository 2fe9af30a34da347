"""Signals, and servers that fall silent, while messages are in flight."""

import re
import time

import pytest

from harness.generator import generate, origins
from harness.journal import Journal
from harness.messages import Message
from harness.relay import Relay
from harness.streams import write_stream
from harness.workers import pipeline

SHORT_SESSION = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}


@pytest.fixture
def relay(own, postgresql):
    return own(Relay(postgresql.port))


def following(storage, journal, **client):
    return {"storage": storage, "journal_client": journal.client(on_eof=None, **client)}


def caught_up(worker, journal):
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    return journal.committed()


def test_sigkill_with_objects_in_flight_behind_buffer_loses_none(journal, postgresql, relay, replay):
    messages = list(generate(400))
    buffer = {"cls": "buffer", "min_batch_size": {"content": 10_000, "directory": 10_000}}
    config = following(pipeline(buffer, postgresql.config(relay.port)), journal, **SHORT_SESSION)
    journal.publish(messages[:200])
    worker = replay.start(config)
    committed = caught_up(worker, journal)

    relay.stall()
    sent = relay.bytes_to_server
    journal.publish(messages[200:])
    worker.wait_until(lambda: relay.bytes_to_server > sent, "a write")
    time.sleep(1)
    worker.kill()
    relay.cut()
    assert journal.committed() == committed

    relay.resume()
    caught_up(replay.start(config), journal)
    postgresql.assert_holds(messages)


def test_a_bad_message_waits_for_redis(journal, postgresql, redis, replay):
    good, bad = origins(20), Message("origin", b"\xc1")
    journal.publish(good[:10])
    config = following(pipeline("tenacious", postgresql.config()), journal)
    worker = replay.start(config | {"replayer": redis.reporter()})
    committed = caught_up(worker, journal)

    redis.kill()
    journal.publish([bad])
    worker.wait_for_output("waiting for Redis")
    journal.publish(good[10:])
    worker.wait_until(lambda: postgresql.count("origin") == 20, "the objects behind it")
    time.sleep(1)
    assert journal.committed() == committed

    redis.up()
    caught_up(worker, journal)
    assert [record.value for record in redis.records()] == [bad.value]


def test_a_silent_storage_does_not_cost_the_partitions(servers, own, postgresql, relay, replay):
    # More than fits in memory, for longer than it takes the worker to pause its partitions.
    journal, messages = own(Journal(servers, partitions=3)), origins(6000)
    client = SHORT_SESSION | {"session.timeout.ms": 10_000, "max.poll.interval.ms": 10_000}
    config = following(postgresql.config(relay.port), journal, **client)
    journal.publish(messages[:10])
    worker = replay.start(config | {"replayer": {"memory_limit": "1 MiB"}})
    committed = caught_up(worker, journal)
    (member,) = journal.members()

    relay.stall()
    journal.publish(messages[10:])
    time.sleep(24)
    assert journal.committed() == committed

    relay.resume()
    caught_up(worker, journal)
    assert [it.member_id for it in journal.members()] == [member.member_id]
    assert worker.stderr.count("assigned 3 of 3") == 1
    assert postgresql.count("origin") == len(messages)


def test_after_sigterm_no_message_is_written_twice(servers, own, postgresql, replay):
    journal, messages = own(Journal(servers, partitions=3)), origins(3000)
    journal.publish(messages)
    distant = own(Relay(postgresql.port, round_trip=0.2))
    worker = replay.start(following(postgresql.config(distant.port), journal, batch_size=10))
    worker.wait_until(lambda: postgresql.count("origin") >= 100, "some objects")
    worker.stop()

    left = journal.lag()
    assert 0 < left == len(messages) - postgresql.count("origin")
    second = replay.run({"storage": postgresql.config(), "journal_client": journal.client()})
    assert f"\n{left:,} objects stored" in second.stdout
    assert postgresql.count("origin") == len(messages)


def test_sigterm_during_a_back_off_commits_nothing_unsaved(journal, postgresql, relay, replay):
    messages = origins(20)
    journal.publish(messages[:10])
    worker = replay.start(following(postgresql.config(relay.port), journal))
    committed = caught_up(worker, journal)

    relay.cut()
    journal.publish(messages[10:])
    worker.wait_for_output("waiting for the storage")
    worker.stop(timeout=25)

    assert journal.committed() == committed


def test_an_object_that_always_times_out_is_recorded_alone(journal, postgresql, redis, replay):
    poison, *good = origins(4)
    postgresql.query(
        "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_sleep(60); RETURN NEW; END';"
        "CREATE TRIGGER hang BEFORE INSERT ON origin FOR EACH ROW"
        f" WHEN (NEW.url = '{poison.fields()['url']}') EXECUTE FUNCTION hang()"
    )
    journal.publish([good[0], poison, *good[1:]])

    replay.run(
        {
            "storage": pipeline("tenacious", postgresql.config()),
            "journal_client": journal.client(),
            "replayer": redis.reporter() | {"write_timeout": 3, "poison_after": 5},
        }
    )

    assert [record.value for record in redis.records()] == [poison.value]
    assert journal.lag() == 0
    postgresql.assert_holds(good)


def test_a_stream_that_is_cut_off_stores_what_came_before(postgresql, replay, tmp_path):
    messages = origins(10)
    whole_items = write_stream(tmp_path / "cut.msgpack", messages[:9]).stat().st_size
    file = write_stream(tmp_path / "cut.msgpack", messages)
    file.write_bytes(file.read_bytes()[:-5])

    config = {"storage": postgresql.config(), "journal_client": {"cls": "stream", "path": str(file)}}
    worker = replay.run(config, expect=1)

    assert re.search(rf"byte {whole_items}\b.*cut off", worker.stderr)
    postgresql.assert_holds(messages[:9])
    postgresql.assert_lacks(messages[9:])
