"""The reference's RPC server, under gunicorn as it is deployed, in front of another storage."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml

from .. import HOST, PYTHON_BIN, Config
from ..ports import free_port, listens
from ..process import Process
from ..statsd import Statsd
from ..workers import pipeline
from .base import Storage


class Remote(Storage):
    """`layers` stand inside the server, above `backend`. `gunicorn` holds more of gunicorn's options."""

    def __init__(
        self,
        backend: Storage,
        *layers: Config | str,
        gunicorn: tuple[str, ...] = (),
        env: dict[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.backend = backend
        self.schema = backend.schema
        self.server = backend.server
        self.port = free_port()
        self._layers = layers
        self._gunicorn = gunicorn
        self._env = env or {}

    def url(self, port: int | None = None) -> str:
        return f"http://{HOST}:{port or self.port}/"

    def config(self, port: int | None = None, **settings: Any) -> Config:
        return {"cls": "remote", "url": self.url(port), **settings}

    @property
    def reference(self) -> Any:
        """Reads the backend itself, which is quicker and works while the server is down."""
        return self.backend.reference

    def up(self) -> None:
        command: list[str | Path] = [
            PYTHON_BIN / "gunicorn",
            *("--bind", f"{HOST}:{self.port}", "--no-control-socket"),
            *("--workers", "1", "--threads", "4", "--timeout", "3600", "--preload", *self._gunicorn),
            "swh.storage.api.server:make_app_from_configfile()",
        ]
        self.process = self._cleanup.enter_context(Process(command, self._env))
        self.process.wait_until(lambda: listens(self.port), "the RPC server to listen")

    def kill(self) -> None:
        self.process.kill()

    def _create(self) -> None:
        file = Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="replay-rpc-")), "server.yml"
        )
        backend = self.backend.rpc_server_config()
        file.write_text(
            yaml.safe_dump({"storage": pipeline(*self._layers, backend) if self._layers else backend})
        )
        statsd = self._cleanup.enter_context(closing(Statsd()))
        self._env = {"SWH_CONFIG_FILENAME": str(file), **statsd.env, **self._env}
        self.up()
