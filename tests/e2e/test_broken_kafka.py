"""A Kafka that is away, or damaged. It is slow to start, so each test has several steps."""

from harness.generator import origins
from harness.journal import Journal
from harness.relay import Relay

ORIGINS = origins(40)


def test_outages_are_waited_out_and_hold_up_no_signal(private_servers, own, postgresql, replay):
    journal, relay = own(Journal(private_servers, partitions=2)), own(Relay(postgresql.port))

    def start(group, port=None):
        client = journal.client(on_eof=None, group_id=group) | {"session.timeout.ms": 600_000}
        return replay.start({"storage": postgresql.config(port), "journal_client": client})

    journal.publish(ORIGINS[:10])
    running, leaving = start("running"), start("leaving", relay.port)
    running.wait_until(lambda: journal.lag("running") == journal.lag("leaving") == 0, "both groups")
    relay.stall()
    sent = relay.bytes_to_server
    journal.publish(ORIGINS[10:20])
    leaving.wait_until(lambda: relay.bytes_to_server > sent, "a write")

    private_servers.kill("kafka")
    relay.resume()  # so that it has offsets to commit, and nobody to take them
    starting, impatient = start("starting"), start("impatient")
    for worker in (running, leaving, starting, impatient):
        worker.wait_for_output("waiting for Kafka")
    impatient.stop(timeout=25)
    leaving.stop(timeout=25)

    private_servers.up("kafka")
    journal.publish(ORIGINS[20:])
    for group, worker in (("running", running), ("starting", starting)):
        worker.wait_until(lambda group=group: journal.lag(group) == 0, "the rest")
        worker.wait_for_output("Kafka is back")
        worker.stop()
    assert journal.lag("leaving") == 30
    postgresql.assert_holds(ORIGINS)

    assert_damage_is_named(private_servers, own, postgresql, replay)


def assert_damage_is_named(private_servers, own, postgresql, replay):
    journal, (*before, damaged, after) = own(Journal(private_servers)), origins(46)[40:]
    for batch in (before, [damaged], [after]):
        journal.publish(batch)
    (segment,) = (private_servers.folder / f"kafka/data/{journal.topic('origin')}-0").glob("*.log")
    with open(segment, "r+b") as file:
        file.seek(file.read().rindex(b"example.org/44"))
        file.write(b"E")

    client = journal.client(privileged=False)
    worker = replay.run({"storage": postgresql.config(), "journal_client": client}, expect=1)

    assert f"{journal.topic('origin')}, partition 0, offset 4: this message can never" in worker.stderr
    assert journal.lag() == 2
    postgresql.assert_holds(before)
