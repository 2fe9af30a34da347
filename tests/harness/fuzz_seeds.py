"""Writes the vectors into a folder as first inputs for the fuzz targets, each of which reads a first byte."""

import sys
from pathlib import Path

import msgpack

from .messages import OBJECT_TYPES
from .vectors import vectors


def main(folder: Path) -> None:
    for target in ("decoder", "stream"):
        (folder / target).mkdir(parents=True, exist_ok=True)
    for number, vector in enumerate(vectors()):
        value = vector.message.value or b""
        item = b"\x92" + msgpack.packb(vector.message.object_type) + value
        (folder / "stream" / str(number)).write_bytes(bytes([number % 256]) + item * 2)
        for choice in range(len(OBJECT_TYPES)):  # the fuzzer keeps the one that is the vector's type
            (folder / "decoder" / f"{number}-{choice}").write_bytes(bytes([choice]) + value)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
