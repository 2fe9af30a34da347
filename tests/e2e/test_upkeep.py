"""Topics that come late or grow, and members that come back, end no worker."""

import json
import re
import shlex

from confluent_kafka.admin import NewPartitions

from harness import CHECKOUT
from harness.generator import generate, origins
from harness.journal import Journal
from harness.messages import of_type

ORIGINS = origins(20)
CONTENTS = of_type(list(generate(100)), "content")
QUICK = {"topic.metadata.refresh.interval.ms": 1000, "heartbeat.interval.ms": 300}


def test_the_systemd_unit_waits_for_topics_and_reads_those_that_follow(journal, postgresql, replay):
    command = re.search("^ExecStart=(.*)", (CHECKOUT / "deploy/replay@.service").read_text(), re.MULTILINE)
    _program, _option, _config, *flags = shlex.split(command[1].replace("$REPLAY_COMMAND", ""))
    config = {"storage": postgresql.config(), "journal_client": journal.client(on_eof=None) | QUICK}
    worker = replay.start(config, *flags)
    worker.wait_for_output(f"the brokers list no topic {journal.prefix}")

    journal.publish(ORIGINS)
    worker.wait_until(lambda: journal.lag() == 0, "the first topic")
    watch = replay.start(config, "status", "--watch", "--json")
    watch.wait_for_output("\n")
    journal.publish(CONTENTS)
    worker.wait_until(lambda: journal.lag() == 0, "the second topic")

    worker.stop()
    postgresql.assert_holds(ORIGINS + CONTENTS)
    watch.wait_for_output('"content"')


def test_added_partitions_are_counted_and_read_whole(own, postgresql, replay, servers):
    journal = own(Journal(servers, partitions=4))
    journal.create(["origin"])
    client = journal.client(on_eof=None, auto_offset_reset="latest") | QUICK
    config = {"storage": postgresql.config(), "journal_client": client}
    worker = replay.start(config)
    worker.wait_for_output("assigned 4 of 4 partitions")

    for creation in journal.admin.create_partitions([NewPartitions(journal.topic("origin"), 8)]).values():
        creation.result()
    journal.publish(ORIGINS, partition=7)

    worker.wait_for_output("assigned 8 of 8 partitions")
    worker.wait_until(lambda: journal.lag() == 0, "the new partition")
    postgresql.assert_holds(ORIGINS)
    assert json.loads(replay.run(config, "status", "--json").stdout)["partitions"] == 8


def test_a_static_member_waits_until_its_id_is_free(journal, postgresql, replay):
    client = journal.client(on_eof=None) | {"group.protocol": "consumer", "group.instance.id": "only"}
    config = {"storage": postgresql.config(), "journal_client": client}
    journal.publish(ORIGINS[:10])
    first = replay.start(config)
    first.wait_until(lambda: journal.lag() == 0, "the first messages")

    second = replay.start(config)
    second.wait_for_output("the instance id only is taken")
    first.stop()  # a kill would do the same, after the brokers' session timeout of 45 s
    journal.publish(ORIGINS[10:])

    second.wait_until(lambda: journal.lag() == 0, "the old session's end")
    second.stop()
    assert "ERROR" not in second.stderr
    postgresql.assert_holds(ORIGINS)
