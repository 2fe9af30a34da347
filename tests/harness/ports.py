"""Loopback ports."""

import itertools
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from . import HOST
from .leases import lease

FIRST_PORT = 10000
PORTS_PER_PROCESS = 250


def _own_ports() -> Iterator[int]:
    with lease(Path(tempfile.gettempdir()), f"replay-ports-{os.getuid()}") as number:
        first = FIRST_PORT + number * PORTS_PER_PROCESS
        yield from itertools.cycle(range(first, first + PORTS_PER_PROCESS))


_ports, _choosing = _own_ports(), threading.Lock()


def free_port() -> int:
    """Of this process's own range, so that no other test takes it while its server starts or is down."""
    with _choosing:
        return next(port for port in _ports if not listens(port))


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
