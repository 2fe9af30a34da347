"""The program behind `tests/generate`."""

import argparse
from pathlib import Path

from ..streams import write_stream
from . import generate

parser = argparse.ArgumentParser(
    prog="tests/generate", description="Writes an invented journal as a stream file."
)
parser.add_argument("file", type=Path, help="compressed if it ends in .zst")
parser.add_argument("--objects", type=int, default=100_000)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
write_stream(options.file, generate(options.objects, options.seed))
