"""A worker that reads its journal from a pipe, so that a test can act between two messages."""

import os
from collections.abc import Iterable
from typing import Any, Self

from . import Config
from .messages import Item
from .streams import write_stream
from .workers import Workers


class Feed:
    """Leaving the block ends the journal, and the worker must then exit with 0."""

    def __init__(self, workers: Workers, storage: Config, batch_size: int = 200, **replayer: Any) -> None:
        client = {"cls": "stream", "path": "-", "batch_size": batch_size}
        reading, writing = os.pipe()
        with open(reading, "rb") as stdin:
            config = {"storage": storage, "journal_client": client, "replayer": replayer}
            self.worker = workers.start(config, stdin=stdin)
        self._pipe = open(writing, "wb")  # noqa: SIM115
        self._scratch = workers.folder / f"feed-{self.worker.pid}"

    def send(self, items: Iterable[Item]) -> None:
        self._pipe.write(write_stream(self._scratch, items).read_bytes())
        self._pipe.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._pipe.close()
        if failure is None:
            self.worker.wait()
