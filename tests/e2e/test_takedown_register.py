"""What the takedown register notes, how it shows, and what happens when it is away, lost or imported."""

import json
import re
import signal
import subprocess

import pytest
import yaml
from swh.model.model import Origin
from test_takedowns import ORIGIN, REVISIONS, URL
from test_verify import SQLITE, tombstone, verify
from test_watching import ALERTS

from harness import HOST, PYTHON_BIN
from harness.failures import Redis
from harness.health import get
from harness.journal import Journal
from harness.messages import Message
from harness.ports import free_port
from harness.process import clean_environment
from harness.relay import Relay
from harness.takedowns import NOTIFICATIONS, Mirror, notification, owner, swhids

FIRST, SECOND, THIRD = REVISIONS[:3]


@pytest.fixture
def mirror(replay, journal, redis):
    return Mirror(replay, SQLITE, journal, redis)


@pytest.fixture
def notified(replay, journal, redis):
    return Mirror(replay, SQLITE, journal, redis, notifications=journal.topic(NOTIFICATIONS))


def states(mirror):
    return {name: it["state"] for name, it in mirror.listed("--all").items()}


def following(mirror, *args):
    address = f"{HOST}:{free_port()}"
    options = ["-o", "journal_client.on_eof=continue", "-o", f"replayer.http={address}"]
    worker = mirror.replay.start(mirror.config, *options, *args)
    worker.wait_for_output("serving /metrics")
    return worker, address


def test_without_a_register_the_log_and_verify_tell(journal, replay):
    config = {"storage": SQLITE, "journal_client": journal.client()}
    journal.publish([FIRST, SECOND, THIRD, tombstone(FIRST), tombstone(SECOND), SECOND])
    assert f"withdrawn {owner(FIRST)}, by the tombstone at topic" in replay.run(config).stderr
    report = verify(replay, config, expect=0)
    assert (report["withdrawn_but_stored"], report["types"]["revision"]["withdrawn_but_stored"]) == (1, 1)
    assert "Still stored: 1 withdrawn object" in replay.run(config, "verify").stdout
    assert "replayer.takedowns" in replay.run(config, "takedowns", "list", expect=2).stderr


@pytest.mark.parametrize("command", [[], ["takedowns", "scan"]])
def test_a_worker_and_a_scan_note_the_same(command, own, servers, replay, redis):
    journal, many = own(Journal(servers, partitions=3)), REVISIONS[:20]
    mirror = Mirror(replay, SQLITE, journal, redis)
    # In batches of one, a write often ends before the tombstone in front of it is noted.
    mirror.config["journal_client"]["batch_size"] = 1
    for revision in many:
        journal.publish([revision, tombstone(revision), *([revision] if revision is not FIRST else [])])
    if command:
        replay.run(mirror.config | {"replayer": {}})
        assert "has no takedown register" in mirror.run("takedowns", "list", expect=1).stderr
    mirror.run(*command)
    assert states(mirror) == dict.fromkeys(swhids(many), "written_again") | {owner(FIRST): "undecided"}
    assert mirror.listed().keys() == {owner(FIRST)}


def test_a_kept_object_needs_a_new_decision_only_after_a_new_tombstone(mirror, journal, replay):
    journal.publish([FIRST, tombstone(FIRST)])
    mirror.run()
    assert mirror.run("takedowns", "keep", owner(FIRST)).stdout == "Kept 1 object.\n"
    replay.run(mirror.in_new_group())
    assert (states(mirror), mirror.counts()) == ({owner(FIRST): "kept"}, (0, 0))
    journal.publish([FIRST, tombstone(FIRST)])
    mirror.run()
    assert (states(mirror), mirror.counts()) == ({owner(FIRST): "undecided"}, (1, 0))


def test_a_removal_leaves_out_what_was_kept_or_written_again(notified, journal):
    journal.publish([FIRST, SECOND, THIRD, *map(tombstone, REVISIONS[:4])])
    journal.publish([notification("case\x1b[2J", swhids(REVISIONS[:4]), "two\nlines\x1b[2J")])
    notified.run()
    journal.publish([SECOND])
    notified.run()
    notified.takedowns("keep", owner(THIRD))
    text = notified.run("takedowns", "list").stdout
    assert "\x1b" not in text and "  Reason: two\n" in text and owner(FIRST) in text

    plan = notified.remove("case\x1b[2J")
    assert plan["left_out"] == {"kept": 1, "written again": 1}
    assert {it["swhid"]: it["stored"] for it in plan["objects"]} == {
        owner(FIRST): True,
        owner(REVISIONS[3]): False,
    }


def test_no_notification_is_passed_over(notified, journal):
    journal.publish(REVISIONS[:4])
    notified.run()
    assert "no topic" in notified.takedowns("list")["notifications_error"]
    assert "no topic" in notified.run("status").stdout + notified.run("check", expect=1).stdout

    journal.publish([Message(NOTIFICATIONS, b"\x80"), notification("a", swhids([FIRST]))])
    unreadable = f"message:{journal.topic(NOTIFICATIONS)}:0:0"
    assert notified.listed().keys() == {unreadable, owner(FIRST)}
    assert "`removal_identifier` is no text" in notified.listed()[unreadable]["detail"]

    journal.delete(NOTIFICATIONS)
    journal.publish(notification(str(number), swhids([it])) for number, it in enumerate(REVISIONS[1:4]))
    assert notified.listed().keys() == {unreadable, *swhids(REVISIONS[:4])}
    assert notified.takedowns("list")["notifications_error"] is None


def test_the_list_feeds_the_references_masking(mirror, journal, postgresql, tmp_path):
    journal.publish([FIRST, Origin(URL), tombstone(FIRST), tombstone(Message.from_object(Origin(URL)))])
    mirror.run()
    (tmp_path / "masking.yml").write_text(
        yaml.safe_dump({"storage": {}, "masking_admin": postgresql.config()})
    )

    def swh(*args, **options):
        env = clean_environment() | {"SWH_CONFIG_FILENAME": str(tmp_path / "masking.yml")}
        return subprocess.run(
            [PYTHON_BIN / "swh", *args], env=env, check=True, capture_output=True, text=True, **options
        )

    postgresql.query('DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE EXTENSION "uuid-ossp"')
    swh("db", "init", "-d", postgresql.uri(), "storage:masking")
    swh("storage", "masking", "new-request", "-m", "withdrawn", "case")
    names = mirror.run("takedowns", "list", "--swhids").stdout
    swh("storage", "masking", "update-objects", "-m", "hide", "case", "decision-pending", input=names)
    assert set(re.findall(r"swh:\S+", swh("storage", "masking", "status", "case").stdout)) == {
        owner(FIRST),
        ORIGIN,
    }


def test_the_metrics_follow_the_decisions(notified, journal):
    journal.publish([FIRST, SECOND, tombstone(FIRST), notification("a", swhids([SECOND]))])
    worker, address = following(notified)

    def wait_for(*lines):
        worker.wait_until(lambda: set(lines) <= set(get(address, "/metrics")[1].splitlines()), str(lines))

    wait_for("replay_takedowns_undecided 2", "replay_takedowns_unknown 0")
    assert "withdrawn object" in worker.stderr and "replay takedowns list" in worker.stderr
    in_alerts = set(re.findall(r"replay_takedown\w+", ALERTS.read_text()))
    assert in_alerts and in_alerts <= set(re.findall(r"replay_\w+", get(address, "/metrics")[1]))
    notified.takedowns("remove", "a", "--record-only", "--yes")
    wait_for("replay_takedowns_undecided 1", "replay_takedowns_removed_but_stored 1")
    notified.remove(*swhids([FIRST, SECOND]))
    journal.publish([FIRST])
    wait_for(
        "replay_takedowns_undecided 0",
        "replay_takedowns_removed_but_stored 0",
        'replay_held_back_total{object_type="revision"} 1',
    )


def test_an_object_that_comes_back_behind_the_registers_back_is_counted(mirror, journal, replay):
    journal.publish([FIRST])
    mirror.run()
    mirror.remove(owner(FIRST))
    assert mirror.counts() == (0, 0)
    replay.run(mirror.in_new_group() | {"replayer": {}})
    assert mirror.listed().keys() == {owner(FIRST)}
    assert (0, 1) in [mirror.counts(), mirror.counts()]


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_workers_wait_while_the_register_is_away(fault, mirror, journal, redis):
    journal.create(["origin"])
    journal.publish([FIRST])
    worker, address = following(mirror, "-o", "replayer.write_timeout=2", "-o", "replayer.poison_after=0")
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    redis.kill() if fault == "killed" else redis.process.signal(signal.SIGSTOP)
    journal.publish([tombstone(FIRST)])
    journal.publish([Origin(URL)])
    worker.wait_for_output("the takedown register")
    worker.wait_until(lambda: get(address, "/readyz")[0] == 503, "not ready")
    assert journal.lag() == 2
    mirror.replay.run(mirror.config | {"replayer": {}}, "show", URL, expect=1)
    if fault == "killed":
        assert "Takedowns: not known" in mirror.run("status").stdout

    redis.up() if fault == "killed" else redis.process.signal(signal.SIGCONT)
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    assert (mirror.listed().keys(), redis.records()) == ({owner(FIRST)}, [])


@pytest.mark.parametrize(
    "lost", ["all", "replay:takedowns:changes", "replay:takedowns:facts", "all, and made anew"]
)
def test_workers_wait_for_a_lost_register_until_it_is_imported(lost, mirror, journal, redis):
    journal.publish([FIRST, SECOND, tombstone(SECOND)])
    worker, _ = following(mirror)
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    mirror.remove(owner(FIRST))
    before = mirror.listed("--all")
    mirror.takedowns("export", "register.jsonl")

    redis.client().flushdb() if lost.startswith("all") else redis.client().delete(lost)
    if lost.endswith("anew"):
        mirror.takedowns("keep", URL)
        assert (
            "import that file first" in mirror.run("takedowns", "export", "register.jsonl", expect=1).stderr
        )
    journal.publish([FIRST, THIRD])
    worker.wait_for_output("outage: waiting for")
    assert journal.lag() == 2 and "takedown register" in worker.stderr

    mirror.takedowns("import", "register.jsonl")
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    worker.stop()
    assert "1 held back" in worker.stdout and before.items() <= mirror.listed("--all").items()
    assert mirror.counts() == (1, 0)
    mirror.takedowns("export", "register.jsonl")


def test_an_export_is_not_replaced_by_one_of_an_older_snapshot(mirror, journal, redis):
    journal.publish([FIRST])
    mirror.run()
    snapshot = redis.client().dump("replay:takedowns:facts")
    mirror.remove(owner(FIRST))
    mirror.takedowns("export", "register.jsonl")
    redis.client().restore("replay:takedowns:facts", 0, snapshot, replace=True)
    assert "import that file first" in mirror.run("takedowns", "export", "register.jsonl", expect=1).stderr


def test_a_half_open_connection_to_the_register_is_given_up(own, mirror, journal, redis):
    stale = own(Relay(redis.port))
    front = own(Relay(stale.port))
    mirror.config["replayer"]["takedowns"]["port"] = front.port
    journal.publish([FIRST])
    worker, _ = following(mirror, "-o", "replayer.write_timeout=4")
    worker.wait_until(lambda: journal.lag() == 0, "lag 0")
    front.target_port = redis.port
    stale.stall()
    journal.publish([SECOND])
    worker.wait_until(lambda: journal.lag() == 0, "lag 0", timeout=40)


@pytest.mark.parametrize("command", [[], ["takedowns", "scan"]])
def test_only_a_good_message_after_a_notification_writes_an_object_again(command, notified, journal, replay):
    wrong = Message.from_fields("revision", SECOND.fields() | {"message": b"another"})
    journal.publish([FIRST, SECOND])
    replay.run(notified.in_new_group() | {"replayer": {}})
    journal.publish([notification("a", swhids([FIRST, SECOND]))])
    journal.publish([FIRST, wrong])
    notified.run(*command)
    assert states(notified) == {owner(FIRST): "written_again", owner(SECOND): "undecided"}


def test_a_plan_makes_no_register(mirror, redis):
    plan = mirror.run("takedowns", "remove", "case:9", "--record-only", expect=2)
    assert "no register yet" in plan.stdout and "no removal has that identifier" in plan.stderr
    assert redis.client().dbsize() == 0


def test_with_must_exist_no_empty_register_is_made(mirror, journal, redis):
    journal.publish([FIRST])
    mirror.config["replayer"]["takedowns"]["must_exist"] = "yes"
    worker = mirror.replay.start(mirror.config)
    worker.wait_for_output("is gone")
    assert "takedowns import" in mirror.run("check", expect=1).stdout
    assert (redis.client().dbsize(), journal.lag()) == (0, 1)


def test_an_export_is_imported_whole_or_not_at_all(own, mirror, journal, replay, tmp_path):
    journal.publish([FIRST, SECOND, tombstone(FIRST), tombstone(SECOND)])
    mirror.run()
    mirror.takedowns("keep", owner(FIRST))
    facts = mirror.takedowns("export", "register.jsonl")["facts"]
    lines = (tmp_path / "register.jsonl").read_text().splitlines()
    assert json.loads(lines[0])["replay_takedowns"] == 1 and len(lines) == facts + 2

    other = own(Redis())
    second = Mirror(replay, SQLITE, journal, other)
    for damaged, said in [
        (lines[:-1], "cut off"),
        (lines[:2] + lines[3:], f"had {facts} facts"),
        ([*lines[:2], "{}", *lines[3:]], "line 3: this is no fact"),
        ([lines[0].replace(":1", ":2", 1), *lines[1:]], "version is 2"),
        ([], "no export"),
    ]:
        (tmp_path / "damaged").write_text("\n".join(damaged))
        assert said in second.run("takedowns", "import", "damaged", expect=1).stderr
    assert other.client().dbsize() == 0
    (tmp_path / "edited").write_text("\ufeff" + "\r\n".join(lines) + "\r\n\r\n")
    for _ in range(2):
        second.takedowns("import", "edited")
        assert second.listed("--all") == mirror.listed("--all")


def test_a_later_version_is_left_alone(mirror, journal, redis):
    journal.publish([FIRST])
    redis.client().set("replay:takedowns:version", 2)
    assert "Upgrade replay" in mirror.run(expect=1).stderr
    assert (redis.client().dbsize(), journal.lag()) == (1, 1)


def test_the_registers_keys_are_no_failure_records(mirror, journal):
    journal.publish([FIRST, tombstone(FIRST)])
    mirror.run()
    assert mirror.counts() == (1, 0)
    assert json.loads(mirror.run("errors", "purge", "--yes", "--json").stdout) == {"matched": 0, "deleted": 0}
    assert mirror.listed().keys() == {owner(FIRST)}


def test_check_names_this_section_and_warns_of_a_forgetful_redis(own, replay, journal):
    redis = own(Redis("--appendonly", "no", "--maxmemory-policy", "allkeys-lru", password="hunter2"))
    mirror = Mirror(replay, SQLITE, journal, redis)
    journal.create()
    checked = mirror.run("check")
    assert (
        "appendonly yes" in checked.stdout
        and "noeviction" in checked.stdout
        and "hunter2" not in checked.output
    )
    assert redis.client().dbsize() == 0
    del mirror.config["replayer"]["takedowns"]["password"]
    assert "under `replayer.takedowns`" in mirror.run(expect=1).stderr
