from collections.abc import Iterator

from harness.storages import Postgresql

from ..lab import Lab
from ..meters import database_of
from ..results import Figures, Row, median, ratio


def contention(lab: Lab) -> Iterator[Row]:
    """four workers on one database, against one"""
    for backend in lab.real_backends:
        one, four = (
            median(backend, label, [_run(lab, backend, workers) for _ in range(lab.options.repeats)])
            for label, workers in (("one worker", 1), ("four workers", 4))
        )
        yield from (one, four, ratio(four, one))


def _run(lab: Lab, backend: str, workers: int) -> Figures:
    with lab.fresh(backend) as storage:
        figures = lab.replay(lab.workload, storage, workers)
        if isinstance(database := database_of(storage), Postgresql):
            statement = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
            figures["deadlocks"] = database.query(statement)[0][0]
        return figures
