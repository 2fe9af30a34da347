"""A set of real servers, driven through `tests/services`."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from . import CHECKOUT, HOST
from .leases import lease

FIRST_PRIVATE_PORT = 21000
PORTS_PER_SET = 50


class Servers:
    """`Servers()` is the set that all tests share. Only a `private_servers()` set can be disturbed."""

    def __init__(self, private_env: dict[str, str] | None = None) -> None:
        self._private_env = private_env
        self._started: set[str] = set()

    def services(self, *args: str) -> str:
        done = subprocess.run(
            [CHECKOUT / "tests/services", *args],
            env=os.environ | (self._private_env or {}),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"tests/services {' '.join(args)} failed:\n{done.stderr}")
        return done.stdout

    @cached_property
    def _variables(self) -> dict[str, str]:
        assignments = (word.partition("=") for word in self.services("env").split())
        return {name: value for name, _, value in assignments}

    @property
    def certificate(self) -> Path:
        """Every TLS listener presents it, and it is its own authority. `key.pem` lies beside it."""
        return Path(self._variables["SERVICES_CA"])

    @property
    def postgres_bin(self) -> Path:
        return Path(self._variables["POSTGRES_BIN"])

    @property
    def folder(self) -> Path:
        return self.certificate.parent

    def port(self, name: str) -> int:
        """Starts the server at first use. `kafka_secure` and `kafka_oidc` are Kafka's SASL listeners."""
        self.ensure(name.removesuffix("_secure").removesuffix("_oidc"))
        return int(self._variables[f"{name.upper()}_PORT"])

    def address(self, name: str) -> str:
        return f"{HOST}:{self.port(name)}"

    def pids(self, name: str) -> list[int]:
        """The server's main process, then its children."""
        return [int(pid) for pid in self.services("pids", name).split()]

    def ensure(self, *names: str) -> None:
        """Starts, together, those that were never started. One that a test stopped stays down."""
        if new := [name for name in names if name not in self._started]:
            self.up(*new)

    def up(self, *names: str) -> None:
        self.services("up", *names)
        self._started.update(names)

    def down(self, *names: str) -> None:
        self._disturb("down", names)

    def kill(self, *names: str) -> None:
        self._disturb("kill", names)

    def wipe(self, *names: str) -> None:
        self._disturb("wipe", names)

    def promote(self, name: str) -> None:
        self._disturb("promote", (name,))

    def stall(self, *names: str) -> None:
        self._disturb("stall", names)

    def resume(self, *names: str) -> None:
        self._disturb("resume", names)

    @property
    def is_private(self) -> bool:
        return self._private_env is not None

    def _disturb(self, command: str, names: tuple[str, ...]) -> None:
        if not self.is_private:
            raise RuntimeError(f"other tests use these servers: {command} needs private_servers()")
        self.services(command, *names)


@contextmanager
def private_servers(**env: str) -> Iterator[Servers]:
    """An empty set on ports of its own, wiped afterwards. `env` is such as `CASSANDRA_SYNC="batch"`."""
    temporary = Path(tempfile.gettempdir())
    with lease(temporary, f"replay-servers-{os.getuid()}") as number:
        port = FIRST_PRIVATE_PORT + number * PORTS_PER_SET
        folder = temporary / f"replay-services-{port}"
        servers = Servers({"SERVICES_PORT": str(port), "SERVICES_DIR": str(folder), **env})
        servers.services("wipe")  # whatever a killed run left
        try:
            yield servers
        finally:
            servers.services("wipe")
            shutil.rmtree(folder, ignore_errors=True)
