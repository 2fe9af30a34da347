from collections.abc import Iterator

from ..lab import Lab
from ..results import Figures, Row, median, ratio


def verifying(lab: Lab) -> Iterator[Row]:
    """`verify` on a whole mirror, against the replay that filled it"""
    for backend in lab.real_backends:
        replays: list[Figures] = []
        checks: list[Figures] = []
        for _ in range(lab.options.repeats):
            with lab.fresh(backend) as storage:
                replays.append(lab.replay(lab.workload, storage))
                checks.append(lab.verify(lab.workload, storage))
        filling, checking = median(backend, "replay", replays), median(backend, "verify", checks)
        yield from (filling, checking, ratio(checking, filling))
