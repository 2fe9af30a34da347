"""A folder of files, and the reference's RPC server in front of another object storage."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml
from swh.model.model import Content

from .. import HOST, PYTHON_BIN, Config
from ..ports import free_port, listens
from ..process import Process
from ..statsd import Statsd
from .base import ObjStorage


class Pathslicing(ObjStorage):
    """`keys` are part of every `config`, and so of the reference's client."""

    root: Path

    def __init__(self, **keys: Any) -> None:
        super().__init__()
        self._keys = {"slicing": "0:2/2:4", "compression": "gzip"} | keys

    def config(self, port: int | None = None, **keys: Any) -> Config:
        return {"cls": "pathslicing", "root": str(self.root)} | self._keys | keys

    def path_of(self, file: Content) -> Path:
        digest = file.get_hash(self._keys.get("primary_hash", "sha1"))
        return Path(self.reference.slicer.get_path(digest.hex()))

    def names(self) -> set[str]:
        """Of all files, unfinished ones too."""
        return {path.name for path in self.root.rglob("*") if path.is_file()}

    def _create(self) -> None:
        self.root = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="replay-files-")))


class RpcServer(ObjStorage):
    """`keys` are added to the block of `backend` in the server's config."""

    def __init__(self, backend: ObjStorage, **keys: Any) -> None:
        super().__init__()
        self.backend = backend
        self.port = free_port()
        self._keys = keys

    def config(self, port: int | None = None, **keys: Any) -> Config:
        return {"cls": "remote", "url": f"http://{HOST}:{port or self.port}/", **keys}

    def up(self) -> None:
        command: list[str | Path] = [
            PYTHON_BIN / "gunicorn",
            *("--bind", f"{HOST}:{self.port}", "--no-control-socket"),
            *("--workers", "1", "--threads", "4", "--preload"),
            "swh.objstorage.api.server:make_app_from_configfile()",
        ]
        self.process = self._cleanup.enter_context(Process(command, self._env))
        self.process.wait_until(lambda: listens(self.port), "the RPC server to listen")

    def _create(self) -> None:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="replay-rpc-"))
        file = Path(folder, "server.yml")
        file.write_text(yaml.safe_dump({"objstorage": self.backend.config(**self._keys)}))
        statsd = self._cleanup.enter_context(closing(Statsd()))
        self._env = {"SWH_CONFIG_FILENAME": str(file), **statsd.env}
        self.up()
