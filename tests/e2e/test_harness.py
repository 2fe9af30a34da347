"""The judge must accept what the reference writes itself, and notice anything else."""

import select
import socket
import time

import pytest
from swh.journal.serializers import key_to_kafka, value_to_kafka
from swh.model.model import Person
from swh.storage.replay import ModelObjectDeserializer, process_replay_objects

from harness import HOST
from harness.fresh import KINDS
from harness.generator import directory, generate
from harness.messages import OBJECT_TYPES
from harness.relay import Relay
from harness.vectors import vectors


@pytest.mark.parametrize("storage", KINDS[:2], indirect=True)
def test_the_judge_accepts_every_vector_that_the_reference_stores(storage):
    stored = []
    for vector in vectors():
        if vector.expect != "valid" or vector.is_quirk:
            continue
        obj = vector.message.to_object()
        if vector.message.object_type == "origin_visit" and not obj.visit:
            continue
        try:
            process_replay_objects({vector.message.object_type: [obj]}, storage=storage.reference)
        except Exception:
            continue
        stored.append(vector.message)

    assert {message.object_type for message in stored} == set(OBJECT_TYPES)
    storage.assert_holds(stored)


@pytest.mark.parametrize("storage", KINDS[:2], indirect=True)
def test_the_judge_notices_what_is_missing_or_changed(storage):
    plain = {v.message.object_type: v.message for v in vectors() if v.name.endswith("/plain")}
    assert [line.rpartition(": ")[2] for line in storage.differences(plain.values())] == ["missing"] * 13

    revision, directory = plain["revision"].to_object(), plain["directory"].to_object()
    author = Person(fullname=revision.author.fullname, name=b"another", email=None)
    storage.reference.revision_add([revision.evolve(author=author)])
    storage.reference.directory_add([type(directory)(id=directory.id, entries=directory.entries[1:])])

    changed_revision, changed_directory = storage.differences([revision, directory])
    assert "author is" in changed_revision
    assert "entries is" in changed_directory


def test_generated_objects_are_distinct_valid_and_of_every_type():
    messages = list(generate(3000, seed=7))

    assert messages[:100] == list(generate(100, seed=7))
    assert {message.object_type for message in messages[:100]} == set(OBJECT_TYPES)
    assert len({(message.object_type, message.key) for message in messages}) == 3000
    checker = ModelObjectDeserializer(validate=True, raise_on_error=True)
    for message in [*messages, directory(50, variant=3)]:
        obj = checker.convert(message.object_type, message.value)
        assert (message.key, message.value) == (key_to_kafka(obj.unique_key()), value_to_kafka(obj.to_dict()))


def test_the_relay_delays_stalls_and_cuts(redis, own):
    relay = own(Relay(redis.port, round_trip=0.2))

    def connect():
        return own(socket.create_connection((HOST, relay.port), timeout=30))

    client, started = connect(), time.monotonic()
    client.sendall(b"PING\r\n")
    assert client.recv(99) == b"+PONG\r\n"
    assert time.monotonic() - started >= 0.2

    relay.round_trip = 0
    relay.stall()
    client.sendall(b"PING\r\n")
    assert select.select([client], [], [], 0.3)[0] == []
    relay.resume()
    assert client.recv(99) == b"+PONG\r\n"

    relay.cut()
    assert client.recv(99) == b""
    with pytest.raises(ConnectionRefusedError):
        connect()
    relay.resume()
    connect()
