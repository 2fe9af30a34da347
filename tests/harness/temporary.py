"""What is made for a test and removed afterwards, even if making it fails."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self


class Temporary(ABC):
    def __init__(self) -> None:
        self._cleanup = ExitStack()

    @abstractmethod
    def _create(self) -> None: ...

    def __enter__(self) -> Self:
        try:
            self._create()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
