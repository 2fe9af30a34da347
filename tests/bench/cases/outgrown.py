import itertools
from collections.abc import Callable, Iterator
from functools import partial

from harness.generator import archive_shaped
from harness.servers import Servers
from harness.storages import Postgresql

from ..lab import Lab
from ..results import Figures, Row, median, ratio
from ..small_cache import measure, small_cache
from ..workload import Workload

BACKEND = "postgresql"
FILL_MEMORY = 100_000_000

Run = Callable[[Workload, Postgresql], Figures]


def outgrown(lab: Lab) -> Iterator[Row]:
    """a worker that follows the journal after a fill, with the data in and out of the cache (--postgres)"""
    options = lab.options
    journal = archive_shaped(options.objects + options.objects // 10, options.seed)
    first, later = lab.publish(itertools.islice(journal, options.objects)), lab.publish(journal)

    def after_a_fill(servers: Servers, run: Run) -> Figures:
        with Postgresql(servers) as database:
            lab.fill(first, database, FILL_MEMORY)
            return measure(run, later, database)

    def compare(servers: Servers, where: str, programs: dict[str, Run]) -> Iterator[Row]:
        runs = [[after_a_fill(servers, run) for run in programs.values()] for _ in range(options.repeats)]
        base, *others = (
            median(BACKEND, f"{label}, {where}", [turn[place] for turn in runs])
            for place, label in enumerate(programs)
        )
        yield base
        for row in others:
            yield from (row, ratio(row, base))

    programs: dict[str, Run] = {"replay": lab.replay}
    programs |= {"the reference": lab.replay_with_reference} if options.reference else {}
    yield from compare(lab.servers, "in cache", programs)
    programs["concurrency 8"] = partial(lab.replay, replayer={"concurrency": 8})
    with small_cache(lab) as servers:
        yield from compare(servers, "out of cache", programs)
