import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException

from harness import CHECKOUT
from harness.ports import free_port
from harness.process import Process
from harness.sites import Record, Site, link, mirror, unique_name

from ..lab import Lab
from ..meters import LONGEST_RUN, cpu_seconds, peak_megabytes
from ..results import Figures, Row, median, ratio

PARTITIONS = 16
KEY_BYTES = 20
VALUE_BYTES = 680
TOPIC = "bench"
MIRROR_MAKER = """
clusters = {alias}, b
{alias}.bootstrap.servers = {source}
b.bootstrap.servers = {target}
{alias}->b.enabled = true
{alias}->b.topics = bench
{alias}->b.sync.group.offsets.enabled = true
b.producer.batch.size = 500000
b.producer.linger.ms = 20
dedicated.mode.enable.internal.rest = false
listeners = http://127.0.0.1:{port}
replication.factor = 1
checkpoints.topic.replication.factor = 1
heartbeats.topic.replication.factor = 1
offset-syncs.topic.replication.factor = 1
offset.storage.replication.factor = 1
status.storage.replication.factor = 1
config.storage.replication.factor = 1
"""


def mirroring(lab: Lab) -> Iterator[Row]:
    """MirrorMaker 2 and `replay mirror` in turn, on ten times --objects records of 700 bytes"""
    count = 10 * lab.options.objects
    lab.servers.up("kafka", "kafka2")
    source, target = Site(lab.servers, "kafka", TOPIC), Site(lab.servers, "kafka2", TOPIC)
    source.create(TOPIC, PARTITIONS)
    noise = random.Random(lab.options.seed).randbytes
    source.write(TOPIC, (Record(noise(VALUE_BYTES), noise(KEY_BYTES), n % PARTITIONS) for n in range(count)))

    runs: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(lab.options.repeats):
        # A new alias gives each run a new copy, and new offsets.
        if lab.options.reference:
            runs["MirrorMaker 2"].append(_mirror_maker(lab, source, target, unique_name()))
        runs["replay"].append(_ours(lab, source, target, unique_name()))
    rows = [median("kafka", label, figures) for label, figures in runs.items()]
    yield from rows
    if len(rows) == 2:
        yield ratio(*rows)


def _mirror_maker(lab: Lab, source: Site, target: Site, alias: str) -> Figures:
    file = lab.ours.folder / "mm2.properties"
    file.write_text(
        MIRROR_MAKER.format(alias=alias, source=source.broker, target=target.broker, port=free_port())
    )
    command: list[str | Path] = [
        CHECKOUT / "tests/services",
        "java",
        "kafka",
        "org.apache.kafka.connect.mirror.MirrorMaker",
        file,
    ]
    copy, ends = f"{alias}.{TOPIC}", source.ends(TOPIC)
    with Process(command, {"JAVA_TOOL_OPTIONS": "-Xms256M -Xmx2G"}) as process:
        figures = _measure(process, lambda: _ends(target, copy) == ends)
    target.delete(copy)
    return figures


def _ours(lab: Lab, source: Site, target: Site, alias: str) -> Figures:
    process = lab.ours.start(mirror({alias: source, "b": target}, link(alias, "b", TOPIC)), "mirror")
    copy, ends = f"{TOPIC}.{alias}", source.ends(TOPIC)
    figures = _measure(process, lambda: target.committed(f"replay-mirror.{alias}.b", copy) == ends)
    process.stop()
    if not target.holds_copy(copy, source, TOPIC):
        raise RuntimeError("the copy differs from its source")
    target.delete(copy)
    return figures


def _ends(site: Site, topic: str) -> dict[int, int]:
    """None yet while the topic is being made."""
    with suppress(KafkaException):
        return site.ends(topic)
    return {}


def _measure(process: Process, is_copied: Callable[[], bool]) -> Figures:
    """Of a process that has just been started, until the last record is on the target."""
    started = time.monotonic()
    process.wait_until(is_copied, "the copy", LONGEST_RUN)
    wall = time.monotonic() - started
    return {"wall_s": wall, "own_cpu_s": cpu_seconds(process.pid), "peak_mb": peak_megabytes(process)}
