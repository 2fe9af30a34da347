"""The brake, metrics, health, alerts and completions."""

import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import CHECKOUT, HOST, PYTHON_BIN
from harness.generator import generate
from harness.health import get
from harness.messages import Message, of_type
from harness.ports import free_port
from harness.relay import Relay
from harness.workers import pipeline

MESSAGES = list(generate(300))
CONTENTS = of_type(MESSAGES, "content")
ALERTS = CHECKOUT / "deploy/alerts.yml"


def promtool(*args, text=None):
    done = subprocess.run([PYTHON_BIN / "promtool", *args], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("braked", ["directory", "origin_visit"])
def test_a_braked_type_starves_no_other_and_sighup_lifts_the_brake(braked, journal, replay, tmp_path):
    # Each is several times the memory limit. Statuses wait for the visits before them.
    for object_type in (braked, "origin_visit_status"):
        some = of_type(MESSAGES, object_type)
        journal.publish(some * (12_000 // len(some)))
    journal.create(["content"])
    config = {"storage": {"cls": "noop"}, "journal_client": journal.client(on_eof=None)}
    file = tmp_path / "config.yml"

    def set_limit(limit):
        file.write_text(yaml.safe_dump(config | {"replayer": {"memory_limit": "4 MiB", "rate_limit": limit}}))

    def committed():
        return journal.committed().get((journal.topic(braked), 0), 0)

    set_limit({braked: 2})
    worker = replay.start(file)
    worker.wait_until(committed, "the first braked object")
    journal.publish(CONTENTS)
    worker.wait_until(lambda: journal.lag(topics=[journal.topic("content")]) == 0, "the other type")
    assert committed() < 500

    set_limit("fast")
    worker.signal(signal.SIGHUP)
    worker.wait_for_output("the old settings stay: replayer.rate_limit")
    assert committed() < 500

    set_limit(None)
    worker.signal(signal.SIGHUP)
    worker.wait_until(lambda: journal.lag() == 0, "the end")
    worker.stop()


def test_a_total_limit_is_never_exceeded(replay):
    journal = {"cls": "stream", "path": str(CHECKOUT / "sample/journal.msgpack.zst")}
    config = {"storage": {"cls": "noop"}, "journal_client": journal, "replayer": {"rate_limit": 100}}

    summary = replay.run(config, "-n", "200").stdout

    # The last batch, a quarter of a second's worth, is not waited for.
    assert float(re.search(r"200 objects stored in ([\d.]+) s", summary)[1]) >= 1.7


def test_metrics_and_health_follow_an_outage(journal, own, postgresql, replay):
    relay, address = own(Relay(postgresql.port)), f"{HOST}:{free_port()}"
    journal.publish([*CONTENTS[:10], Message("content", b"\xc1"), Message("content", None, b"gone")])
    storage = pipeline("tenacious", postgresql.config(relay.port))
    config = {
        "storage": storage,
        "journal_client": journal.client(on_eof=None),
        "replayer": {"http": address},
    }
    worker = replay.start(config)
    worker.wait_until(lambda: journal.lag() == 0, "the first objects")
    worker.wait_until(
        lambda: get(address, "/readyz") == get(address, "/healthz") == (200, "ok\n"), "readiness"
    )
    assert "cannot listen" in replay.run(config, expect=1).stderr

    relay.cut()
    journal.publish(CONTENTS[10:15])
    worker.wait_until(lambda: get(address, "/readyz") == (503, "waiting for the storage\n"), "an outage")
    assert get(address, "/healthz")[0] == 200
    during = ["replay_outage 1\n", 'replay_lag{object_type="content"} 5\n']
    worker.wait_until(lambda: all(it in get(address, "/metrics")[1] for it in during), "the lag")

    relay.resume()
    worker.wait_until(lambda: journal.lag() == 0 and get(address, "/readyz")[0] == 200, "the recovery")
    metrics = get(address, "/metrics")[1]
    promtool("check", "metrics", text=metrics)
    for line in (
        'replay_objects_total{object_type="content"} 15\n',
        'replay_tombstones_total{object_type="content"} 1\n',
        'replay_failures_total{object_type="content",kind="Undecodable"} 1\n',
        'replay_lag{object_type="content"} 0\n',
        'replay_outage_seconds_total{server="storage"}',
        "replay_outage 0\n",
    ):
        assert line in metrics
    # Those have a series only in a fill, a link or with a register, or for a partition that was unavailable.
    in_alerts = set(re.findall(r"replay_(?!fill_|mirror_|takedown)\w+", ALERTS.read_text())) - {
        "replay_partition_unavailable"
    }
    assert in_alerts <= set(re.findall(r"replay_\w+", metrics))


def test_the_alert_rules():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_bash_completes_commands_flags_and_types(replay):
    script = replay.run(None, "completions", "bash").stdout
    for line, expected in [("sta", "status"), ("offsets reset --dr", "--dry-run"), ("-t sna", "snapshot")]:
        words = ["replay", *line.split()]
        ask = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}"
        ask += f'; _replay replay {words[-1]} {words[-2]}; echo "${{COMPREPLY[@]}}"'
        bash = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
        assert bash.stdout.split() == [expected], bash.stderr
    for shell in ("zsh", "fish"):
        assert "from-storm" in replay.run(None, "completions", shell).stdout
