"""A journal of the whole archive's proportions, whose entries come again long after they were first seen."""

import datetime
import hashlib
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator

from ..messages import Fields, Message
from .tree import FILE, FOLDER, directory_fields, entry, git_id
from .words import WORDS

CONTENTS, DIRECTORIES, ENTRIES = 5, 4, 30
OBJECTS_PER_PROJECT = 17
AUTHORS_PER_PROJECT = 2
NAMES = [f"{word}{ending}".encode() for word in WORDS for ending in (".c", ".py", "_test.go", ".java")]
START = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)


def archive_shaped(count: int, seed: int = 0) -> Iterator[Message]:
    """For each revision, 5 contents and 4 nested directories of 30 entries. Each commit goes to a project
    at random, and changes one entry of each of its directories."""
    return itertools.islice(_commits(max(1, count // OBJECTS_PER_PROJECT), seed), count)


def _commits(projects: int, seed: int) -> Iterator[Message]:
    chance = random.Random(seed)
    changes: dict[int, dict[int, bytes]] = defaultdict(dict)
    heads: dict[int, bytes] = {}
    for number in itertools.count():
        project = chance.randrange(projects)
        contents = [_content(chance.randbytes(16), chance.randrange(50_000)) for _ in range(CONTENTS)]
        yield from (Message.from_fields("content", content) for content in contents)

        # The first files are made again from the seed, as those of all projects would not fit in memory.
        first = random.Random(f"{seed} {project}")
        changes[project][chance.randrange(ENTRIES)] = contents[0]["sha1_git"]
        below = b""
        for _ in range(DIRECTORIES):
            entries = [entry(name, FILE, first.randbytes(20)) for name in first.sample(NAMES, ENTRIES)]
            if below:
                entries[0] = entry(b"src", FOLDER, below)
            else:
                for place, target in changes[project].items():
                    entries[place]["target"] = target
            directory = directory_fields(entries)
            below = directory["id"]
            yield Message.from_fields("directory", directory)

        author = b"%d-%d-%d" % (seed, project, chance.randrange(AUTHORS_PER_PROJECT))
        message = " ".join(chance.choices(WORDS, k=12)).encode()
        revision = _revision(below, heads.get(project), author, int(START.timestamp()) + number, message)
        heads[project] = revision["id"]
        yield Message.from_fields("revision", revision)


def _content(data: bytes, length: int) -> Fields:
    return {
        "sha1": hashlib.sha1(data).digest(),
        "sha1_git": git_id(b"blob", data),
        "sha256": hashlib.sha256(data).digest(),
        "blake2s256": hashlib.blake2s(data).digest(),
        "length": length,
        "status": "visible",
        "ctime": START,
    }


def _revision(tree: bytes, parent: bytes | None, author: bytes, time: int, message: bytes) -> Fields:
    name, email = b"Author " + author, author + b"@example.org"
    person = {"fullname": b"%s <%s>" % (name, email), "name": name, "email": email}
    date = {"timestamp": {"seconds": time, "microseconds": 0}, "offset_bytes": b"+0000"}
    lines = [b"tree " + tree.hex().encode(), *([b"parent " + parent.hex().encode()] if parent else [])]
    lines += [b"%s %s %d +0000" % (role, person["fullname"], time) for role in (b"author", b"committer")]
    return {
        "id": git_id(b"commit", b"\n".join([*lines, b"", message])),
        "message": message,
        "author": person,
        "committer": person,
        "date": date,
        "committer_date": date,
        "type": "git",
        "directory": tree,
        "synthetic": False,
        "parents": [parent] if parent else [],
        "extra_headers": [],
    }
