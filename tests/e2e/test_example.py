"""The program of `examples/`, which has a backend and a layer of its own and only the public API."""

import os
import re
from collections import Counter

import pytest
from swh.model.model import Origin

from harness import CHECKOUT
from harness.generator import generate
from harness.messages import Message, as_object, type_of
from harness.workers import TARGET, Workers, pipeline

DENIED = Origin("https://private.example/secret")


@pytest.fixture
def program(own, tmp_path):
    return own(Workers.ours(tmp_path, TARGET / "debug/examples/replay-folder"))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "archive").mkdir()
    return tmp_path / "archive"


def storage(root):
    deny = {"cls": "deny_origins", "prefixes": ["https://private.example/"]}
    return pipeline("tenacious", deny, "filter", {"cls": "folder", "path": str(root)})


def keys(objects):
    return Counter((type_of(obj), repr(obj.unique_key())) for obj in objects)


def test_it_replays_kafka_records_failures_and_verifies(program, journal, redis, root):
    messages = list(generate(300))
    journal.publish([*messages, DENIED])
    config = {"storage": storage(root), "journal_client": journal.client(), "replayer": redis.reporter()}

    assert str(root) in program.run(config, "check").output
    program.run(config)

    stored = [Message(file.parent.name, file.read_bytes()).to_object() for file in root.glob("*/*")]
    sent = [as_object(message) for message in messages]
    assert [obj for obj in sent if obj not in stored] == []
    assert set(keys(stored).values()) == {1} and DENIED not in stored
    [record] = redis.records()
    assert "are denied" in record.explanation
    assert journal.lag() == 0

    program.run(config, "verify")
    os.remove(next(root.glob("revision/*")))
    program.run(config, "verify", expect=1)


def test_its_keys_and_errors_are_reported_as_any_others(program, job, root):
    misspelt = program.run(job({"cls": "foldre"}, []), expect=2)
    assert "did you mean `folder`" in misspelt.output
    unknown = program.run(job(pipeline({"cls": "folder", "path": str(root), "size": 1}), []), expect=2)
    assert "storage.steps[0].size" in unknown.output
    left_out = program.run(job({"cls": "sqlite", "db": "a"}, []), expect=2)
    assert "turn on the feature `sqlite`" in left_out.output
    absent = program.run(job(storage(root / "absent"), [DENIED]), "check", expect=1)
    assert "Set `path` to a folder that exists" in " ".join(absent.output.split())


def test_the_manual_quotes_the_example_as_it_is():
    page = (CHECKOUT / "docs/writing-a-backend.md").read_text()
    quoted = re.findall(r"^`(src/\S+)`[^\n]*\n\n```rust\n(.*?)```", page, re.MULTILINE | re.DOTALL)
    assert len(quoted) == 5
    for name, code in quoted:
        assert code == (CHECKOUT / "examples" / name).read_text(), name
