import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.generator import archive_shaped, directory
from harness.process import clean_environment
from harness.storages import Postgresql

from ..lab import Lab
from ..meters import SETTLING, server_cpu
from ..results import Figures, Row, median, ratio
from ..small_cache import disk_requests, measure, per_object, small_cache
from ..workload import Workload

BACKEND = "postgresql"
DICTIONARY_BYTES_PER_OBJECT = 160
BYTES_PER_KEY = 24
LISTED_DIRECTORIES = 1000
LEAST_MEMORY = 1_000_000


def fill(lab: Lab) -> Iterator[Row]:
    """`replay fill` beside a replay and pg_restore, on a server whose data outgrows its cache (--postgres)"""
    options = lab.options
    small = lab.publish(archive_shaped(options.objects, options.seed))
    large = lab.publish(archive_shaped(10 * options.objects, options.seed + 1))
    memory = max(LEAST_MEMORY, options.objects * DICTIONARY_BYTES_PER_OBJECT)
    run_fill = partial(lab.fill, memory=memory)
    runs: dict[str, list[Figures]] = {name: [] for name in ("replay", "fill", "floor", "tenfold fill")}
    with small_cache(lab) as servers:
        for _ in range(options.repeats):
            with Postgresql(servers) as database:
                runs["replay"].append(measure(lab.replay, small, database) | _listing(database))
            with Postgresql(servers) as database:
                runs["fill"].append(measure(run_fill, small, database) | _listing(database))
                runs["floor"].append(_floor(small, database))
            with Postgresql(servers) as database:
                figures = measure(run_fill, large, database)
                runs["tenfold fill"].append(
                    figures | {"dictionary_to_memory": _dictionary(database) / memory}
                )
    replay, filled, floor, tenfold = (median(BACKEND, label, figures) for label, figures in runs.items())
    yield from (replay, filled, floor, tenfold)
    yield from (ratio(replay, filled), ratio(filled, floor), ratio(tenfold, filled))

    for label, run in (("replay in cache", lab.replay), ("fill in cache", run_fill)):
        in_cache = []
        for _ in range(options.repeats):
            with Postgresql(lab.servers) as database:
                in_cache.append(measure(run, small, database))
        yield median(BACKEND, label, in_cache)
    with Postgresql(lab.servers) as database:
        figures = lab.fill(lab.publish([directory(3 * options.objects)]), database, memory)
    yield Row(BACKEND, f"fill of {3 * options.objects:,} entries", {"peak_mb": figures["peak_mb"]})


def _dictionary(filled: Postgresql) -> int:
    """Its size in bytes."""
    tables = ("content", "directory", "revision", "directory_entry_dir", "directory_entry_file", "person")
    return BYTES_PER_KEY * sum(map(filled.count, tables))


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
        with disk_requests(filled) as requests, server_cpu(filled.servers, filled) as server:
            started = time.monotonic()
            run("pg_restore", "--jobs=2", "--dbname", filled.uri(name="floor"), dump)
            wall = time.monotonic() - started
        filled.query("DROP DATABASE floor")
    finally:
        shutil.rmtree(dump)
    return per_object(workload, {"wall_s": wall} | server | requests)
