"""What each release stored and named, kept in `tests/releases/` so that later code is held to it."""

from .. import CHECKOUT

FOLDER = CHECKOUT / "tests/releases"
RELEASES = sorted(path for path in FOLDER.iterdir() if path.is_dir())
