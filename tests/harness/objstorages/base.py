"""What every kind of object storage offers a test."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from swh.model.model import Content
from swh.objstorage.exc import ObjNotFoundError
from swh.objstorage.factory import get_objstorage

from .. import Config
from ..temporary import Temporary


class ObjStorage(Temporary):
    @abstractmethod
    def config(self, port: int | None = None, **keys: Any) -> Config:
        """The `objstorage` block. `port` is that of a relay."""

    @cached_property
    def reference(self) -> Any:
        """The reference's own client."""
        return get_objstorage(**self.config())

    def add(self, files: Iterable[Content]) -> None:
        for file in files:
            self.reference.add(file.data, file.hashes())

    def holds(self, file: Content) -> bool:
        try:
            return bool(self.reference.get(file.hashes()) == file.data)
        except ObjNotFoundError:
            return False

    def assert_holds(self, files: Iterable[Content]) -> None:
        files = list(files)
        assert files, "no file to look for"
        wrong = [file.sha1.hex() for file in files if not self.holds(file)]
        assert not wrong, f"{len(wrong)} of {len(files)} files do not read back, such as {wrong[:5]}"
