"""From a tombstone to a decision, a deletion and its undoing, on each backend."""

import json
import os
import random
import re
import stat
import time
from contextlib import ExitStack

import pytest
from swh.journal.serializers import key_to_kafka
from swh.model.model import Origin
from test_verify import MESSAGES, SQLITE, WRONG_ID, changed, tombstone, verify

from harness.fresh import fresh
from harness.journal import anonymised
from harness.messages import Message, of_type
from harness.relay import Relay
from harness.storages import Postgresql
from harness.streams import read_stream
from harness.takedowns import NOTIFICATIONS, Mirror, notification, owner, split, swhids, withdraw
from harness.waiting import wait_until
from harness.workers import pipeline, tenacious

CONTENT = of_type(MESSAGES, "content")[0].fields()
OTHER_HASHES = {"sha1": b"a" * 20, "sha1_git": b"b" * 20, "sha256": b"c" * 32, "blake2s256": b"d" * 32}
URL = of_type(MESSAGES, "origin")[0].fields()["url"]
ORIGIN = str(Origin(URL).swhid())
REVISIONS = of_type(MESSAGES, "revision")


def sharing(*hashes, mark):
    others = {name: bytes([mark]) + value[1:] for name, value in OTHER_HASHES.items() if name not in hashes}
    return Message.from_fields("content", CONTENT | others)


SQLITE_AS_JOURNAL = {"cls": "storage", "storage": SQLITE, "privileged": True}
NEIGHBOURS = [sharing("sha1", mark=1), sharing("sha256", "blake2s256", mark=2)]
NAMING_THE_ORIGIN = changed("skipped_content", **OTHER_HASHES, origin=URL)
JOURNAL = [*MESSAGES, *NEIGHBOURS, NAMING_THE_ORIGIN]
KINDS = ("origin", "content", "skipped_content", "directory", "release", "snapshot", "raw_extrinsic_metadata")
NAMES = {owner(next(it for it in of_type(MESSAGES, kind) if owner(it))) for kind in KINDS}
NAMES |= {owner(of_type(MESSAGES, "extid")[0]), owner(REVISIONS[-1])}
GONE, STAYING = split(JOURNAL, NAMES)


@pytest.fixture
def judged(request, own, servers, replay):
    """A storage's block, and a function that gives what the reference can read it in."""
    if request.param != "sqlite":
        kind, _, flavor = request.param.partition(" ")
        storage = own(Postgresql(servers, flavor)) if flavor else fresh(kind, servers, own(ExitStack()))
        return storage.config(), lambda: storage

    def copied():
        copy = own(Postgresql(servers, references=False))
        replay.run({"storage": copy.config(), "journal_client": SQLITE_AS_JOURNAL})
        return copy

    return SQLITE, copied


@pytest.fixture
def mirror(replay, journal, redis):
    return Mirror(replay, SQLITE, journal, redis)


def assert_gone(storage, items):
    assert [line for line in storage.differences(items) if not line.endswith(": missing")] == []
    storage.assert_lacks(items)


@pytest.mark.parametrize("judged", ["postgresql", "postgresql default", "cassandra", "sqlite"], indirect=True)
def test_list_remove_rewind_and_restore(judged, replay, journal, redis, tmp_path):
    block, readable = judged
    assert {it.object_type for it in GONE} == {
        *KINDS,
        "revision",
        "extid",
        "origin_visit",
        "origin_visit_status",
    }
    mirror = Mirror(replay, block, journal, redis, notifications=journal.topic(NOTIFICATIONS))
    journal.publish_anonymising(JOURNAL)
    withdraw(journal, GONE)
    journal.publish([notification("case 1", NAMES, "a court's order")])
    assert f"withdrawn {ORIGIN} ({URL})" in mirror.run().stderr

    listed = mirror.listed()
    assert {name: it["removal"] for name, it in listed.items()} == dict.fromkeys(NAMES, "case 1")
    assert listed[ORIGIN]["url"] == URL
    assert set(mirror.run("takedowns", "list", "--swhids").stdout.split()) == NAMES
    assert mirror.counts() == (len(NAMES), 0)
    assert verify(replay, mirror.config, expect=0)["withdrawn_but_stored"] == len(NAMES)

    plan = mirror.run("takedowns", "remove", "case 1", "--save", "saved", expect=2)
    assert URL in plan.stdout and "What stays behind" in plan.stdout and "--yes" in plan.stderr
    assert mirror.listed() == listed and not (tmp_path / "saved").exists()

    assert sum(mirror.remove("case 1")["types"].values()) == len(GONE)
    assert stat.S_IMODE(os.stat(tmp_path / "saved").st_mode) == 0o600
    mirror.run("offsets", "reset", "--to", "earliest")
    assert f"{len(GONE)} held back" in mirror.run().stdout
    report = verify(replay, mirror.config, "--deep", "--repair", expect=0)
    assert (report["refused_by_kind"], report["withdrawn_but_stored"]) == ({"Removed": len(GONE)}, 0)
    storage = readable()
    assert_gone(storage, GONE)
    storage.assert_holds(STAYING)
    assert (mirror.listed(), mirror.counts(), redis.records()) == ({}, (0, 0), [])

    assert sum(mirror.takedowns("restore", "saved")["types"].values()) == len(GONE)
    readable().assert_holds(JOURNAL)
    assert mirror.listed().keys() == NAMES


@pytest.mark.parametrize("flavor", ["mirror", "default"])
def test_a_skipped_content_gets_its_origin_back(flavor, own, servers, replay, journal, redis):
    database = own(Postgresql(servers, flavor))
    mirror = Mirror(replay, database.config(), journal, redis)
    for messages in ([Origin(URL)], [NAMING_THE_ORIGIN]):
        journal.publish(messages)
        mirror.run()
    mirror.remove(URL)
    assert database.query("SELECT origin FROM skipped_content") == [(None,)]
    mirror.takedowns("restore", "saved")
    assert database.query("SELECT url FROM skipped_content JOIN origin ON origin = id") == [(URL,)]


def test_cassandra_keeps_no_row_of_what_is_removed(cassandra, replay, journal, redis):
    mirror = Mirror(replay, cassandra.config(), journal, redis)
    journal.publish([message for message in JOURNAL if owner(message)])
    mirror.run()
    # As a crash in a write leaves it.
    cassandra.query("DELETE FROM directory WHERE id = %s", of_type(MESSAGES, "directory")[0].fields()["id"])
    mirror.remove(*{owner(message) for message in JOURNAL} - {None})
    listing = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s"
    tables = [row["table_name"] for row in cassandra.query(listing, cassandra.config()["keyspace"])]
    left = {table for table in tables if not table.startswith("object_references") and cassandra.count(table)}
    assert len(tables) > 25 and left == {"metadata_authority", "metadata_fetcher", "migration"}


def test_an_anonymised_object_comes_back_to_cassandra_at_once(cassandra, replay, journal, redis):
    mirror, revisions = (
        Mirror(replay, cassandra.config(), journal, redis),
        list(map(anonymised, REVISIONS[:2])),
    )
    mirror.config["journal_client"]["privileged"] = False
    journal.publish(revisions)
    mirror.run()
    for number, revision in enumerate(revisions):
        mirror.remove(owner(revision), save=f"saved-{number}")
    assert_gone(cassandra, revisions)
    mirror.takedowns("restore", "saved-0")
    assert mirror.takedowns("keep", owner(revisions[1]))["were_removed"] == 1
    replay.run(mirror.in_new_group(privileged=False))
    cassandra.assert_holds(revisions)


def test_sqlite_keeps_no_byte_of_what_is_removed(mirror, journal, tmp_path):
    secret = changed("revision", message=b"a secret" * 2000, id=b"s" * 20)
    mirror.config["replayer"]["validate"] = False
    journal.publish([*REVISIONS, secret])
    mirror.run()
    assert b"a secret" in (tmp_path / "mirror.db").read_bytes()
    mirror.remove(owner(secret))
    assert all(b"a secret" not in file.read_bytes() for file in tmp_path.glob("mirror.db*"))
    assert mirror.takedowns("restore", "saved")["types"] == {"revision": 1}


STEPS = ["What stays behind", "the decision is noted", "the objects are saved", r"deleted \d"]


@pytest.mark.parametrize("judged", ["postgresql", "cassandra", "sqlite"], indirect=True)
def test_a_killed_removal_is_finished_or_undone(judged, own, replay, journal, redis, tmp_path):
    block, readable = judged
    mirror, chance = Mirror(replay, block, journal, redis), random.Random(0)
    journal.publish(JOURNAL)
    mirror.run()
    (tmp_path / "names").write_text("\n".join(swhids(JOURNAL)))
    remove = ("takedowns", "remove", "--file", "names", "--save", "saved", "--yes")
    # Each step lasts some round trips to Redis.
    distant = {"host": "127.0.0.1", "port": own(Relay(redis.port, round_trip=0.1)).port}
    slow = mirror.config | {"replayer": {"error_reporter": distant, "takedowns": distant}}
    cut_short = set()

    def kill_after(step):
        process = replay.start(slow, "--log-level", "replay:DEBUG", *remove)
        wait_until(lambda: re.search(step, process.output), step, interval=0.002)
        time.sleep(chance.random() * 0.02)
        process.kill()
        if "Removed." not in process.stdout:
            cut_short.add(step)

    for step in STEPS:
        kill_after(step)
        if (tmp_path / "saved").exists():
            mirror.takedowns("restore", "saved")
            (tmp_path / "saved").unlink()
        assert verify(replay, mirror.config, "--deep", expect=0)["refused"] == 0

    for step in [*STEPS, *STEPS]:
        kill_after(step)
    assert cut_short == set(STEPS)
    mirror.run(*remove)
    assert_gone(readable(), split(JOURNAL, swhids(JOURNAL))[0])
    assert [file.name for file in tmp_path.glob("saved*")] == ["saved"]
    mirror.takedowns("restore", "saved")
    readable().assert_holds(JOURNAL)


def test_a_removal_waits_for_a_write_that_began_before_it(own, postgresql, replay, journal, redis):
    relay, mirror = own(Relay(postgresql.port)), Mirror(replay, postgresql.config(), journal, redis)
    early, racing, late = REVISIONS[:3]
    journal.publish([early])
    worker = replay.start(mirror.in_new_group(on_eof=None) | {"storage": postgresql.config(relay.port)})
    worker.wait_until(lambda: journal.lag(f"{journal.group}.1") == 0, "the first object")
    relay.stall()
    journal.publish([racing])
    worker.wait_until(lambda: redis.client().scard("replay:takedowns:writes"), "a write")

    removal = replay.start(
        mirror.config, "takedowns", "remove", *swhids([racing, late]), "--save", "saved", "--yes"
    )
    removal.wait_for_output(f"such as by process {worker.pid} on")
    relay.resume()
    removal.wait()
    journal.publish([late])
    worker.wait_until(lambda: journal.lag(f"{journal.group}.1") == 0, "lag 0")
    worker.stop()

    assert "1 held back" in worker.stdout
    assert_gone(postgresql, [racing, late])
    restored = mirror.takedowns("restore", "saved")
    assert (restored["types"], restored["held_back"]) == ({"revision": 1}, 1)
    assert verify(replay, mirror.config, "--repair", expect=0)["repaired"] == 1


def test_the_write_of_a_dead_worker_is_waited_for_only_until_its_deadline(
    own, postgresql, replay, journal, redis
):
    relay, mirror = own(Relay(postgresql.port)), Mirror(replay, postgresql.config(), journal, redis)
    journal.publish(REVISIONS[:1])
    config = mirror.in_new_group(on_eof=None) | {"storage": postgresql.config(relay.port)}
    worker = replay.start(config, "-o", "replayer.write_timeout=2")
    worker.wait_until(lambda: journal.lag(f"{journal.group}.1") == 0, "the first object")
    relay.stall()
    journal.publish(REVISIONS[1:2])
    worker.wait_until(lambda: redis.client().scard("replay:takedowns:writes"), "a write")
    worker.kill()
    assert mirror.remove(owner(REVISIONS[0]))["done"]
    assert postgresql.count("revision") == 0


def test_no_command_stores_a_removed_object(own, servers, mirror, replay, journal, job, tmp_path):
    journal.publish(JOURNAL)
    mirror.run()
    recorded = mirror.takedowns("remove", *NAMES, "--record-only", "--save", "saved", "--yes")
    assert recorded["saves_objects"] and sum(recorded["types"].values()) == len(GONE)
    assert mirror.counts() == (0, len(NAMES))
    assert {it["state"] for it in mirror.listed().values()} == {"removed"}

    mirror.run("dump", "-o", "dumped")
    of_dump = {"journal_client": {"cls": "stream", "path": "dumped"}, "replayer": {}}
    for config, command in [
        (mirror.in_new_group(), ["fill", "--scratch", "scratch"]),
        (mirror.config | {"journal_client": SQLITE_AS_JOURNAL}, []),
        (job(SQLITE, JOURNAL, replayer=mirror.config["replayer"]), []),
        (mirror.config, ["verify", "--repair"]),
        (of_dump, []),
    ]:
        database = own(Postgresql(servers, references=False))
        replay.run(config | {"storage": database.config()}, *command)
        assert_gone(database, GONE)
        database.assert_holds(STAYING)


def test_a_removed_object_is_not_published_again(mirror, journal, tmp_path):
    journal.publish(REVISIONS[:2])
    mirror.takedowns("remove", owner(REVISIONS[0]), "--record-only", "--yes")
    mirror.config["storage"] = SQLITE | {"journal_writer": {"cls": "stream", "output_stream": "published"}}
    mirror.run()
    published = read_stream(tmp_path / "published")
    assert [it.fields()["id"] for it in published] == [REVISIONS[1].fields()["id"]]


def test_failure_records_go_with_their_objects_and_come_back(mirror, journal, redis, replay):
    status = of_type(MESSAGES, "origin_visit_status")[0]
    untyped = Message.from_fields(status.object_type, status.fields() | {"type": None})
    malformed = changed("release", synthetic="perhaps")
    bystander = Message.from_fields("directory", WRONG_ID.fields() | {"id": b"3" * 20})
    names = [f"swh:1:dir:{'32' * 20}", owner(status), owner(of_type(MESSAGES, "release")[0])]
    mirror.config["storage"] = pipeline(tenacious(10), SQLITE)
    journal.publish([WRONG_ID, bystander, untyped, malformed])
    mirror.run()
    before = redis.records()
    assert len(before) == 4

    assert mirror.remove(*names)["failure_records"] == 3
    assert [it.value for it in redis.records()] == [bystander.value]
    assert "1 failed.\n3 held back" in replay.run(mirror.in_new_group()).stdout
    assert {it.value for it in redis.records()} == {bystander.value}
    mirror.takedowns("restore", "saved")
    assert all(record in redis.records() for record in before)

    # A record that a worker without the register leaves.
    mirror.remove(*names)
    replay.run(mirror.in_new_group() | {"replayer": redis.reporter()}, "-t", "origin_visit_status")
    journal.publish(of_type(MESSAGES, "origin_visit")[:1])
    mirror.run()
    retried = json.loads(mirror.run("errors", "retry", "--json", "-t", "origin_visit_status").stdout)
    assert (retried["stored"], retried["held_back"]) == (0, 1)
    assert {it.value for it in redis.records()} == {bystander.value}
    mirror.run("show", names[1], expect=1)


def test_a_removal_is_no_loss_of_the_storage(mirror, journal):
    journal.publish(REVISIONS[:20])
    mirror.run()
    mirror.remove(*swhids(REVISIONS[10:20]))
    assert json.loads(mirror.run("status", "--json").stdout)["storage"]["loss"] is None
    shown = mirror.run("show", owner(REVISIONS[10]), expect=1)
    assert "Takedown register: removed on 20" in shown.stdout
    del mirror.config["replayer"]["takedowns"]
    assert json.loads(mirror.run("status", "--json").stdout)["storage"]["loss"] == "certain"


@pytest.mark.parametrize("storage", ["postgresql", "cassandra", "remote"], indirect=True)
def test_each_form_of_tombstone_is_listed(storage, replay, journal, redis):
    content, absent = of_type(MESSAGES, "content")[:2]
    by_sha1 = [Message("content", None, key_to_kafka(it.fields()["sha1"])) for it in (content, absent)]
    mirror = Mirror(replay, storage.config(), journal, redis, notifications=journal.topic(NOTIFICATIONS))
    journal.publish([content, Origin(URL), REVISIONS[0]])
    journal.publish([*by_sha1, *map(tombstone, REVISIONS[:2]), Message("release", None, b"\xc1")])
    journal.publish([notification("only notified", [ORIGIN])])
    mirror.run()

    listed, unreadable = mirror.listed(), f"message:{journal.topic('release')}:0:0"
    assert listed.keys() == {owner(content), owner(REVISIONS[0]), ORIGIN, unreadable}
    assert listed[ORIGIN]["url"] == URL
    assert mirror.counts() == (4, 0)
    assert verify(replay, mirror.config, expect=0)["withdrawn_but_stored"] == 2
    assert (
        "can only be kept" in mirror.run("takedowns", "remove", unreadable, "--record-only", expect=2).stderr
    )
    mirror.takedowns("keep", *listed)
    assert (mirror.listed(), mirror.counts()) == ({}, (0, 0))


def test_remote_cannot_delete_and_serves_those_who_delete_with_the_reference(
    remote, postgresql, replay, journal, redis
):
    mirror = Mirror(replay, remote.config(), journal, redis)
    journal.publish(REVISIONS[:2])
    mirror.run()
    name = owner(REVISIONS[0])
    refusal = mirror.run("takedowns", "remove", name, "--save", "saved", "--yes", expect=2).stderr
    assert "cannot delete" in refusal and "--record-only" in refusal and mirror.counts() == (0, 0)

    mirror.takedowns("remove", name, "--record-only", "--yes")
    assert mirror.counts() == (0, 1)
    postgresql.reference.object_delete([REVISIONS[0].to_object().swhid().to_extended()])
    assert mirror.counts() == (0, 0)
    replay.run(mirror.in_new_group())
    assert_gone(postgresql, REVISIONS[:1])


def test_a_row_that_cannot_be_saved_is_deleted_only_on_request(postgresql, replay, journal, redis):
    mirror = Mirror(replay, postgresql.config(), journal, redis)
    directory = next(it for it in of_type(MESSAGES, "directory") if it.fields()["entries"])
    journal.publish([directory])
    mirror.run()
    postgresql.query("DELETE FROM directory_entry_file; DELETE FROM directory_entry_dir")
    remove = ("takedowns", "remove", owner(directory), "--save", "saved", "--yes")
    assert "--discard-unreadable" in mirror.run(*remove, expect=1).stderr
    assert (postgresql.count("directory"), mirror.counts()) == (1, (0, 0))
    mirror.run(*remove, "--discard-unreadable")
    assert postgresql.count("directory") == 0


def test_a_mistake_changes_nothing(mirror, journal, tmp_path):
    journal.publish(REVISIONS[:1])
    mirror.run()
    name = owner(REVISIONS[0])
    (tmp_path / "notes").write_text("my notes")
    (tmp_path / "names").write_text(f"\ufeff{name}\r\nswh:1:rev:12\r\n")
    for args, code, said in [
        ([name, "--yes"], 2, "--save"),
        ([name, "--yes", "--save", "notes"], 1, "cannot read the saved objects in notes"),
        ([name, "--yes", "--save", "nowhere/saved"], 1, "cannot save the objects to nowhere/saved"),
        ([name, "--yes", "--save", "."], 1, "cannot"),
        ([name, "case 9", "--yes", "--save", "saved"], 2, '"case 9": it is no SWHID'),
        (["--file", "names", "--yes", "--save", "saved"], 2, "names, line 2"),
    ]:
        assert said in mirror.run("takedowns", "remove", *args, expect=code).stderr
    assert "cannot read the saved objects" in mirror.run("takedowns", "restore", "notes", expect=1).stderr
    assert (tmp_path / "notes").read_text() == "my notes" and mirror.listed("--all") == {}
    mirror.run("show", name)


def test_a_user_without_the_right_to_delete_is_told_before_any_decision(postgresql, replay, journal, redis):
    user = f"adder_{postgresql.name}"
    postgresql.query(
        f"CREATE USER {user}; GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO {user}; "
        f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {user}"
    )
    block = postgresql.config(db=postgresql.uri().replace("postgres@", f"{user}@"))
    mirror = Mirror(replay, block, journal, redis)
    journal.publish(JOURNAL)
    mirror.run()
    refusal = mirror.run("takedowns", "remove", *NAMES, "--save", "saved", "--yes", expect=1).stderr
    assert mirror.listed("--all") == {}
    for line in refusal.splitlines():
        if line.strip().startswith("GRANT"):
            postgresql.query(line.replace("NAME", user))
    mirror.remove(*NAMES)
    assert_gone(postgresql, GONE)
