"""Pins a release: `tests/pin-release BINARY`."""

import argparse
import json
import tempfile
from pathlib import Path

from ..servers import Servers
from ..workers import Workers
from . import FOLDER, fixtures, names


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/pin-release", description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary.resolve()
    servers = Servers()
    with tempfile.TemporaryDirectory() as scratch, Workers.ours(Path(scratch), binary) as replay:
        release = FOLDER / replay.run(None, "--version").stdout.split()[-1]
        if (release / "names.json").exists():
            parser.error(f"{release} is pinned already")
        release.mkdir(exist_ok=True)
        fixtures.write_replayed(release, replay, servers)
        fixtures.write_mirrored(release, replay, servers)
        found = {kind: sorted(found) for kind, found in names.survey(replay, servers).items()}
        (release / "names.json").write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    print(f"Wrote {release}. Add its configs.yml, and its new Rust items to replayer/tests/released_api/.")


main()
