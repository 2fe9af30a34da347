"""`replay fill` gives what a replay gives, and refuses the wrong place."""

import json
import os
import random
import re
import signal
import uuid

import psycopg
import pytest
from confluent_kafka import Consumer
from test_failures import DEPEND_ON_ORDER

from harness.filling import SHOW_PHASES, assert_same_rows, freeze_once_begun, locked, phases, schema
from harness.generator import archive_shaped, generate
from harness.generator.tree import FILE, directory_fields, entry
from harness.health import get
from harness.messages import Message, of_type
from harness.ports import free_port
from harness.storages import Postgresql
from harness.streams import write_stream
from harness.vectors import vectors
from harness.waiting import wait_until
from harness.workers import pipeline, tenacious

MESSAGES = [*generate(600), *archive_shaped(300)]
FILL = ("fill", "--scratch", "scratch", "--memory", "1MB", "--window", "100kB")
ADDITIONS = """
    CREATE INDEX "odd name" ON revision (date) WITH (fillfactor = 70) WHERE synthetic;
    ALTER TABLE person ADD CONSTRAINT late UNIQUE (id, fullname) INITIALLY DEFERRED;
    CREATE TABLE notes (about sha1_git REFERENCES directory ON DELETE CASCADE);
    COMMENT ON INDEX "odd name" IS 'it''s ours';
    COMMENT ON CONSTRAINT revision_pkey ON revision IS 'a key';
    COMMENT ON CONSTRAINT revision_author_fkey ON revision IS 'a link';
    ALTER TABLE directory CLUSTER ON directory_pkey, REPLICA IDENTITY USING INDEX directory_pkey"""


@pytest.fixture
def config(journal, postgresql):
    return {"storage": postgresql.config(), "journal_client": journal.client()}


@pytest.fixture
def replayed(own, servers):
    return own(Postgresql(servers))


@pytest.mark.parametrize("flavor", ["mirror", "default"])
def test_the_archive_is_as_after_a_replay_and_others_write_on(
    flavor, own, servers, journal, replay, reference, tmp_path
):
    filled, replayed = own(Postgresql(servers, flavor)), own(Postgresql(servers, flavor))
    journal.partitions = 3
    journal.publish(MESSAGES + MESSAGES)
    filled.query(ADDITIONS)
    before = schema(filled)
    config = {"storage": pipeline("buffer", "filter", "validate", filled.config())}
    config["journal_client"] = journal.client()

    fill = replay.run(config, *FILL, "--index-jobs", "2", *SHOW_PHASES)

    assert f"{2 * len(MESSAGES):,} objects stored" in fill.stdout
    assert phases(fill).count("writing") > 5
    assert schema(filled) == before
    assert journal.committed() == journal.ends()
    assert list((tmp_path / "scratch").iterdir()) == []
    assert filled.query("SELECT reltuples > 0 FROM pg_class WHERE relname = 'directory'") == [(True,)]
    replay.run({"storage": replayed.config(), "journal_client": journal.client(group_id="x" + journal.group)})
    assert_same_rows(filled, replayed)
    filled.assert_holds(MESSAGES)
    status = json.loads(replay.run(config, "status", "--json").stdout)
    assert (status["fill"], status["lag"], status["storage"]["loss"]) == (None, 0, None)
    assert status["storage"]["sampled"] > 0

    ours, theirs = list(generate(200, seed=1)), list(archive_shaped(100, seed=2))
    journal.publish(ours)
    assert "200 objects stored" in replay.run(config).stdout
    journal.publish(theirs)
    client = journal.client(on_eof=None, stop_after_objects=len(theirs))
    reference.run({"storage": filled.reference_config(), "journal_client": client})
    filled.assert_holds(ours + theirs)


def test_every_vector_meets_the_fate_that_a_replay_gives_it(journal, postgresql, replayed, redis, replay):
    chance = random.Random(0)
    names = [b"a" * 5000, *(chance.randbytes(size).replace(b"/", b"x") for size in (2600, 2700, 9000))]
    long = [
        directory_fields([entry(name, FILE, bytes(20)), entry(name[:9], FILE, bytes(20))]) for name in names
    ]
    sent = [vector.message for vector in vectors() if vector.name not in DEPEND_ON_ORDER]
    journal.publish(sent)
    journal.publish(of_type(sent, "revision", "release"), privileged=True)
    journal.publish(Message.from_fields("directory", fields) for fields in long)

    for db, (database, command) in enumerate([(postgresql, FILL), (replayed, ())]):
        config = {
            "storage": pipeline(tenacious(1000), database.config()),
            "journal_client": journal.client(group_id=f"{journal.group}{db}"),
            "replayer": redis.reporter(db) | {"concurrency": 1},
        }
        replay.run(config, *command)
        replay.run(config, "check")

    failed = [sorted(record.value for record in redis.records(db)) for db in (0, 1)]
    assert failed[0] == failed[1]
    assert [Message.from_fields("directory", it).value in failed[0] for it in long] == [False] * 2 + [
        True
    ] * 2
    assert_same_rows(postgresql, replayed)


@pytest.mark.parametrize("window", ["1kB", "1GB"])
def test_the_first_of_two_with_one_key_stays_with_its_rows_alone(window, job, postgresql, replayed, replay):
    first = list(archive_shaped(40))
    second = []
    for original, other in zip(first, archive_shaped(40, seed=1), strict=True):
        key = ("id",) if original.object_type != "content" else ("sha1", "sha1_git", "sha256", "blake2s256")
        second.append(
            Message.from_fields(other.object_type, other.fields() | {it: original.fields()[it] for it in key})
        )
    config = job(postgresql.config(), first + second, replayer={"validate": False, "concurrency": 8})
    config["journal_client"]["batch_size"] = 1

    replay.run(config, *FILL, "--window", window)

    replay.run(job(replayed.config(), first))
    assert_same_rows(postgresql, replayed)


def test_ids_are_checked_and_an_unexpected_failure_stops_it(job, postgresql, redis, replay, tmp_path):
    right = of_type(MESSAGES, "directory")[0].fields()
    listed, wrong = (Message.from_fields("directory", right | {"id": byte * 20}) for byte in (b"\1", b"\2"))
    broken = Message.from_fields("content", {})
    config = job(postgresql.config(), [listed, wrong, *MESSAGES, broken], replayer=redis.reporter())
    (tmp_path / "known").write_text(f"swh:1:dir:{'01' * 20},{right['id'].hex()}\n")

    assert "stopping at an unexpected failure" in replay.run(config, *FILL, "-X", "known", expect=1).stderr
    assert [record.value for record in redis.records()] == [wrong.value, broken.value]

    again = replay.run(config | {"storage": pipeline("tenacious", postgresql.config())}, *FILL)
    assert int(re.search(r"(\d+) objects stored", again.stdout)[1]) < len(MESSAGES) / 2
    postgresql.assert_holds([*MESSAGES, listed])
    postgresql.assert_lacks([wrong])


def test_it_refuses_the_wrong_place_and_changes_nothing(config, journal, postgresql, replay, tmp_path):
    journal.publish(MESSAGES)
    before, user = schema(postgresql), f"user_{uuid.uuid4().hex[:8]}"
    postgresql.query(f"CREATE ROLE {user} LOGIN")
    cut = write_stream(tmp_path / "cut.msgpack", MESSAGES)
    os.truncate(cut, cut.stat().st_size - 5)

    def refused(problem, remedy, *options, code=1, **sections):
        for dry_run in ([], ["--dry-run"]):
            said = replay.run(config | sections, *FILL, *options, *dry_run, expect=code).stderr
            assert problem in said and remedy in said, said

    writer = {"cls": "stream", "output_stream": "published"}
    refused(
        "`record_references`", "workers", code=2, storage=pipeline("record_references", postgresql.config())
    )
    refused("`journal_writer`", "workers", code=2, storage=postgresql.config(journal_writer=writer))
    refused("database itself", "cls: postgresql", code=2, storage={"cls": "sqlite", "db": "a.sqlite"})
    refused("must be a file", "pipe", code=2, journal_client={"cls": "stream", "path": "-"})
    refused("cut off", "whole copy", journal_client={"cls": "stream", "path": str(cut)})
    refused("needs about", "--scratch-size", "--scratch-size", "200kB")
    refused("cannot use the scratch folder", "another --scratch", "--scratch", "cut.msgpack/below")
    as_user = postgresql.config(db=postgresql.uri().replace("postgres@", f"{user}@"))
    refused("the user lacks", "as the owner", storage=as_user)

    settings = {"bootstrap.servers": journal.broker, "group.id": journal.group, "enable.auto.commit": False}
    member = Consumer(settings)
    member.subscribe([journal.topic("origin")])
    wait_until(lambda: (member.poll(0.1), member.assignment())[1], "a member")
    refused("has 1 member", "Stop its workers")
    member.close()
    replay.run(config | {"storage": {"cls": "noop"}}, "-n", "1")
    refused("has commits", "new `group_id`")
    postgresql.query("INSERT INTO origin (url) VALUES ('a')")
    refused("the table origin has rows", "ordinary workers")

    assert "no unfinished fill" in replay.run(config, "fill", "--abort", "--yes", expect=1).stderr
    assert (schema(postgresql), postgresql.count("origin")) == (before, 1)
    assert not (tmp_path / "scratch").exists()
    postgresql.query(f"DROP ROLE {user}")


def test_a_dry_run_estimates_from_the_topics(config, journal, postgresql, replay):
    def needed():
        said = replay.run(config, *FILL, "--dry-run").stdout
        return float(re.search(r"about ([\d.]+) kB needed", said)[1]), said

    journal.publish(MESSAGES)
    less, _ = needed()
    journal.publish(of_type(MESSAGES, "content")[:1] * 1000)
    more, said = needed()

    assert more - less == pytest.approx(24, abs=0.2)
    assert f"{len(MESSAGES) + 1000:,} messages" in said
    assert postgresql.query("SELECT to_regnamespace('replay_fill')") == [(None,)]


def test_abort_stops_the_build_that_a_killed_fill_left_running(job, postgresql, replay):
    postgresql.query(
        "CREATE FUNCTION slow(bigint) RETURNS int IMMUTABLE LANGUAGE plpgsql "
        "AS 'BEGIN PERFORM pg_sleep(600); RETURN 0; END'; CREATE INDEX slow ON person (slow(id))"
    )
    config, before = job(postgresql.config(), MESSAGES), schema(postgresql)
    fill = replay.start(config, *FILL)
    asleep = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    fill.wait_until(lambda: postgresql.query(asleep), "the slow index")
    fill.kill()

    replay.run(config, "fill", "--abort", "--yes")
    assert (schema(postgresql), postgresql.count("person")) == (before, 0)


def test_meanwhile_it_shows_itself_keeps_others_out_and_can_be_aborted(
    config, journal, postgresql, replay, tmp_path
):
    journal.publish(MESSAGES)
    before, address = schema(postgresql), f"127.0.0.1:{free_port()}"
    other = {**config, "journal_client": journal.client(group_id="x" + journal.group, on_eof="continue")}
    other["journal_client"] |= {"object_types": ["content"], "auto_offset_reset": "latest"}
    early_worker = replay.start(other)
    early_worker.wait_until(lambda: journal.committed(other["journal_client"]["group_id"]), "its start")
    slow = config | {"replayer": {"http": address, "rate_limit": {"directory": 5}}}

    def shown():
        return json.loads(replay.run(config, "status", "--json").stdout)["fill"] or {}

    fill = replay.start(slow, *FILL)
    fill.wait_until(lambda: postgresql.count("content"), "the first window")
    fill.wait_until(lambda: shown().get("phase") == "writing" and shown()["seconds_left"], "the time left")
    assert shown()["running"] and 0 < shown()["done"] < 0.5
    assert re.search(r"Fill: \w+, \d+% done, \w+ left", replay.run(config, "status").stdout)
    metrics = get(address, "/metrics")[1]
    assert len(re.findall(r'replay_fill_phase\{phase="\w+"\} 1', metrics)) == 1
    assert re.search(r"replay_fill_done_ratio 0\.\d+", metrics)
    assert re.search(r"replay_fill_seconds_left \d+", metrics)
    assert "replay_fill_failed_tries 0" in metrics

    for command in (FILL, ("fill", "--abort", "--yes")):
        assert "another `replay fill` is running" in replay.run(slow, *command, expect=1).stderr
    for command in ((), ("check",), ("--check-config", "no"), ("verify",)):
        assert "middle of a `replay fill`" in replay.run(config, *command, expect=1).output
    journal.publish(of_type(generate(50, seed=3), "content"))
    early_worker.wait(expect=1)
    assert "middle of a `replay fill`" in early_worker.stderr
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction, match="replay fill"):
        postgresql.query("INSERT INTO person (fullname) VALUES ('from a program that knows no fill')")

    assert "the same command goes on" in (fill.stop(expect=1), fill.stderr)[1]
    assert "Fill: stopped while" in replay.run(config, "status").stdout
    assert "Go on with the first config" in replay.run(config, *FILL, "-t", "content", expect=1).stderr
    assert "add --yes" in replay.run(config, "fill", "--abort", expect=2).stderr
    assert postgresql.count("content") and journal.committed() == {}

    replay.run(config, "fill", "--abort", "--yes", "--scratch", "scratch")
    assert (schema(postgresql), postgresql.count("content"), postgresql.count("origin")) == (before, 0, 0)
    assert list((tmp_path / "scratch").iterdir()) == []
    replay.run(config, *FILL)
    postgresql.assert_holds(MESSAGES)


def test_status_shows_the_index_that_a_fill_from_a_file_builds(job, postgresql, replay):
    config = job(postgresql.config(), MESSAGES)
    fill = replay.start(config, *FILL)
    freeze_once_begun(fill, postgresql)
    with locked(postgresql, "revision", "ROW EXCLUSIVE"):
        fill.signal(signal.SIGCONT)
        fill.wait_until(
            lambda: "Fill: indexing revision_pkey" in replay.run(config, "status", expect=None).stdout,
            "the index",
        )
    fill.wait()
    replay.run(config, "status", expect=2)
