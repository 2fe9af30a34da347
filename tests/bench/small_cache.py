"""A PostgreSQL whose data outgrows its cache, and what a run asks of its disk."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.servers import Servers, private_servers
from harness.storages import Postgresql

from .lab import Lab
from .meters import SETTLING
from .results import Figures
from .workload import Workload

CACHE_BYTES_PER_OBJECT = 72
"""Under a 16th of what an object takes in the database."""


@contextmanager
def small_cache(lab: Lab) -> Iterator[Servers]:
    """Without the system's cache, and with little of its own."""
    cache = max(128, lab.options.objects * CACHE_BYTES_PER_OBJECT // 1024)
    settings = f"shared_buffers={cache}kB debug_io_direct=data max_wal_size=1GB maintenance_work_mem=64MB"
    with private_servers(POSTGRES_BIN=lab.postgres_bin, POSTGRES_SETTINGS=settings) as servers:
        yield servers


def measure(
    run: Callable[[Workload, Postgresql], Figures], workload: Workload, database: Postgresql
) -> Figures:
    """The sample is read back afterwards, so that its reads do not count."""
    with disk_requests(database) as requests:
        figures = run(workload.without_sample(), database)
    database.query("ANALYZE")
    database.assert_holds(workload.sample)
    database.disconnect_reference()
    ((size, cache),) = database.query(
        "SELECT pg_database_size(current_database()), pg_size_bytes(current_setting('shared_buffers'))"
    )
    return per_object(workload, figures | requests) | {"data_to_cache": size / cache}


def per_object(workload: Workload, figures: Figures) -> Figures:
    shown = {"objects_per_s": workload.count / figures["wall_s"]}
    for name, value in figures.items():
        if name.endswith("_s"):
            shown[f"{name.removesuffix('_s')}_us"] = 1e6 * value / workload.count
        else:
            shown[name] = value if name == "peak_mb" else value / workload.count
    return shown


@contextmanager
def disk_requests(database: Postgresql) -> Iterator[Figures]:
    """For the tables and indexes, and so without the write-ahead log."""

    def so_far() -> tuple[float, float]:
        time.sleep(SETTLING)
        ((reads, writes),) = database.query(
            "SELECT sum(reads), sum(writes) FROM pg_stat_io WHERE object = 'relation'"
        )
        return float(reads), float(writes)

    before, figures = so_far(), Figures()
    yield figures
    after = so_far()
    figures |= {"reads": after[0] - before[0], "writes": after[1] - before[1]}
