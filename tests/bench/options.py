"""The command line."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harness import CHECKOUT
from harness.fresh import KINDS

BACKENDS = ("noop", *KINDS)
OUT_OF_CACHE = {"fill", "outgrown"}


@dataclass(frozen=True)
class Options:
    cases: list[str]
    stream: Path | None
    objects: int
    seed: int
    backends: list[str]
    partitions: int
    repeats: int
    sample: int
    seconds: float
    reference: bool
    binary: Path | None
    postgres: Path | None
    out: Path


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def parse(cases: Collection[str], epilog: str) -> Options:
    parser = argparse.ArgumentParser(
        prog="tests/benchmark",
        description="Measures replay, and the reference beside it, on real servers of their own.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", default=["throughput"], help="see below, or all (throughput)")
    add("--stream", type=Path, metavar="FILE", help="a stream file of valid objects (a generated journal)")
    add("--objects", type=_positive, default=100_000, help="size of what is generated (%(default)s)")
    add("--seed", type=int, default=0, help="of what is generated (%(default)s)")
    add("--backend", dest="backends", action="append", choices=BACKENDS, help="repeats (noop, postgresql)")
    add("--partitions", type=_positive, default=4, help="of each topic (%(default)s)")
    add("--repeats", type=_positive, default=3, help="runs behind each median (%(default)s)")
    add("--sample", type=_positive, default=50, help="objects of each type to read back (%(default)s)")
    add("--seconds", type=float, default=10, help="how long to watch an idle or stalled worker (%(default)s)")
    add("--no-reference", dest="reference", action="store_false", help="run replay only")
    add("--binary", type=Path, metavar="FILE", help="the replay to measure (a release build, made now)")
    add("--postgres", type=Path, metavar="DIR", help="the folder with PostgreSQL's programs (Debian's)")
    add("--out", type=Path, metavar="DIR", default=CHECKOUT / "target/benchmark", help="(target/benchmark)")
    given = parser.parse_args()

    if unknown := set(given.cases) - {*cases, "all"}:
        parser.error(f"no such case: {', '.join(unknown)}; choose from {', '.join(cases)}, all")
    for file in filter(None, (given.stream, given.binary)):
        if not file.is_file():
            parser.error(f"no such file: {file}")
    if "all" in given.cases:
        given.cases = [case for case in cases if given.postgres or case not in OUT_OF_CACHE]
    if given.postgres and not (given.postgres / "postgres").is_file():
        parser.error(f"no such file: {given.postgres / 'postgres'}")
    if not given.postgres and set(given.cases) & OUT_OF_CACHE:
        parser.error("a server without the system's cache needs --postgres, with version 16 or later")
    given.backends = given.backends or ["noop", "postgresql"]
    return Options(**vars(given))
