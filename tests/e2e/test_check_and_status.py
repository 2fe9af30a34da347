"""`check` and `status` look from outside, and change nothing."""

import json

from harness import CHECKOUT, HOST
from harness.generator import generate
from harness.journal import Journal
from harness.messages import Message, of_type
from harness.ports import free_port
from harness.storages import Postgresql
from harness.workers import pipeline

MESSAGES = list(generate(300))
CONTENTS = of_type(MESSAGES, "content")
NOOP = {"cls": "noop"}


def verdicts(check):
    return {(it["subject"], it["verdict"]) for it in json.loads(check.stdout)["findings"]}


def test_check_passes_a_sound_config_and_hides_its_secrets(journal, postgresql, redis, replay):
    journal.publish(CONTENTS)
    storage = pipeline("tenacious", "filter", postgresql.config(db=postgresql.uri() + "?password=db-secret"))
    config = {"storage": storage, "journal_client": journal.client(**journal.secure())}

    check = replay.run(config | {"replayer": redis.reporter()}, "check")

    for expected in ("sasl.password: ***", "  filter\n", "1 topic, 1 partition", f"lag {len(CONTENTS)}"):
        assert expected in check.stdout
    assert "-secret" not in check.output
    assert (journal.committed(), redis.client().keys()) == ({}, [])


def test_check_reports_every_problem_with_its_remedy(journal, own, replay, servers):
    journal.create(["content"])
    writer = {"cls": "stream", "output_stream": "no/such/folder"}
    database = own(Postgresql(servers))
    config = {
        "storage": database.config(db=database.uri(name="postgres"), journal_writer=writer),
        "journal_client": journal.client(object_types=["content", "origin", "extid"]),
        "replayer": {"error_reporter": {"host": HOST, "port": free_port()}},
    }

    check = replay.run(config, "check", "--json", expect=1)

    problems = {subject for subject, verdict in verdicts(check) if verdict == "problem"}
    assert problems == {"topics", "journal_writer", "storage", "Redis"}
    for expected in (journal.topic("origin"), journal.topic("extid"), "swh db init", "that Redis is up"):
        assert expected in check.stdout


def test_check_names_a_mistake_in_each_section(replay):
    config = {"storage": {"cls": "sqlit"}, "journal_client": {"cls": "stream"}, "replayer": {"htp": 1}}

    check = replay.run(config, "check", "--offline", expect=2)

    for expected in ("did you mean `sqlite`", "journal_client.path", "did you mean `http`"):
        assert expected in check.stdout


def test_check_creates_no_file(replay, tmp_path):
    (folder := tmp_path / "mirror").mkdir()
    writer = {"cls": "stream", "output_stream": "mirror/out"}
    config = {
        "storage": {"cls": "sqlite", "db": "mirror/db", "journal_writer": writer},
        "journal_client": {"cls": "stream", "path": str(CHECKOUT / "sample/journal.msgpack.zst")},
    }
    assert ("storage", "ok") in verdicts(replay.run(config, "check", "--json"))
    assert list(folder.iterdir()) == []

    (folder / "db").write_text("not a database, but long enough to be taken for one's header" * 9)
    assert ("storage", "problem") in verdicts(replay.run(config, "check", "--json", expect=1))


def test_deployed_files_pass_offline(replay):
    files = list((CHECKOUT / "tests/deployed-configs").glob("*.yml"))
    assert files
    for file in files:
        assert verdicts(replay.run(file, "check", "--offline", "--json")) == {("config", "ok")}


def test_dead_brokers_are_named_with_a_remedy(journal, replay):
    config = {"storage": NOOP, "journal_client": journal.client(brokers=[f"{HOST}:{free_port()}"])}

    commands = (["check"], ["status"], ["status", "--watch"], ["offsets", "reset", "--to", "latest"])
    for process in [replay.start(config, *command) for command in commands]:
        process.wait(expect=1)
        assert "Connection refused" in process.output
        assert "that the brokers are up" in process.output


def test_status_reads_the_group_of_a_running_reference(own, redis, reference, replay, servers):
    journal = own(Journal(servers, partitions=3))
    journal.publish_anonymising(MESSAGES)
    journal.publish([Message("content", None, b"withdrawn")])
    client = journal.client(on_eof=None, object_types=["origin", "release"])
    config = {"storage": {"cls": "memory"}, "journal_client": client, "replayer": redis.reporter()}
    worker = reference.start(config)
    read = [journal.topic("origin"), journal.topic("release", privileged=True)]
    worker.wait_until(lambda: journal.lag(topics=read) == 0, "the reference to catch up")
    (member,) = journal.members()
    for key in ("2026-01-02T03:04:05.000006+00:00/release:ab", "2026-01-02T03:04:05+00:00/content", "other"):
        redis.client().set(key, "{}")

    status = json.loads(replay.run(config, "status", "--json", "-t", "release", "-t", "content").stdout)

    releases, contents = status["types"]["release"], status["types"]["content"]
    assert (releases["lag"], releases["committed"]) == (0, len(of_type(MESSAGES, "release")))
    assert status["lag"] == contents["lag"] == contents["end"] == len(CONTENTS) + 1
    assert status["members"] == [{"host": HOST, "client_id": member.client_id}]
    assert status["failures"]["types"] == {"content": 1, "release": 1}
    table = replay.run(config, "status").stdout
    assert "100%" in table
    assert "Failures: 1 (1 release)" in table
    assert [it.member_id for it in journal.members()] == [member.member_id]

    redis.kill()
    assert "Failures: not known" in replay.run(config, "status").stdout


def test_a_watch_adds_the_rate_and_the_time_left_and_sums_the_copies(journal, own, replay, servers):
    copy = own(Journal(servers))
    copy.prefix = f"far.{journal.prefix}"
    for each in (journal, copy):
        each.publish(CONTENTS)
    replayer = {"copies": [{}, {"add_prefix": "far."}]}
    config = {"storage": NOOP, "journal_client": journal.client(), "replayer": replayer}
    watch = replay.start(config, "status", "--watch", "--json")
    watch.wait_for_output("\n")

    replay.run(config, "-n", "10")

    watch.wait_for_output(f'"committed":10,"lag":{2 * len(CONTENTS) - 10}')
    watch.stop()
    first, *_, last = map(json.loads, watch.stdout.splitlines())
    assert (first["lag"], "rate" in first) == (2 * len(CONTENTS), False)
    assert last["rate"] > 0
    assert abs(last["seconds_left"] - last["lag"] / last["rate"]) <= 1
