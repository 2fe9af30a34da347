"""`cls: cassandra` on three nodes, some of which are frozen, dead or behind.

It takes minutes, so pytest runs it only when it is named.
"""

import datetime
import time
from contextlib import contextmanager, suppress

import pytest
from cassandra import DriverException, RequestExecutionException
from cassandra.cluster import NoHostAvailable
from cassandra.query import ConsistencyLevel, SimpleStatement
from swh.model.model import OriginVisit, OriginVisitStatus

from harness.clusters import RING, CassandraRing
from harness.generator import directory, generate
from harness.journal import anonymised
from harness.messages import as_message, of_type
from harness.servers import private_servers
from harness.waiting import wait_until
from harness.workers import pipeline

NOW = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
# An object that could be blamed for a timeout soon would be.
HASTY = {"write_timeout": 0.5, "poison_after": 1, "concurrency": 64}


@pytest.fixture(scope="module")
def ring():
    """Without hints, a node that was away stays behind. With roles cached, a node can answer alone."""
    settings = {"CASSANDRA_SYNC": "batch", "CASSANDRA_HINTS": "false", "CASSANDRA_ROLES_VALIDITY": "1h"}
    with private_servers(**settings) as servers, CassandraRing(servers, references=False) as ring:
        yield ring


def insist(ring, statement, *parameters, level=ConsistencyLevel.QUORUM):
    def succeeds():
        with suppress(DriverException, RequestExecutionException, NoHostAvailable):
            ring.query(SimpleStatement(statement, consistency_level=level), *parameters)
            return True
        return False

    wait_until(succeeds, statement, interval=0.5)


@contextmanager
def away(ring, how, *nodes):
    """`how` is `stall` or `kill`. Afterwards, every replica answers again."""
    getattr(ring.servers, how)(*nodes)
    try:
        yield
    finally:
        (ring.servers.resume if how == "stall" else ring.servers.up)(*nodes)
        insist(ring, "SELECT id FROM migration", level=ConsistencyLevel.ALL)


@contextmanager
def one_replica(ring):
    replication = "{'class': 'SimpleStrategy', 'replication_factor': %s}"
    alter = f"ALTER KEYSPACE {ring.keyspace} WITH replication = {replication}"
    insist(ring, alter, 1)
    try:
        yield
    finally:
        insist(ring, alter, 3)


def directories(first, count):
    return [as_message(directory(3, variant)) for variant in range(first, first + count)]


def follower(replay, ring, journal, redis, messages, batch_size=8, **own_keys):
    """A worker that has stored these messages, and waits for more."""
    journal.publish(messages)
    worker = replay.start(
        {
            "storage": pipeline("tenacious", ring.config()),
            "journal_client": journal.client(on_eof=None, batch_size=batch_size),
            "replayer": redis.reporter() | own_keys,
        }
    )
    worker.wait_until(lambda: journal.lag() == 0, "the first objects")
    return worker


def test_a_frozen_node_of_three_is_worked_around(replay, ring, journal, redis, job):
    before, during, anew = directories(0, 30), directories(1000, 300), directories(100, 30)
    worker = follower(replay, ring, journal, redis, before)

    with away(ring, "stall", RING[0]):
        journal.publish(during)
        newcomer = replay.start(job(ring.config(), anew, replayer={"write_timeout": 3}))
        worker.wait_until(lambda: journal.lag() == 0, "the objects")
        newcomer.wait()

    worker.stop()
    ring.assert_holds([*before, *during, *anew])
    assert redis.records() == []


def test_a_node_that_missed_rows_misleads_no_worker(replay, ring, job):
    revisions = of_type(generate(400, seed=62), "revision")
    urls = [f"https://example.org/missed/{number}" for number in range(20)]
    visits = [OriginVisit(origin=url, visit=1, date=NOW, type="git") for url in urls]
    statuses = [
        OriginVisitStatus(origin=url, visit=1, date=NOW, status="full", snapshot=None) for url in urls
    ]
    replay.run(job(ring.config(), revisions))
    rows = [ring.query("SELECT JSON * FROM revision WHERE id = %s", it.fields()["id"]) for it in revisions]
    ring.query("TRUNCATE revision")

    # The first contact point is dead, too. The real names are older than anonymised rows are dated back.
    with away(ring, "kill", RING[0]):
        replay.run(job(ring.config(), visits))
        for [row] in rows:
            insist(ring, "INSERT INTO revision JSON %s DEFAULT UNSET USING TIMESTAMP 1", *row.values())
    at_one = ring.config(consistency_level="ONE")
    replay.run(job(at_one, map(anonymised, revisions), privileged=False))
    ring.assert_holds(revisions)

    replay.run(job(at_one, statuses))
    ring.assert_holds(status.evolve(type="git") for status in statuses)


def test_a_lookup_leaves_no_replica_a_row_with_only_a_key(replay, ring, job):
    revisions = of_type(generate(200, seed=63), "revision")
    with away(ring, "kill", RING[0]):
        replay.run(job(ring.config(), revisions))
    replay.run(job(ring.config(consistency_level="ALL"), revisions))

    ring.wait_until_whole()  # the test's own client must log in to that node again while there is a quorum
    with away(ring, "kill", *RING[1:]):
        select = "SELECT directory FROM revision WHERE id = %s"
        insist(ring, select, bytes(20), level=ConsistencyLevel.ONE)
        alone = SimpleStatement(select, consistency_level=ConsistencyLevel.ONE)
        for fields in (revision.fields() for revision in revisions):
            assert ring.query(alone, fields["id"]) == [{"directory": fields["directory"]}]


def test_a_worker_that_starts_without_a_quorum_waits(replay, ring, job):
    messages = directories(200, 30)

    with away(ring, "kill", *RING[1:]):
        worker = replay.start(job(ring.config(), messages))
        worker.wait_for_output("outage: waiting for the storage")

    worker.wait()
    ring.assert_holds(messages)


def test_a_rolling_restart_ends_no_worker(replay, ring, journal, redis):
    messages = directories(2000, 8)
    worker = follower(replay, ring, journal, redis, messages)

    for number, node in enumerate(RING, 1):
        with away(ring, "kill", node):
            batch = directories(2000 + 100 * number, 50)
            journal.publish(batch)
            worker.wait_until(lambda: journal.lag() == 0, f"the objects, without {node}")
        messages += batch

    worker.stop()
    ring.assert_holds(messages)
    assert redis.records() == []


def test_a_range_of_tokens_that_times_out_gets_no_object_blamed(replay, ring, journal, redis):
    before, during = directories(300, 8), directories(400, 60)
    with one_replica(ring):
        worker = follower(replay, ring, journal, redis, before, batch_size=1, **HASTY)

        with away(ring, "stall", RING[2]):
            # Two thirds of these succeed, between the failures of the others.
            for message in during:
                journal.publish([message])
                time.sleep(0.3)
            worker.wait_for_output("outage: waiting for the storage")
            assert redis.records() == []

        worker.wait_until(lambda: journal.lag() == 0, "the objects")
        worker.stop()
        ring.assert_holds([*before, *during])
    assert redis.records() == []
