"""The program behind `tests/benchmark`."""

import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import CHECKOUT
from harness.workers import TARGET

from .cases import CASES
from .chart import chart
from .lab import Lab
from .options import parse
from .results import Row, as_json, as_table


def build() -> Path:
    subprocess.run(["cargo", "build", "--workspace", "--release", "--locked"], cwd=CHECKOUT, check=True)
    return TARGET / "release/replay"


def main() -> None:
    summaries = (f"  {name:16}{case.__doc__}" for name, case in CASES.items())
    options = parse(CASES, "\n".join(["cases:", *summaries]))
    binary = (options.binary or build()).resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped

    results: dict[str, list[Row]] = {}
    with ExitStack() as cleanup:
        lab = Lab(options, binary, cleanup)
        for name in options.cases:
            results[name] = list(CASES[name](lab))
            print(as_table(name, results[name]), flush=True)
            (options.out / "results.json").write_text(as_json(options, results))
            if name == "throughput":
                (options.out / "throughput.svg").write_text(chart(results[name]))
    print(f"Written to {options.out}")


main()
