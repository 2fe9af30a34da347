"""Every commit of a group, read from the brokers' own log of them, so that none passes between two looks."""

import struct
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from .journal import Journal
from .waiting import DEADLINE

OFFSETS_TOPIC = "__consumer_offsets"
COMMIT_KEY_VERSION = 1
COMMIT_VALUE_VERSION = 4


def commits(journal: Journal) -> Iterator[tuple[tuple[str, int], int]]:
    """Oldest first, each with its topic and partition."""
    return ((at, int.from_bytes(value[2:10])) for at, value in _records(journal))


def last_note(journal: Journal) -> str:
    """The last commit's metadata. The Python client reads past the end of one that another client wrote."""
    *_, (_, value) = _records(journal)
    version, rest = int.from_bytes(value[:2]), value[14:]
    assert version == COMMIT_VALUE_VERSION, version
    # The length plus one, in groups of seven bits.
    start, length = (1, rest[0]) if rest[0] < 128 else (2, rest[0] - 128 + (rest[1] << 7))
    return rest[start : start + length - 1].decode()


def _records(journal: Journal) -> Iterator[tuple[tuple[str, int], bytes]]:
    settings = {"bootstrap.servers": journal.broker, "group.id": "unused", "enable.auto.commit": False}
    group = journal.group.encode()
    prefix = struct.pack(">hh", COMMIT_KEY_VERSION, len(group)) + group
    with closing(Consumer({**settings, "enable.partition.eof": True})) as consumer:
        consumer.assign([TopicPartition(OFFSETS_TOPIC, 0, -2)])  # from the start of its only partition
        while (record := consumer.poll(DEADLINE)) is not None:
            if error := record.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    return
                raise KafkaException(error)
            key, value = record.key(), record.value()
            if key and value and key.startswith(prefix):
                topic, partition = key[len(prefix) + 2 : -4].decode(), int.from_bytes(key[-4:])
                yield (topic, partition), value
    raise TimeoutError(f"{OFFSETS_TOPIC} does not answer")


def steps_back(journal: Journal) -> list[str]:
    """One line for each commit that was lower than the one before it."""
    latest: dict[tuple[str, int], int] = {}
    lines = []
    for at, offset in commits(journal):
        if offset < latest.get(at, 0):
            lines.append(f"{at}: the commit went back from {latest[at]} to {offset}")
        latest[at] = offset
    assert latest, "the group has never committed"
    return lines
