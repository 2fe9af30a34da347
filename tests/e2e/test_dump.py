"""`replay dump` and `replay publish`: a journal goes through a file, and loses nothing."""

import os
import signal
from collections import Counter

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness.generator import generate
from harness.journal import Journal, anonymised
from harness.messages import Message, of_type
from harness.process import Process
from harness.streams import read_stream, write_stream
from harness.workers import replay_binary

MESSAGES = list(generate(300))
WRONG_ID = Message.from_fields("directory", of_type(MESSAGES, "directory")[0].fields() | {"id": b"2" * 20})
NO_OBJECT = Message.from_fields("origin", {"url": 5})


def contents(journal, topic):
    """The keys and values of a topic."""
    ends = {at: end for at, end in journal.ends().items() if at[0] == topic}
    consumer = Consumer({"bootstrap.servers": journal.broker, "group.id": f"{journal.group}.reader"})
    consumer.assign([TopicPartition(*at, 0) for at in ends])
    messages = consumer.consume(sum(ends.values()), timeout=30)
    consumer.close()
    return {(message.key(), message.value()) for message in messages}


def test_the_reference_replays_what_was_dumped_and_published(
    postgresql, redis, own, servers, replay, reference, tmp_path
):
    source, copy = own(Journal(servers, partitions=2)), own(Journal(servers))
    gone = of_type(generate(100, seed=1), "revision")[0]
    source.publish_anonymising([gone, *MESSAGES, WRONG_ID, NO_OBJECT, Message("snapshot", b"\xc1")])
    source.publish([Message("revision", None, gone.key)], privileged=True)
    kept = [*MESSAGES, WRONG_ID, NO_OBJECT]

    dump = replay.run({"journal_client": source.client()}, "dump", "-o", "journal.zst")

    assert Counter(m.value for m in read_stream(tmp_path / "journal.zst")) == Counter(m.value for m in kept)
    rows = {line.split()[0]: line.split()[2:] for line in dump.stdout.splitlines() if line}
    assert (rows["snapshot"], rows["revision"]) == (["1", "0"], ["0", "1"])
    assert dump.stdout.endswith("\nDone.\nThe file is not whole: it lacks 1 message that it cannot hold.\n")
    assert source.committed() == {}

    config = {"journal_client": copy.client(), "storage": postgresql.config(), "replayer": redis.reporter()}
    assert "--create-topics" in replay.run(config, "publish", "journal.zst", expect=1).stderr
    assert copy.ends() == {}
    replay.run(config, "publish", "journal.zst", "--create-topics", "--partitions", "2")

    assert len(copy.ends()) == 15 * 2
    revisions = of_type(MESSAGES, "revision")
    for topic, expected in [
        (copy.topic("revision", privileged=True), revisions),
        (copy.topic("revision"), [anonymised(revision) for revision in revisions]),
        (copy.topic("origin_visit_status"), of_type(MESSAGES, "origin_visit_status")),
    ]:
        assert contents(copy, topic) == {(message.key, message.value) for message in expected}
    reference.run(config)
    postgresql.assert_holds(MESSAGES)
    assert redis.client().dbsize() == len([WRONG_ID, NO_OBJECT])


def test_a_copy_with_other_topic_names_is_published_and_dumped(journal, replay, tmp_path):
    uncanonical = Message.from_fields("origin", {"url": "https://example.org/without-an-id"})
    origins = [*of_type(MESSAGES, "origin"), uncanonical]
    file = write_stream(tmp_path / "in.msgpack", [*MESSAGES, uncanonical])
    config = {"journal_client": journal.client(), "replayer": {"copies": [{"add_suffix": ".copy"}]}}

    replay.run(config, "publish", file, "-t", "origin", "--create-topics", "--partitions", "1")
    assert replay.run(config, "dump", "-o", "out.msgpack").stdout.endswith("\nDone.\n")

    assert journal.ends() == {(journal.topic("origin") + ".copy", 0): len(origins)}
    assert [m.value for m in read_stream(tmp_path / "out.msgpack")] == [m.value for m in origins]


@pytest.mark.parametrize("command", ["dump", "offsets export", "schemas export"])
def test_a_config_entry_in_the_place_of_the_output_gets_a_warning(command, journal, replay, tmp_path):
    journal.publish(MESSAGES[:5])
    config, entry = {"journal_client": journal.client()}, "journal_client.client.id=hush"

    def warnings(line):
        lines = replay.run(config, *line.split(), expect=None).stderr.splitlines()
        return [line for line in lines if "-o means the output" in line]

    (warning,) = warnings(f"{command} -o {entry}")
    assert "`journal_client.client.id`" in warning and "hush" not in warning
    assert (tmp_path / entry).exists() == (command != "schemas export")  # the config has no link
    assert len(warnings(f"{command} -o {entry} -o out")) == 1
    assert warnings(f"-o {entry} {command} -o day=1.out") == []


@pytest.mark.parametrize("cut", ["SIGTERM", "SIGKILL", "no room"])
def test_a_dump_that_is_cut_off_never_looks_complete(cut, own, replay, tmp_path):
    whole = write_stream(tmp_path / "in.msgpack", MESSAGES[:50]).read_bytes()
    (tmp_path / "out").write_text("the last dump")
    source = ["-o", "journal_client={cls: stream, path: '-'}"]
    # With the signal ignored, a write past the limit fails as on a full disk.
    limit = ["sh", "-c", 'trap "" XFSZ; ulimit -f 4; exec "$@"', "sh"] if cut == "no room" else []
    reading, writing = os.pipe()
    with open(reading, "rb") as stdin, open(writing, "wb", buffering=0) as pipe:
        dump = own(Process([*limit, replay_binary(), *source, "dump", "-o", "out"], None, tmp_path, stdin))
        pipe.write(whole)
        if not limit:
            sizes = lambda: [file.stat().st_size for file in tmp_path.glob("*.partial")]  # noqa: E731
            dump.wait_until(lambda: sizes() == [len(whole) - 1], "all that was sent")
            dump.signal(signal.Signals[cut])
        dump.wait(expect=-signal.SIGKILL if cut == "SIGKILL" else 1)

    assert (tmp_path / "out").read_text() == "the last dump"
    leftovers = list(tmp_path.glob("*.partial"))
    assert len(leftovers) == (cut == "SIGKILL")
    for leftover in leftovers:
        config = {"journal_client": {"cls": "stream", "path": str(leftover)}, "storage": {"cls": "noop"}}
        assert "cut off" in replay.run(config, expect=1).stderr
