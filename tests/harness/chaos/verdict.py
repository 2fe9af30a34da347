"""What must hold once the faults are over, beside the storage's contents. One line for each violation."""

from collections.abc import Iterable

from ..failures import Redis
from ..messages import Message
from ..process import Process
from .load import Load


def wrong_records(load: Load, redis: Redis) -> list[str]:
    records = {(record.object_type, record.value): record for record in redis.records()}
    bad = {(message.object_type, message.value) for message in load.bad}
    return [f"not recorded: {message!r:.200}" for message in bad if message not in records] + [
        f"wrongly recorded: {record.explanation}" for message, record in records.items() if message not in bad
    ]


def unpublished(load: Load, published: list[Message]) -> list[str]:
    def name(message: Message) -> tuple[str, str]:
        return message.object_type, repr(message.to_object().unique_key())

    return [f"not published: {it}" for it in {*map(name, load.good)} - {*map(name, published)}]


def false_alarms(workers: Iterable[Process]) -> list[str]:
    """These servers lose nothing that they have acknowledged."""
    lines = (line for worker in workers for line in worker.stderr.splitlines())
    return [f"a false alarm: {line}" for line in lines if "--to storage" in line]
