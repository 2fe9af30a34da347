"""PostgreSQL's floor: the finished rows, sent by binary COPY into the same indexed schema with no lookup."""

import tempfile
import time
from contextlib import ExitStack
from typing import IO

from harness.storages import Postgresql

from .meters import server_cpu
from .results import Figures

# In the order of their foreign keys.
TABLES = (
    *("origin", "origin_visit", "origin_visit_status", "content", "skipped_content"),
    *("directory_entry_dir", "directory_entry_file", "directory_entry_rev", "directory"),
    *(
        "person",
        "revision",
        "revision_history",
        "release",
        "snapshot",
        "snapshot_branch",
        "snapshot_branches",
    ),
    *("metadata_authority", "metadata_fetcher", "raw_extrinsic_metadata", "extid"),
)
CHUNK = 1 << 20


def floor(filled: Postgresql) -> Figures:
    with ExitStack() as cleanup:
        files: dict[str, IO[bytes]] = {
            table: cleanup.enter_context(tempfile.TemporaryFile()) for table in TABLES
        }
        _export(filled, files)
        empty = cleanup.enter_context(Postgresql(filled.servers))
        with server_cpu(empty.servers, empty) as server:
            started = time.monotonic()
            _load(empty, files)
            wall = time.monotonic() - started
        return {"wall_s": wall} | server


def _export(database: Postgresql, files: dict[str, IO[bytes]]) -> None:
    with database.connect() as connection:
        for table, file in files.items():
            with connection.cursor().copy(f"COPY {table} TO STDOUT (FORMAT binary)") as rows:
                file.writelines(rows)
            file.seek(0)


def _load(database: Postgresql, files: dict[str, IO[bytes]]) -> None:
    with database.connect() as connection:
        for table, file in files.items():
            with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as rows:
                while chunk := file.read(CHUNK):
                    rows.write(chunk)
