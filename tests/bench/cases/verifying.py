from collections.abc import Iterator

from ..lab import Lab
from ..results import Figures, Row, median, ratio


def verifying(lab: Lab) -> Iterator[Row]:
    """`verify` and `verify --deep` on a whole mirror, against the replay that filled it"""
    for backend in lab.real_backends:
        replays: list[Figures] = []
        checks: list[Figures] = []
        comparisons: list[Figures] = []
        for _ in range(lab.options.repeats):
            with lab.fresh(backend) as storage:
                replays.append(lab.replay(lab.workload, storage))
                checks.append(lab.verify(lab.workload, storage))
                comparisons.append(lab.verify(lab.workload, storage, "--deep"))
        filling, checking = median(backend, "replay", replays), median(backend, "verify", checks)
        comparing = median(backend, "verify --deep", comparisons)
        yield from (filling, checking, ratio(checking, filling), comparing, ratio(comparing, filling))
