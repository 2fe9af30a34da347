"""The config of `replay contents`, from a web server into a folder."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgpack
from swh.model.model import Content

from .. import Config
from ..failures import Redis
from ..journal import Journal
from ..process import Process
from ..workers import Workers
from . import without_bytes
from .local import Pathslicing
from .web import Web


class FileMirror:
    """A file that the source lacks is recorded at once."""

    def __init__(self, replay: Workers, journal: Journal, redis: Redis, cleanup: ExitStack) -> None:
        self.replay = replay
        self.journal = journal
        self.redis = redis
        self.source = cleanup.enter_context(Web())
        self.folder = cleanup.enter_context(Pathslicing())
        self.config: Config = {
            "objstorage": self.source.config(),
            "objstorage_dst": self.folder.config(),
            "journal_client": journal.client(),
            "replayer": redis.reporter() | {"not_found_after": 0},
        }
        journal.create(["content"])

    def announce(self, files: Iterable[Content]) -> None:
        self.journal.publish(without_bytes(files))

    def offer(self, files: list[Content]) -> None:
        self.source.add(files)
        self.announce(files)

    def run(self, *args: str | Path, **options: Any) -> Process:
        return self.replay.run(self.config, *args, **options)

    def json(self, *args: str | Path, **options: Any) -> Any:
        return json.loads(self.run(*args, "--json", **options).stdout)

    def follow(self, *args: str | Path, **replayer: Any) -> Process:
        """A worker that does not stop at the journal's end."""
        self.config["replayer"] |= replayer
        client = self.journal.client(on_eof=None) | {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
        return self.replay.start(self.config | {"journal_client": client}, "contents", *args)

    def records(self) -> dict[str, dict[str, Any]]:
        """By the file's SHA-1."""
        client: Any = self.redis.client()
        records = [msgpack.unpackb(client.get(key)) for key in client.scan_iter("blob:*")]
        return {record["obj_id"].partition("sha1:")[2][:40]: record for record in records}

    def kinds(self) -> dict[str, str]:
        return {name: record["kind"] for name, record in self.records().items()}
