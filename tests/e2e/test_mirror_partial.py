"""A link on three brokers that fail in part. One cluster is both ends, so that it takes only three."""

import re
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException

from harness import HOST
from harness.clusters import BROKERS, QUICK_FAILOVER
from harness.links import Link
from harness.ports import free_port
from harness.sites import Site, numbered
from harness.waiting import wait_until

PREFIXED = {"type": "rename", "rename": {"add_prefix": "copy-"}}


@pytest.mark.long
def test_each_partition_that_fails_is_named_and_the_rest_goes_on(private_servers, own, replay, monkeypatch):
    monkeypatch.setenv("BROKER_SETTINGS", f"{QUICK_FAILOVER} unclean.leader.election.interval.ms=1000")
    site = own(Site(private_servers, BROKERS, ""))
    wait_until(lambda: len(site.admin.list_topics().brokers) == 3, "every broker")
    unclean = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}
    site.create("t-cut", settings=unclean, on=[3, 2])
    site.create("t-offline", on=[3])
    for topic in ("t-healthy", "t-thin", "only-thin"):
        site.create(topic, on=[1])
    for copy in ("copy-t-thin", "copy-only-thin"):
        site.create(copy, settings={"min.insync.replicas": "3"}, on=[1, 2, 3])
    site.write("t-cut", numbered("kept", 900))
    site.write("t-offline", numbered("r", 5))
    names = {"topic_name_transform": PREFIXED, "group_id_transform": PREFIXED}
    link = Link(replay, site, site, topics="t-.*", groups="g", **names)
    thin = Link(replay, site, site, "c:d", topics="only-thin", groups=[], **names)
    for it in (link, thin):
        it.target_keys["transaction.timeout.ms"] = 8000
        it.start()
        it.run("wait")
    told_at_start = len(thin.worker.stderr)

    # Broker 2 misses a hundred records, and then becomes the leader.
    private_servers.kill("kafka_b")
    for topic in ("t-thin", "only-thin"):
        site.write(topic, numbered("waiting", 5))
    site.write("t-cut", numbered("lost", 100))
    link.worker.wait_until(lambda: len(site.read("copy-t-cut")) == 1000, "the copy, without the thin one")
    thin.worker.wait_for_output("outage: waiting for the link")
    link.worker.stop()
    private_servers.kill("kafka_c")
    private_servers.up("kafka_b")

    def is_cut_back():
        with suppress(KafkaException):
            return site.admin.list_topics(timeout=3).topics["t-cut"].partitions[0].leader == 2

    wait_until(is_cut_back, "the unclean election", interval=0.5)
    site.write("t-cut", numbered("new", 300))
    site.write("t-healthy", numbered("r", 300))
    # The log is longer than before, and no worker has seen it shrink.
    link.start()
    link.worker.wait_until(lambda: site.holds_copy("copy-t-healthy", site, "t-healthy"), "the healthy topic")

    def unavailable():
        return [it["topic"] for it in link.status()["unavailable_partitions"]]

    link.worker.wait_until(lambda: unavailable() == ["t-offline"], "the offline topic")
    stops = {"t-cut": (1000, "diverged"), "t-thin": (0, "unavailable")}
    link.worker.wait_until(lambda: link.stops() == stops, "the stops")
    link.worker.wait_until(lambda: link.gauge("partition_stopped", cause="unavailable") == 2, "the metric")
    link.worker.wait_for_output("topic t-offline, partition 0 is stopped")
    # The first failure and the outage, again after each rebalance, and not every attempt.
    told = thin.worker.stderr[told_at_start:]
    warnings = re.findall(r"WARN +(?!.*(?:still waiting|cannot deliver)).*link.*", told)
    assert 1 <= len(warnings) <= 6, warnings
    thin.worker.wait_until(lambda: thin.gauge("partition_stopped", cause="unavailable") == 1, "its metric")

    # Broker 3 is listed again, at an address where nothing listens.
    nowhere = f"advertised.listeners=PLAINTEXT://{HOST}:{free_port()}"
    monkeypatch.setenv("BROKER_SETTINGS", f"{QUICK_FAILOVER} {nowhere}")
    private_servers.up("kafka_c")
    thin.worker.wait_until(lambda: thin.gauge("records_total") == 5, "the thin copy to go on by itself")
    site.commit("g", "t-healthy", {0: 120})
    link.soon(lambda: site.committed("copy-g", "copy-t-healthy") == {0: 120}, "the group")
    assert "a broker of the source does not list its groups" in " ".join(link.status()["warnings"])
