"""The program behind `tests/fresh`."""

import argparse
import json
import signal
import sys
from contextlib import ExitStack

from .servers import Servers
from .storages import Cassandra, Postgresql, Remote, Storage

KINDS = ("postgresql", "cassandra", "remote")


def fresh(kind: str, servers: Servers, cleanup: ExitStack) -> Storage:
    """An empty storage that lasts as long as `cleanup`. The RPC server stands on PostgreSQL."""
    if kind == "cassandra":
        return cleanup.enter_context(Cassandra(servers))
    database = cleanup.enter_context(Postgresql(servers))
    return cleanup.enter_context(Remote(database)) if kind == "remote" else database


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/fresh")
    parser.add_argument("kind", choices=KINDS)
    kind = parser.parse_args().kind
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as cleanup:
        print(json.dumps(fresh(kind, Servers(), cleanup).config()), flush=True)
        sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
