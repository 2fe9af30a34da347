"""Whatever dies, a `read_committed` reader of the copy sees each committed record once."""

import os
import signal
import time

import pytest

from harness.sites import Record, Site, link, mirror, numbered
from harness.waiting import wait_until

PARTITIONS = 4
GROUP = "replay-mirror.a.b"
QUICK = {"session.timeout.ms": 4000, "transaction.timeout.ms": 10_000}
# Else a few records wait in the worker until just before their commit.
SENDS_EARLY = {"replayer": {"memory_limit": "1 MiB"}}
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}


@pytest.mark.long
def test_each_record_arrives_once_through_crashes_of_workers_and_brokers(private_servers, own, replay):
    private_servers.up("kafka", "kafka2")
    a, b = own(Site(private_servers, "kafka", "t-")), own(Site(private_servers, "kafka2", "t-"))
    now = int(time.time() * 1000)
    a.create("t-compacted", settings=COMPACTED)
    a.write("t-compacted", [Record(b"old", b"%d" % n, timestamp=now - 9000) for n in range(50)])
    a.write("t-compacted", [Record(b"new", b"%d" % n, timestamp=now - 5000) for n in range(0, 50, 2)])
    a.write("t-compacted", [Record(b"starts a segment", b"last")])
    a.create("t-odd")
    headers = (("twice", b"1"), ("twice", b"2"), ("null", None), ("empty", b""), ("replay.via", b"far:7"))
    odd = [Record(None), Record(b"", b""), Record(None, b"key"), Record(b"v", headers=headers)]
    a.write("t-odd", [*odd, Record(os.urandom(50_000_000)), Record(b"early", timestamp=now - 86_400_000)])
    a.create("t-main", PARTITIONS)

    config = mirror({"a": a, "b": b}, link("a", "b", "t-", exclude="t-compacted"), **QUICK) | SENDS_EARLY
    rounds = iter(range(10_000))

    def feed():
        label = f"round-{next(rounds)}"
        a.write("t-main", numbered(f"aborted-{label}", 20, PARTITIONS), commit=False)
        a.write("t-main", numbered(label, 400, PARTITIONS), commit=True)

    def caught_up():
        wait_until(lambda: b.committed(GROUP, "t-main.a") == a.ends("t-main"), "the copy")

    def is_open_after(seconds):
        time.sleep(seconds)
        return b.read("t-main.a", isolation="read_uncommitted")[-1] != b.read("t-main.a")[-1]

    def freeze_in_a_transaction(worker):
        """Returns with the worker stopped, and records of its own written but not committed."""

        def attempt():
            caught_up()
            before = b.ends("t-main.a")
            a.write("t-main", numbered(f"round-{next(rounds)}", 800, PARTITIONS))
            wait_until(lambda: b.ends("t-main.a") != before, "the first records", interval=0.005)
            worker.signal(signal.SIGSTOP)
            # The second pause is for a commit that was on its way to a slow broker.
            if is_open_after(0.3) and is_open_after(1.5):
                return True
            worker.signal(signal.SIGCONT)

        wait_until(attempt, "a stop inside a transaction")

    feed()
    killed = replay.start(config, "mirror")
    killed.wait_until(lambda: b.committed(GROUP, "t-odd.a") == a.ends("t-odd"), "the large record")
    freeze_in_a_transaction(killed)
    killed.kill()

    # This one's transaction outlasts its membership, so it wakes up able to write.
    patient = (
        mirror({"a": a, "b": b}, *config["mirror"]["links"], **QUICK | {"transaction.timeout.ms": 45_000})
        | SENDS_EARLY
    )
    frozen = replay.start(patient, "mirror")
    wait_until(lambda: b.holds_copy("t-main.a", a, "t-main"), "the dead worker's transaction to time out")
    freeze_in_a_transaction(frozen)
    steady = replay.start(config, "mirror")
    steady.wait_for_output("assigned 5 of 5")
    feed()
    frozen.signal(signal.SIGCONT)
    frozen.wait_for_output("going back to the last commit")
    caught_up()

    def crash(server):
        feed()
        address, seen = private_servers.address(server), len(steady.stderr)
        private_servers.kill(server)
        steady.wait_until(lambda: f"brokers {address}" in steady.stderr[seen:], f"the outage of {server}")
        private_servers.up(server)

    crash("kafka2")
    caught_up()
    crash("kafka")
    feed()
    caught_up()
    frozen.stop()
    steady.stop()

    wait_until(lambda: len(a.read("t-compacted")) == 51, "compaction")
    last = replay.start(mirror({"a": a, "b": b}, link("a", "b", "t-"), **QUICK), "mirror")
    for topic in ("t-main", "t-odd", "t-compacted"):
        last.wait_until(lambda topic=topic: b.holds_copy(f"{topic}.a", a, topic), f"the copy of {topic}")
    last.stop()
    assert "51 records copied" in last.stdout
    assert b.settings("t-compacted.a")["cleanup.policy"] == "compact"
    assert len(b.read("t-main.a", isolation="read_uncommitted")) > len(b.read("t-main.a"))
    assert not any(name.startswith("__replay") for name in a.admin.list_topics().topics)
