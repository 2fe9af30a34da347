"""What every kind of storage offers a test."""

import copy
import datetime
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from swh.storage import get_storage

from .. import Config
from ..judge import Schema, differences
from ..messages import Item
from ..temporary import Temporary


class Storage(Temporary):
    schema: Schema
    server: str
    """The name, in `tests/services`, of the server that holds the data."""
    port: int

    @abstractmethod
    def config(self, port: int | None = None, **settings: Any) -> Config:
        """The `storage` block. `port` is that of a relay."""

    def reference_config(self) -> Config:
        """The block with which the reference reads."""
        return self.config()

    def rpc_server_config(self) -> Config:
        """The block with which an RPC server in front of it writes."""
        return self.reference_config()

    @cached_property
    def reference(self) -> Any:
        """The reference's own client."""
        return get_storage(**copy.deepcopy(self.reference_config()))

    def differences(self, items: Iterable[Item]) -> list[str]:
        """One line for each object that the reference does not read back as it was sent."""
        return differences(self.reference, self.schema, items)

    def assert_holds(self, items: Iterable[Item]) -> None:
        items = list(items)
        assert items, "no object to look for"
        wrong = self.differences(items)
        assert not wrong, f"{len(wrong)} of {len(items)} objects do not read back:\n" + "\n".join(wrong[:10])

    def assert_lacks(self, items: Iterable[Item]) -> None:
        stored = [item for item in items if not self.differences([item])]
        assert not stored, f"{len(stored)} objects are stored, such as {stored[0]}"

    def _create_references_partitions(self) -> None:
        """For this week and the next, as a test may run past Sunday midnight."""
        today = datetime.datetime.now(datetime.UTC).date()
        for day in (today, today + datetime.timedelta(weeks=1)):
            self.reference.object_references_create_partition(*day.isocalendar()[:2])
