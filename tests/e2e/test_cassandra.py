"""`cls: cassandra`, on a real node, read back by the reference."""

import datetime

import pytest
from swh.model.model import Origin, OriginVisit, OriginVisitStatus

from harness.generator import directory, generate
from harness.journal import anonymised
from harness.messages import as_message, of_type
from harness.relay import Relay
from harness.storages import Cassandra
from harness.storages.cassandra import login
from harness.streams import SAMPLE, read_stream
from harness.workers import pipeline

NOW = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)


@pytest.fixture(scope="module")
def cassandra(servers):
    """One keyspace for all tests, each of which brings objects of its own."""
    with Cassandra(servers) as keyspace:
        yield keyspace


def visit(origin, number):
    return OriginVisit(origin=origin.url, visit=number, date=NOW, type="git")


def status(origin, number, state="full", snapshot=None, date=NOW):
    return OriginVisitStatus(
        origin=origin.url, visit=number, date=date, status=state, snapshot=snapshot, type="git"
    )


def next_visit_id(cassandra, origin):
    return cassandra.query("SELECT next_visit_id FROM origin WHERE sha1 = %s", origin.id)[0]["next_visit_id"]


def test_the_reference_reads_back_the_sample_and_a_second_pass_rewrites_nothing(replay, job, cassandra):
    sample = list(read_stream(SAMPLE))
    config = job(pipeline("record_references", cassandra.config(consistency_level="LOCAL_QUORUM")), sample)

    def write_times():
        columns = {"content": "length", "directory_entry": "perms", "revision": "type", "release": "name"}
        columns |= {"snapshot_branch": "target", "skipped_content": "ctime", "origin": "url"}
        return [
            cassandra.query(f"SELECT writetime({column}) FROM {table}") for table, column in columns.items()
        ]

    worker = replay.run(config)
    first = write_times()
    replay.run(config)

    assert all(first) and write_times() == first
    assert "warning" not in worker.stderr, "the server warns of batches that are too large"
    cassandra.assert_holds(sample)
    revision = of_type(sample, "revision")[0].to_object()
    assert revision.swhid().to_extended() in cassandra.reference.object_find_recent_references(
        revision.directory_swhid().to_extended(), limit=100
    )


def test_a_row_above_the_servers_limit_is_recorded_alone(replay, job, cassandra, redis):
    first, *others = (message.to_object() for message in of_type(generate(200, seed=41), "revision"))
    huge = first.evolve(message=b"x" * (20 << 20))
    storage = pipeline("tenacious", cassandra.config())

    replay.run(job(storage, [*others, huge], replayer=redis.reporter()))

    [record] = redis.records()
    assert huge.id.hex() in record.key and "too big" in record.explanation
    cassandra.assert_holds(others)


def test_a_worker_killed_inside_a_directory_leaves_nothing_that_looks_whole(replay, job, own, cassandra):
    huge = directory(100_000)
    huge_id = huge.fields()["id"]
    distant = own(Relay(cassandra.port, round_trip=0.1))

    def entries():
        return cassandra.query(
            "SELECT name FROM directory_entry WHERE directory_id = %s LIMIT 100000", huge_id
        )

    worker = replay.start(
        job(cassandra.config(distant.port), [huge], replayer={"cassandra": {"max_requests": 2}})
    )
    worker.wait_until(entries, "the first entries")
    worker.kill()

    assert len(entries()) < 100_000
    assert list(cassandra.reference.directory_missing([huge_id])) == [huge_id]
    replay.run(job(cassandra.config(), [huge]))
    cassandra.assert_holds([huge])


def test_next_visit_id_stays_above_the_visits_of_racing_workers(replay, job, own, cassandra):
    origins = [Origin(url=f"https://example.org/race/{number}") for number in range(60)]
    shares = [origins, [status(it, 1) for it in origins], *([visit(it, n) for it in origins] for n in (9, 4))]
    # At a distance, all have read that the origins are missing before any adds one.
    storage = cassandra.config(own(Relay(cassandra.port, round_trip=0.2)).port, allow_overwrite=True)

    for worker in [replay.start(config) for config in [job(storage, share) for share in shares]]:
        worker.wait()

    assert {next_visit_id(cassandra, origin) for origin in origins} == {10}
    [by_a_loader] = cassandra.reference.origin_visit_add([visit(origins[0], None)])
    assert by_a_loader.visit == 10


def test_a_counter_that_is_lost_or_stamped_in_the_future_is_raised(replay, job, cassandra):
    lost, ahead = (Origin(url=f"https://example.org/counter/{name}") for name in ("lost", "ahead"))
    replay.run(job(cassandra.config(), [visit(lost, 30)]))
    cassandra.query("UPDATE origin SET next_visit_id = null WHERE sha1 = %s", lost.id)
    config = job(cassandra.config(), [visit(lost, 2), visit(ahead, 5)])
    stamp = int((datetime.datetime.now().timestamp() + 2) * 1e6)
    insert = "INSERT INTO origin (sha1, url, next_visit_id) VALUES (%s, %s, 1) USING TIMESTAMP %s"
    cassandra.query(insert, ahead.id, ahead.url, stamp)

    replay.run(config)

    assert [next_visit_id(cassandra, origin) for origin in (lost, ahead)] == [31, 6]


def test_the_last_status_of_a_millisecond_wins_whole(replay, job, cassandra):
    origin = Origin(url="https://example.org/statuses")
    later = NOW + datetime.timedelta(microseconds=1)
    replay.run(job(cassandra.config(), [status(origin, 1, snapshot=bytes(20))]))

    replay.run(
        job(
            cassandra.config(),
            [status(origin, 1, "partial", b"x" * 20), status(origin, 1, "failed", date=later)],
        )
    )

    assert cassandra.reference.origin_visit_status_get(origin.url, 1).results == [status(origin, 1, "failed")]


def test_anonymised_objects_never_replace_real_names(replay, job, cassandra):
    messages = list(generate(300, seed=42))
    stored, raced, *others = of_type(messages, "revision") + of_type(messages, "release")
    storage = cassandra.config(allow_overwrite=True)

    def run(objects):
        config = job(storage, objects)
        config["journal_client"]["privileged"] = False
        replay.run(config)

    run([stored])
    before = int(datetime.datetime.now().timestamp() * 1e6)
    run([anonymised(stored), anonymised(raced), *others, *map(anonymised, others)])
    cassandra.assert_holds([stored, anonymised(raced), *others])

    # Real names that were stamped a moment earlier, and arrive only now, still win.
    [row] = cassandra.query(
        "SELECT writetime(type) AS stamp FROM revision WHERE id = %s", raced.fields()["id"]
    )
    assert row["stamp"] < before
    run([raced])
    cassandra.assert_holds([raced])


def test_tls_and_the_local_datacenter(replay, job, servers, cassandra):
    origin = Origin(url="https://example.org/tls")
    own_keys = {"tls": {"ca_file": str(servers.certificate)}, "local_datacenter": "datacenter1"}

    replay.run(job(cassandra.config(hosts=["localhost"]), [origin], replayer={"cassandra": own_keys}))

    cassandra.assert_holds([origin])


@pytest.mark.parametrize(
    ("settings", "own_keys", "cause", "remedy"),
    [
        ({"auth_provider": login("hush-hush")}, {}, "password are incorrect", "`auth_provider`"),
        ({"auth_provider": None}, {}, "asks for a password", "`auth_provider`"),
        ({"keyspace": "absent"}, {}, "absent does not exist", "storage cassandra init"),
        ({"consistency_level": "THREE"}, {}, "Cannot achieve", "`consistency_level`"),
        ({}, {"tls": True}, "certificate verify failed", "tls.ca_file"),
        ({}, {"local_datacenter": "elsewhere"}, "no datacenter", "datacenter1"),
    ],
)
def test_a_faulty_set_up_stops_the_worker(replay, job, cassandra, redis, settings, own_keys, cause, remedy):
    storage = pipeline("tenacious", cassandra.config(**settings))
    config = job(storage, generate(10, seed=43), replayer=redis.reporter() | {"cassandra": own_keys})

    worker = replay.run(config, "-l", "debug", expect=1)

    assert cause in worker.stderr and remedy in worker.stderr
    assert "hush" not in worker.output
    assert redis.records() == []


def test_a_missing_references_partition_stops_the_worker(replay, job, own, servers, cassandra):
    bare = own(Cassandra(servers, references=False))
    objects = [directory(3)]
    config = job(pipeline("tenacious", "record_references", bare.config()), objects)

    assert "create-object-reference-partitions" in replay.run(config, expect=1).stderr
    assert "create-object-reference-partitions" in replay.run(config, "check", expect=1).stdout
    replay.run(config | {"storage": pipeline("record_references", cassandra.config())}, "check")
    bare.assert_lacks(objects)


def test_a_lost_node_is_waited_for(replay, own, cassandra, journal, redis):
    before, during = (as_message(directory(150, variant)) for variant in (44, 45))
    relay = own(Relay(cassandra.port))
    journal.publish([before])
    storage = pipeline("tenacious", cassandra.config(relay.port))
    client = journal.client(on_eof=None, stop_after_objects=2)
    worker = replay.start({"storage": storage, "journal_client": client, "replayer": redis.reporter()})
    worker.wait_until(lambda: not cassandra.differences([before]), "the first directory")

    relay.cut()
    journal.publish([during])
    worker.wait_for_output("Cassandra's keyspace")
    relay.resume()

    worker.wait()
    cassandra.assert_holds([during])
    assert redis.records() == []
