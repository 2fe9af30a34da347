"""Running our binary, or the reference's replayer, on a config."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Self

import yaml

from . import CHECKOUT, PYTHON_BIN, Config
from .process import Process
from .statsd import Statsd
from .waiting import DEADLINE

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target"))


def replay_binary() -> Path:
    return Path(os.environ.get("REPLAY_BIN", TARGET / "debug/replay")).resolve()


def pipeline(*steps: Config | str) -> Config:
    """A `storage` block. A bare name stands for a layer with no settings."""
    return {"cls": "pipeline", "steps": [{"cls": step} if isinstance(step, str) else step for step in steps]}


def tenacious(errors: int) -> Config:
    return {"cls": "tenacious", "error_rate_limit": {"errors": errors, "window_size": errors * 100}}


class Workers:
    """Starts processes of one program in `folder`, and kills those that are left at the end."""

    def __init__(self, folder: Path, program: Path, *job: str) -> None:
        if not program.exists():
            raise FileNotFoundError(
                f"{program} is missing: tests/run builds and installs all that tests need"
            )
        self.folder = folder
        self.statsd = Statsd()
        self.started: list[Process] = []
        self._program = program
        self._job = job
        self._cleanup = ExitStack()
        self._cleanup.callback(self.statsd.close)

    @classmethod
    def ours(cls, folder: Path, binary: Path | None = None) -> Self:
        return cls(folder, binary or replay_binary())

    @classmethod
    def reference(cls, folder: Path, package: str = "storage") -> Self:
        return cls(folder, PYTHON_BIN / "swh", package, "replay")

    def start(
        self,
        config: Config | Path | None,
        *args: str | Path,
        env: Mapping[str, str] | None = None,
        stdin: IO[bytes] | None = None,
    ) -> Process:
        """`config` goes to `-C`: a mapping to write out, a file as it is, or None for no such option."""
        if isinstance(config, dict):
            text = yaml.safe_dump(config, sort_keys=False)
            config = self.folder / f"{self._program.name}-{len(self.started)}.yml"
            config.write_text(text)
        command = [self._program, *(["-C", str(config)] if config else []), *self._job, *args]
        process = Process(command, self.statsd.env | dict(env or {}), self.folder, stdin)
        self.started.append(self._cleanup.enter_context(process))
        return process

    def run(
        self,
        config: Config | Path | None,
        *args: str | Path,
        expect: int | None = 0,
        timeout: float = DEADLINE,
        **options: Any,
    ) -> Process:
        """Starts a process and waits for it to end with the exit code `expect`."""
        process = self.start(config, *args, **options)
        process.wait(expect, timeout)
        return process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
