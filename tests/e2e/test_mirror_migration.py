"""The commands of docs/moving-clusters.md, between clusters of three brokers that each lose one."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness import CHECKOUT
from harness.applications import Reader, Writer
from harness.clusters import BROKERS, QUICK_FAILOVER
from harness.servers import private_servers
from harness.sites import Site, numbered
from harness.waiting import wait_until

MANUAL = (CHECKOUT / "docs/moving-clusters.md").read_text()
COMMANDS = re.findall(r"^ *replay -C mirror.yml (.*)$", MANUAL, re.MULTILINE)


@pytest.mark.long
def test_a_migration_and_its_way_back(own, replay):
    sets = [own(private_servers(BROKER_SETTINGS=QUICK_FAILOVER)) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        old, new = map(own, threads.map(lambda servers: Site(servers, BROKERS, "orders"), sets))
    for site in (old, new):
        wait_until(lambda site=site: len(site.admin.list_topics().brokers) == 3, "every broker")
    config = yaml.safe_load((CHECKOUT / "config-examples/mirror-same-names.yml").read_text())
    config["mirror"]["clusters"] = {"old": old.config(), "new": new.config()}
    commands = iter(COMMANDS)

    def next_command(word):
        line = next(commands)
        assert word in line
        command = replay.start(config, *line.removesuffix("&").split())
        if not line.endswith("&"):
            command.wait()
        return command

    old.create("orders", 3)
    # So that the offsets of the two clusters differ from the start.
    old.write("orders", numbered("aborted", 30, 3), commit=False)
    producer = own(Writer("orders", 3))
    billing, audit = own(Reader("orders", "billing")), own(Reader("orders", "audit"))
    for application in (producer, billing, audit):
        application.start(old)

    next_command("check")
    assert "group billing -> billing" in next_command("--dry-run").stdout
    worker = next_command("&")
    worker.wait_for_output("assigned 3 of 3")
    old.servers.kill("kafka_a")
    new.servers.kill("kafka_b")
    billing.wait_for_more()
    billing.stop()
    next_command("wait --link old:new --group")
    billing.start(new)
    audit.stop()
    producer.stop()
    next_command("wait")
    audit.start(new, wait=False)
    assert "No difference in 3 partitions" in next_command("compare").stdout
    next_command("finish")
    producer.start(new)
    worker.stop()
    at_the_cut_over = len(old.read("orders"))

    worker = next_command("&")
    billing.wait_for_more()
    billing.stop()
    next_command("wait --link new:old --group")
    billing.start(old)
    audit.stop()
    producer.stop()
    next_command("wait")
    audit.start(old, wait=False)
    next_command("compare")
    next_command("finish")
    worker.stop()
    assert f"{len(new.read('orders')) - at_the_cut_over:,} records copied" in worker.stdout
    producer.start(old)
    producer.stop()

    assert next(commands, None) is None
    last = {partition: values[-1:] for partition, values in producer.values.items()}
    for consumer in (billing, audit):
        wait_until(lambda it=consumer: all(it.values[n][-1:] == last[n] for n in last), "the last records")
        consumer.stop()
        assert consumer.values == producer.values
