import time
from collections.abc import Iterator

from swh.storage.backfill import fetch
from swh.storage.postgresql.db import Db

from harness.generator import generate
from harness.messages import OBJECT_TYPES
from harness.storages import Postgresql, Storage

from ..lab import Lab
from ..meters import server_cpu
from ..results import Figures, Row, median, ratio
from ..small_cache import per_object
from ..workload import Workload

BACKFILLED = [name for name in OBJECT_TYPES if name not in ("metadata_authority", "metadata_fetcher")]


def scanning(lab: Lab) -> Iterator[Row]:
    """a scrub, `verify --deep` and the reference's backfill; without --stream also at ten times the size"""
    options, workloads = lab.options, {"": lab.workload}
    if not options.stream:
        workloads["tenfold "] = lab.publish(generate(10 * options.objects, options.seed + 1))
    for backend in lab.real_backends:
        rows = {}
        for size, workload in workloads.items():
            with lab.fresh(backend) as storage:
                assert storage
                lab.replay(workload, storage)
                for label, runs in _read(lab, workload, storage, options.reference and not size).items():
                    rows[size + label] = median(
                        backend, size + label, [per_object(workload, it) for it in runs]
                    )
        yield from rows.values()
        pairs = [
            ("backfill", "scrub"),
            ("tenfold scrub", "scrub"),
            ("tenfold verify --deep", "verify --deep"),
        ]
        yield from (ratio(rows[above], rows[below]) for above, below in pairs if above in rows)


def _read(lab: Lab, workload: Workload, storage: Storage, with_reference: bool) -> dict[str, list[Figures]]:
    source = {"cls": "storage", "storage": storage.config(), "privileged": True}
    runs: dict[str, list[Figures]] = {}
    for _ in range(lab.options.repeats):
        scrub = lab.run({"journal_client": source, "storage": {"cls": "noop"}}, storage)
        if f"{workload.count:,} objects stored" not in lab.ours.started[-1].stdout:
            raise RuntimeError(
                f"the scrub did not read {workload.count} objects:\n{lab.ours.started[-1].output}"
            )
        runs.setdefault("scrub", []).append(scrub)
        runs.setdefault("verify --deep", []).append(lab.verify(workload, storage, "--deep"))
        if with_reference and isinstance(storage, Postgresql):
            runs.setdefault("backfill", []).append(_backfill(storage))
    return runs


def _backfill(database: Postgresql) -> Figures:
    """Its dry run with one range for each type, and without its start-up."""
    with database.connect() as connection, server_cpu(database.servers, database) as server:
        started, cpu = time.monotonic(), time.process_time()
        for object_type in BACKFILLED:
            for _ in fetch(Db(connection), object_type, None, None):
                pass
        figures = {"wall_s": time.monotonic() - started, "own_cpu_s": time.process_time() - cpu}
    return figures | server
