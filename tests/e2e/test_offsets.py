"""`offsets show|export|import|reset`."""

import json
import os
import subprocess
import time
from datetime import UTC, datetime

import pytest

from harness import PYTHON_BIN
from harness.generator import generate
from harness.journal import Journal
from harness.messages import of_type
from harness.workers import Workers, replay_binary

MESSAGES = of_type(generate(300), "content", "directory")


@pytest.fixture
def journal(own, servers):
    journal = own(Journal(servers, partitions=3))
    journal.publish(MESSAGES)
    return journal


@pytest.fixture
def config(journal):
    return {"storage": {"cls": "noop"}, "journal_client": journal.client()}


def test_offsets_pass_to_and_from_the_reference(config, journal, own, replay, tmp_path):
    swh = own(Workers(tmp_path, PYTHON_BIN / "swh", "journal", "client"))
    replay.run(config, "-n", "100")
    committed = journal.committed()
    env = {"SWH_CONFIG_FILENAME": replay.started[0].command[2]}

    replay.run(config, "offsets", "export", "-o", "ours.tsv")
    exporting = swh.start(None, "offsets", "-o", "theirs.tsv", env=env)
    swh.run(None, "set-offsets", "-g", f"{journal.group}.2", "ours.tsv", env=env)
    exporting.wait()
    replay.run(config, "offsets", "import", "theirs.tsv", "-g", f"{journal.group}.3")

    assert sum(committed.values()) == 100
    assert journal.committed(f"{journal.group}.2") == journal.committed(f"{journal.group}.3") == committed
    assert replay.run(config, "offsets", "export").stdout == (tmp_path / "theirs.tsv").read_text()
    shown = json.loads(replay.run(config, "offsets", "show", "--json").stdout)["partitions"]
    assert {(it["topic"], it["partition"]): it["committed"] for it in shown if it["committed"]} == committed
    assert sum(it["lag"] for it in shown) == len(MESSAGES) - 100


@pytest.mark.parametrize("before_the_backup", [0, 1, 100])
def test_a_restore_rewinds_the_partitions_that_were_unread_at_the_backup(
    config, journal, replay, before_the_backup
):
    if before_the_backup:
        replay.run(config, "-t", "content", "-n", str(before_the_backup))
    replay.run(config, "offsets", "export", "-o", "backup.tsv")
    replay.run(config)

    if before_the_backup:
        assert "--rewind-others" in replay.run(config, "offsets", "import", "backup.tsv").stderr
        assert journal.lag() < len(MESSAGES) - before_the_backup
    replay.run(config, "offsets", "import", "backup.tsv", "--rewind-others")

    assert journal.lag() == len(MESSAGES) - before_the_backup


def test_an_import_with_one_bad_line_commits_nothing(config, journal, replay, tmp_path):
    topic = journal.topic("content")
    for line, code, expected in [
        (f"{topic} 1", 2, "line 2"),
        (f"{topic} 3 0", 1, "partition 3, which the brokers do not list"),
        (f"{topic} 1 99999", 1, "past the end"),
        ("\x1b[2J 0 0", 1, r"\u{1b}[2J"),
    ]:
        (tmp_path / "file").write_text(f"{topic} 0 1\n{line}\n")
        assert expected in replay.run(config, "offsets", "import", "file", expect=code).stderr
    assert journal.committed() == {}


def test_reset_moves_the_chosen_types_to_the_start_the_end_or_a_time(config, journal, replay):
    before = journal.ends()
    time.sleep(0.002)  # Kafka's times are in milliseconds
    between = datetime.now(UTC).isoformat()
    journal.publish(MESSAGES[:20], partition=0)

    plan = replay.run(config, "offsets", "reset", "--to", "latest", "--dry-run").stdout
    assert f"goes back over 0 messages, and skips {len(MESSAGES) + 20}." in plan
    assert journal.committed() == {}

    replay.run(config, "offsets", "reset", "--to", between)
    assert journal.committed() == before
    assert "Nothing to change" in replay.run(config, "offsets", "reset", "--to", between).stdout

    replay.run(config, "offsets", "reset", "--to", "earliest", "-t", "content")
    assert journal.committed() == {at: 0 if "content" in at[0] else end for at, end in before.items()}

    # A reader that has gone, as `head` does, must not keep the change from being made.
    gone, pipe = os.pipe()
    os.close(gone)
    command = [replay_binary(), *replay.started[0].command[1:3], "offsets", "reset", "--to", "latest"]
    subprocess.run(command, stdout=pipe, check=True)
    os.close(pipe)
    assert journal.lag() == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_running_group_is_not_moved(config, journal, protocol, replay):
    config["journal_client"] = journal.client(on_eof=None, **{"group.protocol": protocol})
    worker = replay.start(config)
    worker.wait_until(lambda: journal.lag() == 0, "the worker to catch up")

    refused = replay.run(config, "offsets", "reset", "--to", "earliest", expect=1)

    assert "Stop its workers" in refused.stderr
    assert journal.lag() == 0
