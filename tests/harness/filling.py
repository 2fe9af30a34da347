"""What a fill must leave as a replay would, and a way to hold it in one phase."""

import re
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from .process import Process, clean_environment
from .storages import Postgresql
from .waiting import wait_until

ENTRY_KINDS = ("dir", "file", "rev")
SHOW_PHASES = ("--log-level", "replay_storage:DEBUG")


def _without(table: str, *columns: str) -> str:
    return (
        f"SELECT to_jsonb(it) - '{{object_id, {', '.join(columns) or 'object_id'}}}'::text[] FROM {table} it"
    )


def _person(column: str) -> str:
    return f"(SELECT fullname FROM person WHERE person.id = it.{column})"


def _entries(kind: str) -> str:
    return (
        f"ARRAY(SELECT (e.name, e.target, e.perms)::text FROM unnest({kind}_entries) "
        f"WITH ORDINALITY AS listed (id, place) LEFT JOIN directory_entry_{kind} e USING (id) "
        f"ORDER BY place)::text, {kind}_entries IS NULL"
    )


# Each row in full, with what a serial id stands for in its place.
ROWS = {
    "content": _without("content"),
    **{f"directory_entry_{kind}": _without(f"directory_entry_{kind}", "id") for kind in ENTRY_KINDS},
    "directory": f"SELECT id, raw_manifest, {', '.join(map(_entries, ENTRY_KINDS))} FROM directory",
    "person": _without("person", "id"),
    "revision": _without("revision", "author", "committer").replace(
        " FROM", f", {_person('author')}, {_person('committer')} FROM"
    ),
    "revision_history": _without("revision_history"),
    "release": _without("release", "author").replace(" FROM", f", {_person('author')} FROM"),
}
COUNTED = (
    *("origin", "origin_visit", "origin_visit_status", "skipped_content", "extid", "raw_extrinsic_metadata"),
    *("snapshot", "snapshot_branch", "snapshot_branches", "metadata_authority", "metadata_fetcher"),
)


def assert_same_rows(filled: Postgresql, replayed: Postgresql) -> None:
    for table, query in ROWS.items():
        ours, theirs = (Counter(map(str, database.query(query))) for database in (filled, replayed))
        odd = [f"{row:.600}" for row in [*(ours - theirs), *(theirs - ours)][:4]]
        assert not odd, f"{table} has {ours.total()} rows, and {theirs.total()} after a replay: {odd}"
    assert {it: filled.count(it) for it in COUNTED} == {it: replayed.count(it) for it in COUNTED}


def schema(database: Postgresql) -> str:
    command = [str(database.servers.postgres_bin / "pg_dump"), "--schema-only", database.uri()]
    dump = subprocess.run(command, check=True, capture_output=True, text=True, env=clean_environment())
    return re.sub(r"^\\(un)?restrict .*$", "", dump.stdout, flags=re.MULTILINE)  # a random key


def phases(fill: Process) -> list[str]:
    """Those that it has entered, if it runs with `SHOW_PHASES`."""
    return re.findall(r"the fill is now (\w+)", fill.stderr)


@contextmanager
def locked(database: Postgresql, table: str, mode: str) -> Iterator[None]:
    with database.connect() as connection, connection.transaction():
        connection.execute(f"SET lock_timeout = '60s'; LOCK {table} IN {mode} MODE")
        yield


def freeze_once_begun(fill: Process, database: Postgresql) -> None:
    """It goes on at SIGCONT."""
    with database.connect() as connection:
        begun = "SELECT FROM pg_namespace WHERE nspname = 'replay_fill'"
        wait_until(lambda: connection.execute(begun).rowcount, "the fill to begin", interval=0.005)
    fill.signal(signal.SIGSTOP)
