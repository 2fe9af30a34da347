"""A Redis of one test's own, and the failure records in it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import redis
import yaml

from . import HOST, Config
from .ports import free_port, listens
from .process import Process


@dataclass(frozen=True)
class Record:
    key: str
    fields: dict[str, Any]
    """As `yaml.safe_load` reads the value."""

    @property
    def object_type(self) -> str:
        return self.key.partition("/")[2].partition(":")[0]

    @property
    def value(self) -> bytes:
        """The raw message."""
        return bytes(self.fields["kafka_message"])

    @property
    def explanation(self) -> str:
        return "\n".join(self.fields["exc"])


class Redis:
    """`arguments` go to redis-server. Records are read on `port`, as the default user, without TLS."""

    def __init__(self, *arguments: str | Path, password: str | None = None) -> None:
        self.port = free_port()
        self._password = password
        self._folder = tempfile.TemporaryDirectory(prefix="replay-redis-")
        self._command = [
            *("redis-server", "--bind", HOST, "--port", str(self.port), "--dir", self._folder.name),
            *("--appendonly", "yes", "--save", "", "--requirepass", password or ""),
            *arguments,
        ]
        self.up()

    def up(self) -> None:
        self.process = Process(self._command)
        self.process.wait_until(lambda: listens(self.port), "Redis to listen")

    def kill(self) -> None:
        """A crash. The records are back after `up`."""
        self.process.close()

    def reporter(self, db: int = 0) -> Config:
        """A `replayer` block that reports here."""
        login = {"password": self._password} if self._password else {}
        return {"error_reporter": {"host": HOST, "port": self.port, "db": db, **login}}

    def client(self, db: int = 0) -> redis.Redis:
        return redis.Redis(HOST, self.port, db, self._password)

    def records(self, db: int = 0) -> list[Record]:
        """Oldest first."""
        with self.client(db) as client:
            keys = (key for key in client.scan_iter(count=1000) if not key.startswith(b"replay:takedowns:"))
            values: dict[bytes, Any] = {key: client.get(key) for key in keys}
        return [Record(key.decode(), yaml.safe_load(value)) for key, value in sorted(values.items())]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()
