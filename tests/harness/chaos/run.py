"""One run on one kind of storage, and its verdict."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from .. import Config
from ..commits import steps_back
from ..failures import Redis
from ..journal import Journal
from ..process import Process
from ..servers import Servers
from ..storages import Cassandra, Postgresql, Remote, Storage
from ..workers import Workers, pipeline, tenacious
from .faults import Fault, Seat, process_faults, schedule, service_faults, worker_faults
from .load import Load

WORKERS = 3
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
    violations: list[str]


def run(kind: str, servers: Servers, workers: Workers, count: int | None, seed: int) -> Outcome:
    """Causes `count` faults, or each one once. A worker that ends by itself is an `AssertionError`."""
    chance = random.Random(f"{kind} {seed}")
    with ExitStack() as cleanup:
        servers.up("kafka", "cassandra" if kind == "cassandra" else "postgres")
        storage = _storage(kind, servers, cleanup)
        redis = cleanup.enter_context(Redis("--appendfsync", "always"))
        journal = cleanup.enter_context(Journal(servers, partitions=WORKERS))
        journal.create()
        config = _config(storage, journal, redis, chance.choice(["range", "cooperative-sticky"]))
        seats = [Seat(partial(_start, workers, config)) for _ in range(WORKERS)]
        seats[0].process.wait_until(lambda: len(journal.members()) == WORKERS, "every member")

        faults = [fault for at, seat in enumerate(seats) for fault in worker_faults(f"worker {at + 1}", seat)]
        faults += service_faults("kafka", servers) + service_faults(storage.server, servers)
        faults += process_faults("redis", redis)
        faults += process_faults("rpc", storage) if isinstance(storage, Remote) else []
        caused: Counter[str] = Counter()
        with Load(journal, seed) as load:
            for together in schedule(faults, count or len(faults), chance):
                load.publish(BURST)
                _suffer(together, chance)
                caused.update(f"{fault.target.split()[0]} {fault.kind}" for fault in together)
                _assert_running(seats)

        seats[0].process.wait_until(lambda: journal.lag() == 0, "lag 0", CATCH_UP_SECONDS)
        _assert_running(seats)
        for seat in seats:
            seat.process.stop()
        violations = storage.differences(load.good) + _wrong_records(load, redis) + steps_back(journal)
        return Outcome(caused, len(load.good), len(load.bad), violations)


def _storage(kind: str, servers: Servers, cleanup: ExitStack) -> Storage:
    """Without references, the reference first connects when the faults are over."""
    if kind == "cassandra":
        return cleanup.enter_context(Cassandra(servers, references=False))
    database = cleanup.enter_context(Postgresql(servers, references=False))
    return cleanup.enter_context(Remote(database)) if kind == "remote" else database


def _config(storage: Storage, journal: Journal, redis: Redis, strategy: str) -> Config:
    """With `filter`, an object that was left half written but looks whole is never mended."""
    print(f"assignment strategy {strategy}", flush=True)
    client = journal.client(on_eof=None, batch_size=20) | {
        "partition.assignment.strategy": strategy,
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 500,
    }
    return {
        "storage": pipeline("buffer", "filter", tenacious(10_000), storage.config()),
        "journal_client": client,
        "replayer": redis.reporter() | {"write_timeout": 6},
    }


def _start(workers: Workers, config: Config) -> Process:
    worker = workers.start(config)
    worker.wait_for_output("writing to")  # from here on it handles signals
    return worker


def _suffer(faults: list[Fault], chance: random.Random) -> None:
    lead, seconds, rest = chance.uniform(0, 0.15), chance.choice(FAULT_SECONDS), chance.uniform(0.5, 2)
    print(f"{time.strftime('%T')} {' and '.join(map(str, faults))} for {seconds} s", flush=True)
    time.sleep(lead)
    with ExitStack() as ends:
        for fault in faults:
            fault.begin()
            ends.callback(fault.end)
        time.sleep(seconds)
    time.sleep(rest)


def _assert_running(seats: list[Seat]) -> None:
    for seat in seats:
        assert seat.process.running, f"a worker ended by itself:\n{seat.process.output[-4000:]}"


def _wrong_records(load: Load, redis: Redis) -> list[str]:
    records = {(record.object_type, record.value): record for record in redis.records()}
    bad = {(message.object_type, message.value) for message in load.bad}
    return [f"not recorded: {message!r:.200}" for message in bad if message not in records] + [
        f"wrongly recorded: {record.explanation}" for message, record in records.items() if message not in bad
    ]
