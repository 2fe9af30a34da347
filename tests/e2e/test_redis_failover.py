"""While Redis cannot take a record, its message stays uncommitted; afterwards it is recorded once."""

import signal

import pytest

from harness import HOST
from harness.failures import Redis
from harness.messages import Message
from harness.ports import free_port
from harness.relay import Relay
from harness.waiting import wait_until

OUTAGE = "outage: waiting for Redis"


def forged(number):
    return Message.from_fields("origin", {"url": f"https://example.org/{number}", "id": bytes([number]) * 20})


@pytest.fixture
def start(journal, replay):
    """Starts a worker, and has it make one record, so that it holds a connection."""

    def started(**reporter):
        journal.publish([forged(1)])
        replayer = {"error_reporter": {"host": HOST, **reporter}}
        config = {
            "storage": {"cls": "noop"},
            "journal_client": journal.client(on_eof=None),
            "replayer": replayer,
        }
        worker = replay.start(config)
        worker.wait_until(lambda: journal.lag() == 0, "the first record")
        return worker

    return started


def assert_waits(worker, journal, cause):
    journal.publish([forged(2)])
    worker.wait_for_output(OUTAGE)
    assert cause in worker.stderr.partition(OUTAGE)[2]
    assert journal.lag() == 1


def assert_goes_on(worker, journal, redis):
    worker.wait_until(lambda: journal.lag() == 0, "the second record")
    worker.stop()
    assert [record.value for record in redis.records()] == [forged(1).value, forged(2).value]


def test_a_connection_left_on_a_demoted_master_is_given_up(own, journal, start):
    old = own(Redis("--repl-diskless-sync-delay", "0"))
    new = own(Redis("--replicaof", HOST, str(old.port)))
    address = own(Relay(old.port))
    worker = start(port=address.port)
    wait_until(new.records, "the replica's copy")
    new.client().replicaof("NO", "ONE")
    old.client().replicaof(HOST, new.port)

    assert_waits(worker, journal, "read only replica")
    address.target_port = new.port

    assert_goes_on(worker, journal, new)


def test_too_few_replicas_are_waited_for(redis, journal, start):
    worker = start(port=redis.port)
    redis.client().config_set("min-replicas-to-write", 1)

    assert_waits(worker, journal, "Not enough good replicas")
    redis.client().config_set("min-replicas-to-write", 0)

    assert_goes_on(worker, journal, redis)


def test_a_replica_without_its_master_is_waited_for(own, journal, start):
    redis = own(Redis("--replica-read-only", "no", "--replica-serve-stale-data", "no"))
    worker = start(port=redis.port)
    redis.client().replicaof(HOST, free_port())

    assert_waits(worker, journal, "Link with MASTER is down")
    redis.client().replicaof("NO", "ONE")

    assert_goes_on(worker, journal, redis)


def test_a_redis_that_is_loading_is_waited_for(own, journal, start):
    redis = own(Redis("--enable-debug-command", "local", "--loading-process-events-interval-bytes", "1024"))
    worker = start(port=redis.port)
    redis.client(db=1).mset({f"padding-{number}": bytes(range(256)) * 4 for number in range(2000)})
    admin = redis.client()
    admin.config_set("key-load-delay", 100_000)
    reloading = admin.connection_pool.get_connection()
    reloading.send_command("DEBUG", "RELOAD")
    wait_until(lambda: admin.info("persistence")["loading"], "the loading")

    assert_waits(worker, journal, "loading the dataset")
    admin.config_set("key-load-delay", 0)

    assert_goes_on(worker, journal, redis)


def test_a_record_whose_answer_was_lost_is_not_made_twice(redis, journal, start):
    worker = start(port=redis.port, socket_timeout=0.5)
    redis.process.signal(signal.SIGSTOP)

    assert_waits(worker, journal, "timed out")
    redis.process.signal(signal.SIGCONT)

    assert_goes_on(worker, journal, redis)
