"""PostgreSQL behind PgBouncer in transaction mode, which may change the database and keep connections."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psycopg
import pytest

from harness import HOST
from harness.clusters import PostgresqlPair
from harness.feed import Feed
from harness.generator import generate
from harness.messages import Message, of_type
from harness.servers import private_servers
from harness.waiting import wait_until
from harness.workers import pipeline

MESSAGES = list(generate(1500))
TABLES = "directory, directory_entry_file, directory_entry_dir, dbversion"


@pytest.fixture(scope="module")
def cluster():
    with private_servers(POSTGRES_STANDBY="asynchronous") as servers:
        yield servers


@pytest.fixture
def pair(own, cluster):
    return own(PostgresqlPair(cluster))


def directory(files, directories=()):
    kinds = [(name, "file", 0o100644) for name in files] + [(name, "dir", 0o40000) for name in directories]
    entries = [
        {"name": name.encode(), "type": kind, "target": b"t" * 20, "perms": perms}
        for name, kind, perms in kinds
    ]
    return Message.from_fields("directory", {"entries": entries})


def tell_pooler(pair, command):
    with psycopg.connect(pair.uri(pair.pooler_port, "pgbouncer"), autocommit=True) as console:
        psycopg.ClientCursor(console).execute(command)


def point(pair, port):
    """Makes the pooler's database `moving` stand for that of `pair`, on the server at `port`."""
    settings = pair.servers.folder / "pgbouncer/pgbouncer.ini"
    header, *lines = [line for line in settings.read_text().splitlines() if not line.startswith("moving")]
    settings.write_text("\n".join([header, f"moving = host={HOST} port={port} dbname={pair.name}", *lines]))
    tell_pooler(pair, "RELOAD")


def configure(pair, name, value):
    pair.query(f"ALTER SYSTEM SET {name} = '{value}'")
    pair.query("SELECT pg_reload_conf()")
    wait_until(lambda: pair.query(f"SHOW {name}") == [(value,)], "the server to reload")


# Each of these yields once, and then takes the database back to where it was before that.
def failover(pair):
    pair.wait_for_standby()
    pair.servers.down(pair.standby)
    yield
    pair.fail_over()
    pair.servers.up(pair.standby)


def crash_of_one_process(pair):
    configure(pair, "autovacuum", "off")
    pair.query(f"ALTER DATABASE {pair.name} SET synchronous_commit = off")
    tell_pooler(pair, "RECONNECT")
    pair.query("CHECKPOINT")
    find = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
    [(writer,)] = pair.query(find)
    os.kill(writer, signal.SIGSTOP)
    yield
    os.kill(writer, signal.SIGKILL)

    def has_recovered():
        with suppress(psycopg.OperationalError):
            return pair.query(find) not in ([], [(writer,)])

    wait_until(has_recovered, "the server to recover")


def restore(emptying, *options):
    def restore(pair):
        tables = [f"--table={name}*" for name in ("directory", "dbversion")] if emptying else []
        dump = subprocess.run(["pg_dump", *options, *tables, pair.uri()], check=True, capture_output=True)
        yield
        load = ["psql", "--no-psqlrc", "--quiet", pair.uri()]
        subprocess.run(load, input=emptying.encode() + dump.stdout, check=True, capture_output=True)

    return restore


LOSSES = {
    "failover": failover,
    "crash": crash_of_one_process,
    "dump": restore("", "--clean"),
    "dump after TRUNCATE": restore(f"TRUNCATE {TABLES};", "--data-only"),
    "dump after DELETE": restore("".join(f"DELETE FROM {it};" for it in TABLES.split(",")), "--data-only"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_ids_that_went_to_other_rows_are_not_used(loss, pair, replay, job):
    lost, later = directory(["a", "z"]), directory(["a", "z"], ["new"])
    # `z` gets its id again, so that the newest row alone does not tell.
    others = directory(["b", "z"])
    steps = LOSSES[loss](pair)
    next(steps)
    with Feed(replay, pair.config()) as feed:
        feed.send([lost])
        feed.worker.wait_until(lambda: pair.count("directory"), "the first directory")
        ids = pair.query("SELECT id FROM directory_entry_file ORDER BY name")
        next(steps, None)
        assert pair.count("directory_entry_file") == 0
        replay.run(job(pair.config(), [others]))
        assert pair.query("SELECT id FROM directory_entry_file ORDER BY name") == ids
        feed.send([later])

    pair.assert_holds([later, others])


def test_no_id_crosses_between_databases_that_take_turns(pair, own, replay):
    other = own(PostgresqlPair(pair.servers))
    directories = [directory(f"f{number + step}" for step in range(40)) for number in range(0, 3000, 10)]

    point(pair, pair.port)
    with Feed(replay, pair.config(db=pair.uri(pair.pooler_port, "moving")), batch_size=2) as feed:
        for turn, start in enumerate(range(0, len(directories), 20)):
            database = (pair, other)[turn % 2]
            before = database.count("directory")
            point(database, database.port)
            feed.send(directories[start : start + 20])
            wait_until(lambda: database.count("directory") > before, "a write", interval=0.005)  # noqa: B023

    stored = set()
    for database in (pair, other):
        ids = {id for (id,) in database.query("SELECT id FROM directory")}
        database.assert_holds(it for it in directories if it.to_object().id in ids)
        stored |= ids
    assert len(stored) == len(directories)


def test_workers_share_a_pooler_and_leave_nothing_in_its_sessions(pair, replay, job):
    config = job(pipeline("record_references", pair.config()), MESSAGES)
    config["journal_client"]["batch_size"] = 60
    pair.query("ALTER TABLE directory ADD written_by text DEFAULT left(current_query(), 4)")

    for worker in [replay.start(config) for _ in range(3)]:
        worker.wait()
        assert "SQLSTATE" not in worker.stderr

    pair.assert_holds(MESSAGES)
    assert ("COPY",) in pair.query("SELECT DISTINCT written_by FROM directory")
    with psycopg.connect(pair.uri(pair.pooler_port), autocommit=True) as next_client:
        left = "SELECT count(*), current_setting('lock_timeout') FROM pg_prepared_statements"
        assert next_client.execute(left).fetchall() == [(0, "0")]


def test_statements_that_another_client_left_are_avoided(pair, replay, job):
    sent = [directory(map(str, range(3000)))]
    with psycopg.connect(pair.uri(pair.pooler_port), autocommit=True) as other:
        other.execute("".join(f"PREPARE s{number} AS SELECT;" for number in range(4)))

    replay.run(job(pair.config(max_pool_conns=1), sent))

    pair.assert_holds(sent)


def test_a_pooler_that_points_at_a_standby_is_waited_out(pair, redis, replay):
    first, second = directory(["a"]), directory(["a", "b"])
    pair.wait_for_standby()
    point(pair, pair.port)
    with Feed(replay, pair.config(db=pair.uri(pair.pooler_port, "moving")), **redis.reporter()) as feed:
        feed.send([first])
        feed.worker.wait_until(lambda: pair.count("directory"), "the first directory")
        point(pair, pair.servers.port(pair.standby))
        feed.send([second])
        feed.worker.wait_for_output("read-only")
        point(pair, pair.port)

    pair.assert_holds([first, second])
    assert redis.records() == []


def test_upkeep_of_the_pooler_and_its_server_is_waited_out(pair, redis, replay):
    servers = pair.servers
    backends = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    upkeep = [
        (lambda: tell_pooler(pair, "PAUSE"), lambda: tell_pooler(pair, "RESUME")),
        (lambda: tell_pooler(pair, f"KILL {pair.name}"), lambda: tell_pooler(pair, f"RESUME {pair.name}")),
        (lambda: servers.kill("pgbouncer"), lambda: servers.up("pgbouncer")),
        (lambda: servers.kill(pair.primary), lambda: servers.up(pair.primary)),
        (lambda: pair.query(f"SELECT pg_terminate_backend(pid) {backends}"), lambda: None),
    ]
    parts = [MESSAGES[start :: len(upkeep)] for start in range(len(upkeep))]
    parts = [of_type(part, "content", "directory", "revision") for part in parts]
    with Feed(replay, pair.config(), batch_size=40, poison_after="1s", **redis.reporter()) as feed:
        for (begin, end), part in zip(upkeep, parts, strict=True):
            before = pair.count("content")
            feed.send(part[::2])
            feed.worker.wait_until(lambda: pair.count("content") > before, "writes")  # noqa: B023
            begin()
            feed.send(of_type(part[1::2], "content"))
            time.sleep(0.5)
            end()
            feed.send(part[1::2])

    pair.assert_holds(message for part in parts for message in part)
    assert redis.records() == []


@pytest.mark.parametrize("layers", [[], ["filter"]], ids=["bare", "filter"])
def test_a_commit_that_the_synchronous_standby_lacks_is_not_taken_for_stored(layers, pair, replay, job):
    sent = [directory([])]
    waiting = "SELECT pid, backend_xid::text FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    pair.wait_for_standby()
    pair.servers.down(pair.standby)
    configure(pair, "synchronous_standby_names", "*")
    try:
        # The checkpointer puts the setting into effect.
        pair.query("CHECKPOINT")
        worker = replay.start(job(pipeline(*layers, pair.config()), sent))
        [first] = worker.wait_until(lambda: pair.query(waiting), "the commit to wait")
        pair.query("SELECT pg_cancel_backend(%s)", first[0])
        worker.wait_until(lambda: set(pair.query(waiting)) - {first}, "the next attempt to wait")
        assert pair.count("directory") == 1
        replay.run(job(pair.config(), sent), "verify")
        pair.servers.up(pair.standby)
        worker.wait()
    finally:
        configure(pair, "synchronous_standby_names", "")
        pair.servers.up(pair.standby)

    pair.assert_holds(sent)


def test_a_user_who_could_not_wait_for_a_standby_is_told_at_start(pair, replay, job):
    pair.query(f"""
        CREATE ROLE {pair.name} LOGIN;
        GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA public TO {pair.name};
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {pair.name};
        REVOKE EXECUTE ON FUNCTION pg_logical_emit_message(boolean, text, text) FROM PUBLIC""")
    config = job(pair.config(db=f"host={HOST} port={pair.port} dbname={pair.name} user={pair.name}"), [])
    replay.run(config)

    configure(pair, "synchronous_standby_names", "*")
    try:
        assert "EXECUTE" in replay.run(config, expect=1).stderr
    finally:
        configure(pair, "synchronous_standby_names", "")
