"""Links from Kafka 3.9 to 4.1, whose brokers have other defaults, an authorizer, and a damaged log."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import CHECKOUT, HOST
from harness.journal import SASL_PASSWORD, SASL_USER
from harness.links import Link
from harness.servers import private_servers
from harness.sites import Record, Site, numbered
from harness.waiting import wait_until

DAY_MS = 86_400_000
# The tests' own clients use the plain listener, and may do anything.
AUTHORIZER = (
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer super.users=User:ANONYMOUS"
)
OLD = "log.retention.ms=-1 log.cleanup.policy=compact log.message.timestamp.after.max.ms=9223372036854775807"
NEW = (
    "log.message.timestamp.type=LogAppendTime log.retention.check.interval.ms=500 log.initial.task.delay.ms=0"
)


@pytest.fixture(scope="module")
def clusters():
    with (
        private_servers(BROKER_SETTINGS=f"{AUTHORIZER} {OLD}") as old,
        private_servers(BROKER_SETTINGS=f"{AUTHORIZER} {NEW}") as new,
        ThreadPoolExecutor() as threads,
    ):
        list(threads.map(lambda it, name: it.up(name), (old, new), ("kafka_old", "kafka")))
        yield old, new


@pytest.fixture
def a(clusters, own, m):
    return own(Site(clusters[0], "kafka_old", m))


@pytest.fixture
def b(clusters, own, m):
    return own(Site(clusters[1], "kafka", m))


def test_the_settings_in_effect_go_along_less_those_that_the_target_rejects(a, b, m, replay):
    history, legacy, by_hand, now = f"{m}.history", f"{m}.legacy", f"{m}.by-hand", int(time.time() * 1000)
    a.create(history, settings={"cleanup.policy": "delete"})
    a.write(history, [replace(it, timestamp=now - 30 * DAY_MS) for it in numbered("old", 1000)])
    a.create(legacy, settings={"message.format.version": "3.0", "segment.ms": "7200000"})
    a.write(legacy, [Record(b"dated tomorrow", b"key", timestamp=now + DAY_MS)])
    a.create(by_hand)
    a.write(by_hand, numbered("r", 5))
    b.create(by_hand)
    link = Link(replay, a, b)
    assert (
        f"{legacy}: the target rejects its `message.format.version`"
        in replay.run(link.config, "check").stdout
    )

    link.start()
    link.run("wait")
    # A record as old, in a topic with the target's own retention, shows when that has been at work.
    b.create(f"{m}.local", settings={"message.timestamp.type": "CreateTime"})
    b.write(f"{m}.local", [Record(b"old", timestamp=now - 30 * DAY_MS)])
    wait_until(lambda: not b.read(f"{m}.local"), "the target's retention")
    assert all(b.holds_copy(topic, a, topic) for topic in (history, legacy, by_hand))
    assert [b.settings(legacy)[name] for name in ("cleanup.policy", "segment.ms")] == ["compact", "7200000"]
    assert [b.settings(by_hand)[name] for name in ("cleanup.policy", "retention.ms")] == ["compact", "-1"]
    (difference,) = link.status()["differing_settings"]
    assert (difference["topic"], difference["setting"], difference["copy"]) == (
        legacy,
        "message.format.version",
        None,
    )
    assert "`message.format.version` is 3.0" in link.worker.stderr

    # Kafka 4 rejects so small a segment, which must not hold up another change.
    a.configure(history, "segment.bytes", "100000")
    a.configure(history, "segment.ms", "3600000")
    link.soon(lambda: b.settings(history)["segment.ms"] == "3600000", "the setting that the target accepts")
    assert "segment.bytes" in [it["setting"] for it in link.status()["differing_settings"]]


def test_a_corrupt_batch_stops_only_its_partition(a, b, m, replay):
    damaged, healthy = f"{m}.damaged", f"{m}.healthy"
    a.create(damaged)
    for label in ("before", "broken", "behind"):
        a.write(damaged, numbered(label, 10), **{"linger.ms": 1000})
    a.create(healthy)
    a.write(healthy, numbered("r", 20_000))
    log = a.servers.folder / f"kafka_old/data/{damaged}-0/{0:020}.log"
    place = log.read_bytes().index(b"broken-3")

    def overwrite(byte):
        with open(log, "r+b") as file:
            file.seek(place)
            file.write(byte)

    overwrite(b"X")
    link = Link(replay, a, b)
    link.start().wait_for_output(f"topic {damaged}, partition 0 is stopped: the batch at offset 10")
    link.worker.wait_until(lambda: b.holds_copy(healthy, a, healthy), "the healthy topic")
    assert link.stops() == {damaged: (10, "unreadable")}
    link.worker.wait_until(lambda: link.gauge("partition_stopped", cause="unreadable"), "the metric")
    assert len(b.read(damaged)) == 10
    overwrite(b"b")
    link.soon(lambda: b.holds_copy(damaged, a, damaged), "the rest, once it is repaired")


def rule(kind, name, operation, user=SASL_USER, permission="ALLOW"):
    """A name that ends in `*` is a prefix."""
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", operation).upper()
    return AclBinding(
        ResourceType[kind],
        name.removesuffix("*"),
        pattern,
        f"User:{user}",
        "*",
        AclOperation[words],
        AclPermissionType[permission],
    )


def rules_of(site, user):
    everything = AclBindingFilter(
        ResourceType.ANY,
        None,
        ResourcePatternType.ANY,
        f"User:{user}",
        None,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    return set(site.admin.describe_acls(everything).result())


def holds(site, it):
    return it in rules_of(site, it.principal.removeprefix("User:"))


def grant(site, *rules):
    for answer in site.admin.create_acls(list(rules)).values():
        answer.result()
    # Brokers learn of a change a moment after their controller has answered.
    wait_until(lambda: all(holds(site, it) for it in rules), "the rules")


def revoke(site, it):
    fields = (
        it.restype,
        it.name,
        it.resource_pattern_type,
        it.principal,
        it.host,
        it.operation,
        it.permission_type,
    )
    (answer,) = site.admin.delete_acls([AclBindingFilter(*fields)]).values()
    assert answer.result() == [it]
    wait_until(lambda: not holds(site, it), "the rule to go")


def grant_what_the_manual_lists(source, target, topics, groups):
    resources = {
        "The selected topics": ("TOPIC", topics[0]),
        "The copies": ("TOPIC", topics[1]),
        "The selected groups": ("GROUP", groups[0]),
        "The translated groups": ("GROUP", groups[1]),
        "The topic `__replay_mirror`": ("TOPIC", "__replay_mirror"),
        "Groups that start with `replay-mirror.`": ("GROUP", "replay-mirror.*"),
        "Transactional ids that start with `replay-mirror.`": ("TRANSACTIONAL_ID", "replay-mirror.*"),
        "The cluster, with `acls: true`": ("BROKER", "kafka-cluster"),
    }
    manual = (CHECKOUT / "docs/mirroring-internals.md").read_text()
    rows = re.findall(r"^\| (Source|Target) \| (.*) \| (.*) \|$", manual, re.MULTILINE)
    for side, resource, operations in rows:
        rules = [rule(*resources[resource], operation) for operation in operations.split(", ")]
        grant(source if side == "Source" else target, *rules)


def login(site, server):
    return {
        "brokers": [f"{HOST}:{site.servers.port(server) + 1}"],
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": SASL_USER,
        "sasl.password": SASL_PASSWORD,
        "ssl.ca.location": str(site.servers.certificate),
    }


def test_a_merged_topic_gets_no_access_rules(a, b, m, replay):
    topic = f"{m}.t"
    a.create(topic)
    grant(a, rule("TOPIC", topic, "Read", m), rule("TOPIC", topic, "Write", m))
    for merge, rules in [(False, 2), (True, 0)]:
        plan = replay.run(Link(replay, a, b, acls=True, merge=merge).config, "mirror", "--dry-run").stdout
        assert f"topic {topic} -> {topic}" in plan and plan.count(f"User:{m}") == rules


def test_access_rules_that_cannot_be_read_are_not_taken_for_none(a, b, m, own, servers, replay):
    def problem(link):
        return replay.run(link.config, "mirror", "--dry-run", expect=1).stdout

    unprotected = own(Site(servers, "kafka2", m))
    assert "they have no authorizer" in problem(Link(replay, a, unprotected, acls=True))

    link = Link(replay, a, b, acls=True)
    link.source_keys |= login(a, "kafka_old")
    grant(a, rule("GROUP", f"replay-mirror.{m}*", "Describe"))
    grant(a, denied := rule("BROKER", "kafka-cluster", "Describe", permission="DENY"))
    try:
        assert "Cluster authorization failed" in problem(link)
    finally:
        revoke(a, denied)


def test_a_link_needs_only_the_manuals_rights_and_takes_the_access_rules_along(a, b, m, replay):
    topic, copy, group, renamed = f"old-{m}.t", f"new-{m}.t", f"old-{m}.g", f"new-{m}.g"
    secret, hidden_copy = f"old-{m}.secret", f"new-{m}.secret"
    for name in (topic, secret):
        a.create(name)
        a.write(name, numbered("r", 20))
    a.commit(group, topic, {0: 5})
    a.commit(group, secret, {0: 5})
    grant(
        a,
        rule("TOPIC", f"old-{m}.t*", "Read", "app"),
        rule("TOPIC", topic, "Write", "app"),
        rule("TOPIC", topic, "Delete", "app", "DENY"),
        rule("TOPIC", "unrelated", "Read", "app"),
        rule("GROUP", group, "Read", "app"),
        rule("TOPIC", topic, "All", "owner"),
        denied := rule("TOPIC", secret, "Read", permission="DENY"),
    )
    rename = {"type": "rename", "rename": {"remove_prefix": "old-", "add_prefix": "new-"}}
    link = Link(replay, a, b, acls=True, topic_name_transform=rename, group_id_transform=rename)
    link.source_keys |= login(a, "kafka_old")
    link.target_keys |= login(b, "kafka")
    grant_what_the_manual_lists(a, b, (f"old-{m}*", f"new-{m}*"), (f"old-{m}*", f"new-{m}*"))

    plan = replay.run(link.config, "mirror", "--dry-run", expect=1).stdout
    assert f"topic {secret} is a PROBLEM: this user may not read it" in plan
    assert f"rule is added: allow User:app from * to Read topic {copy}\n" in plan
    assert f"rule waits for `finish`: allow User:app from * to Write topic {copy}\n" in plan
    assert rules_of(b, "app") == set()

    link.start().wait_for_output(f"topic {secret} is not copied: this user may not read it")
    link.worker.wait_until(lambda: b.holds_copy(copy, a, topic), "the other topic")
    link.soon(lambda: link.gauge("group_state", state="current"), "the group, in the other topic")
    assert not link.status()["groups"][group]["may_move"]
    revoke(a, denied)
    link.soon(lambda: not link.status()["problems"], "the right")
    link.run("wait")
    assert b.values(copy, renamed) == a.values(topic, group)
    reading = {rule("TOPIC", copy, "Read", "app"), rule("GROUP", renamed, "Read", "app")}
    assert rules_of(b, "app") == reading
    assert {it.operation.name for it in rules_of(b, "owner")} == {"READ", "DESCRIBE", "DESCRIBE_CONFIGS"}
    assert link.status()["access_rules"]["held_back"] == 3

    # A right that is taken away at either end holds up only its topic.
    for site, lost in [(a, denied), (b, rule("TOPIC", hidden_copy, "Write", permission="DENY"))]:
        grant(site, lost)
        a.write(secret, numbered("more", 5))
        a.write(topic, numbered("more", 5))
        link.soon(lambda: link.gauge("problems", kind="topic"), "the metric")
        link.soon(lambda: b.holds_copy(copy, a, topic), "the other topic")
        revoke(site, lost)
        link.soon(lambda: not link.gauge("problems", kind="topic"), "the right")
        link.soon(lambda: b.holds_copy(hidden_copy, a, secret), "the rest")

    # With the rights that the first release asked for, there are no receipts, and offsets still go along.
    grant(b, no_receipts := rule("GROUP", "replay-mirror.offsets.*", "All", permission="DENY"))
    assert "replay-mirror.offsets." in link.run("wait", expect=1).stderr
    a.commit(group, topic, {0: 9})
    link.soon(lambda: b.values(copy, renamed) == a.values(topic, group), "the group")
    revoke(b, no_receipts)
    link.soon(lambda: not link.status()["problems"], "the right")

    link.run("wait")
    link.compare()
    assert "3 access rules added" in link.run("finish", "--quiet-for", "0").stdout
    writing = {rule("TOPIC", copy, "Write", "app"), rule("TOPIC", copy, "Delete", "app", "DENY")}
    assert rules_of(b, "app") == reading | writing
    assert rule("TOPIC", copy, "All", "owner") in rules_of(b, "owner")
    link.worker.stop()

    # The way back, with the same rights the other way round.
    for site in (a, b):
        for it in rules_of(site, SASL_USER):
            revoke(site, it)
    grant_what_the_manual_lists(b, a, (f"new-{m}*", f"old-{m}*"), (f"new-{m}*", f"old-{m}*"))
    rename = {"type": "rename", "rename": {"remove_prefix": "new-", "add_prefix": "old-"}}
    back = Link(replay, b, a, "b:a", topic_name_transform=rename, group_id_transform=rename)
    back.source_keys |= login(b, "kafka")
    back.target_keys |= login(a, "kafka_old")
    b.write(copy, numbered("new", 5))
    b.commit(renamed, copy, {0: 2})
    back.start()
    back.run("wait")
    assert a.values(topic, group) == b.values(copy, renamed)
