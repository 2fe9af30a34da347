"""Has a binary store what users keep from one release to the next."""

import json
from pathlib import Path

import zstandard

from ..failures import Redis
from ..generator import generate
from ..journal import Journal
from ..messages import Message, of_type
from ..servers import Servers
from ..sites import Record, Site, link, mirror, numbered, unique_name
from ..workers import Workers, pipeline

CLAIMS = "__replay_mirror"
GOOD = list(generate(100))
WRONG_ID = Message.from_fields("directory", of_type(GOOD, "directory")[-1].fields() | {"id": b"\x22" * 20})
BAD = [WRONG_ID, Message.from_fields("origin", {"link": "no url"}), Message("snapshot", b"\xc1")]


def write_replayed(release: Path, replay: Workers, servers: Servers) -> None:
    """A dump of good objects, the SQLite file that holds them, and the records of some bad ones."""
    database = replay.folder / "pinned.sqlite"
    with Journal(servers) as journal, Redis() as redis:
        storage = pipeline("tenacious", "record_references", {"cls": "sqlite", "db": str(database)})
        config = {"journal_client": journal.client(), "storage": storage, "replayer": redis.reporter()}
        journal.publish(GOOD)
        replay.run(config, "dump", "-o", release / "dump.msgpack.zst")
        journal.publish(BAD)
        replay.run(config)
        with redis.client() as client:
            stored = {key.decode(): client.get(key).decode() for key in client.scan_iter()}
        listed = json.loads(replay.run(config, "errors", "list", "--json").stdout)
    if database.with_suffix(".sqlite-wal").exists():
        raise RuntimeError("the SQLite file is not whole without its log")
    (release / "archive.sqlite.zst").write_bytes(zstandard.compress(database.read_bytes(), 19))
    _write(release / "records.json", {"stored": stored, "listed": listed})


def write_mirrored(release: Path, replay: Workers, servers: Servers) -> None:
    """A topic, and all that a link leaves on the target once it has copied it."""
    mark = unique_name()
    topic, copy, group = f"{mark}.log", f"{mark}.log.{mark}", f"replay-mirror.{mark}.b"
    with Site(servers, "kafka", mark) as a, Site(servers, "kafka2", mark) as b:
        a.create(topic, 2, {"retention.ms": "-1"})
        a.write(topic, numbered("old", 6, 2))
        worker = replay.start(mirror({mark: a, "b": b}, link(mark, "b", mark)), "mirror")
        worker.wait_until(lambda: b.committed(group, copy) == {0: 3, 1: 3}, "the copy")
        worker.stop()
        b.mark = CLAIMS  # a site sees only the topics with its mark
        claims = [record for record in b.read(CLAIMS) if mark.encode() in (record.key or b"")]
        b.mark = mark
        state = {
            "mark": mark,
            "source_id": a.id,
            "source": {topic: [_as_json(record) for record in a.read(topic)]},
            "copy": {copy: [_as_json(record) for record in b.read(copy)]},
            "claims": [_as_json(record) for record in claims],
            "commits": {group: b.committed(group, copy)},
        }
    _write(release / "mirror.json", state)


def _as_json(record: Record) -> dict[str, object]:
    headers = [[name, (value or b"").decode()] for name, value in record.headers]
    texts = {"key": (record.key or b"").decode(), "value": (record.value or b"").decode()}
    return texts | {"partition": record.partition, "timestamp": record.timestamp, "headers": headers}


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")
