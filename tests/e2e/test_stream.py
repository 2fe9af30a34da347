"""A stream file as the journal."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from harness import CHECKOUT
from harness.generator import generate
from harness.messages import OBJECT_TYPES, of_type
from harness.streams import read_stream, write_stream

MESSAGES = list(generate(300))


def config(storage, path, **client):
    return {"storage": storage.config(), "journal_client": {"cls": "stream", "path": str(path), **client}}


def test_the_sample_goes_into_sqlite(replay, tmp_path):
    shutil.copytree(CHECKOUT / "sample", tmp_path / "sample")
    example = shutil.copy(CHECKOUT / "config-examples/sqlite.yml", tmp_path)

    worker = replay.run(tmp_path / example)

    assert worker.stdout.endswith("Done.\n")
    with closing(sqlite3.connect(tmp_path / "sample.sqlite")) as database:
        rows = {
            name: database.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in OBJECT_TYPES
        }
    assert rows == dict(Counter(m.object_type for m in read_stream(CHECKOUT / "sample/journal.msgpack.zst")))


@pytest.mark.parametrize("name", ["journal.msgpack", "journal.msgpack.zst", "-"])
def test_each_form_is_read_whole(name, postgresql, replay, tmp_path):
    file = write_stream(tmp_path / name, MESSAGES)

    with open(file.rename(tmp_path / "piped") if name == "-" else "/dev/null", "rb") as stdin:
        replay.run(config(postgresql, name, privileged=True), stdin=stdin)

    postgresql.assert_holds(MESSAGES)


def test_types_and_the_count_apply(postgresql, replay, tmp_path):
    file = write_stream(tmp_path / "journal.msgpack", MESSAGES)

    replay.run(config(postgresql, file, object_types=["directory"], batch_size=4), "-n", "10")

    postgresql.assert_holds(of_type(MESSAGES, "directory")[:10])
    assert (postgresql.count("directory"), postgresql.count("content")) == (10, 0)


def test_a_missing_file_is_named(postgresql, replay):
    worker = replay.start(config(postgresql, "absent.msgpack"))

    assert worker.wait(expect=None) in (1, 2)
    assert "absent.msgpack" in worker.stderr
