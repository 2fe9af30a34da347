"""The numeric columns that PostgreSQL keeps for a git date's zone, however odd, beside the reference's."""

import itertools
import random
import sys

from swh.model.model import Timestamp, TimestampWithTimezone
from swh.storage.postgresql.converters import date_to_db

from harness.messages import Message

EDGES = [
    "--700",
    "+54607",
    "+54608",
    "-54608",
    "-54609",
    "--54607",
    "+429496729600",
    "+" + "0" * 50 + "100",
    "+01-0",
]


def zones():
    chance = random.Random(0)
    texts = ["".join(rest) for size in range(5) for rest in itertools.product("+-_ 07", repeat=size)]
    odd = [it for it in map(chr, range(sys.maxunicode + 1)) if it.isspace() or it.isdigit()]
    texts += [f"-{it}" for it in odd] + [f"+1{it}" for it in odd if it.isspace()]
    for _ in range(2000):
        pool = [*"0123456789" * 2, *"+-_ \n:.x\0", *chance.choices(odd, k=4)]
        texts.append(chance.choice("+-") + "".join(chance.choices(pool, k=chance.randint(2, 7))))
    return {text.encode() for text in texts + EDGES} | {b"+01\xff0", b"-\xa0100"}


def columns(zone):
    """Where the reference crashes, the offset is 0."""
    try:
        row = date_to_db(TimestampWithTimezone(Timestamp(0, 0), zone))
    except (AssertionError, IndexError, ValueError):
        return 0, zone.startswith(b"-")
    return row["offset"], row["neg_utc_offset"]


def release(zone):
    date = {"timestamp": {"seconds": 0, "microseconds": 0}, "offset_bytes": zone}
    author = {"fullname": b"A", "name": None, "email": None}
    fields = {
        "name": b"v1",
        "message": None,
        "target": b"1" * 20,
        "target_type": "revision",
        "synthetic": False,
    }
    return Message.from_fields("release", fields | {"author": author, "date": date})


def test_every_zone_gets_the_columns_that_the_reference_gives_it(postgresql, job, replay):
    expected = {zone: columns(zone) for zone in zones()}
    assert expected[b"--700"] == (420, False)

    replay.run(job(postgresql.config(), map(release, expected)))

    rows = postgresql.query("SELECT date_offset_bytes, date_offset, date_neg_utc_offset FROM release")
    assert len(rows) == len(expected)
    assert [(row, expected[row[0]]) for row in rows if row[1:] != expected[row[0]]] == []
