"""A steady flow of messages into the journal, a few of them bad."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from ..generator import directory, generate
from ..journal import Journal
from ..messages import Message

STEP_SECONDS = 0.25
STEP_SIZE = 4


class Load:
    def __init__(self, journal: Journal, seed: int) -> None:
        self.good: list[Message] = []
        self.bad: list[Message] = []
        self._journal = journal
        self._source = generate(sys.maxsize, seed)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._flow = self._thread.submit(self._flow_until_stopped)

    def publish(self, count: int) -> None:
        """`count` good messages and a bad one. Waits for Kafka if that is down."""
        with self._lock:
            good, bad = list(itertools.islice(self._source, count)), _bad(len(self.bad))
            self._journal.publish([*good[: count // 2], bad, *good[count // 2 :]])
            self.good += good
            self.bad.append(bad)

    def _flow_until_stopped(self) -> None:
        while not self._stopping.wait(STEP_SECONDS):
            self.publish(STEP_SIZE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()
        self._flow.result()


def _bad(number: int) -> Message:
    """By turns one that cannot be decoded and one with a wrong id. No two are alike."""
    if number % 2:
        return Message("revision", b"\xc1%d" % number, key=b"%d" % number)
    return Message.from_fields("directory", directory(2).fields() | {"id": number.to_bytes(20)})
