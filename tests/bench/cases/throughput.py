from collections import defaultdict
from collections.abc import Iterator

from harness.storages import Postgresql

from ..floor import floor
from ..lab import Lab
from ..results import Figures, Row, median, ratio


def throughput(lab: Lab) -> Iterator[Row]:
    """the reference and replay in turn, each into a fresh storage, and PostgreSQL's floor"""
    for backend in lab.options.backends:
        runs: dict[str, list[Figures]] = defaultdict(list)
        for _ in range(lab.options.repeats):
            if lab.options.reference:
                with lab.fresh(backend) as storage:
                    runs["reference"].append(lab.replay_with_reference(lab.workload, storage))
            with lab.fresh(backend) as storage:
                runs["replay"].append(lab.replay(lab.workload, storage))
                if isinstance(storage, Postgresql):
                    runs["floor"].append(floor(storage))
        rows = {label: median(backend, label, figures) for label, figures in runs.items()}
        yield from rows.values()
        for above, below in (("reference", "replay"), ("replay", "floor")):
            if above in rows and below in rows:
                yield ratio(rows[above], rows[below])
