"""Invented journals that look like real ones: projects whose histories are visited again and again."""

import itertools
import random
from collections.abc import Iterator

from swh.model.model import Origin

from ..messages import Message
from .archive import archive_shaped
from .project import Project, provenance
from .tree import directory

__all__ = ["archive_shaped", "directory", "generate", "origins"]


def generate(count: int, seed: int = 0) -> Iterator[Message]:
    """`count` distinct, valid objects; from 100 on, of all 13 types.

    A longer journal of the same seed starts with the shorter one. Two seeds share only their authorities
    and fetchers.
    """
    return itertools.islice(_endless(seed), count)


def origins(count: int) -> list[Message]:
    """The cheapest objects, for tests about offsets."""
    return [Message.from_object(Origin(f"https://example.org/{number}")) for number in range(count)]


def _endless(seed: int) -> Iterator[Message]:
    chance = random.Random(seed)
    yield from provenance()
    for number in itertools.count():
        # The first projects are small, so that a short journal still has several.
        files = min(10 * (number + 1), int(chance.lognormvariate(5, 0.9)) + 10)
        yield from Project(chance, f"{seed}-{number}", files).history()
