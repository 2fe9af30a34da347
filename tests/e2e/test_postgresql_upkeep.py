"""What an administrator does to a database while workers write, and what its past has left in it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from swh.model.model import Origin
from test_postgresql import waiting_for_locks, wide_directory

from harness.feed import Feed
from harness.generator import generate
from harness.messages import Message, of_type
from harness.waiting import wait_until

MESSAGES = list(generate(300))


@pytest.mark.parametrize("added_again", [True, False])
@pytest.mark.parametrize("kind", ["origin_visit", "origin_visit_status"])
def test_an_origin_that_a_takedown_deleted_gets_its_new_id(kind, added_again, postgresql, replay):
    gone, kept = Origin(url="https://example.org/a"), Origin(url="https://example.org/b")
    fields = of_type(MESSAGES, kind)[0].fields() | {"type": "git"}
    first, second = (
        [Message.from_fields(kind, fields | {"origin": it.url, "visit": visit}) for it in (gone, kept)]
        for visit in (1, 2)
    )
    with Feed(replay, postgresql.config()) as feed:
        feed.send(first)
        feed.worker.wait_until(lambda: postgresql.count(kind) == 2, "the first two")
        postgresql.reference.object_delete([gone.swhid()])
        postgresql.reference.origin_add([gone] * added_again)
        feed.send(second)

    postgresql.assert_holds(second)
    assert postgresql.count(kind) == 3


@pytest.mark.parametrize("table", ["metadata_authority", "metadata_fetcher"])
def test_a_deleted_source_of_metadata_is_added_again(table, postgresql, replay):
    first = of_type(MESSAGES, "raw_extrinsic_metadata")[0]
    second = Message.from_fields(first.object_type, first.fields() | {"id": b"", "format": "another"})
    with Feed(replay, postgresql.config()) as feed:
        feed.send([first])
        feed.worker.wait_until(lambda: postgresql.count(first.object_type), "the first")
        postgresql.query(f"DELETE FROM {first.object_type}; DELETE FROM {table}")
        feed.send([second])

    postgresql.assert_holds([second])


def test_workers_that_share_entries_outlast_reindexing(postgresql, redis, replay):
    files = [{"name": b"%d" % number, "type": "file", "perms": 0o100644} for number in range(25)]
    directories = [
        Message.from_fields("directory", {"entries": [file | {"target": b"%020d" % n} for file in files]})
        for n in range(300)
    ]
    unfinished = "SELECT 1 FROM pg_index WHERE indisready AND NOT indisvalid"
    # An old snapshot keeps the rebuild in the phase in which writers must fill both indexes.
    with ThreadPoolExecutor() as threads, postgresql.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        reindexing = threads.submit(postgresql.query, "REINDEX TABLE CONCURRENTLY directory_entry_file")
        wait_until(lambda: len(postgresql.query(unfinished)) >= 2, "the new indexes to take writes")
        with ExitStack() as running:
            feeds = [
                running.enter_context(Feed(replay, postgresql.config(), 20, **redis.reporter()))
                for _ in "abc"
            ]
            for directory in directories:
                for feed in feeds:
                    feed.send([directory])
    reindexing.result()

    postgresql.assert_holds(directories)
    assert redis.records() == []


def test_a_running_worker_outlasts_changes_to_its_tables(postgresql, replay):
    changes = [
        "VACUUM FULL directory_entry_file",
        "ALTER TABLE directory ADD remark text",
        "ALTER TABLE dbversion ADD remark text",
    ]
    directories = [wide_directory(b"%020d" % number) for number in range(len(changes) + 1)]
    with Feed(replay, postgresql.config(max_pool_conns=1)) as feed:
        for stored, change in enumerate(changes, 1):
            feed.send(directories[:stored])
            feed.worker.wait_until(lambda: postgresql.count("directory") == stored, "a write")  # noqa: B023
            postgresql.query(change)
        feed.send(directories)

    postgresql.assert_holds(directories)
    assert "SQLSTATE" not in feed.worker.stderr


def test_nothing_is_written_into_a_dump_that_is_half_restored(postgresql, replay, job):
    sent = [wide_directory(b"%020d" % 1)]
    postgresql.query("ALTER TABLE directory_entry_file DROP CONSTRAINT directory_entry_file_pkey")
    worker = replay.start(job(postgresql.config(), sent, privileged=False))

    worker.wait_for_output("lacks its primary key")
    assert postgresql.count("directory_entry_file") == 0

    postgresql.query("ALTER TABLE directory_entry_file ADD PRIMARY KEY (id)")
    worker.wait()
    postgresql.assert_holds(sent)


def test_a_conflict_that_on_conflict_misses_is_tried_again(postgresql, replay, job):
    """A second index stands for the one that `REINDEX CONCURRENTLY` builds: that race cannot be arranged."""
    entry = {"name": b"a", "type": "file", "target": b"t" * 20, "perms": 0o100644}
    directory = Message.from_fields("directory", {"entries": [entry]})
    postgresql.query("CREATE UNIQUE INDEX second ON directory_entry_file (name)")
    postgresql.query("INSERT INTO directory_entry_file VALUES (DEFAULT, %s, 'a', 0)", b"t" * 20)

    worker = replay.start(job(postgresql.config(), [directory], privileged=False))
    worker.wait_for_output("23505")
    postgresql.query("DROP INDEX second")
    worker.wait()

    postgresql.assert_holds([directory])


def test_a_sequence_behind_its_table_stops_the_worker(postgresql, replay, job):
    postgresql.query("INSERT INTO origin SELECT n, n::text FROM generate_series(1, 100) AS n")

    worker = replay.run(job(postgresql.config(), [Origin(url="https://example.org/")]), expect=1)

    assert "sequence is above its highest id" in worker.stderr


def test_origins_are_stored_once_without_a_unique_index(postgresql, replay, job):
    postgresql.query("DROP INDEX origin_url_idx; CREATE INDEX ON origin USING hash (url)")
    messages = of_type(MESSAGES, "origin", "origin_visit", "origin_visit_status")
    config = job(postgresql.config(), messages)
    replay.run(config, "check")
    with postgresql.connect() as other, other.transaction():
        other.execute("LOCK origin IN SHARE MODE")
        workers = [replay.start(config) for _ in range(3)]
        workers[0].wait_until(lambda: len(waiting_for_locks(postgresql)) >= 3, "writers to meet")
    assert [worker.wait() for worker in workers] == [0, 0, 0]

    postgresql.assert_holds(messages)
    assert postgresql.query("SELECT url FROM origin GROUP BY url HAVING count(*) > 1") == []
    # The reference's own writers can race there.
    postgresql.query("INSERT INTO origin (url) SELECT url FROM origin")
    visits = postgresql.count("origin_visit")
    replay.run(config)
    assert postgresql.count("origin_visit") == visits
