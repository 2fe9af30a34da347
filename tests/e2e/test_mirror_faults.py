"""Whatever keeps a copy or a group short of its source is mended, or shows in `status` and the metrics."""

import json
import os
import random
import re
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer

from harness import CHECKOUT
from harness.links import Link
from harness.sites import Record, numbered
from harness.waiting import wait_until


def test_a_group_may_move_on_the_line_after_wait(a, b, m, replay):
    topic, group = f"{m}.t", f"{m}.billing"
    a.create(topic)
    a.write(topic, numbered("aborted", 30), commit=False)
    a.write(topic, numbered("r", 5000))
    a.commit(group, topic, {0: 4031}, "window=42")
    link = Link(replay, a, b)
    late = replay.run(link.config, "mirror", "wait", "--timeout", "3s", expect=1)
    assert "the time is up" in late.stderr
    assert link.status()["groups"][group] == {
        "target_group": group,
        "state": "behind",
        "partitions_behind": 1,
        "has_members_on_source": False,
        "may_move": False,
    }

    link.start()
    assert f"group {group} -> {group} is translated" in replay.run(link.config, "mirror", "wait").stdout
    assert b.values(topic, group) == a.values(topic)[4000:]
    assert b.metadata(group, topic) == "window=42"
    assert f"Group {group} -> {group}: current, may move" in replay.run(link.config, "status").stdout
    link.soon(lambda: link.gauge("group_state", group=group, state="current"), "the metric")
    assert "has no group nobody" in link.run("wait", "--group", "nobody", expect=1).stderr

    # Another worker knows that the commit is ours, and lowers it.
    link.worker.stop()
    a.commit(group, topic, {0: 51}, "window=7")
    assert link.status()["groups"][group]["state"] == "behind"
    link.start()
    link.run("wait", "--group", group)
    assert (len(b.values(topic, group)), b.metadata(group, topic)) == (4980, "window=7")

    # Once the group has run on the target, its commits stay, even one that it has set back.
    link.worker.stop()
    b.commit(group, topic, {0: 5})
    link.start()
    link.soon(lambda: link.gauge("group_state", group=group, state="moved"), "a look at the group")
    assert b.committed(group, topic) == {0: 5}
    b.commit(group, topic, {0: 3000})
    a.commit(group, topic, {0: 41})
    assert "has offsets of its own on the target" in link.run("wait", "--group", group, expect=1).stderr
    assert b.committed(group, topic) == {0: 3000}

    shown = replay.run(None, "offsets", "show", "--brokers", b.broker, "-g", group, "--json").stdout
    (row,) = (it for it in json.loads(shown)["partitions"] if it["topic"] == topic)
    assert row["committed"] == 3000


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_wait_refuses_a_group_with_members_on_the_source(protocol, a, b, m, replay):
    topic, group = f"{m}.t", f"{m}.busy"
    a.create(topic)
    a.write(topic, numbered("r", 10))
    a.commit(group, topic, {0: 4})
    link = Link(replay, a, b)
    settings = {"bootstrap.servers": a.broker, "group.id": group, "group.protocol": protocol}
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(0.1), "the member's first record")
        assert "still has members on the source" in replay.run(link.config, "mirror", "wait", expect=1).stderr
        assert link.status()["groups"][group]["has_members_on_source"]
    assert not link.status()["groups"][group]["has_members_on_source"]


def test_wait_refuses_a_group_that_also_reads_a_merged_topic(a, b, m, replay):
    plain, shared, local = f"{m}.plain", f"{m}.shared", f"local-{m}.shared"
    for topic in (plain, shared):
        a.create(topic)
        a.write(topic, numbered("r", 5))
        a.commit(f"{m}.both", topic, {0: 2})
    a.commit(f"{m}.one", plain, {0: 2})
    a.commit(f"{m}.other", shared, {0: 2})
    b.create(local)
    link = Link(replay, a, b)
    link.start().wait_until(lambda: shared in b.topics(), "the copy")
    rename = {"type": "rename", "rename": {"remove_prefix": "local-"}}
    merging = Link(replay, b, b, "c:d", merge=True, topic_name_transform=rename)
    merging.start().wait_for_output("copying 1 topic")

    assert "also reads a merged topic" in link.run("wait", "--group", f"{m}.both", expect=1).stderr
    assert "with offsets to translate" in link.run("wait", "--group", f"{m}.other", expect=1).stderr
    link.run("wait", "--group", f"{m}.one")
    link.run("wait")


def test_a_source_that_is_recreated_and_has_outgrown_its_copy_is_noticed(a, b, m, replay):
    noted, expired, group = f"{m}.noted", f"{m}.expired", f"{m}.g"
    link, forgetful = Link(replay, a, b, topics=noted), Link(replay, a, b, "c:d", topics=expired)
    for topic, it in [(noted, link), (expired, forgetful)]:
        a.create(topic)
        a.write(topic, numbered("old", 10))
        it.start()
    for topic, it in [(noted, link), (expired, forgetful)]:
        it.run("wait")
        it.worker.stop()
        a.delete(topic)
        wait_until(lambda topic=topic: topic not in a.topics(), "the deletion")
        assert "is no longer followed" in " ".join(it.status()["warnings"])
        a.create(topic)
        a.write(topic, numbered("new", 25))
    b.admin.delete_consumer_groups([forgetful.group])[forgetful.group].result()

    assert link.stops() == {noted: (10, "diverged")}
    for topic, it in [(noted, link), (expired, forgetful)]:
        it.start().wait_for_output("was truncated or recreated")
        assert it.stops() == {topic: (10, "diverged")}
        assert len(b.read(topic)) == 10
        it.worker.stop()

    # Told to go on, it copies all of the new log, finds the groups in it, and remembers the truncation.
    a.commit(group, noted, {0: 3})
    link.source_keys["auto.offset.reset"] = "earliest"
    link.start().wait_for_output("Going on from 0")
    link.soon(lambda: link.gauge("log_truncations") == 1, "the metric")
    link.run("wait")
    assert len(b.read(noted)) == 35
    assert b.values(noted, group) == a.values(noted, group)
    assert link.status()["truncated"] == 1


def test_each_refusal_shows_with_its_own_cause(a, b, m, replay):
    soon, noise = int(time.time() * 1000) + 1_800_000, os.urandom(1_500_000)
    refusals = {
        "too_large": ({"max.message.bytes": "20000"}, Record(noise[:50_000]), "max.message.bytes"),
        "larger_than_segment": ({"segment.bytes": "1048576"}, Record(noise), "segment.bytes"),
        "timestamp": ({"message.timestamp.after.max.ms": "60000"}, Record(b"v", timestamp=soon), "after.max"),
        "invalid_record": ({"cleanup.policy": "compact"}, Record(b"has no key"), "cleanup.policy"),
    }
    for cause, (settings, record, _) in refusals.items():
        a.create(f"{m}.{cause}")
        a.write(f"{m}.{cause}", [*numbered("before", 3), record, *numbered("behind", 3)])
        b.create(f"{m}.{cause}", settings=settings)
    link = Link(replay, a, b, topics=[f"{m}.*", "misspelt"])
    assert "`misspelt` in `topics` matches no topic" in replay.run(link.config, "check").stdout
    link.start()

    expected = {f"{m}.{cause}": (3, cause) for cause in refusals}
    link.worker.wait_until(lambda: link.stops() == expected, "the stops")
    for cause in refusals:
        link.worker.wait_until(lambda it=cause: link.gauge("partition_stopped", cause=it), "the metric")
    assert link.gauge("setting_differs", setting="cleanup.policy", affects_records="true") == 1
    in_alerts = set(re.findall(r"replay_mirror_\w+", (CHECKOUT / "deploy/alerts.yml").read_text()))
    assert in_alerts - {"replay_mirror_group_state"} <= set(re.findall(r"replay_\w+", link.metrics()))
    assert "is stopped" in replay.run(link.config, "mirror", "wait", expect=1).stderr
    link.worker.stop()

    report = link.status()
    assert len(report["problems"]) == 4
    assert all(refusals[it["cause"]][2] in it["remedy"] for it in report["stopped_partitions"])
    difference = {"setting": "cleanup.policy", "source": "delete", "copy": "compact", "affects_records": True}
    assert {"topic": f"{m}.invalid_record", **difference} in report["differing_settings"]
    b.configure(f"{m}.too_large", "max.message.bytes", "100000")
    link.start()
    link.worker.wait_until(lambda: b.holds_copy(f"{m}.too_large", a, f"{m}.too_large"), "the rest")
    assert f"{m}.too_large" not in link.stops()


def test_a_record_that_fits_only_in_its_sources_compression_is_copied(a, b, m, replay):
    topic = f"{m}.t"
    a.create(topic, settings={"max.message.bytes": "1000000"})
    text = random.Random(1).randbytes(600_000).hex().encode()
    a.write(topic, [Record(b"first"), Record(text), Record(b"last")], **{"compression.type": "gzip"})
    link = Link(replay, a, b)
    link.start()
    link.run("wait")
    assert b.holds_copy(topic, a, topic)
    assert [it["affects_records"] for it in link.status()["differing_settings"]] == [False]
