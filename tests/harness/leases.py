"""Exclusive use of one of several numbered things, across all test runs on this machine."""

import fcntl
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lease(folder: Path, kind: str) -> Iterator[int]:
    """The lowest number that nobody holds. The system frees it even if the holder is killed."""
    for number in itertools.count():
        with open(folder / f"{kind}-{number}.lock", "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield number
            return
