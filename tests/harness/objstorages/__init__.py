"""Object storages, which hold the bytes of files. The reference fills them, and reads back what we wrote."""

import random
from collections.abc import Iterable

from swh.model.model import Content


def file_of(size: int, seed: int = 0) -> Content:
    return Content.from_data(random.Random(f"{size} {seed}").randbytes(size))


def some_files(number: int = 8) -> list[Content]:
    """The first is empty."""
    return [file_of(0), *(file_of(1 + 700 * index) for index in range(number - 1))]


def names(files: Iterable[Content]) -> set[str]:
    return {file.sha1.hex() for file in files}


def without_bytes(files: Iterable[Content]) -> list[Content]:
    """As the journal has them."""
    return [file.evolve(data=None) for file in files]
