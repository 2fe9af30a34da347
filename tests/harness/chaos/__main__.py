"""The program behind `tests/chaos`."""

import argparse
import random
import signal
import sys
import tempfile
from pathlib import Path

from ..fresh import KINDS
from ..servers import private_servers
from ..workers import Workers
from .run import run
from .site import environment


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/chaos", description="Runs on servers of its own.")
    parser.add_argument("--backend", action="append", choices=KINDS, help="default: each in turn")
    parser.add_argument("--clusters", action="store_true", help="on servers of several nodes")
    parser.add_argument("--faults", type=int, default=36, help="per backend (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    passed = [
        _passes(kind, options.clusters, options.faults, options.seed) for kind in options.backend or KINDS
    ]
    return 0 if all(passed) else 1


def _passes(kind: str, clusters: bool, faults: int, seed: int) -> bool:
    folder = Path(tempfile.mkdtemp(prefix=f"replay-chaos-{kind}-"))
    print(f"{kind}: seed {seed}; the workers' logs will be in {folder}", flush=True)
    with private_servers(**environment(kind)) as servers, Workers.ours(folder) as workers:
        try:
            outcome = run(kind, servers, workers, faults, seed, clusters)
        finally:
            for number, worker in enumerate(workers.started):
                (folder / f"replay-{number}.log").write_text(worker.output)
    for line in outcome.violations:
        print(line)
    counts = ", ".join(f"{name}: {count}" for name, count in sorted(outcome.faults.items()))
    print(f"{kind}: {outcome.faults.total()} faults ({counts})")
    print(f"{kind}: {outcome.good} objects, {outcome.bad} bad messages, {len(outcome.violations)} violations")
    if outcome.published:
        print(f"{kind}: the journal_writer published {outcome.published} messages")
    return not outcome.violations


if __name__ == "__main__":
    sys.exit(main())
