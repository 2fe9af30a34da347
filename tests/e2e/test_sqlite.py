"""The embedded backend, read back with Python's own SQLite."""

import datetime
import resource
import sqlite3
from collections import defaultdict
from contextlib import closing

import pytest
import yaml
from swh.journal.serializers import kafka_to_value
from swh.model.model import Origin

from harness.messages import Message
from harness.process import Process
from harness.vectors import vectors
from harness.workers import replay_binary

INSTANTS = ("date", "ctime", "discovery_date")
INTS = ("visit", "length", "perms", "extid_version")
KEYS = {
    "origin_visit": ("origin", "visit"),
    "origin_visit_status": ("origin", "visit", "date"),
}


def sqlite(path):
    return {"cls": "sqlite", "db": str(path)}


def query(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(statement, parameters)]


def origins(count):
    return [Origin(f"https://example.org/{number:0200}") for number in range(count)]


def rows(path, table, owner=None, owner_id=None):
    where = f"WHERE {owner}_id = ? ORDER BY position" if owner else ""
    for row in query(path, f"SELECT * FROM {table} {where}", *([owner_id] if owner else [])):
        row.pop(f"{owner}_id", None)
        row.pop("position", None)
        for name, value in row.items():
            if value is None:
                continue
            if name in INSTANTS:
                row[name] = datetime.datetime.fromisoformat(f"{value}Z")
            elif name in INTS:
                row[name] = int(value)
            elif name == "synthetic":
                row[name] = bool(value)
            elif name.endswith("metadata") and (table, name) != ("raw_extrinsic_metadata", "metadata"):
                row[name] = kafka_to_value(value)
        yield row


def take(row, prefix, *names):
    """The record in the columns `<prefix>_<name>`, or None if the first is null."""
    record = {name: row.pop(f"{prefix}_{name}") for name in names}
    return None if record[names[0]] is None else record


def stored_objects(path, table):
    for row in rows(path, table):
        for person, date in (("author", "date"), ("committer", "committer_date")):
            if f"{person}_fullname" in row:
                row[person] = take(row, person, "fullname", "name", "email")
                offset = row.pop(f"{date}_offset")
                timestamp = take(row, date, "seconds", "microseconds")
                row[date] = timestamp and {"timestamp": timestamp, "offset_bytes": offset}
        if table == "directory":
            row["entries"] = list(rows(path, "directory_entry", table, row["id"]))
        elif table == "revision":
            row["parents"] = [it["parent_id"] for it in rows(path, "revision_parent", table, row["id"])]
            headers = rows(path, "revision_header", table, row["id"])
            row["extra_headers"] = [[it["name"], it["value"]] for it in headers]
        elif table == "snapshot":
            branches = rows(path, "snapshot_branch", table, row["id"])
            row["branches"] = {it.pop("name"): it["target_type"] and it for it in branches}
        elif table == "raw_extrinsic_metadata":
            row["authority"] = take(row, "authority", "type", "url", "metadata")
            row["fetcher"] = take(row, "fetcher", "name", "version", "metadata")
        yield Message.from_fields(table, row).to_object()


def test_every_valid_vector_reads_back_whole(replay, job, tmp_path):
    # Vectors share keys, so the nth with each key goes into the nth file.
    files, seen = defaultdict(list), defaultdict(int)
    not_alone = ("origin_visit/no_visit", "origin_visit/visit_zero", "origin_visit_status/no_type")
    for vector in vectors():
        if vector.expect == "valid" and not vector.is_quirk and vector.name not in not_alone:
            message, obj = vector.message, vector.message.to_object()
            names = KEYS.get(message.object_type)
            key = str([getattr(obj, name) for name in names] if names else obj.unique_key())
            # Extrinsic metadata would imply an authority and a fetcher with the keys of other vectors.
            is_source = message.object_type.startswith("metadata_")
            files[is_source, seen[message.object_type, key]].append(message)
            seen[message.object_type, key] += 1
    assert sum(map(len, files.values())) > 130

    for number, messages in enumerate(files.values()):
        replay.run(job(sqlite(tmp_path / f"{number}.db"), messages))
        tables = {message.object_type for message in messages}
        stored = [it.to_dict() for table in tables for it in stored_objects(tmp_path / f"{number}.db", table)]
        for message in messages:
            assert message.to_object().to_dict() in stored


def test_what_an_object_lacks_is_filled_in_whatever_the_order(replay, job, tmp_path):
    named = {vector.name: vector.message for vector in vectors()}
    metadata = named["raw_extrinsic_metadata/plain"]
    fetcher = Message.from_fields("metadata_fetcher", metadata.fields()["fetcher"] | {"metadata": {"a": 1}})
    storage = sqlite(tmp_path / "archive.db")
    replay.run(job(storage, [named["origin_visit/plain"], metadata]))
    replay.run(job(storage, [named["origin_visit_status/no_type"], fetcher]))

    (status,) = stored_objects(tmp_path / "archive.db", "origin_visit_status")
    assert status.type == named["origin_visit/plain"].fields()["type"]
    assert list(stored_objects(tmp_path / "archive.db", "metadata_fetcher")) == [fetcher.to_object()]


def test_several_workers_share_a_new_file(replay, job, tmp_path):
    config = job(sqlite(tmp_path / "archive.db"), origins(3000))
    config["journal_client"]["batch_size"] = 100
    for worker in [replay.start(config) for _ in range(3)]:
        worker.wait()
    assert query(tmp_path / "archive.db", "SELECT count(*) AS n FROM origin") == [{"n": 3000}]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["CREATE TABLE notes (text)"], "another program's database"),
        (["PRAGMA application_id = 0x72706c79", "PRAGMA user_version = 2"], "Upgrade replay"),
        ([], "not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_left_as_it_is(replay, job, tmp_path, statements, expected):
    path = tmp_path / "archive.db"
    path.write_text("" if statements else "Some notes.\n" * 100)
    for statement in statements:
        query(path, statement)
    before = path.read_bytes()

    output = replay.run(job(sqlite(path), origins(1)), expect=1).output
    assert expected in output
    assert str(path) in output
    assert path.read_bytes() == before


def test_a_full_disk_is_waited_out(replay, own, journal, redis, tmp_path):
    path = tmp_path / "archive.db"
    sent = origins(3000)
    journal.publish(sent[:1])
    config = {
        "journal_client": journal.client(on_eof="continue"),
        "storage": {"cls": "tenacious", "storage": sqlite(path)},
        "replayer": redis.reporter(),
    }
    # Past its limit, a process is sent a signal. Ignoring that leaves only the failed write.
    command = ["env", "--ignore-signal=XFSZ", replay_binary(), "-C", tmp_path / "config.yml"]
    command[-1].write_text(yaml.safe_dump(config))
    worker = own(Process(command, replay.statsd.env))
    worker.wait_until(lambda: journal.lag() == 0, "the first commit")

    # A limit on the size of its files fails the worker's writes as a quota would.
    unlimited = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (1 << 18, unlimited[1]))
    journal.publish(sent[1:])
    worker.wait_for_output("disk I/O error")
    assert journal.lag() > 0

    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, unlimited)
    worker.wait_until(lambda: journal.lag() == 0, "the rest")
    worker.stop()
    assert query(path, "SELECT count(*) AS n FROM origin") == [{"n": len(sent)}]
    assert not redis.records()
