"""The flags, variables and signals that deployments of the reference rely on."""

import json
import re
import socket

import pytest
import yaml

from harness import CHECKOUT, HOST
from harness.generator import generate
from harness.http_server import HttpServer, body_of, respond
from harness.messages import Message, of_type

MESSAGES = list(generate(200))
SAMPLE = {"cls": "stream", "path": str(CHECKOUT / "sample/journal.msgpack.zst"), "stop_after_objects": 50}
NOOP = {"storage": {"cls": "noop"}, "journal_client": SAMPLE}


def test_statsd_gets_the_metrics_that_the_reference_sends(journal, replay, reference):
    journal.publish(of_type(MESSAGES, "directory", "revision"))
    env = {"STATSD_TAGS": "role:r,hostname:${NODE}", "NODE": "n1"}

    def observed(workers, group):
        workers.run({"storage": {"cls": "noop"}, "journal_client": journal.client(group_id=group)}, env=env)
        shapes, counts = set(), {}
        for packet in workers.statsd.packets():
            name, value, kind, tags = re.fullmatch(
                r"(.+?):(.+?)\|(.+?)\|(.+)", packet.replace(group, "G")
            ).groups()
            shapes.add((name, kind, tags))
            if kind == "c":
                counts[name, tags] = counts.get((name, tags), 0) + int(value)
        return shapes, counts

    ours = observed(replay, f"{journal.group}-ours")
    assert ours == observed(reference, f"{journal.group}-theirs")
    assert len(ours[0]) == 9


def test_systemd_hears_ready_the_watchdog_while_idle_and_stopping(journal, replay, own, tmp_path):
    journal.create(["origin"])
    systemd = own(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(tmp_path / "notify"))
    systemd.settimeout(60)
    env = {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "600000"}
    worker = replay.start(
        {"storage": {"cls": "noop"}, "journal_client": journal.client(on_eof=None)}, env=env
    )

    def next_but_watchdog():
        return next(word for word in iter(lambda: systemd.recv(100).strip(), None) if word != b"WATCHDOG=1")

    assert next_but_watchdog() == b"READY=1"
    assert [systemd.recv(100).strip() for _ in range(5)] == [b"WATCHDOG=1"] * 5
    worker.signal(15)
    assert next_but_watchdog() == b"STOPPING=1"
    worker.wait()


@pytest.mark.parametrize(("logging_disabled", "count"), [("false", 2), ("true", 1)])
def test_sentry_gets_error_lines_and_the_last_error(logging_disabled, count, journal, replay, own):
    events = []

    def sentry(request):
        events.append(json.loads(body_of(request).splitlines()[2]))
        respond(request, 200)

    server = own(HttpServer(sentry))
    journal.publish([Message("origin", b"\xc1", b"key")])
    env = {
        "SWH_SENTRY_DSN": f"http://the-dsn-key@{HOST}:{server.port}/1",
        "SWH_SENTRY_ENVIRONMENT": "staging",
        "SWH_MAIN_PACKAGE": "swh.storage",
        "SWH_SENTRY_DISABLE_LOGGING_EVENTS": logging_disabled,
    }

    config = {"storage": {"cls": "noop"}, "journal_client": journal.client()}
    worker = replay.run(config, "-l", "debug", "--sentry-debug", env=env, expect=1)

    assert len(events) == count
    assert events[-1]["message"].startswith("stopping at an unexpected failure")
    assert (events[-1]["environment"], events[-1]["release"].partition("@")[0]) == ("staging", "swh.storage")
    assert "the-dsn-key" not in worker.output


def test_the_variables_stand_for_the_flags(replay, tmp_path):
    (tmp_path / "config.yml").write_text(yaml.safe_dump({**NOOP, "storage": {"cls": "wrong"}}))
    env = {
        "HOME": str(tmp_path),
        "SWH_CONFIG_FILENAME": "~/config",
        "SWH_OPTIONS": "storage.cls=memory replayer.concurrency=1",
        "SWH_LOG_LEVEL": "error azure.core:debug",
        "SWH_STORAGE_REPLAY_OBJECT_TYPES": "release  revision\n",
        "SWH_STORAGE_REPLAY_STOP_AFTER_OBJECTS": "7",
        "SWH_STORAGE_CHECK_CONFIG": "read",
    }

    worker = replay.run(None, env=env)

    assert worker.stderr == ""
    assert "\n7 objects stored" in worker.stdout
    assert "content" not in worker.stdout


def test_empty_variables_count_as_unset(replay):
    names = ["LOG_LEVEL", "LOG_CONFIG", "OPTIONS", "SENTRY_DSN", "CONFIG_FILE", "STORAGE_CHECK_CONFIG"]
    names += [
        f"STORAGE_REPLAY_{name}" for name in ("OBJECT_TYPES", "STOP_AFTER_OBJECTS", "INVALID_HASHES_FILE")
    ]

    assert "\n50 objects stored" in replay.run(NOOP, env={f"SWH_{name}": "" for name in names}).stdout


def test_json_logs_and_the_notice_for_log_config(replay):
    worker = replay.run(
        NOOP,
        "--log-format",
        "json",
        "--log-config",
        "logging.yml",
        "-o",
        "journal_client.path=gone",
        expect=1,
    )

    lines = [json.loads(line) for line in worker.stderr.splitlines()]
    assert "--log-config is not read" in lines[0]["message"]
    assert (lines[-1]["level"], "gone" in lines[-1]["message"], bool(lines[-1]["remedy"])) == (
        "ERROR",
        True,
        True,
    )


def test_values_are_expanded_only_on_request(replay, tmp_path):
    (tmp_path / "secret").write_text("a: b\r\n")
    config = {**NOOP, "storage": {"cls": "sqlite", "db": "${NAME}-${file:secret}"}, "other_tool": "${UNSET}"}

    replay.run(config, env={"NAME": "x"})
    replay.run({**config, "replayer": {"expand": "yes"}}, env={"NAME": "x"})
    refused = replay.run({**config, "replayer": {"expand": True}}, expect=2)

    assert (tmp_path / "${NAME}-${file:secret}").exists() and (tmp_path / "x-a: b").exists()
    assert "storage.db: the variable NAME is not set" in refused.stderr


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b"journal_client: {}", "storage: this key is required"),
        (b"storage: {cls: pipeline, steps: [{cls: tenacous}]}", "storage.steps[0].cls: expected one of"),
        (b"storage: {cls: sqlite, db: a, bd: b}", "storage.bd: unknown key; did you mean `db`?"),
        (b"other: !tag 1\nstorage: {cls: sqlite, db: !a }", "storage.db: expected a path, found a YAML tag"),
        (b"storage:\n\tcls: noop", "line 2"),
        (b"storage: \xff", "UTF-8"),
        (b"#" * 300_000, "larger than 256 KiB"),
        (b"a: " + b"[" * 200_000, "more than 2000 opening brackets"),
        (b"a: " + b"[" * 1000 + b"]" * 1000, "recursion limit"),
        (b"a: &a [" + b"1," * 300 + b"]\nb: [" + b"*a," * 300 + b"]", "aliases expanded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_exit_2_with_its_place(text, named, replay, tmp_path):
    (tmp_path / "bad.yml").write_bytes(text)

    assert named in replay.run(tmp_path / "bad.yml", expect=2).stderr


def test_a_journal_on_standard_output_is_not_mixed_with_the_summary(replay):
    writer = {"cls": "stream", "output_stream": "-"}
    config = {**NOOP, "storage": {"cls": "memory", "journal_writer": writer}}

    worker = replay.run(config, "-t", "content")

    assert worker.stderr.endswith("Done.\n")
    assert "Done." not in worker.stdout and worker.stdout.count("blake2s256") == 50
