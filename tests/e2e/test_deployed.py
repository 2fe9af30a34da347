"""The files that operators deploy, and our own examples, work with only addresses and credentials changed."""

import sqlite3
from collections import Counter
from contextlib import ExitStack, closing

import pytest
import yaml

from harness import CHECKOUT
from harness.deployment import Deployment
from harness.generator import generate
from harness.journal import anonymised
from harness.messages import OBJECT_TYPES, of_type


def replays_kafka(file):
    config = yaml.safe_load(file.read_text())
    return "storage" in config and config.get("journal_client", {}).get("cls") == "kafka"


DEPLOYED = sorted((CHECKOUT / "tests/deployed-configs").glob("*.yml"))
EXAMPLES = sorted(filter(replays_kafka, (CHECKOUT / "config-examples").glob("*.yml")))


@pytest.mark.parametrize("file", DEPLOYED + EXAMPLES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_the_file_replays(file, servers, replay, own, tmp_path):
    deployment = Deployment(file, servers, tmp_path, own(ExitStack()))
    journal, client = deployment.journal, deployment.config["journal_client"]
    messages = list(generate(300))
    types = client.get("object_types", OBJECT_TYPES)
    privileged = {"revision", "release"} if client.get("privileged") else set()
    topics = [journal.topic(name, name in privileged) for name in types]
    journal.create()
    journal.create(("revision", "release"), privileged=True)

    if client.get("auto_offset_reset") == "latest":
        worker = replay.start(deployment.config, env=deployment.env)
        worker.wait_until(lambda: len(journal.committed()) == 2 * len(topics), "its starting position")
        journal.publish_anonymising(messages)
    else:
        journal.publish_anonymising(messages)
        worker = replay.start(deployment.config, env=deployment.env)
    worker.wait_until(lambda: journal.lag(topics=topics) == 0, "lag 0")
    if client.get("on_eof") == "stop":
        worker.wait()
    else:
        worker.stop()

    expected = [m if privileged else anonymised(m) for m in of_type(messages, *types)]
    if deployment.storage:
        deployment.storage.assert_holds(expected)
    else:
        (file,) = tmp_path.glob("*.sqlite")
        with closing(sqlite3.connect(file)) as database:
            rows = {name: database.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in types}
        assert rows == Counter(message.object_type for message in expected)
    assert deployment.redis.records(deployment.redis_db) == []
    if copy := deployment.republished:
        ends = copy.ends()
        assert all(ends[copy.topic(name), 0] >= len(of_type(messages, name)) for name in types)
