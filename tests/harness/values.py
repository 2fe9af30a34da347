"""Seeded values of the journal's msgpack dialect, chosen to trouble a YAML writer or reader."""

import math
import random
import struct
from datetime import UTC, datetime, timedelta
from typing import Any

SPACED_WORDS = (
    "yes No on OFF y n null Null ~ true nan inf e1 = << 1:30 1:30.5 0755 0o7 0x1F 0b1 1_000 1e5 1.5 .5 .inf "
    "2001-01-01 2001-01-01T00:00:00Z --- ... - ? : # &a *a !b !!str % @ ` | > [ ] { } , ' \" \\ a_b"
)
WORDS = SPACED_WORDS.split()
CHARACTERS = " \t\n\r\0\a\x1b\x7f\x80\x85\x9f\xa0é\u2028\u2029\u202e\ufeff\ufffe\uffff\U0001f600\U0010ffff"
FIRST_DATE = datetime(1, 1, 1, tzinfo=UTC)
SCALARS: list[Any] = [
    *(None, True, False, "", b"", b"\0", bytes(range(256)), bytes(800), "k" * 1100, "é " * 700),
    *WORDS,
    *CHARACTERS,
    *(0, -1, 2**63 - 1, -(2**63), 2**63, 2**64, -(2**64), 10**4000),
    *(0.0, -0.0, 1.0, 1e15, 1e16, 1e300, -1e-7, 5e-324, math.inf, -math.inf, math.nan),
    *(FIRST_DATE, datetime(999, 1, 2, 3, 4, 5, 6000, UTC), datetime.max.replace(tzinfo=UTC)),
]


def scalar(chance: random.Random) -> Any:
    match chance.randrange(6):
        case 0 | 1:
            return "".join(chance.choices([*WORDS, *CHARACTERS], k=chance.choice([2, 3, 60])))
        case 2:
            return chance.randbytes(chance.randrange(70))
        case 3:
            number = struct.unpack("d", chance.randbytes(8))[0]
            return 0.5 if math.isnan(number) else number
        case 4:
            return FIRST_DATE + timedelta(microseconds=chance.randrange(3 * 10**17))
    return chance.choice(SCALARS)


def value(chance: random.Random, depth: int = 4) -> Any:
    match chance.randrange(3) if depth else None:
        case 0:
            return [value(chance, depth - 1) for _ in range(chance.randrange(4))]
        case 1:
            return {scalar(chance): value(chance, depth - 1) for _ in range(chance.randrange(4))}
    return scalar(chance)


def troublesome(count: int, seed: int = 0) -> list[Any]:
    """Each special scalar in each position, the deepest that a record holds, and `count` random ones."""
    chance = random.Random(seed)
    lists: Any = b""
    maps: Any = b""
    for _ in range(100):
        lists, maps = [lists], {b"key": maps}
    placed: list[Any] = []
    for it in SCALARS:
        placed += [it, {it: it}, [it, {it: [it]}, {it: {it: {}}}]]
    return [*placed, lists, maps, *(value(chance) for _ in range(count))]


def exactly(value: Any) -> Any:
    """For comparing: tells 1 from 1.0 and True, and 0.0 from -0.0, and finds NaN equal to itself."""
    if isinstance(value, dict):
        return {exactly(key): exactly(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exactly(item) for item in value]
    return type(value).__name__, value.hex() if isinstance(value, float) else value
