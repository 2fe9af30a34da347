"""Whatever befalls a fill, the same command goes on, and the archive is as after a replay."""

import json
import random
import shutil
import signal
import time

import pytest
from confluent_kafka import TopicPartition

from harness.clusters import PostgresqlPair
from harness.filling import SHOW_PHASES, assert_same_rows, freeze_once_begun, locked, phases, schema
from harness.generator import archive_shaped, generate
from harness.messages import of_type
from harness.process import Process
from harness.servers import private_servers
from harness.storages import Postgresql
from harness.streams import write_stream
from harness.waiting import wait_until
from harness.workers import replay_binary

MESSAGES = [*generate(500), *archive_shaped(1500)]
FILL = ("fill", "--scratch", "scratch", "--memory", "1MB", "--window", "100kB", *SHOW_PHASES)
# What holds a fill in each of its last phases.
LOCKS = {
    "indexing": ("revision", "ROW EXCLUSIVE"),
    "analysing": ("origin", "SHARE UPDATE EXCLUSIVE"),
    "committing": ("replay_fill.progress", "ACCESS SHARE"),
}
END_OTHERS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name = 'replay'"
)


@pytest.fixture
def replayed(own, servers, job, replay):
    database = own(Postgresql(servers))
    replay.run(job(database.config(), MESSAGES))
    return database


def wait_for_phase(fill, phase, times=1):
    def is_there():
        assert fill.running, fill.output
        return phases(fill).count(phase) >= times

    wait_until(is_there, f"the phase {phase}", interval=0.002)


def kill_after_a_window(replay, config, windows=1):
    fill = replay.start(config, *FILL)
    wait_for_phase(fill, "reading", 1 + windows)
    fill.kill()
    return fill


@pytest.mark.parametrize(("source", "seed"), [("kafka", 1), ("journal.msgpack", 2), ("journal.zst", 3)])
def test_it_is_killed_in_every_phase(source, seed, journal, postgresql, replayed, replay, tmp_path):
    chance, before = random.Random(seed), schema(postgresql)
    if source == "kafka":
        journal.partitions = 2
        journal.publish(MESSAGES * 2)
        client = journal.client()
    else:
        client = {"cls": "stream", "path": str(write_stream(tmp_path / source, MESSAGES * 2))}
    config = {"storage": postgresql.config(), "journal_client": client | {"privileged": True}}

    def kill_in(phase):
        """Says whether it was still in that phase."""
        if phase == "rebuilding":
            shutil.rmtree(tmp_path / "scratch", ignore_errors=True)
        fill = replay.start(config, *FILL)
        wait_for_phase(fill, phase)
        time.sleep(chance.choice([0, 0, 0.002, 0.01]))
        fill.kill()
        assert phase == "committing" or journal.committed() == {}
        return phases(fill)[-1] == phase

    while not postgresql.count("revision") and not postgresql.count("content"):
        kill_after_a_window(replay, config)
    loading = ["rebuilding", "reading", "deduplicating", "writing"] * 2
    for phase in chance.sample(loading, len(loading)):
        assert any(kill_in(phase) for _ in range(30)), phase
    for phase, lock in LOCKS.items():
        with locked(postgresql, *lock):
            assert kill_in(phase)
            if phase == "committing":  # or the server might still end the fill
                wait_until(lambda: not postgresql.query(END_OTHERS), "the end of its sessions")
    assert "Run the fill again" in replay.run(config, "fill", "--abort", "--yes", expect=1).stderr

    assert "0 objects stored" in replay.run(config, *FILL).stdout
    assert schema(postgresql) == before
    assert_same_rows(postgresql, replayed)
    assert journal.committed() == journal.ends()


def test_a_kill_loses_one_window_or_one_index(job, postgresql, replay):
    config, built = job(postgresql.config(), MESSAGES), "SELECT 'content_multi_pkey'::regclass::oid"
    first = kill_after_a_window(replay, config, windows=5)
    stored = sum(map(postgresql.count, ("content", "directory", "revision", "release")))
    with locked(postgresql, *LOCKS["indexing"]):
        second = replay.start(config, *FILL)
        # Other tests' databases have tables with the same ids.
        waiting = (
            "SELECT FROM pg_locks JOIN pg_database db ON db.oid = database AND datname = current_database() "
            "WHERE NOT granted AND relation = 'revision'::regclass "
            "AND to_regclass('content_multi_pkey') IS NOT NULL"
        )
        second.wait_until(lambda: postgresql.query(waiting), "the index of revisions")
        second.kill()
        index = postgresql.query(built)
    replay.run(config, *FILL)

    assert stored and postgresql.query(built) == index
    assert "rebuilding" not in phases(second)
    windows = sum(len(message.value) + 32 for message in MESSAGES) / 100_000
    assert phases(first).count("writing") + phases(second).count("writing") <= windows + 2


@pytest.mark.parametrize("damage", ["flipped", "cut"])
def test_a_damaged_dictionary_is_rebuilt(damage, job, postgresql, replayed, replay, tmp_path):
    config = job(postgresql.config(), MESSAGES * 2)
    kill_after_a_window(replay, config, windows=4)
    for file in tmp_path.glob("scratch/*/entries-*"):
        data = file.read_bytes()
        file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]) * (damage == "flipped"))

    assert "lacks the dictionary of entries" in replay.run(config, *FILL).stderr
    assert_same_rows(postgresql, replayed)


@pytest.mark.parametrize("moves_rows", [False, True])
def test_a_rebuild_goes_on_after_a_kill(moves_rows, job, postgresql, replayed, replay, tmp_path):
    config = job(postgresql.config(), MESSAGES * 2)
    kill_after_a_window(replay, config, windows=10)
    for file in tmp_path.glob("scratch/*/entries-*"):
        file.unlink()
    # Its third save fails, and then it is killed.
    ((saves,),) = postgresql.query("SELECT saves FROM replay_fill.state FOR UPDATE")
    postgresql.query(f"ALTER TABLE replay_fill.state ADD CONSTRAINT brake CHECK (saves < {saves + 3})")
    fill = replay.start(config, *FILL, "--window", "10kB")
    fill.wait_until(lambda: "failed while rebuilding" in fill.stderr, "the third segment")
    fill.kill()
    postgresql.query("ALTER TABLE replay_fill.state DROP CONSTRAINT brake")
    if moves_rows:
        postgresql.query("CREATE INDEX by_target ON directory_entry_file (target)")
        postgresql.query("CLUSTER directory_entry_file USING by_target; DROP INDEX by_target")

    said = replay.run(config, *FILL).stderr
    assert ("lacks the dictionary" if moves_rows else "lacks a part of the dictionary") in said
    assert_same_rows(postgresql, replayed)


def test_it_goes_on_from_what_a_lagging_standby_has(own, job, replayed, replay):
    servers = own(private_servers(POSTGRES_STANDBY="asynchronous"))
    pair = own(PostgresqlPair(servers, references=False))
    pair.wait_for_standby()
    fill = replay.start(job(pair.config(), MESSAGES), *FILL)
    wait_for_phase(fill, "reading", 3)
    fill.signal(signal.SIGSTOP)
    pair.wait_for_standby()
    servers.down(pair.standby)
    fill.signal(signal.SIGCONT)
    wait_for_phase(fill, "reading", phases(fill).count("reading") + 3)
    fill.signal(signal.SIGSTOP)
    before = pair.count("directory")
    pair.fail_over()
    assert pair.count("directory") < before
    fill.signal(signal.SIGCONT)
    fill.wait()

    assert_same_rows(pair, replayed)


def test_a_limit_on_sorts_stops_it_with_a_remedy(job, postgresql, replay):
    config = job(postgresql.config(), archive_shaped(5000))
    for setting in ("temp_file_limit = 0", "maintenance_work_mem = '1MB'"):
        postgresql.query(f"ALTER DATABASE {postgresql.name} SET {setting}")
    assert "Raise `temp_file_limit`" in replay.run(config, *FILL, "--window", "1GB", expect=1).stderr
    postgresql.query(f"ALTER DATABASE {postgresql.name} RESET ALL")
    assert "Done" in replay.run(config, *FILL).stdout


@pytest.mark.parametrize("kind", [Postgresql, PostgresqlPair])
def test_it_outlives_crashes_of_the_server(kind, own, job, replayed, replay):
    """The pair is behind PgBouncer, and fails over."""
    servers = own(private_servers())
    database = own(kind(servers, references=False))
    before = schema(database)
    fill = replay.start(job(database.config(), MESSAGES), *FILL)
    for phase in ("writing", "reading", "indexing"):
        wait_for_phase(fill, phase, 1 if phase == "indexing" else phases(fill).count(phase) + 2)
        fill.signal(signal.SIGSTOP)
        if kind is Postgresql:
            servers.kill("postgres")
            fill.signal(signal.SIGCONT)
            servers.up("postgres")
        elif phase != "reading":
            database.fail_over()
            servers.up(database.standby)
            database.wait_for_standby()
        fill.signal(signal.SIGCONT)
    fill.wait()

    assert "will try that again" in fill.stderr and "rebuilding" not in phases(fill)
    assert schema(database) == before
    assert_same_rows(database, replayed)


def test_it_goes_on_after_either_disk_was_full(job, postgresql, replayed, replay, tmp_path):
    config = job(postgresql.config(), MESSAGES)
    too_little = replay.run(config, *FILL, "--scratch-size", "500kB", "--ignore-estimate", expect=1)
    assert "the next window needs" in too_little.stderr and postgresql.count("directory")

    limited = ["sh", "-c", 'trap "" XFSZ; exec prlimit --fsize=30000 "$@"', "sh", replay_binary()]
    with Process([*limited, "-C", too_little.command[2], *FILL], cwd=tmp_path) as fill:
        fill.wait(expect=1)
        assert "cannot use the scratch folder" in fill.stderr and "Make room" in fill.stderr

    postgresql.query(
        "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
        "CREATE TRIGGER full_disk AFTER INSERT ON directory EXECUTE FUNCTION full_disk()"
    )
    fill = replay.start(config, *FILL)
    fill.wait_until(lambda: "tries failed" in replay.run(config, "status").stdout, "a few tries")
    postgresql.query("DROP FUNCTION full_disk CASCADE")
    fill.wait()
    assert_same_rows(postgresql, replayed)


def test_messages_that_age_out_meanwhile_are_reported(journal, postgresql, replay):
    journal.publish(MESSAGES)
    config = {"storage": postgresql.config(), "journal_client": journal.client()}
    kill_after_a_window(replay, config)
    (deletion,) = journal.admin.delete_records([TopicPartition(journal.topic("revision"), 0, 7)]).values()
    deletion.result()

    assert "Missed: 7 messages" in replay.run(config, *FILL).stdout
    assert json.loads(replay.run(config, "status", "--json").stdout)["missed"] == 7
    assert postgresql.count("revision") == len(of_type(MESSAGES, "revision")) - 7


@pytest.mark.parametrize("size", [100, 3000])
def test_a_topic_that_was_recreated_is_read_from_its_start(size, journal, postgresql, replay):
    journal.publish(MESSAGES)
    config = {"storage": postgresql.config(), "journal_client": journal.client()}
    kill_after_a_window(replay, config, windows=2)
    journal.delete("content")
    journal.publish(new := of_type(archive_shaped(size, seed=5), "content"))

    assert "Truncated or recreated: 1 log" in replay.run(config, *FILL).stdout
    postgresql.assert_holds(new[:20] + new[-20:])


def test_the_first_worker_notices_a_topic_recreated_during_the_index_builds(journal, postgresql, replay):
    journal.publish(MESSAGES)
    config = {"storage": postgresql.config(), "journal_client": journal.client()}
    fill = replay.start(config, *FILL)
    freeze_once_begun(fill, postgresql)
    with locked(postgresql, *LOCKS["indexing"]):
        fill.signal(signal.SIGCONT)
        wait_for_phase(fill, "indexing")
        journal.delete("content")
        journal.publish(new := of_type(archive_shaped(3000, seed=5), "content"))
    fill.wait()

    assert "Truncated or recreated: 1 log" in replay.run(config).stdout
    postgresql.assert_holds(new[:20])
