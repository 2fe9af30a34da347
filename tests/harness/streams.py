"""The reference's stream file: a run of msgpack pairs `[type, value]`, plain or `.zst`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

import zstandard
from swh.journal.serializers import kafka_stream_to_value, value_to_kafka

from . import CHECKOUT
from .messages import Item, Message, as_message

SAMPLE = CHECKOUT / "sample/journal.msgpack.zst"
PAIR_HEADER = b"\x92"


def _open(path: Path, mode: str, level: int = 3) -> BinaryIO:
    if path.suffix == ".zst":
        return cast(BinaryIO, zstandard.open(path, mode, cctx=zstandard.ZstdCompressor(level)))
    return cast(BinaryIO, path.open(mode))


def read_stream(path: Path) -> Iterator[Message]:
    with _open(path, "rb") as file:
        for object_type, fields in kafka_stream_to_value(file):
            yield Message.from_fields(object_type, fields)


def write_stream(path: Path, items: Iterable[Item], level: int = 3) -> Path:
    with _open(path, "wb", level) as file:
        for message in map(as_message, items):
            if message.value is None:
                raise ValueError("a stream file cannot hold a tombstone")
            file.write(PAIR_HEADER + value_to_kafka(message.object_type) + message.value)
    return path
