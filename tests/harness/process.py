"""A child process whose output is kept and which never outlives its test."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Self, TypeVar

from .waiting import DEADLINE, wait_until

T = TypeVar("T")

# Left in the environment, these would point a child at the developer's own servers.
AMBIENT_PREFIXES = ("SWH_", "PG", "KAFKA_", "STATSD_", "SENTRY_", "WATCHDOG_", "NOTIFY_SOCKET", "RUST_LOG")


def clean_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(AMBIENT_PREFIXES) and not name.lower().endswith("_proxy")
    }


class Process:
    """The system kills it when the thread that started it ends, so start it from one that lasts."""

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: IO[bytes] | None = None,
    ) -> None:
        self.command = [str(word) for word in command]
        self.cpu_seconds = 0.0
        """Known once it has ended."""
        self._folder = tempfile.TemporaryDirectory(prefix="replay-process-")
        with open(self._file("stdout"), "wb") as stdout, open(self._file("stderr"), "wb") as stderr:
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self.command],
                env=clean_environment() | dict(env or {}),
                cwd=cwd,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self._child.pid

    def _file(self, name: str) -> Path:
        return Path(self._folder.name, name)

    @property
    def stdout(self) -> str:
        return self._file("stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._file("stderr").read_text(errors="replace")

    @property
    def output(self) -> str:
        return self.stderr + self.stdout

    @property
    def running(self) -> bool:
        return self._reap(os.WNOHANG) is None

    def _reap(self, options: int) -> int | None:
        if self._child.returncode is None:
            pid, status, usage = os.wait4(self.pid, options)
            if pid:
                self.cpu_seconds = usage.ru_utime + usage.ru_stime
                self._child.returncode = os.waitstatus_to_exitcode(status)
        return self._child.returncode

    def signal(self, number: int) -> None:
        """Reaches its children too."""
        if self.running:
            os.killpg(self.pid, number)

    def wait(self, expect: int | None = 0, timeout: float = DEADLINE) -> int:
        """Waits for the exit code, which must be `expect` unless that is None."""
        self._until(lambda: not self.running, "the end", timeout, interval=0.02)
        code = self._child.returncode
        if expect is not None and code != expect:
            raise AssertionError(self._explain(f"exit code {code}, expected {expect}"))
        return code

    def stop(self, expect: int | None = 0, timeout: float = DEADLINE) -> int:
        self.signal(signal.SIGTERM)
        return self.wait(expect, timeout)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._reap(0)

    def wait_until(self, probe: Callable[[], T | None], what: str, timeout: float = DEADLINE) -> T:
        """Waits for a true answer, and fails at once if the process ends without one."""

        def checked() -> T | None:
            was_running = self.running
            answer = probe()
            if not answer and not was_running:
                raise AssertionError(self._explain(f"exit code {self._child.returncode} before {what}"))
            return answer

        return self._until(checked, what, timeout, interval=0.1)

    def wait_for_output(self, text: str, timeout: float = DEADLINE) -> None:
        self.wait_until(lambda: text in self.output, f"{text!r} in the output", timeout)

    def _until(self, probe: Callable[[], T | None], what: str, timeout: float, interval: float) -> T:
        try:
            return wait_until(probe, what, timeout, interval)
        except TimeoutError as error:
            raise TimeoutError(self._explain(str(error))) from None

    def _explain(self, problem: str) -> str:
        return f"{' '.join(self.command)}: {problem}\n{self.output[-6000:]}"

    def close(self) -> None:
        self.kill()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
