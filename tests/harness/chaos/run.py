"""One run on one kind of storage, and its verdict."""

import random
import re
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from .. import Config
from ..commits import steps_back
from ..failures import Redis
from ..journal import Journal
from ..process import Process
from ..servers import Servers
from ..waiting import wait_until
from ..workers import Workers, pipeline, tenacious
from .faults import Fault, Seat, process_faults, schedule, worker_faults
from .load import Load
from .site import PARTITIONS, Site, on_clusters, on_single_nodes
from .verdict import false_alarms, unpublished, wrong_records

BURST = 120
"""Messages sent just before each fault, so that it meets writes in flight."""
FAULT_SECONDS = (0.5, 1, 2, 3, 8)
"""The longest outlasts both a worker's session and its `write_timeout`."""
CATCH_UP_SECONDS = 300


@dataclass(frozen=True)
class Outcome:
    faults: Counter[str]
    good: int
    bad: int
    published: int
    violations: list[str]


def run(
    kind: str,
    servers: Servers,
    workers: Workers,
    count: int | None,
    seed: int,
    clusters: bool = False,
    only: Collection[str] = (),
) -> Outcome:
    """Causes `count` faults, or each one once. A worker that ends by itself is an `AssertionError`."""
    chance = random.Random(f"{kind} {seed}")
    with ExitStack() as cleanup:
        site = (
            on_clusters(kind, servers, cleanup, chance)
            if clusters
            else on_single_nodes(kind, servers, cleanup)
        )
        journal, redis = site.journal, cleanup.enter_context(Redis("--appendfsync", "always"))
        journal.create()
        config = _config(site, redis, chance.choice(["range", "cooperative-sticky"]))
        seats = [Seat(partial(_start, workers, config)) for _ in range(PARTITIONS)]
        # Not by asking the coordinator: a request that timed out aborts this process once a broker dies.
        seats[0].process.wait_until(lambda: all(map(_was_assigned, seats)), "every member")

        faults = [fault for at, seat in enumerate(seats) for fault in worker_faults(f"worker {at + 1}", seat)]
        faults += site.faults + process_faults("redis", redis)
        faults = [fault for fault in faults if not only or str(fault) in only]
        caused: Counter[str] = Counter()
        with Load(journal, seed) as load:
            for together in schedule(faults, count or len(faults), chance):
                load.publish(BURST)
                _suffer(together, chance, partial(_see_progress, load, journal, seats))
                caused.update(f"{fault.target.split()[0]} {fault.kind}" for fault in together)
                _assert_running(seats)

        seats[0].process.wait_until(lambda: journal.lag() == 0, "lag 0", CATCH_UP_SECONDS)
        _assert_running(seats)
        for seat in seats:
            seat.process.stop()
        violations = site.storage.differences(load.good) + wrong_records(load, redis) + steps_back(journal)
        violations += false_alarms(workers.started)
        published = site.output.read() if site.output else []
        violations += unpublished(load, published) if site.output else []
        return Outcome(caused, len(load.good), len(load.bad), len(published), violations)


def _config(site: Site, redis: Redis, strategy: str) -> Config:
    """With `filter`, an object that was left half written but looks whole is never mended."""
    print(f"assignment strategy {strategy}", flush=True)
    client = site.journal.client(on_eof=None, batch_size=20) | {
        "partition.assignment.strategy": strategy,
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 500,
    }
    backend = site.storage.config()
    if site.output:
        backend["journal_writer"] = {
            "cls": "kafka",
            "brokers": client["brokers"],
            "prefix": site.output.prefix,
        }
    return {
        "storage": pipeline("buffer", "filter", tenacious(10_000), backend),
        "journal_client": client,
        "replayer": redis.reporter() | {"write_timeout": 6, "loss_check_interval": 20},
    }


def _start(workers: Workers, config: Config) -> Process:
    worker = workers.start(config)
    worker.wait_for_output("writing to")  # from here on it handles signals
    return worker


def _was_assigned(seat: Seat) -> bool:
    return re.search(r"assigned [1-9]", seat.process.output) is not None


def _suffer(faults: list[Fault], chance: random.Random, see_progress: Callable[[], None]) -> None:
    lead, seconds, rest = chance.uniform(0, 0.15), chance.choice(FAULT_SECONDS), chance.uniform(0.5, 2)
    print(f"{time.strftime('%T')} {' and '.join(map(str, faults))} for {seconds} s", flush=True)
    time.sleep(lead)
    with ExitStack() as lasting:
        with ExitStack() as brief:
            for fault in faults:
                fault.begin()
                (lasting if fault.lasts else brief).callback(fault.end)
            time.sleep(seconds)
        if any(fault.lasts for fault in faults):
            see_progress()
    time.sleep(rest)


def _see_progress(load: Load, journal: Journal, seats: list[Seat]) -> None:
    """Waits until messages that are published only now are committed."""
    started = time.monotonic()
    load.publish(BURST)
    goal = dict(journal.acknowledged)

    def is_reached() -> bool:
        _assert_running(seats)
        committed = journal.committed()
        return all(committed.get(at, 0) >= end for at, end in goal.items())

    wait_until(is_reached, "the workers to go on without the node", CATCH_UP_SECONDS, interval=0.5)
    print(f"{time.strftime('%T')}   caught up without it in {time.monotonic() - started:.0f} s", flush=True)


def _assert_running(seats: list[Seat]) -> None:
    for seat in seats:
        assert seat.process.running, f"a worker ended by itself:\n{seat.process.output[-4000:]}"
