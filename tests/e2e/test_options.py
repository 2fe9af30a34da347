"""What decides which messages are read, and when the run ends."""

import pytest

from harness.generator import generate
from harness.journal import Journal
from harness.messages import Message, of_type
from harness.vectors import vectors

MESSAGES = list(generate(300))
CONTENTS = of_type(MESSAGES, "content")


@pytest.fixture
def config(postgresql, journal, redis):
    return lambda **client: {
        "storage": postgresql.config(),
        "journal_client": journal.client(**client),
        "replayer": redis.reporter(),
    }


def test_n_handles_exactly_that_many_and_the_next_run_goes_on(config, journal, postgresql, replay):
    journal.publish(CONTENTS)

    worker = replay.run(config(on_eof=None, stop_after_objects=3), "-n", "7")
    assert worker.stdout.endswith("Done.\n")
    assert postgresql.count("content") == 7
    assert journal.lag() == len(CONTENTS) - 7

    replay.run(config(on_eof=None, stop_after_objects=3))
    assert postgresql.count("content") == 10
    postgresql.assert_holds(CONTENTS[:10])


def test_n_counts_across_topics_and_partitions(servers, own, replay):
    journal = own(Journal(servers, partitions=3))
    journal.publish(MESSAGES)

    replay.run({"storage": {"cls": "noop"}, "journal_client": journal.client(on_eof=None)}, "-n", "123")

    assert journal.lag() == len(MESSAGES) - 123


def test_t_replaces_the_types_of_the_file(config, journal, postgresql, replay):
    journal.publish(MESSAGES)

    replay.run(config(object_types=["content"]), "-t", "release", "--type=snapshot")

    postgresql.assert_holds(of_type(MESSAGES, "release", "snapshot"))
    assert postgresql.count("content") == 0
    assert {topic for topic, _ in journal.committed()} == {
        journal.topic("release"),
        journal.topic("snapshot"),
    }


def test_a_missing_topic_or_prefix_is_a_usage_error(config, journal, replay):
    assert journal.prefix in replay.run(config(), expect=2).stderr

    journal.publish(CONTENTS)
    assert "release" in replay.run(config(), "-t", "release", expect=2).stderr


def test_a_topic_of_no_object_type_is_ignored(config, journal, postgresql, replay):
    journal.publish([Message("hash_colliding_content", b"\x80"), *CONTENTS])

    worker = replay.run(config())

    assert worker.stderr.count("hash_colliding_content") == 1
    postgresql.assert_holds(CONTENTS)


def test_x_keeps_only_the_listed_mismatch(config, journal, postgresql, redis, replay, tmp_path):
    def mismatch(object_type):
        return next(
            v
            for v in vectors()
            if v.expect == "mismatched_id"
            and v.message.object_type == object_type
            and len(v.message.fields()["id"]) == 20
        )

    listed, misquoted = mismatch("directory"), mismatch("revision")
    known = tmp_path / "known.csv"
    known.write_text(
        f"\n swh:1:dir:{listed.message.fields()['id'].hex()} , {listed.computed_id.hex()}\r\n"
        f"swh:1:rev:{misquoted.message.fields()['id'].hex()},{'0' * 40}\n"
    )
    journal.publish([listed.message, misquoted.message], privileged=True)

    replay.run(config(), "-X", known)

    postgresql.assert_holds([listed.message])
    postgresql.assert_lacks([misquoted.message])
    assert [record.value for record in redis.records()] == [misquoted.message.value]

    known.write_text("\nnot a line\n")
    assert "line 2" in replay.run(config(), "-X", known, expect=2).stderr


def test_on_eof_stop_ends_on_empty_full_and_consumed_topics(config, journal, postgresql, replay):
    journal.create()
    assert replay.run(config()).stdout.endswith("Done.\n")

    journal.publish(CONTENTS)
    assert replay.run(config(on_eof=None, stop_on_eof=True)).stdout.endswith("Done.\n")
    postgresql.assert_holds(CONTENTS)

    postgresql.query("DELETE FROM content")
    replay.run(config())
    assert postgresql.count("content") == 0


def test_on_eof_continue_follows_until_a_signal(config, journal, postgresql, replay):
    journal.publish(CONTENTS[:5])
    worker = replay.start(config(on_eof="continue"))
    worker.wait_until(lambda: journal.lag() == 0, "the backlog")

    journal.publish(CONTENTS[5:])
    worker.wait_until(lambda: postgresql.count("content") == len(CONTENTS), "the new messages")
    worker.stop()

    assert journal.lag() == 0


def test_on_eof_restart_reads_the_topics_again(config, journal, postgresql, replay):
    journal.publish(CONTENTS)
    worker = replay.start(config(on_eof="restart"))
    worker.wait_until(lambda: postgresql.count("content") == len(CONTENTS), "the first pass")

    postgresql.query("DELETE FROM content")
    worker.wait_until(lambda: postgresql.count("content") == len(CONTENTS), "the second pass")
    worker.stop()
