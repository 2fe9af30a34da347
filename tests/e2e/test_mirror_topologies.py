"""The example files, with only addresses and credentials changed, and links that lead back to their start."""

import signal
from collections import Counter

import pytest
import yaml

from harness import CHECKOUT, HOST
from harness.journal import SASL_PASSWORD, SASL_USER
from harness.servers import private_servers
from harness.sites import Site, link, mirror, numbered, unique_name


@pytest.fixture(scope="module")
def pair():
    """The examples have fixed names and take every group, so they get clusters of their own."""
    with private_servers() as servers:
        servers.up("kafka", "kafka2")
        with Site(servers, "kafka", "") as first, Site(servers, "kafka2", "") as second:
            yield first, second


def example(name, **sites):
    config = yaml.safe_load((CHECKOUT / f"config-examples/mirror-{name}.yml").read_text())
    for alias, cluster in config["mirror"]["clusters"].items():
        cluster["brokers"] = [sites[alias].broker]
    return config


def fill(site, topic, partitions=1):
    site.create(topic, partitions)
    site.write(topic, numbered(f"{site.broker}/{topic}", 30, partitions))


def test_the_migration(pair, replay):
    old, new = pair
    fill(old, "app1-orders", 2)
    fill(old, "orders")
    old.commit("old-billing", "app1-orders", {0: 5, 1: 15})
    config = example("migration", old=old, new=new)
    config["mirror"]["clusters"]["new"] |= {
        "brokers": [f"{HOST}:{new.servers.port('kafka2') + 1}"],
        "sasl.username": SASL_USER,
        "ssl.ca.location": str(new.servers.certificate),
    }
    refused = replay.run(config, "mirror", env={"MIRROR_PASSWORD": "not-the-one"}, expect=1)
    assert "sasl.password" in refused.stderr
    assert "not-the-one" not in refused.output

    worker = replay.start(config, "mirror", env={"MIRROR_PASSWORD": SASL_PASSWORD})
    worker.wait_until(lambda: new.holds_copy("dr-orders", old, "app1-orders"), "the copy")
    left = old.values("app1-orders", "old-billing")
    worker.wait_until(lambda: new.values("dr-orders", "new-billing") == left, "the group")
    worker.stop()
    assert len(left) == 10
    assert [name for name in new.topics() if "orders" in name] == ["dr-orders"]


def test_the_remote_context(pair, replay):
    summit, usdf = pair
    for site in pair:
        fill(site, "Test")
        site.create("registry-schemas", settings={"cleanup.policy": "compact"})
        site.write("registry-schemas", numbered(site.broker, 3))
    local = usdf.read("Test"), usdf.read("registry-schemas")
    worker = replay.start(example("remote-context", summit=summit, usdf=usdf), "mirror")
    for topic in ("Test", "registry-schemas"):
        worker.wait_until(lambda topic=topic: usdf.holds_copy(f"summit.{topic}", summit, topic), topic)
    worker.stop()
    assert usdf.settings("summit.registry-schemas")["cleanup.policy"] == "compact"
    assert (usdf.read("Test"), usdf.read("registry-schemas")) == local


def test_the_two_data_centres_and_their_aggregate(pair, servers, own, replay):
    (eqiad, codfw), edits = pair, unique_name()
    aggregate = own(Site(servers, "kafka2", edits))
    fill(eqiad, f"eqiad.{edits}")
    fill(codfw, f"codfw.{edits}")
    config = example("data-centres", eqiad=eqiad, codfw=codfw, aggregate=aggregate)
    near_eqiad = replay.start(config, "mirror", "--link", "codfw:eqiad")
    others = replay.start(
        config, "mirror", *(f"--link={it}" for it in ("eqiad:codfw", "eqiad:aggregate", "codfw:aggregate"))
    )

    def has_spread(topic, source, *targets):
        return all(target.holds_copy(topic, source, topic) for target in targets)

    others.wait_until(lambda: has_spread(f"eqiad.{edits}", eqiad, codfw, aggregate), "eqiad's topic")
    others.wait_until(lambda: has_spread(f"codfw.{edits}", codfw, eqiad, aggregate), "codfw's topic")
    near_eqiad.stop()
    others.stop()
    assert "30 records copied" in near_eqiad.stdout
    assert "90 records copied" in others.stdout


def test_two_way_links_and_a_ring_go_quiet_after_one_copy(pair, servers, own, replay):
    ring, both, merged = (f"{unique_name()}.{kind}" for kind in ("ring", "both", "merged"))
    (a, b), c = pair, own(Site(servers, "kafka2", ring))
    sites = {"a": a, "b": b, "c": c, "left": a, "right": b, "one": a, "two": b}
    # Names that hold the aliases mislead whoever looks for loops in names.
    for alias in "abc":
        fill(sites[alias], f"b.{ring}.{alias}.c")
    for site in pair:
        fill(site, f"right.{both}.left")
        fill(site, merged)
    prefixed = {"topic_name_transform": {"type": "alias_prefix"}}
    shared = {"topic_name_transform": {"type": "none"}, "merge": True}
    config = mirror(
        sites,
        *(link(source, target, ring, **prefixed) for source, target in ("ab", "bc", "ca")),
        link("left", "right", both),
        link("right", "left", both),
        link("one", "two", merged, **shared),
        link("two", "one", merged, **shared),
    )
    worker = replay.start(config, "mirror")

    def held(site, mark):
        return Counter(value for topic in site.topics() if mark in topic for value in site.values(topic))

    def is_complete():
        if worker.output.count("copying") >= 7:
            worker.signal(signal.SIGHUP)  # each hop would else wait for the next listing
        expected = [(a, ring, 90), (b, ring, 90), (c, ring, 90)]
        expected += [(site, mark, 60) for site in pair for mark in (both, merged)]
        return all(list(held(site, mark).values()) == [1] * count for site, mark, count in expected)

    def echoes_are_read():
        ends = (("one.two", a, b), ("two.one", b, a))
        return all(
            target.committed(f"replay-mirror.{name}", merged) == source.ends(merged)
            for name, source, target in ends
        )

    worker.wait_until(is_complete, "one copy of each record everywhere")
    worker.wait_until(echoes_are_read, "the merged topic to go quiet")
    plan = replay.run(config, "mirror", "--dry-run").stdout
    assert plan.count("is skipped: came from the target") == 3 + 2
    assert is_complete()
    worker.stop()
    assert f"{6 * 30 + 2 * 30 + 2 * 30} records copied" in worker.stdout
    assert "ERROR" not in worker.stderr
