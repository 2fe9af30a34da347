"""One link between two real clusters: offsets, changes while it runs, mistakes, and replaying the copy."""

import json
import os
import signal
from contextlib import closing

import pytest
import yaml
from confluent_kafka import Consumer
from confluent_kafka.admin import NewPartitions

from harness import HOST
from harness.generator import generate
from harness.health import get
from harness.journal import Journal
from harness.ports import free_port
from harness.registries import Registry
from harness.sites import Record, Site, link, mirror, numbered
from harness.waiting import wait_until

UNCHANGED = {"type": "none"}


@pytest.fixture
def config(a, b, m):
    return lambda **keys: mirror(
        {m: a, "b": b}, link(m, "b", m, **{"topic_name_transform": UNCHANGED} | keys)
    )


def soon(worker, probe, what):
    """SIGHUP spares the wait for the next listing."""

    def hurried():
        if not (answer := probe()) and "copying" in worker.output:
            worker.signal(signal.SIGHUP)
        return answer

    worker.wait_until(hurried, what)


def test_groups_resume_with_nothing_skipped_or_read_again(a, b, m, config, replay, own):
    topic, emptied = f"{m}.log", f"{m}.emptied"
    a.create(topic)
    a.write(topic, numbered("trimmed", 10) + numbered("first", 500))
    a.trim(topic, 10)
    a.write(topic, numbered("aborted", 50), commit=False)
    a.write(topic, numbered("second", 300), commit=True)
    a.create(emptied)
    a.write(emptied, numbered("gone", 40))
    a.trim(emptied, 40)
    commits = {"start": 10, "middle": 333, "gap": 530, "after-gap": 561, "end": 862, "busy": 700, "ahead": 20}
    for name, offset in commits.items():
        a.commit(f"old-{m}-{name}", topic, {0: offset})
    a.commit(f"old-{m}-end", emptied, {0: 40})
    a.commit(f"other-{m}", topic, {0: 100})
    b.create(topic)
    b.commit(f"new-{m}-ahead", topic, {0: 400})
    busy = own(closing(Consumer({"bootstrap.servers": b.broker, "group.id": f"new-{m}-busy"})))
    busy.subscribe([topic])
    rename = {"type": "rename", "rename": {"remove_prefix": "old-", "add_prefix": "new-"}}
    file = config(group_id_transform=rename)

    plan = replay.run(file, "mirror", "--dry-run").stdout
    assert f"topic {emptied} -> {emptied}\n" in plan
    assert f"group old-{m}-gap -> new-{m}-gap\n" in plan
    assert f"group other-{m} is skipped: lacks the prefix" in plan
    assert list(b.topics()) == [topic]

    def moved(name):
        return b.committed(f"new-{m}-{name}", topic) and (
            b.values(topic, f"new-{m}-{name}") == a.values(topic, f"old-{m}-{name}")
        )

    worker = replay.start(file, "mirror")
    worker.wait_until(lambda: b.holds_copy(topic, a, topic), "the copy")
    for name in ("start", "middle", "gap", "after-gap", "end"):
        soon(worker, lambda name=name: moved(name), f"the group at the {name}")
    assert len(b.values(topic, f"new-{m}-gap")) == 300
    soon(worker, lambda: b.committed(f"new-{m}-end", topic) == b.ends(topic), "a lag of 0")
    assert b.committed(f"new-{m}-end", emptied) == b.ends(emptied) == {0: 0}
    assert b.committed(f"new-{m}-ahead", topic) == {0: 400}
    assert b.committed(f"new-{m}-busy", topic) == b.committed(f"other-{m}", topic) == {}

    # With no signal, it keeps up by itself.
    busy.unsubscribe()
    a.write(topic, numbered("third", 100))
    a.commit(f"old-{m}-middle", topic, {0: 900})
    worker.wait_until(lambda: not busy.poll(0) and moved("middle") and moved("busy"), "the later commits")
    worker.stop()


def test_a_running_link_follows_its_source_and_its_config(a, b, m, config, replay, tmp_path):
    first, later, other = f"{m}.first", f"{m}.later", f"{m}.other"
    a.create(first, settings={"retention.ms": "86400000", "unclean.leader.election.enable": "true"})
    a.write(first, numbered("first", 100))
    a.create(other)
    a.write(other, numbered("other", 5))
    port, file = free_port(), tmp_path / "mirror.yml"
    file.write_text(yaml.safe_dump(config(exclude=other) | {"replayer": {"http": f"{HOST}:{port}"}}))
    worker = replay.start(file, "mirror")

    def page(path):
        return get(f"{HOST}:{port}", f"/{path}")[1]

    worker.wait_until(lambda: b.holds_copy(first, a, first), "the first copy")
    worker.wait_until(
        lambda: f'replay_mirror_records_total{{link="{m}:b"}} 100' in page("metrics"), "metrics"
    )
    worker.wait_until(lambda: page("readyz") == page("healthz") == "ok\n", "readiness")
    assert b.settings(first)["retention.ms"] == "86400000"
    assert b.settings(first)["unclean.leader.election.enable"] == "false"

    b.configure(first, "segment.ms", "7200000")
    a.configure(first, "retention.ms", "172800000")
    a.admin.create_partitions([NewPartitions(first, 3)])[first].result()
    a.create(later)
    a.write(later, numbered("later", 5))
    a.write(first, numbered("wider", 30, 3))
    worker.wait_until(
        lambda: b.holds_copy(later, a, later) and b.holds_copy(first, a, first), "the additions"
    )
    assert [b.settings(first)[name] for name in ("retention.ms", "segment.ms")] == ["172800000", "7200000"]
    assert other not in b.topics()

    file.write_text(yaml.safe_dump(config()))
    b.delete(later)
    a.write(later, numbered("after the deletion", 5))
    soon(worker, lambda: other in b.topics() and later in b.topics(), "the new selection")
    worker.wait_until(lambda: b.holds_copy(other, a, other) and b.holds_copy(later, a, later), "whole copies")
    worker.stop()

    # Without its commits, as when they have expired, it goes on after the last stamp.
    b.admin.delete_consumer_groups([f"replay-mirror.{m}.b"])[f"replay-mirror.{m}.b"].result()
    a.write(first, numbered("last", 9, 3))
    worker = replay.start(file, "mirror")
    worker.wait_until(lambda: b.holds_copy(first, a, first), "the rest")
    worker.stop()
    assert "9 records copied" in worker.stdout


def test_a_mistake_is_named_and_stops_only_its_topic(a, b, m, config, replay):
    fine, foreign, long, strict = f"{m}.fine", f"{m}.foreign", f"{m}.".ljust(248, "x"), f"{m}.strict"
    for topic in (fine, foreign, long, strict):
        a.create(topic)
        a.write(topic, numbered("source", 20))
    a.write(strict, [*numbered("more", 5), Record(b"has no key"), *numbered("behind", 5)])
    b.create(f"{foreign}.x")
    b.write(f"{foreign}.x", [Record(b"local")])
    b.create(f"{strict}.x", settings={"cleanup.policy": "compact"})

    def suffixed(suffix, **keys):
        return config(topic_name_transform={"type": "rename", "rename": {"add_suffix": suffix}}, **keys)

    bad = replay.run(config(topics=[fine, "*"]), "mirror", expect=2)
    assert "mirror.links[0].topics[1]: `*` is not a regular expression" in bad.stderr
    assert "it has " + f"{m}:b" in replay.run(config(), "mirror", "--link", "x:y", expect=2).stderr
    assert replay.run(suffixed(".x"), "mirror", "--dry-run", expect=1).stdout.count("PROBLEM") == 2

    worker = replay.start(suffixed(".x"), "mirror")
    worker.wait_for_output(
        f"topic {strict}, partition 0 is stopped: {strict}.x refuses the record at offset 25"
    )
    worker.wait_until(lambda: len(b.read(f"{strict}.x")) == 25, "the records before the refused one")
    worker.wait_until(lambda: b.holds_copy(f"{fine}.x", a, fine), "the other topic")
    assert f"{long}.x` is illegal: Kafka allows 249 characters" in worker.stderr
    assert f"{foreign}.x on the target holds records and is not its copy" in worker.stderr
    assert b.values(f"{foreign}.x") == [b"local"]
    b.configure(f"{strict}.x", "cleanup.policy", "delete")
    soon(worker, lambda: b.holds_copy(f"{strict}.x", a, strict), "the rest, once the topic allows it")
    worker.stop()

    changed = replay.run(suffixed(".y"), "mirror", expect=1)
    assert f"its copy is {fine}.x, but the transform now gives {fine}.y" in changed.stderr
    assert sorted(b.topics()) == [f"{fine}.x", f"{foreign}.x", f"{strict}.x"]
    worker = replay.start(suffixed(".y", topics=fine), "mirror", "--rename")
    worker.wait_until(lambda: b.holds_copy(f"{fine}.y", a, fine), "the new copy")
    worker.stop()

    a.write(fine, numbered("lost", 10) + numbered("kept", 3))
    a.trim(fine, 30)
    file = suffixed(".y", topics=fine)
    worker = replay.start(file, "mirror")
    worker.wait_for_output("is stopped: the offsets 20 to 29 left the source before they were copied")
    worker.stop()
    assert len(b.read(f"{fine}.y")) == 20
    assert "the offsets 20 to 29 left" in replay.run(file, "check", expect=1).stdout
    assert "the offsets 20 to 29 left" in replay.run(file, "status").stdout
    file["mirror"]["clusters"][m]["auto.offset.reset"] = "earliest"
    worker = replay.start(file, "mirror")
    worker.wait_until(lambda: len(b.read(f"{fine}.y")) == 23, "what is left")
    worker.stop()


def test_a_source_that_is_recreated_stays_stopped_as_it_grows(a, b, m, config, replay):
    topic = f"{m}.t"
    a.create(topic)
    a.write(topic, numbered("old", 20))
    worker = replay.start(config(), "mirror")
    worker.wait_until(lambda: b.holds_copy(topic, a, topic), "the copy")
    worker.stop()
    a.delete(topic)
    wait_until(lambda: topic not in a.topics(), "the deletion")
    a.create(topic)

    for count in (5, 50):
        a.write(topic, numbered("new", count))
        worker = replay.start(config(), "mirror")
        worker.wait_for_output("was truncated or recreated")
        worker.stop()

    assert len(b.read(topic)) == 20
    assert "was truncated or recreated" in replay.run(config(), "check", expect=1).stdout


def test_records_queued_behind_a_refusal_do_not_wait_for_the_transaction_to_time_out(a, b, m, config, replay):
    topic = f"{m}.t"
    a.create(topic)
    a.write(topic, [Record(os.urandom(size)) for size in (10, 50_000, *[1000] * 300)])
    b.create(topic, settings={"max.message.bytes": "20000"})
    file = config(topic_name_transform={"type": "none"})
    file["mirror"]["clusters"]["b"] |= {"transaction.timeout.ms": 600_000, "linger.ms": 100}

    replay.start(file, "mirror").wait_for_output("refuses the record at offset 1")


def test_check_and_status_understand_a_link(a, b, m, config, own, replay, servers):
    a.create(f"{m}.t", 2)
    a.write(f"{m}.t", numbered("waiting", 70, 2))
    file = config()
    file["mirror"]["clusters"][m] |= {
        "sasl.password": "hush",
        "registry": f"https://me:hush@{HOST}:{free_port()}/",
    }
    file["mirror"]["clusters"]["b"]["registry"] = own(Registry(servers.port("registry"), mark=m)).url
    check = replay.run(file, "check")
    assert f"warning registry: {m}: " in check.stdout
    assert "ok      registry: b: " in check.stdout
    assert f"{m}:b: 1 topic" in check.stdout
    assert "hush" not in check.output
    (report,) = json.loads(replay.run(file, "status", "--json").stdout)["links"]
    assert (report["link"], report["lag"], report["topics"][f"{m}.t"]["lag"]) == (f"{m}:b", 70, 70)
    assert b.topics() == {}

    watch = replay.start(file, "status", "--watch", "--json")
    worker = replay.start(file, "mirror")

    def is_done():
        reports = [json.loads(line)["links"][0] for line in watch.stdout.split("\n")[:-1]]
        return any(it["lag"] == 0 and "rate" in it and len(it["members"]) == 1 for it in reports)

    watch.wait_until(is_done, "a lag of 0")
    watch.stop()
    worker.stop()
    assert "100%" in replay.run(file, "status").stdout
    file["mirror"]["clusters"]["b"]["brokers"] = [f"{HOST}:{free_port()}"]
    assert "PROBLEM" in replay.run(file, "check", expect=1).stdout


def test_a_replayer_fails_over_to_a_mirrored_journal(own, servers, journal, postgresql, replay, m):
    mark = journal.prefix.removesuffix(".objects")
    a, b = own(Site(servers, "kafka", mark)), own(Site(servers, "kafka2", mark))
    local = Journal(servers, server="kafka2")
    local.prefix = journal.prefix
    messages = list(generate(400))
    journal.publish_anonymising(messages)
    config = {"storage": postgresql.config(), "journal_client": journal.client()}
    assert "150 objects stored" in replay.run(config, "-n", "150").stdout

    def copy(transform, name, **more):
        keys = link(m, "b", mark, topic_name_transform=transform, **more)
        worker = replay.start(mirror({m: a, "b": b}, keys), "mirror", "--rename")
        for topic in a.topics():
            worker.wait_until(
                lambda it=topic: b.committed(f"replay-mirror.{m}.b", name(it)) == a.ends(it), topic
            )
        return worker

    def remains_alike(topic):
        return b.values(f"{m}.{topic}", journal.group) == a.values(topic, journal.group)

    worker = copy({"type": "alias_prefix"}, lambda topic: f"{m}.{topic}")
    soon(worker, lambda: all(remains_alike(topic) for topic, _ in journal.committed()), "the offsets")
    worker.stop()
    config["journal_client"]["brokers"] = [b.broker]
    config["replayer"] = {"copies": [{"add_prefix": f"{m}."}]}
    assert f"{len(messages) - 150} objects stored" in replay.run(config).stdout
    postgresql.assert_holds(messages)

    # A suffixed copy and a local journal join it: one group reads all three into one storage.
    copy({"type": "use_alias"}, lambda topic: f"{topic}.{m}", groups=[]).stop()
    more = list(generate(100, 1))
    local.publish_anonymising(more)
    config["replayer"]["copies"] += [{"add_suffix": f".{m}"}, {}]
    # The markers of transactions count too.
    assert json.loads(replay.run(config, "status", "--json").stdout)["lag"] > len(messages) + len(more)
    assert f"{len(messages) + len(more)} objects stored" in replay.run(config).stdout
    postgresql.assert_holds(more[::10])
    shown = replay.run(config, "offsets", "show").stdout
    assert all(name.format(journal.topic("origin")) in shown for name in (m + ".{}", "{}." + m))
    assert json.loads(replay.run(config, "status", "--json").stdout)["lag"] == 0
    verified = json.loads(replay.run(config, "verify", "--json").stdout)
    assert (verified["checked"], verified["missing"]) == (2 * len(messages) + len(more), 0)
