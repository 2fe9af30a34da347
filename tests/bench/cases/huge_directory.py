from collections.abc import Iterator

from harness.generator import directory

from ..lab import Lab
from ..results import Row


def huge_directory(lab: Lab) -> Iterator[Row]:
    """one directory with ten times --objects entries, stored once and read back whole"""
    entries = 10 * lab.options.objects
    workload = lab.publish([directory(entries)])
    for backend in lab.options.backends:
        yield Row(backend, f"{entries:,} entries", lab.replay_afresh(backend, workload))
