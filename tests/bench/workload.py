"""A published journal, and a sample of it to read back."""

import copy
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

from harness.journal import Journal
from harness.messages import Message


class Workload:
    def __init__(
        self, journal: Journal, messages: Iterable[Message], sample: int, partition: int = -1
    ) -> None:
        self.journal = journal
        self._counts: Counter[str] = Counter()
        self._samples: dict[str, list[Message]] = defaultdict(list)
        journal.publish(self._sampling(messages, sample), partition=partition)

    @property
    def count(self) -> int:
        return self._counts.total()

    @property
    def sample(self) -> list[Message]:
        return [message for messages in self._samples.values() for message in messages]

    def without_sample(self) -> Self:
        """For a run whose reads are counted."""
        other = copy.copy(self)
        other._samples = {}
        return other

    def _sampling(self, messages: Iterable[Message], size: int) -> Iterator[Message]:
        """A reservoir for each type, as the journal may not fit in memory."""
        chance = random.Random(0)
        for message in messages:
            self._counts[message.object_type] += 1
            reservoir = self._samples[message.object_type]
            if len(reservoir) < size:
                reservoir.append(message)
            elif (place := chance.randrange(self._counts[message.object_type])) < size:
                reservoir[place] = message
            yield message
