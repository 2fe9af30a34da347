"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

DEADLINE = 120.0
"""Seconds. Generous, as it only passes when a test fails, and machines can be busy."""


def wait_until(
    probe: Callable[[], T | None], what: str, timeout: float = DEADLINE, interval: float = 0.1
) -> T:
    """Returns the first true answer of `probe`."""
    deadline = time.monotonic() + timeout
    while not (answer := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return answer
