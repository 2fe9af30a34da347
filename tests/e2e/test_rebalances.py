"""Partitions change hands under load."""

import signal
import time

import pytest

from harness.commits import steps_back
from harness.generator import origins
from harness.journal import Journal
from harness.relay import Relay

QUICK = {"heartbeat.interval.ms": 300}
PROTOCOLS = {
    "eager": QUICK,
    "cooperative": QUICK | {"partition.assignment.strategy": "cooperative-sticky"},
    "by the brokers": {"group.protocol": "consumer"},
}


@pytest.mark.parametrize("frozen", [False, True], ids=["revoked", "expelled"])
def test_a_late_write_never_moves_the_offset_back(frozen, own, journal, postgresql, replay):
    def start(name, port=None):  # the partition goes to the first name
        client = journal.client(on_eof=None) | QUICK | {"client.id": name, "session.timeout.ms": 6000}
        return replay.start({"storage": postgresql.config(port), "journal_client": client})

    messages, relay = origins(40), own(Relay(postgresql.port))
    journal.publish(messages[:10])
    slow = start("z", relay.port)
    slow.wait_until(lambda: journal.lag() == 0, "the first messages")
    relay.stall()
    sent = relay.bytes_to_server
    journal.publish(messages[10:20])
    slow.wait_until(lambda: relay.bytes_to_server > sent, "the slow write")
    if frozen:
        slow.signal(signal.SIGSTOP)

    journal.publish(messages[20:30])
    other = start("a")
    other.wait_until(lambda: journal.lag() == 0, "the other to advance")
    other.stop()
    relay.resume()
    slow.signal(signal.SIGCONT)
    journal.publish(messages[30:])
    slow.wait_until(lambda: journal.lag() == 0, "the first to take over again")
    slow.stop()

    assert steps_back(journal) == []
    postgresql.assert_holds(messages)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_members_come_and_go_every_two_seconds(protocol, servers, own, postgresql, replay):
    journal, distant = own(Journal(servers, partitions=6)), own(Relay(postgresql.port, round_trip=0.05))
    client = journal.client(on_eof=None, batch_size=10) | PROTOCOLS[protocol]
    config = {"storage": postgresql.config(distant.port), "journal_client": client}
    messages = iter(origins(7 * 20 * 20))
    journal.create(["origin"])
    workers = [replay.start(config) for _ in range(2)]

    for _ in range(7):
        workers.append(replay.start(config))
        for _ in range(20):
            journal.publish(next(messages) for _ in range(20))
            time.sleep(0.1)
        workers[-3].wait_for_output("reading 1 topic ")
        workers[-3].signal(signal.SIGTERM)
    workers[-1].wait_until(lambda: journal.lag() == 0, "lag 0")
    for worker in workers:
        worker.wait_for_output("reading 1 topic ")
        worker.stop()

    assert postgresql.count("origin") == sum(journal.ends().values())
    assert steps_back(journal) == []


def test_on_eof_stop_waits_for_the_whole_group(servers, own, postgresql, replay):
    """With more members than partitions, one of which joins late."""
    journal, messages = own(Journal(servers, partitions=2)), origins(600)
    journal.publish(messages)
    config = {
        "storage": postgresql.config(),
        "journal_client": journal.client() | QUICK,
        "replayer": {"rate_limit": 50},
    }
    workers = [replay.start(config) for _ in range(3)]
    workers[0].wait_until(lambda: postgresql.count("origin") >= 100, "some objects")
    workers.append(replay.start(config))

    workers[0].wait_until(lambda: not all(worker.running for worker in workers), "the first exit")
    assert journal.lag() == 0
    for worker in workers:
        worker.wait(timeout=25)
        assert worker.stdout.endswith("Done.\n")
    assert postgresql.count("origin") == len(messages)
