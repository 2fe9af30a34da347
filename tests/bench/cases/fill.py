import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.generator import archive_shaped, directory
from harness.process import clean_environment
from harness.servers import Servers, private_servers
from harness.storages import Postgresql

from ..lab import Lab
from ..meters import SETTLING, server_cpu
from ..results import Figures, Row, median, ratio
from ..workload import Workload

BACKEND = "postgresql"
CACHE_BYTES_PER_OBJECT = 72
"""Under a 16th of what an object takes in the database."""
DICTIONARY_BYTES_PER_OBJECT = 160
LISTED_DIRECTORIES = 1000
LEAST_MEMORY = 1_000_000


def fill(lab: Lab) -> Iterator[Row]:
    """`replay fill` beside a replay and pg_restore, on a server whose data outgrows its cache (--postgres)"""
    options = lab.options
    small = lab.publish(archive_shaped(options.objects, options.seed))
    large = lab.publish(archive_shaped(10 * options.objects, options.seed + 1))
    memory = max(LEAST_MEMORY, options.objects * DICTIONARY_BYTES_PER_OBJECT)
    runs: dict[str, list[Figures]] = {name: [] for name in ("replay", "fill", "floor", "tenfold fill")}
    with small_cache(lab) as servers:
        for _ in range(options.repeats):
            with Postgresql(servers) as database:
                runs["replay"].append(measure(lab, small, database) | _listing(database))
            with Postgresql(servers) as database:
                runs["fill"].append(measure(lab, small, database, memory) | _listing(database))
                runs["floor"].append(_floor(small, database))
            with Postgresql(servers) as database:
                runs["tenfold fill"].append(measure(lab, large, database, memory))
    replay, filled, floor, tenfold = (median(BACKEND, label, figures) for label, figures in runs.items())
    yield from (replay, filled, floor, tenfold)
    yield from (ratio(replay, filled), ratio(filled, floor), ratio(tenfold, filled))

    for label, setting in (("replay in cache", None), ("fill in cache", memory)):
        in_cache = []
        for _ in range(options.repeats):
            with Postgresql(lab.servers) as database:
                in_cache.append(measure(lab, small, database, setting))
        yield median(BACKEND, label, in_cache)
    with Postgresql(lab.servers) as database:
        figures = lab.fill(lab.publish([directory(3 * options.objects)]), database, memory)
    yield Row(BACKEND, f"fill of {3 * options.objects:,} entries", {"peak_mb": figures["peak_mb"]})


@contextmanager
def small_cache(lab: Lab) -> Iterator[Servers]:
    """A PostgreSQL without the system's cache, and with little of its own."""
    cache = max(128, lab.options.objects * CACHE_BYTES_PER_OBJECT // 1024)
    settings = f"shared_buffers={cache}kB debug_io_direct=data max_wal_size=1GB maintenance_work_mem=64MB"
    with private_servers(POSTGRES_BIN=lab.postgres_bin, POSTGRES_SETTINGS=settings) as servers:
        yield servers


def measure(lab: Lab, workload: Workload, database: Postgresql, memory: int | None = None) -> Figures:
    """A fill with that much memory, or else a replay."""
    unchecked = workload.without_sample()
    with _requests(database) as requests:
        figures = lab.fill(unchecked, database, memory) if memory else lab.replay(unchecked, database)
    database.query("ANALYZE")
    database.assert_holds(workload.sample)
    database.disconnect_reference()
    ((size, cache),) = database.query(
        "SELECT pg_database_size(current_database()), pg_size_bytes(current_setting('shared_buffers'))"
    )
    keys = (
        sum(map(database.count, ("directory_entry_dir", "directory_entry_file", "person"))) + workload.count
    )
    dictionary = {"dictionary_to_memory": 24 * keys / memory} if memory else {}
    return _per_object(workload, figures | requests) | {"data_to_cache": size / cache} | dictionary


def _per_object(workload: Workload, figures: Figures) -> Figures:
    shown = {"objects_per_s": workload.count / figures["wall_s"]}
    for name, value in figures.items():
        if name.endswith("_s"):
            shown[f"{name.removesuffix('_s')}_us"] = 1e6 * value / workload.count
        else:
            shown[name] = value if name == "peak_mb" else value / workload.count
    return shown


@contextmanager
def _requests(database: Postgresql) -> Iterator[Figures]:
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


def _listing(database: Postgresql) -> Figures:
    """The pages that the reference reads to list the same random directories, from a cold cache."""
    sample = database.query("SELECT id FROM directory ORDER BY md5(id) LIMIT %s", LISTED_DIRECTORIES)
    pages = "SELECT blks_read FROM pg_stat_database WHERE datname = current_database()"
    database.query("VACUUM")  # or it might run meanwhile
    database.servers.down("postgres")
    database.servers.up("postgres")
    ((before,),) = database.query(pages)
    for (directory_id,) in sample:
        assert list(database.reference.directory_ls(directory_id))
    database.disconnect_reference()
    time.sleep(1 + SETTLING)
    return {"pages_to_list": database.query(pages)[0][0] - before}


def _floor(workload: Workload, filled: Postgresql) -> Figures:
    def run(program: str, *words: str | Path) -> None:
        subprocess.run([filled.servers.postgres_bin / program, *words], check=True, env=clean_environment())

    dump = Path(tempfile.mkdtemp(prefix="replay-floor-"))
    try:
        run("pg_dump", "--format=directory", "--compress=0", "--file", dump, filled.uri())
        filled.query("CREATE DATABASE floor")
        with _requests(filled) as requests, server_cpu(filled.servers, filled) as server:
            started = time.monotonic()
            run("pg_restore", "--jobs=2", "--dbname", filled.uri(name="floor"), dump)
            wall = time.monotonic() - started
        filled.query("DROP DATABASE floor")
    finally:
        shutil.rmtree(dump)
    return _per_object(workload, {"wall_s": wall} | server | requests)
