"""Which of a type's two topics is read, and when ids are checked."""

import pytest

from harness.generator import generate
from harness.journal import anonymised
from harness.messages import Message, of_type

MESSAGES = of_type(generate(200), "revision", "release", "origin")
ANONYMISED = [anonymised(message) for message in MESSAGES]
FORGED = Message.from_fields("revision", of_type(MESSAGES, "revision")[0].fields() | {"id": b"\x22" * 20})


@pytest.fixture
def config(postgresql, journal, redis):
    return lambda privileged, **replayer: {
        "storage": postgresql.config(),
        "journal_client": journal.client(privileged=privileged),
        "replayer": redis.reporter() | replayer,
    }


@pytest.mark.parametrize(
    ("privileged", "expected"), [(True, MESSAGES), (False, ANONYMISED)], ids=["names", "hashes"]
)
def test_privileged_chooses_the_topic(privileged, expected, config, journal, postgresql, redis, replay):
    journal.publish_anonymising(MESSAGES)

    replay.run(config(privileged))

    postgresql.assert_holds(expected)
    assert redis.records() == []


@pytest.mark.parametrize(
    ("privileged", "validate", "checked"),
    [
        (True, {}, True),
        (False, {}, False),
        (True, {"validate": False}, False),
        (False, {"validate": True}, True),
    ],
)
def test_ids_are_checked_when_privileged_or_asked(
    privileged, validate, checked, config, journal, postgresql, redis, replay
):
    good = MESSAGES if privileged else ANONYMISED
    journal.publish([FORGED, *good])

    worker = replay.run(config(privileged, **validate))

    postgresql.assert_holds(good)
    assert bool(postgresql.differences([FORGED])) == checked
    assert [record.key.partition("/")[2] for record in redis.records()] == [f"revision:{'22' * 20}"] * checked
    assert (journal.topic("revision", privileged=True) in worker.stderr) == privileged


def test_hashes_are_not_stored_where_names_were_asked_for(config, journal, postgresql, redis, replay):
    journal.publish(of_type(ANONYMISED, "revision"))

    worker = replay.run(config(True), expect=1)

    assert journal.topic("revision", privileged=True) in worker.stderr.partition("ERROR")[2]
    assert postgresql.count("revision") == 0
    assert not any(journal.committed().values())
    assert redis.records() == []
