"""A storage that has lost what the group committed is noticed, and one that has not is left in peace."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from swh.model.model import Origin

from harness import HOST
from harness.clusters import PostgresqlPair
from harness.generator import generate, origins
from harness.health import get
from harness.journal import Journal
from harness.messages import Message, as_message
from harness.ports import free_port
from harness.relay import Relay
from harness.servers import private_servers
from harness.storages import Postgresql
from harness.workers import pipeline

ADVICE = "offsets reset --to storage"
ORIGINS = origins(700)
MARGIN = 2 * 4 * 5
"""Twice the default concurrency, times the batch size."""


@pytest.fixture
def database(tmp_path):
    return tmp_path / "mirror.sqlite"


@pytest.fixture
def config(database, journal):
    return {"storage": {"cls": "sqlite", "db": str(database)}, "journal_client": journal.client(batch_size=5)}


def loss(replay, config):
    return json.loads(replay.run(config, "status", "--json").stdout)["storage"]["loss"]


def assert_no_alarm(replay, config):
    assert loss(replay, config) is None
    for command in (["check"], ["status"], []):
        assert ADVICE not in " ".join(replay.run(config, *command).output.split())
    assert "Nothing to change" in replay.run(config, *ADVICE.split()).stdout


def position(journal):
    return journal.committed()[journal.topic("origin"), 0]


def commit_as_another_program(journal, offset):
    moved = ConsumerGroupTopicPartitions(journal.group, [TopicPartition(journal.topic("origin"), 0, offset)])
    journal.members()  # waits for the coordinator
    journal.admin.alter_consumer_group_offsets([moved])[journal.group].result()


def delete(database, messages):
    with closing(sqlite3.connect(database)) as connection, connection:
        urls = [(message.fields()["url"],) for message in messages]
        assert connection.executemany("DELETE FROM origin WHERE url = ?", urls).rowcount == len(urls)


def restored_at_400_of_600(config, database, journal, replay):
    journal.publish(ORIGINS[:400])
    replay.run(config)
    backup = shutil.copy(database, f"{database}.backup")
    journal.publish(ORIGINS[400:600])
    replay.run(config)
    assert_no_alarm(replay, config)
    shutil.copy(backup, database)


def test_a_restored_backup_is_told_and_the_group_goes_back_to_it(config, database, journal, replay):
    restored_at_400_of_600(config, database, journal, replay)

    assert loss(replay, config) == "certain"
    for command, code in (("check", 1), ("status", 0)):
        assert ADVICE in " ".join(replay.run(config, command, expect=code).stdout.split())
    plan = replay.run(config, *ADVICE.split(), "--dry-run").stdout
    assert f"goes back over {200 + MARGIN} messages, and skips 0" in plan
    assert "replay verify" in plan
    assert position(journal) == 600

    replay.run(config, *ADVICE.split())
    assert position(journal) == 400 - MARGIN
    assert_no_alarm(replay, config)
    replay.run(config, "verify")


def test_a_loss_stays_told_after_a_worker_has_written_on(config, database, journal, replay):
    restored_at_400_of_600(config, database, journal, replay)
    journal.publish(ORIGINS[600:])

    for _ in range(2):
        worker = replay.run(config)
        assert "ERROR the storage has lost objects" in worker.stderr
        assert ADVICE in worker.stderr
    assert (position(journal), loss(replay, config)) == (700, "certain")

    replay.run(config, *ADVICE.split())
    assert position(journal) == 400 - MARGIN
    assert_no_alarm(replay, config)
    replay.run(config, "verify")


@pytest.mark.parametrize("remedy", [["verify", "--repair"], ["offsets", "clear-losses"]])
def test_a_repair_or_a_decision_ends_the_alarm(config, database, journal, remedy, replay):
    restored_at_400_of_600(config, database, journal, replay)
    journal.publish(ORIGINS[600:])
    replay.run(config)

    replay.run(config, *remedy)

    assert_no_alarm(replay, config)
    assert position(journal) == 700


def test_a_loss_just_before_a_stop_is_remembered(config, database, journal, replay):
    journal.publish(ORIGINS[:100])
    worker = replay.start(config | {"journal_client": journal.client(on_eof=None, batch_size=5)})
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    delete(database, ORIGINS[60:100])
    time.sleep(0.6)  # a failover is a pause in the writing
    journal.publish(ORIGINS[100:200])
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    worker.stop()

    assert loss(replay, config) == "certain"
    replay.run(config, *ADVICE.split())
    assert position(journal) <= 60


def test_what_went_to_the_wrong_database_is_lost_to_the_right_one(config, journal, replay, tmp_path):
    wrong = config | {"storage": {"cls": "sqlite", "db": str(tmp_path / "wrong.sqlite")}}
    for part, used in ((ORIGINS[:100], config), (ORIGINS[100:500], wrong), (ORIGINS[500:600], config)):
        journal.publish(part)
        replay.run(used)

    assert loss(replay, config) == "certain"
    replay.run(config, *ADVICE.split())
    assert_no_alarm(replay, config)
    replay.run(config, "verify")


def test_a_gap_that_no_sample_met_is_read_again_with_a_later_loss(config, database, journal, replay):
    for part in (ORIGINS[:100], ORIGINS[100:600]):
        journal.publish(part)
        replay.run(config)
    delete(database, ORIGINS[150:170] + ORIGINS[580:600])
    replay.run(config)

    replay.run(config, *ADVICE.split())

    assert position(journal) == 100 - MARGIN


def test_an_inherited_group_that_began_at_latest_does_not_go_back_to_the_start(
    config, database, journal, replay
):
    config["journal_client"]["auto_offset_reset"] = "latest"
    journal.publish(ORIGINS[:400])
    commit_as_another_program(journal, 400)
    journal.publish(ORIGINS[400:600])
    replay.run(config)
    delete(database, ORIGINS[580:600])

    replay.run(config, *ADVICE.split())

    assert position(journal) == 580 - MARGIN


def test_looking_creates_no_file(config, database, journal, replay):
    journal.publish(ORIGINS[:20])
    replay.run(config)
    database.unlink()

    assert loss(replay, config) == "certain"
    replay.run(config, "check", expect=1)
    replay.run(config, *ADVICE.split())
    assert (position(journal), database.exists()) == (0, False)


@pytest.mark.parametrize("storage", ["postgresql", "cassandra", "remote"], indirect=True)
def test_an_empty_database_that_gets_the_old_group_is_filled_again(config, own, replay, servers, storage):
    messages, journal = list(generate(400)), own(Journal(servers, partitions=6))
    journal.publish(messages)
    config["journal_client"] = journal.client(batch_size=5)
    replay.run(config)
    config["storage"] = storage.config()

    assert loss(replay, config) == "certain"
    replay.run(config, *ADVICE.split())

    assert journal.lag() == len(messages)
    assert_no_alarm(replay, config)
    storage.assert_holds(messages)
    assert_no_alarm(replay, config)


def test_failures_are_no_loss_and_hide_none(journal, own, postgresql, replay, servers):
    refused = [as_message(Origin(f"https://example.org/\0{number}")) for number in range(5)]
    journal.publish([*ORIGINS[:20], *refused, Message("origin", b"\xc1")])
    config = {"storage": pipeline("tenacious", postgresql.config()), "journal_client": journal.client()}
    assert "6 failed" in replay.run(config).stdout

    assert_no_alarm(replay, config)
    assert loss(replay, config | {"storage": own(Postgresql(servers)).config()}) == "certain"


def test_an_object_that_was_withdrawn_and_deleted_is_no_loss(config, database, journal, replay):
    journal.publish(ORIGINS[:20])
    replay.run(config)
    delete(database, ORIGINS[18:20])
    assert loss(replay, config) == "certain"

    journal.publish([*ORIGINS[20:22], *(Message("origin", None, it.key) for it in ORIGINS[18:20])])

    assert_no_alarm(replay, config)
    assert_no_alarm(replay, config)


@pytest.mark.parametrize("how", ["began at latest", "was moved forward"])
def test_what_was_skipped_on_purpose_is_no_loss_and_stays_skipped(config, database, how, journal, replay):
    journal.publish(ORIGINS[:300])
    if how == "began at latest":
        replay.run(config | {"journal_client": journal.client(auto_offset_reset="latest")})
    else:
        replay.run(config, "offsets", "reset", "--to", "latest")
    assert_no_alarm(replay, config)
    journal.publish(ORIGINS[300:303])
    replay.run(config)
    assert_no_alarm(replay, config)

    database.unlink()
    replay.run(config, *ADVICE.split())

    assert position(journal) == 300


def test_another_programs_commit_is_a_possible_loss(config, journal, replay):
    journal.publish(ORIGINS[:50])
    commit_as_another_program(journal, 50)

    assert loss(replay, config | {"journal_client": journal.client(auto_offset_reset="latest")}) is None
    assert loss(replay, config) == "possible"
    assert "warning" in replay.run(config, "check").stdout
    assert "WARN  the storage lacks objects" in replay.run(config).stderr
    replay.run(config, *ADVICE.split())
    assert position(journal) == 0


def test_the_references_group_is_checked_too(journal, own, postgresql, reference, replay, servers):
    journal.publish(ORIGINS[:50])
    config = {"storage": postgresql.reference_config(), "journal_client": journal.client()}
    reference.run(config)

    assert_no_alarm(replay, config)
    assert loss(replay, config | {"storage": own(Postgresql(servers)).config()}) == "possible"


def test_a_commit_past_a_transactions_marker_is_checked(config, database, journal, replay):
    journal.create(["origin"])
    producer = Producer({"bootstrap.servers": journal.broker, "transactional.id": journal.group})
    producer.init_transactions()
    producer.begin_transaction()
    for message in ORIGINS[:5]:
        producer.produce(journal.topic("origin"), message.value, message.key)
    producer.commit_transaction()
    replay.run(config)
    assert_no_alarm(replay, config)

    delete(database, ORIGINS[4:5])

    assert (position(journal), loss(replay, config)) == (6, "certain")


def test_status_shows_the_lag_without_the_storage(journal, postgresql, replay):
    journal.publish(ORIGINS[:20])
    client = {"journal_client": journal.client()}
    replay.run(client | {"storage": postgresql.config()})

    assert json.loads(replay.run(client, "status", "--json").stdout)["storage"] is None
    absent = client | {"storage": postgresql.config(free_port())}
    assert "Storage: not known" in replay.run(absent, "status").stdout
    replay.run(absent, *ADVICE.split(), expect=1)
    assert (
        "keeps nothing" in replay.run(client | {"storage": {"cls": "noop"}}, *ADVICE.split(), expect=2).stderr
    )
    assert position(journal) == 20


def test_a_worker_looks_after_an_outage(journal, own, postgresql, replay):
    relay = own(Relay(postgresql.port))
    journal.publish(ORIGINS[:50])
    worker = replay.start(
        {"storage": postgresql.config(relay.port), "journal_client": journal.client(on_eof=None)}
    )
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")

    relay.cut()
    postgresql.query("DELETE FROM origin")
    journal.publish(ORIGINS[50:100])
    worker.wait_for_output("outage")
    relay.resume()

    worker.wait_for_output(ADVICE)
    worker.stop()


def test_an_asynchronous_failover_under_a_worker_is_noticed_and_mended(journal, own, replay):
    servers = own(private_servers(POSTGRES_STANDBY="asynchronous"))
    pair, address = own(PostgresqlPair(servers, references=False)), f"{HOST}:{free_port()}"
    messages = list(generate(900))
    config = {
        "storage": pair.config(),
        "journal_client": journal.client(on_eof=None, batch_size=5),
        "replayer": {"http": address, "loss_check_interval": 3},
    }

    def replay_live(part):
        journal.publish(part)
        worker.wait_until(lambda: journal.lag() == 0, "lag 0")

    def wait_for_metric(line):
        worker.wait_until(lambda: line in get(address, "/metrics")[1], line)

    def good_checks():
        found = re.search(r'replay_loss_checks_total{outcome="whole"} (\d+)', get(address, "/metrics")[1])
        return int(found[1]) if found else 0

    journal.create()
    worker = replay.start(config)
    replay_live(messages[:500])
    checks = good_checks()
    worker.wait_until(lambda: good_checks() >= checks + 2, "a check that began at lag 0")
    pair.wait_for_standby()
    servers.down(pair.standby)
    replay_live(messages[500:600])
    wait_for_metric('replay_storage_loss{certainty="certain"} 0')
    pair.fail_over()
    replay_live(messages[600:])

    worker.wait_for_output(ADVICE)
    assert 'replay_storage_loss{certainty="certain"} 0' not in get(address, "/metrics")[1]
    assert get(address, "/readyz")[0] == 200
    worker.stop()
    assert loss(replay, config) == "certain"

    replay.run(config, *ADVICE.split())
    assert journal.lag() < len(messages)
    worker = replay.start(config)
    replay_live([])
    wait_for_metric('replay_storage_loss{certainty="certain"} 0')
    pair.assert_holds(messages)
