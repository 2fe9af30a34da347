"""Makes `sample/files/`. The contents of the sample journal have random hashes, so no bytes match them.

To make it again: `tests/python -m harness.generator.files sample/files`
"""

import argparse
import random
from pathlib import Path

from swh.model.model import Content

from ..messages import Message, of_type
from ..streams import SAMPLE, read_stream, write_stream
from . import words
from .archive import START
from .tree import FILE, directory_fields, entry

SAMPLE_FILES = 32


def files(count: int, seed: int = 0) -> list[Content]:
    """Distinct contents that have their bytes, which are a few lines of text."""
    chance = random.Random(seed)
    texts = (b"".join(words.commit_message(chance) for _ in range(3)) for _ in range(count))
    return [Content.from_data(b"File %d\n\n%s" % numbered, ctime=START) for numbered in enumerate(texts)]


def write_sample(folder: Path) -> None:
    contents = files(SAMPLE_FILES)
    (folder / "objects").mkdir(parents=True, exist_ok=True)
    for content in contents:
        (folder / "objects" / content.sha1.hex()).write_bytes(content.data or b"")

    entries = (entry(b"%02d.txt" % number, FILE, it.sha1_git) for number, it in enumerate(contents))
    directory = Message.from_fields("directory", directory_fields(entries))
    write_stream(folder / "journal.msgpack", [*contents, directory])

    without_bytes = sorted(it.fields()["sha1"] for it in of_type(read_stream(SAMPLE), "content"))
    (folder / "without-bytes.sha1").write_bytes(b"".join(without_bytes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the sample's files and their messages.")
    parser.add_argument("folder", type=Path)
    write_sample(parser.parse_args().folder)
