"""Time, CPU and memory of workers and servers."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from harness.process import Process
from harness.servers import Servers
from harness.storages import Postgresql, Remote, Storage

from .results import Figures

TICK = 0.005
SETTLING = 0.3
"""Seconds for a server to finish with a client that has left."""
LONGEST_RUN = 4 * 3600


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants, living or not."""
    root = psutil.Process(pid)
    total = 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def peak_megabytes(process: Process) -> float:
    """So far; 0 once it has ended. The figure that `wait4` gives would include its parent's memory."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0


def watch(workers: Sequence[Process], started: float) -> Figures:
    """Waits for all to succeed. CPU is their sum, and memory that of the largest."""
    peak = 0.0
    while running := [worker for worker in workers if worker.running]:
        peak = max(peak, *map(peak_megabytes, running))
        if time.monotonic() - started > LONGEST_RUN:
            break
        time.sleep(TICK)
    wall = time.monotonic() - started
    for worker in workers:
        worker.wait(timeout=0)
    return {"wall_s": wall, "own_cpu_s": sum(worker.cpu_seconds for worker in workers), "peak_mb": peak}


def database_of(storage: Storage | None) -> Storage | None:
    return storage.backend if isinstance(storage, Remote) else storage


@contextmanager
def server_cpu(servers: Servers, storage: Storage | None) -> Iterator[Figures]:
    """The figures are filled in when the block ends."""
    pids = {"server_cpu_s": servers.pids(storage.server)[0]} if storage else {}
    if isinstance(storage, Remote):
        pids["rpc_cpu_s"] = storage.process.pid
    if isinstance(database := database_of(storage), Postgresql):
        database.query("CHECKPOINT")  # so that no run pays for the one before
    time.sleep(SETTLING)
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    figures: Figures = {}
    yield figures
    time.sleep(SETTLING)
    figures |= {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
