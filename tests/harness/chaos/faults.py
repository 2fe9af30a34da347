"""What can go wrong, and the seeded order in which it does."""

import random
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ..failures import Redis
from ..process import Process
from ..servers import Servers
from ..storages import Remote

LONGEST_EXIT = 25.0
"""Seconds from SIGTERM, whatever else is down."""
SHARE_OF_PAIRS = 0.4


@dataclass(frozen=True)
class Fault:
    target: str
    kind: str
    begin: Callable[[], object]
    end: Callable[[], object]
    lasts: bool = False
    """It ends only once the workers have shown that they go on in spite of it."""

    def __str__(self) -> str:
        return f"{self.target} {self.kind}"


class Seat:
    """A worker, and its successors."""

    def __init__(self, start: Callable[[], Process]) -> None:
        self._start = start
        self.process = start()

    def replace(self, expect: int) -> None:
        self.process.wait(expect, LONGEST_EXIT)
        self.process = self._start()


def _signal(owner: Seat | Redis | Remote, number: int) -> Callable[[], None]:
    return lambda: owner.process.signal(number)


def worker_faults(name: str, seat: Seat) -> list[Fault]:
    return [
        Fault(name, "SIGKILL", _signal(seat, signal.SIGKILL), partial(seat.replace, -signal.SIGKILL)),
        Fault(name, "SIGTERM", _signal(seat, signal.SIGTERM), partial(seat.replace, 0)),
        Fault(name, "SIGSTOP", _signal(seat, signal.SIGSTOP), _signal(seat, signal.SIGCONT)),
    ]


def process_faults(name: str, server: Redis | Remote) -> list[Fault]:
    return [
        Fault(name, "crash", server.kill, server.up),
        Fault(name, "stall", _signal(server, signal.SIGSTOP), _signal(server, signal.SIGCONT)),
    ]


def service_faults(name: str, servers: Servers) -> list[Fault]:
    return [
        Fault(name, "crash", partial(servers.kill, name), partial(servers.up, name)),
        Fault(name, "stall", partial(servers.stall, name), partial(servers.resume, name)),
    ]


def schedule(faults: list[Fault], count: int, chance: random.Random) -> Iterator[list[Fault]]:
    """`count` faults, alone or in pairs on different targets. Each comes once before any comes again."""
    deck: list[Fault] = []
    while len(deck) < count:
        deck += chance.sample(faults, len(faults))
    del deck[count:]
    while deck:
        is_pair = len(deck) > 1 and deck[0].target != deck[1].target and chance.random() < SHARE_OF_PAIRS
        yield [deck.pop(0) for _ in range(1 + is_pair)]
