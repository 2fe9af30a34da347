"""What an earlier release stored still opens, and what it named still exists."""

import json
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest
import yaml
import zstandard
from confluent_kafka import KafkaException

from harness.generator import generate
from harness.release import RELEASES, names
from harness.release.fixtures import CLAIMS
from harness.sites import Record, Site, link, mirror, numbered, unique_name
from harness.streams import read_stream
from harness.workers import pipeline


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def dump_of(release):
    return {"cls": "stream", "path": str(release / "dump.msgpack.zst"), "privileged": True}


def printed(replay, config, *args):
    return json.loads(replay.run(config, *args, "--json").stdout)


def rows(path):
    """Of every table."""
    with closing(sqlite3.connect(path)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return Counter((table, row) for table in tables for row in db.execute(f'SELECT * FROM "{table}"'))


def test_every_name_still_exists(replay, servers):
    today = names.survey(replay, servers)

    for release in RELEASES:
        pinned = json.loads((release / "names.json").read_text())
        assert [(kind, name) for kind in pinned for name in pinned[kind] if name not in today[kind]] == []


def test_every_config_key_is_still_accepted(release, replay):
    for config in yaml.safe_load_all((release / "configs.yml").read_text()):
        assert "unknown key" not in replay.run(config, "check", "--offline").output


def test_the_dump_is_replayed(release, postgresql, replay):
    messages = list(read_stream(release / "dump.msgpack.zst"))

    replay.run({"journal_client": dump_of(release), "storage": postgresql.config()})

    assert len({message.object_type for message in messages}) == 13
    postgresql.assert_holds(messages)


def test_the_sqlite_file_is_whole_and_takes_more(release, replay, job, tmp_path):
    path = tmp_path / "archive.sqlite"
    path.write_bytes(zstandard.decompress((release / "archive.sqlite.zst").read_bytes()))
    storage = pipeline("record_references", {"cls": "sqlite", "db": str(path)})
    old, new = {"journal_client": dump_of(release), "storage": storage}, job(storage, generate(100, seed=1))
    before = rows(path)

    assert printed(replay, old, "verify")["checked"] == 100
    replay.run(old)
    assert rows(path) == before
    replay.run(new, "verify", expect=1)
    replay.run(new)

    assert printed(replay, new, "verify")["checked"] == 100
    assert rows(path) > before


def test_the_records_are_listed_shown_and_retried(release, redis, postgresql, replay, job):
    pinned = json.loads((release / "records.json").read_text())
    redis.client().mset(pinned["stored"])
    config = job(postgresql.config(), [], replayer=redis.reporter())

    listed = {record["key"]: record for record in printed(replay, config, "errors", "list")}
    assert listed.keys() == pinned["stored"].keys()
    for record in pinned["listed"]:
        assert record.items() <= listed[record["key"]].items()
    shown = replay.run(config, "errors", "show").stdout
    assert all(record.fields["exc"][-1].strip() in shown for record in redis.records())

    known = replay.run(config, "errors", "list", "--known-mismatched-hashes").stdout
    (replay.folder / "known.csv").write_text(known)
    outcome = printed(replay, config, "errors", "retry", "-X", "known.csv")

    assert (outcome["stored"], outcome["left"]) == (1, 2)
    assert list(postgresql.reference.directory_missing([b"\x22" * 20])) == []


def as_records(pinned):
    for it in pinned:
        headers = tuple((name, value.encode()) for name, value in it["headers"])
        yield Record(it["value"].encode(), it["key"].encode(), it["partition"], headers, it["timestamp"])


def test_a_link_goes_on_from_the_claim_the_commits_and_the_stamps(release, own, servers, replay):
    mark = unique_name()
    a, b = own(Site(servers, "kafka", mark)), own(Site(servers, "kafka2", mark))
    text = (release / "mirror.json").read_text()
    then = json.loads(text)
    state = json.loads(text.replace(then["mark"], mark).replace(then["source_id"], a.id))
    ((topic, originals),), ((copy, copied),) = state["source"].items(), state["copy"].items()
    ((group, commits),) = state["commits"].items()
    for site, name, records in [(a, topic, originals), (b, copy, copied)]:
        site.create(name, 2, {"retention.ms": "-1"})
        site.write(name, as_records(records))
    with suppress(KafkaException):  # another test's link may have made it
        Site(servers, "kafka2", CLAIMS).create(CLAIMS, 1, {"cleanup.policy": "compact"})
    b.write(CLAIMS, as_records(state["claims"]))
    # The other partition's commit has expired, which leaves its stamps.
    b.commit(group, copy, {0: commits["0"]})
    a.write(topic, numbered("new", 4, 2))

    worker = replay.start(mirror({mark: a, "b": b}, link(mark, "b", mark)), "mirror")
    worker.wait_until(lambda: b.committed(group, copy) == a.ends(topic), "the new records")
    worker.stop()

    assert b.holds_copy(copy, a, topic)
