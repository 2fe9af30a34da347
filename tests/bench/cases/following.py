import statistics
import time
from collections.abc import Iterator

from harness.generator import generate
from harness.journal import Journal
from harness.messages import Message, of_type
from harness.storages import Storage
from harness.waiting import wait_until

from ..lab import Lab
from ..meters import cpu_seconds
from ..results import Row

PAUSE = 0.05


def following(lab: Lab) -> Iterator[Row]:
    """a worker that has caught up: time from Kafka to the storage, and CPU while nothing comes"""
    first, *probes = of_type(generate(10 * lab.options.sample + 100), "content")[: lab.options.sample + 1]
    for backend in lab.real_backends:
        journal = Journal(lab.servers, lab.options.partitions)
        journal.create()
        with lab.fresh(backend) as storage:
            assert storage
            worker = lab.ours.start(lab.config(journal, storage, on_eof=None))
            _delay(journal, storage, first)  # includes the start
            delays = [_delay(journal, storage, probe) for probe in probes]

            before = cpu_seconds(worker.pid)
            time.sleep(lab.options.seconds)
            idle = (cpu_seconds(worker.pid) - before) / lab.options.seconds
            worker.stop()
        figures = {
            "median_delay_ms": 1000 * statistics.median(delays),
            "longest_delay_ms": 1000 * max(delays),
            "idle_cpu_percent": 100 * idle,
        }
        yield Row(backend, "replay", figures)


def _delay(journal: Journal, storage: Storage, content: Message) -> float:
    hashes = {"sha1": content.fields()["sha1"]}
    time.sleep(PAUSE)
    journal.publish([content])
    arrived = time.monotonic()
    wait_until(lambda: storage.reference.content_find(hashes), "the content to be stored", interval=0.002)
    return time.monotonic() - arrived
