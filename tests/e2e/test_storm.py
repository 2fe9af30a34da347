"""Offsets that a Storm spout left in a real ZooKeeper."""

import json

import pytest
from kazoo.client import KazooClient

from harness import HOST
from harness.generator import generate
from harness.journal import Journal
from harness.messages import of_type
from harness.relay import Relay

CONTENTS = of_type(generate(300), "content")[:20]
LAYOUTS = {
    "one topic": "partition_{n}",
    "wildcard": "{topic}/partition_{n}",
    "joined": "{topic}partition_{n}",
}


@pytest.fixture
def journal(own, servers):
    """Ten contents in each of two partitions."""
    journal = own(Journal(servers, partitions=2))
    journal.publish(CONTENTS[:10], partition=0)
    journal.publish(CONTENTS[10:], partition=1)
    return journal


class Spout:
    def __init__(self, client, address, journal):
        self.client = client
        self.topic = journal.topic("content")
        self.settings = {"zookeeper": [address], "root": f"/{journal.prefix}", "id": "spout"}
        self.flags = ["--zookeeper", address, "--root", f"/{journal.prefix}/", "--id", "spout"]

    def write(self, n, offset, layout="one topic", data=None):
        path = f"{self.settings['root']}/spout/" + LAYOUTS[layout].format(n=n, topic=self.topic)
        node = {"topology": {"id": "demo-3", "name": "demo"}, "offset": offset, "partition": n}
        self.client.ensure_path(path)
        self.client.set(path, data or json.dumps(node | {"topic": self.topic}).encode())
        return path


@pytest.fixture
def spout(journal, servers):
    client = KazooClient(servers.address("zookeeper"))
    client.start(timeout=60)
    yield Spout(client, servers.address("zookeeper"), journal)
    client.delete(f"/{journal.prefix}", recursive=True)
    client.stop()
    client.close()


def commits(journal, group=None):
    return {partition: offset for (_, partition), offset in journal.committed(group).items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_becomes_the_offsets_of_any_group(journal, layout, replay, spout):
    spout.write(0, 3, layout)
    spout.write(1, 10, layout)
    group = f"{journal.group}.other"
    command = ["offsets", "from-storm", *spout.flags, "--brokers", journal.broker, "--group-id", group]

    assert "skips 13" in replay.run(None, *command, "--dry-run").stdout
    assert commits(journal, group) == {}
    replay.run(None, *command)
    assert commits(journal, group) == {0: 3, 1: 10}

    spout.write(0, 5, layout)
    assert "Nothing to change" in replay.run(None, *command).stdout
    assert commits(journal, group) == {0: 3, 1: 10}
    replay.run(None, *command, "--force")
    assert commits(journal, group) == {0: 5, 1: 10}


def test_nothing_is_committed_while_a_node_is_in_doubt(journal, replay, spout):
    config = {"journal_client": journal.client(), "replayer": {"storm": spout.settings}}

    def refusal():
        process = replay.run(config, "offsets", "from-storm", expect=1)
        assert commits(journal) == {}
        return process.stderr

    assert "no such node" in refusal()
    spout.write(0, 3)
    assert f"no node for topic {spout.topic}, partition 1" in refusal()
    path = spout.write(1, 0, data=b'{"offset": ')
    assert f"{path} is malformed" in refusal()
    spout.write(1, 11)
    assert "past the end" in refusal()
    spout.write(1, 4, "joined")
    assert "says offset" in refusal()

    spout.client.delete(path)
    spout.client.delete(spout.write(1, 4, "joined"))
    replay.run(config, "offsets", "from-storm", "--missing", "earliest")
    assert commits(journal) == {0: 3, 1: 0}


def test_a_worker_starts_where_storm_stopped(journal, own, postgresql, replay, servers, spout):
    relay = own(Relay(servers.port("zookeeper")))
    storm = spout.settings | {"zookeeper": f"{HOST}:{relay.port}"}
    config = {
        "storage": postgresql.config(),
        "journal_client": journal.client(),
        "replayer": {"storm": storm},
    }
    spout.write(0, 3)
    assert "no node for" in replay.run(config, "check", expect=1).stdout
    assert "no node for" in replay.run(config, expect=1).stderr
    assert commits(journal) == {}

    spout.write(1, 10)
    replay.run(config)
    assert commits(journal) == {0: 10, 1: 10}
    assert postgresql.count("content") == 7
    postgresql.assert_holds(CONTENTS[3:10])

    sent = relay.bytes_to_server
    assert "0 objects stored" in replay.run(config).stdout
    assert relay.bytes_to_server == sent
