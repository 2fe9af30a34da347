"""Every commit of a group, read from the brokers' own log of them, so that none passes between two looks."""

import struct
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from .journal import Journal
from .waiting import DEADLINE

OFFSETS_TOPIC = "__consumer_offsets"
COMMIT_KEY_VERSION = 1


def commits(journal: Journal) -> Iterator[tuple[tuple[str, int], int]]:
    """Oldest first, each with its topic and partition."""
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
                yield (topic, partition), int.from_bytes(value[2:10])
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
