"""What we write into PostgreSQL, alone and beside other writers."""

import hashlib
import os
import subprocess

import pytest
from swh.model.model import Origin
from test_failures import DEPEND_ON_ORDER, POSTGRESQL_REFUSES

from harness import CHECKOUT, PYTHON_BIN
from harness.generator import generate
from harness.messages import Message, of_type
from harness.process import clean_environment
from harness.storages import Postgresql
from harness.streams import read_stream, write_stream
from harness.vectors import vectors
from harness.workers import pipeline, tenacious

MESSAGES = list(generate(300))
ENOUGH_TO_COPY = 40
COPIED_TYPES = ("content", "directory", "revision", "release", "snapshot", "raw_extrinsic_metadata", "extid")


@pytest.fixture
def config(tmp_path):
    def config(storage, messages=MESSAGES, **replayer):
        path = "-" if messages is None else str(write_stream(tmp_path / "journal.msgpack", messages))
        return {"storage": storage, "journal_client": {"cls": "stream", "path": path}, "replayer": replayer}

    return config


def variations(object_type):
    """Enough objects of one type for a batch to go by COPY. Their ids are made up."""
    fields = of_type(MESSAGES, object_type)[0].fields()
    varied = {"content": "sha1", "raw_extrinsic_metadata": "format", "extid": "extid"}.get(object_type, "id")
    for number in range(ENOUGH_TO_COPY):
        value = hashlib.sha1(b"%d" % number).digest()
        made_up = {"id": value} if "id" in fields else {}
        yield Message.from_fields(
            object_type, fields | made_up | {varied: value.hex() if varied == "format" else value}
        )


def wide_directory(target):
    entries = [
        {"name": b"%d" % number, "type": "file", "target": target, "perms": 0o100644}
        for number in range(ENOUGH_TO_COPY)
    ]
    return Message.from_fields("directory", {"entries": entries})


def waiting_for_locks(database):
    return database.query(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )


def run_remedy(worker, **replacements):
    """Runs the `swh` commands that an error message gives."""
    commands = [line for line in worker.stderr.splitlines() if line.lstrip().startswith("swh ")]
    assert commands, worker.stderr
    environment = clean_environment() | {"PATH": f"{PYTHON_BIN}:{os.environ['PATH']}"}
    for command in commands:
        for word, value in replacements.items():
            command = command.replace(word, str(value))
        subprocess.run(command, shell=True, check=True, env=environment)


@pytest.mark.parametrize("flavor", ["mirror", "default"])
def test_the_sample_reads_back_and_a_second_pass_writes_nothing(flavor, own, servers, replay, config):
    database = own(Postgresql(servers, flavor))
    sample = list(read_stream(CHECKOUT / "sample/journal.msgpack.zst"))
    job = config(database.config(), sample)

    replay.run(job)
    database.assert_holds(sample if flavor == "mirror" else sample[::10])

    # A row that is written takes room, even if it is rolled back; an id that is drawn moves its sequence.
    traces = """SELECT relname, pg_relation_size(oid), last_value
        FROM pg_class LEFT JOIN pg_sequences ON sequencename = relname
        WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'S') ORDER BY 1"""
    before = database.query(traces)
    replay.run(job)
    assert database.query(traces) == before


@pytest.mark.parametrize(
    ("flavor", "statement"), [("mirror", "COPY"), ("mirror", "WITH"), ("default", "COPY")]
)
def test_each_valid_vector_reads_back_or_is_recorded(flavor, statement, own, servers, redis, replay, config):
    database = own(Postgresql(servers, flavor))
    valid = [vector for vector in vectors() if vector.expect == "valid" and not vector.is_quirk]
    valid = [vector for vector in valid if vector.name not in DEPEND_ON_ORDER]
    messages = [vector.message for vector in valid]
    for table in COPIED_TYPES:
        database.query(f"ALTER TABLE {table} ADD written_by text DEFAULT left(current_query(), 4)")
        messages += variations(table) if statement == "COPY" else []
    messages.sort(key=lambda message: message.object_type)
    job = config(pipeline(tenacious(100), database.config()), messages, **redis.reporter())
    job["journal_client"]["batch_size"] = 1000 if statement == "COPY" else 5

    replay.run(job)

    recorded = {record.value for record in redis.records()}
    assert {vector.name for vector in valid if vector.message.value in recorded} == POSTGRESQL_REFUSES
    database.assert_holds(vector.message for vector in valid if vector.name not in POSTGRESQL_REFUSES)
    for table in COPIED_TYPES:
        assert (statement,) in database.query(f"SELECT DISTINCT written_by FROM {table}"), table


def test_columns_that_the_reference_does_not_read_are_filled(postgresql, replay, config):
    release = of_type(MESSAGES, "release")[0].fields()
    dates = {b"+0530": (330, False), b"-0000": (0, True), b"-0130": (-90, False), b"CET": (0, False)}
    releases = [
        Message.from_fields(
            "release", release | {"id": b"", "date": {"timestamp": 0, "offset_bytes": offset}}
        )
        for offset in dates
    ]
    releases.append(Message.from_fields("release", release | {"id": b"", "date": None}))
    skipped = of_type(MESSAGES, "skipped_content")[0].fields()
    skipped = [
        Message.from_fields(
            "skipped_content", skipped | {"sha1": None, "sha256": None, "origin": url} | hashes
        )
        for url, hashes in [("known", {}), ("unknown", {"sha1_git": None})]
    ]
    [(origin,)] = postgresql.query("INSERT INTO origin (url) VALUES ('known') RETURNING id")

    replay.run(config(postgresql.config(), releases + skipped * 8, concurrency=8))

    rows = postgresql.query("SELECT date_offset_bytes, date_offset, date_neg_utc_offset FROM release")
    assert {offset: tuple(rest) for offset, *rest in rows} == dates | {None: (0, None)}
    assert postgresql.query("SELECT origin FROM skipped_content ORDER BY 1") == [(origin,), (None,)]


def test_a_name_too_long_for_an_index_costs_only_its_object(postgresql, redis, replay, config):
    good = wide_directory(b"t" * 20)
    entries = good.fields()["entries"]
    noise = hashlib.shake_128().hexdigest(4000).encode()
    bad = Message.from_fields("directory", {"entries": [*entries, entries[0] | {"name": noise}]})

    replay.run(config(pipeline("tenacious", postgresql.config()), [bad, good], **redis.reporter()))

    [record] = redis.records()
    assert record.value == bad.value and "54000" in record.explanation
    postgresql.assert_holds([good])
    assert postgresql.count("directory") == 1


def test_rows_that_another_writer_commits_meanwhile_are_respected(postgresql, replay, config):
    directory, revisions = wide_directory(b"t" * 20), list(variations("revision"))
    parents = {"parents": [b"p" * 20]}
    revisions = [Message.from_fields("revision", revision.fields() | parents) for revision in revisions]
    theirs = revisions[0].fields()["id"]
    with postgresql.connect() as other, other.transaction():
        other.execute("INSERT INTO directory_entry_file VALUES (DEFAULT, %s, '7', 33188)", [b"t" * 20])
        other.execute("INSERT INTO revision (id, type, extra_headers) VALUES (%s, 'git', '{}')", [theirs])
        worker = replay.start(config(postgresql.config(), [directory, *revisions]))
        worker.wait_until(lambda: len(waiting_for_locks(postgresql)) == 2, "both batches to wait")
    worker.wait()

    postgresql.assert_holds([directory, *revisions[1:]])
    assert postgresql.count("revision_history") == len(revisions) - 1
    assert "outage" not in worker.stderr


def test_a_call_past_its_deadline_leaves_nothing_behind(postgresql, replay, config):
    contents = of_type(MESSAGES, "content")[:1]
    storage = postgresql.config(query_options={"content_add_metadata": {"lock_timeout": 0}}, max_pool_conns=1)
    with postgresql.connect() as other, other.transaction():
        other.execute("LOCK content IN SHARE MODE")
        worker = replay.start(config(storage, contents, write_timeout="1s"))
        [first] = worker.wait_until(lambda: waiting_for_locks(postgresql), "the write to wait")
        alive = "SELECT FROM pg_stat_activity WHERE pid = %s"
        worker.wait_until(lambda: not postgresql.query(alive, *first), "its connection to end")
    worker.wait()

    postgresql.assert_holds(contents)


def test_a_failover_is_an_outage_and_lost_commits_are_not_relied_on(
    postgresql, redis, replay, config, tmp_path
):
    journal = write_stream(tmp_path / "piped", MESSAGES).read_bytes()
    reading, writing = os.pipe()
    with open(reading, "rb") as stdin:
        storage = pipeline("tenacious", postgresql.config())
        worker = replay.start(config(storage, None, **redis.reporter()), stdin=stdin)
    with open(writing, "wb", buffering=0) as pipe, postgresql.connect() as admin:
        pipe.write(journal)
        directories = len(of_type(MESSAGES, "directory"))
        worker.wait_until(lambda: postgresql.count("directory") == directories, "the first pass")

        admin.execute(f"ALTER DATABASE {postgresql.name} SET default_transaction_read_only = on")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        admin.execute("TRUNCATE directory, directory_entry_dir, directory_entry_file")
        pipe.write(journal)
        worker.wait_for_output("read-only")
        # Connections that are open stay read-only, as those to a demoted primary do.
        admin.execute(f"ALTER DATABASE {postgresql.name} RESET default_transaction_read_only")
    worker.wait()

    postgresql.assert_holds(MESSAGES)
    assert redis.records() == []


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_a_direct_connection_is_not_taken_for_a_poolers(sslmode, postgresql, replay, config):
    postgresql.query("""
        CREATE FUNCTION kept() RETURNS bigint AS 'SELECT count(*) FROM pg_prepared_statements' LANGUAGE sql;
        ALTER TABLE origin ADD kept bigint DEFAULT kept()""")
    storage = postgresql.config(db=f"{postgresql.uri()}?sslmode={sslmode}", max_pool_conns=1)

    replay.run(config(storage, [Origin(url="https://example.org/")]))

    assert postgresql.query("SELECT kept > 0 FROM origin") == [(True,)]


def test_query_options_apply_to_their_method_alone(postgresql, replay, config):
    for table in ("content", "directory"):
        postgresql.query(f"ALTER TABLE {table} ADD timeout text DEFAULT current_setting('statement_timeout')")
    options = {"content_add_metadata": {"statement_timeout": 61000}, "content_get": {"statement_timeout": 1}}

    replay.run(config(postgresql.config(query_options=options, max_pool_conns=1)))

    assert postgresql.query("SELECT DISTINCT timeout FROM content") == [("61s",)]
    assert postgresql.query("SELECT DISTINCT timeout FROM directory") == [("0",)]
    worker = replay.run(config(postgresql.config(query_options={"origin_add": {"no_such": 1}})), expect=1)
    assert "no_such" in worker.stderr and "query_options" in worker.stderr


def test_a_missing_database_is_mended_by_the_commands_given(postgresql, redis, replay, config):
    with postgresql.connect("postgres") as admin:
        admin.execute(f"DROP DATABASE {postgresql.name} WITH (FORCE)")
        job = config(pipeline("tenacious", postgresql.config()), **redis.reporter())
        without_database = replay.run(job, expect=1)
        admin.execute(f"CREATE DATABASE {postgresql.name}")
        without_schema = replay.run(job, expect=1)
        admin.execute(f"DROP DATABASE {postgresql.name} WITH (FORCE)")

    assert "swh db init" in without_schema.stderr
    run_remedy(without_database)
    replay.run(job)

    postgresql.assert_holds(MESSAGES)
    assert redis.records() == []


def test_a_missing_references_partition_is_mended_by_the_command_given(own, servers, redis, replay, config):
    database = own(Postgresql(servers, references=False))
    job = config(pipeline("tenacious", "record_references", database.config()), **redis.reporter())

    worker = replay.run(job, expect=1)
    assert "create-object-reference-partitions" in replay.run(job, "check", expect=1).stdout
    run_remedy(worker, FILE=worker.command[2])
    replay.run(job, "check")
    assert database.query("SELECT * FROM object_references") == []
    replay.run(job)

    revision = of_type(MESSAGES, "revision")[0].to_object()
    sources = database.reference.object_find_recent_references(revision.directory_swhid().to_extended(), 100)
    assert revision.swhid().to_extended() in sources
    assert redis.records() == []


def test_blocked_origins_are_recorded_and_the_rest_pass(postgresql, own, servers, redis, replay, config):
    block_list = own(Postgresql(servers, references=False))
    with block_list.connect("postgres") as admin:
        admin.execute(f"DROP DATABASE {block_list.name}")
    urls = [f"https://example.org/{path}" for path in ("bad.git/", "bad/fork", "bad/cleared", "badge")]
    visit, status = (of_type(MESSAGES, name)[0].fields() for name in ("origin_visit", "origin_visit_status"))
    messages = [
        message
        for url in urls
        for message in (
            Message.from_object(Origin(url=url)),
            Message.from_fields("origin_visit", visit | {"origin": url}),
            Message.from_fields("origin_visit_status", status | {"origin": url}),
        )
    ]
    storage = pipeline({"cls": "blocking", "db": block_list.uri()}, postgresql.config())
    job = config(storage, messages, **redis.reporter())
    run_remedy(replay.run(job, expect=1))
    [(request,)] = block_list.query(
        "INSERT INTO blocking_request (slug, reason) VALUES ('', '') RETURNING id"
    )
    for pattern, state in [("https://example.org/bad", "blocked"), (urls[2], "non_blocked")]:
        block_list.query("INSERT INTO blocked_origin VALUES (%s, %s, %s)", pattern, request, state)

    replay.run(job)

    assert sorted(record.value for record in redis.records()) == sorted(m.value for m in messages[:6])
    postgresql.assert_holds(messages[6:])
    assert postgresql.count("origin") == 2
    logged = block_list.query("SELECT DISTINCT url, state::text FROM blocked_origin_log")
    assert dict(logged) == {urls[0]: "blocked", urls[1]: "blocked", urls[2]: "non_blocked"}
