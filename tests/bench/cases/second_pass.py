from collections.abc import Iterator
from functools import partial

from harness.storages import Cassandra, Postgresql, Remote, Storage
from harness.waiting import wait_until

from ..lab import Lab
from ..meters import database_of
from ..results import Row, median, ratio

IMMUTABLE = ("content", "directory", "revision", "release", "snapshot")


def second_pass(lab: Lab) -> Iterator[Row]:
    """the same journal again; counts writes of contents, directories, revisions, releases and snapshots"""
    for backend in lab.real_backends:
        first: list[dict[str, float]] = []
        second: list[dict[str, float]] = []
        for _ in range(lab.options.repeats):
            with lab.fresh(backend) as storage:
                for runs in (first, second):
                    before = _writes(storage)
                    figures = lab.replay(lab.workload, storage)
                    runs.append(figures | {"writes": _writes(storage) - before})
        rows = median(backend, "second", second), median(backend, "first", first)
        yield from (*reversed(rows), ratio(*rows))


def _has_no_worker(database: Postgresql) -> bool:
    ours = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'replay'"
    return not database.query(ours)


def _writes(storage: Storage | None) -> int:
    """By the server's own count, to those types' tables and to the tables of their parts."""
    if isinstance(storage, Remote):  # PostgreSQL may count a session's writes only once it ends
        storage.kill()
        storage.up()
    match database := database_of(storage):
        case Postgresql():
            wait_until(partial(_has_no_worker, database), "the end of the worker's sessions")
            counts = database.query("SELECT relname, n_tup_ins + n_tup_upd FROM pg_stat_user_tables")
        case Cassandra():
            statement = (
                "SELECT table_name, count FROM system_views.local_write_latency WHERE keyspace_name = %s"
            )
            counts = [tuple(row.values()) for row in database.query(statement, database.keyspace)]
        case _:
            raise TypeError(f"{storage} keeps no count of writes")
    return sum(count for table, count in counts if table.startswith(IMMUTABLE))
