from collections.abc import Iterator

from harness.generator import generate

from ..lab import Lab
from ..results import Figures, Row, median, ratio
from ..workload import Workload


def growth(lab: Lab) -> Iterator[Row]:
    """--objects, then ten times as many, then --objects into the storage that holds those"""
    options = lab.options
    small = lab.publish(generate(options.objects, options.seed))
    large = lab.publish(generate(10 * options.objects, options.seed + 1))
    for backend in options.backends:
        first, tenfold, after = [], [], []
        for _ in range(options.repeats):
            first.append(_per_object(small, lab.replay_afresh(backend, small)))
            with lab.fresh(backend) as storage:
                tenfold.append(_per_object(large, lab.replay(large, storage)))
                after.append(_per_object(small, lab.replay(small, storage)))
        base = median(backend, "small", first)
        yield base
        for row in (median(backend, "large", tenfold), median(backend, "small after large", after)):
            yield from (row, ratio(row, base))


def _per_object(workload: Workload, figures: Figures) -> Figures:
    times = {
        f"{name.removesuffix('_s')}_per_object_us": 1e6 * value / workload.count
        for name, value in figures.items()
        if name.endswith("_s")
    }
    return times | {"peak_mb": figures["peak_mb"]}
