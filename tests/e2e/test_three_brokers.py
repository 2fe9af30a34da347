"""One broker of three is away. The cluster is slow to start, so one test has all the steps."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from harness import HOST
from harness.clusters import BROKERS, ReplicatedJournal
from harness.commits import OFFSETS_TOPIC, steps_back
from harness.generator import origins
from harness.health import get
from harness.journal import Journal
from harness.ports import free_port
from harness.waiting import DEADLINE, wait_until

ORIGINS = origins(400)


class Mirror:
    """A journal of its own, and a worker and a `status --watch` that follow it."""

    def __init__(self, journal, replay, storage, **client):
        self.journal, self.replay, self.http = journal, replay, f"{HOST}:{free_port()}"
        self.config = {"storage": storage, "journal_client": journal.client(**client)}

    def start_worker(self, *args, **replayer):
        return self.replay.start(self.config | {"replayer": {"http": self.http, **replayer}}, *args)

    def ask(self, *command, expect=0):
        return self.replay.run(self.config, *command, expect=expect)


def coordinator(journal):
    """Its id. The groups' topic has one partition."""
    return journal.admin.list_topics(OFFSETS_TOPIC, DEADLINE).topics[OFFSETS_TOPIC].partitions[0].leader


def live_brokers(addresses):
    return len(
        AdminClient({"bootstrap.servers": addresses, "log_level": 0}).list_topics(timeout=DEADLINE).brokers
    )


def publish(addresses, topic, messages, partition=-1):
    """Through a new producer, which has never heard of a broker that is gone."""
    producer = Producer({"bootstrap.servers": addresses, "log_level": 0, "enable.idempotence": True})
    for message in messages:
        producer.produce(topic, message.value, message.key, partition)
    assert producer.flush(DEADLINE) == 0


def last_report(watch):
    return json.loads(lines[-1]) if (lines := watch.stdout.split("\n")[:-1]) else {}


@pytest.mark.long
def test_the_rest_of_the_cluster_is_enough(private_servers, own, replay, tmp_path):
    journal = own(ReplicatedJournal(private_servers))
    mirror = Mirror(journal, replay, {"cls": "sqlite", "db": str(tmp_path / "db")}, on_eof=None)
    journal.publish(ORIGINS[:100])
    worker, watch = mirror.start_worker(), replay.start(mirror.config, "status", "--watch", "--json")
    watch.wait_until(lambda: last_report(watch).get("committed") == 100, "the first messages")

    def assert_goes_on(take_away, broker, messages):
        """`broker` is the coordinator, and stays away."""
        end = ORIGINS.index(messages[0])
        once = Mirror(journal, replay, {"cls": "noop"}, group_id=f"once-{end}")
        stopping = once.start_worker(rate_limit=end // 10)
        stopping.wait_for_output("assigned 3 of 3")
        take_away(broker)
        others = ",".join(private_servers.address(it) for it in BROKERS if it != broker)
        wait_until(lambda: live_brokers(others) == 2, "the election", interval=0.5)
        publish(others, journal.topic("origin"), messages)

        def is_normal():
            report = last_report(watch)
            is_current = (report.get("committed"), report.get("unavailable")) == (end + len(messages), 0)
            return is_current and len(report["members"] or []) == 1 and get(mirror.http, "/readyz")[0] == 200

        worker.wait_until(is_normal, "the worker and the watch to be normal")
        stopping.wait()
        assert stopping.stdout.endswith("Done.\n")
        assert "lag 0" in mirror.ask("check").stdout
        shown = json.loads(mirror.ask("offsets", "show", "--json").stdout)
        assert [it["lag"] for it in shown["partitions"]] == [0, 0, 0]
        assert json.loads(mirror.ask("verify", "--json").stdout)["checked"] == end + len(messages)
        assert f"{end + len(messages)} objects dumped" in mirror.ask("dump", "-o", tmp_path / f"{end}").stdout

    killed = coordinator(journal)
    partial = with_a_partition_on_one_broker(own(Journal(private_servers, server=BROKERS)), killed)
    assert_goes_on(private_servers.kill, BROKERS[killed - 1], ORIGINS[100:200])
    offline = Mirror(partial, replay, {"cls": "sqlite", "db": str(tmp_path / "partial")})
    assert_an_offline_partition_is_named(offline, lambda: private_servers.up(BROKERS[killed - 1]))

    journal.wait_until_whole()
    frozen = BROKERS[coordinator(journal) - 1]
    assert_goes_on(private_servers.stall, frozen, ORIGINS[200:300])
    private_servers.resume(frozen)
    journal.wait_until_whole()
    publish(journal.broker, journal.topic("origin"), ORIGINS[300:])
    watch.wait_until(lambda: last_report(watch)["committed"] == len(ORIGINS), "the last messages")

    worker.stop()
    assert "ERROR" not in worker.stderr
    assert steps_back(journal) == []
    assert "Nothing is missing" in mirror.ask("verify").stdout


def with_a_partition_on_one_broker(journal, broker):
    """Partition 1, with 20 messages. Partition 0 has 10, on another broker."""
    topic = NewTopic(journal.topic("origin"), 2, replica_assignment=[[broker % 3 + 1], [broker]])
    journal.admin.create_topics([topic])[topic.topic].result()
    publish(journal.broker, topic.topic, ORIGINS[:10], partition=0)
    publish(journal.broker, topic.topic, ORIGINS[10:30], partition=1)
    return journal


def assert_an_offline_partition_is_named(mirror, bring_back):
    topic = mirror.journal.topic("origin")
    name = f"topic {topic}, partition 1: it has no leader"
    worker, dump = mirror.start_worker(), mirror.replay.start(mirror.config, "dump", "-o", "partial.msgpack")
    worker.wait_for_output(name)
    dump.wait_for_output(name)

    def status():
        return json.loads(mirror.ask("status", "--json").stdout)

    report = worker.wait_until(lambda: (it := status())["committed"] == 10 and it, "the other partition")
    assert report["unavailable_partitions"] == [
        {"topic": topic, "partition": 1, "reason": "it has no leader"}
    ]
    assert (
        f'replay_partition_unavailable{{topic="{topic}",partition="1"}} 1\n'
        in get(mirror.http, "/metrics")[1]
    )
    table = mirror.ask("status").stdout
    assert (name in table, "100%" in table) == (True, False)
    assert name in mirror.ask("offsets", "show").stdout
    assert name in mirror.ask("check", expect=1).stdout
    assert name in mirror.ask("offsets", "reset", "--to", "latest", "--dry-run", expect=1).stderr
    verify = mirror.ask("verify", "--json", expect=1)
    assert (json.loads(verify.stdout)["checked"], name in verify.stderr) == (10, True)
    assert worker.running

    bring_back()
    for process in (worker, dump):
        process.wait()
        assert "30 objects" in process.stdout
