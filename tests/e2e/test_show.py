"""`replay show` prints what is stored, and says why an object is absent."""

import json
from contextlib import ExitStack

import pytest
from swh.model.model import Origin
from test_deep import REVISIONS, swhid, with_fields
from test_verify import MESSAGES, SQLITE, WRONG_ID, tombstone

from harness.fresh import KINDS, fresh
from harness.journal import anonymised
from harness.messages import Message, as_message, of_type
from harness.ports import free_port
from harness.storages import Postgresql
from harness.workers import pipeline

STEERING = "\x1b[2J\x9b1m\u202e"


def show(replay, config, *args, expect=0):
    return json.loads(replay.run(config, "show", *args, "--json", expect=expect).stdout)


@pytest.fixture
def config(journal, redis):
    journal.partitions = 5
    return {"storage": SQLITE, "journal_client": journal.client(), "replayer": redis.reporter()}


@pytest.mark.parametrize("kind", [*KINDS, "sqlite"])
def test_each_kind_of_swhid_and_a_url_give_their_object(kind, own, servers, job, replay):
    config = job(SQLITE if kind == "sqlite" else fresh(kind, servers, own(ExitStack())).config(), MESSAGES)
    replay.run(config)

    for name in ("content", "skipped_content", "directory", "revision", "release", "snapshot", "origin"):
        sent = next(it for it in of_type(MESSAGES, name) if it.fields().get("sha1_git", True))
        key = "sha1_git" if "content" in name else "id"
        (found,) = show(replay, config, swhid(sent))["objects"]
        assert (found["type"], found["object"][key]) == (name, sent.fields()[key].hex())
        assert found["id_check"] == ("unchecked" if "content" in name else "right")
    url = of_type(MESSAGES, "origin")[0].fields()["url"]
    assert f'url: "{url}"\n' in replay.run(config, "show", url).stdout
    assert show(replay, config, url + "/other", expect=1)["stored"] is False


def test_it_says_whether_an_object_hashes_to_its_id(postgresql, job, replay):
    config = job(
        postgresql.config(), [REVISIONS[0], anonymised(REVISIONS[1]), REVISIONS[2]], privileged=False
    )
    replay.run(config)
    postgresql.query("UPDATE revision SET message = 'x' WHERE id = %s", REVISIONS[2].fields()["id"])

    said = [replay.run(config, "show", swhid(it)).stdout.splitlines()[-1] for it in REVISIONS[:3]]

    assert said[0] == "It hashes to its id." and "anonymised" in said[1] and "does NOT hash" in said[2]
    assert "40 hex digits" in replay.run(config, "show", "swh:1:rev:12", expect=2).stderr


def test_an_absent_object_has_a_record_a_lag_or_a_takedown(config, journal, replay):
    late, withdrawn = REVISIONS[:2]
    content = of_type(MESSAGES, "content")[0]
    journal.publish([WRONG_ID, *REVISIONS[2:], tombstone(withdrawn)])
    replay.run(config)
    journal.publish([late, content])
    ((topic, partition),) = (
        at
        for at, end in journal.ends().items()
        if "revision" in at[0] and end > journal.committed().get(at, 0)
    )

    def said(*args):
        return replay.run(config, "show", *args, expect=1).stdout

    assert "Failure record" in said(wrong := f"swh:1:dir:{'32' * 20}") and "WrongId" in said(wrong)
    assert f"{topic}, partition {partition}, where the group has 1 message left" in said(swhid(late))
    place = f"{topic}:{partition}:{journal.ends()[topic, partition] - 1}"
    assert f"{place}, which the group has not reached" in said(swhid(late), "--search")
    assert "A takedown has withdrawn it" in said(swhid(withdrawn), "--search")
    assert "neither is a tombstone" in said(f"swh:1:rev:{'00' * 20}", "--search")
    found = show(replay, config, swhid(content), "--search", expect=1)
    assert (len(found["partitions"]), len(found["messages"]), found["failures"]) == (5, 1, [])


def test_a_blocked_origin_is_named_though_redis_is_down(own, servers, job, replay):
    block_list = own(Postgresql(servers, references=False))
    block_list.query(
        "CREATE TYPE blocked_state AS ENUM ('blocked');"
        "CREATE TABLE blocked_origin_log (url text, url_match text, request uuid, state blocked_state);"
        "CREATE TABLE blocked_origin (url_match text, request uuid, state blocked_state);"
        "INSERT INTO blocked_origin VALUES ('https://a.example/b', gen_random_uuid(), 'blocked')"
    )
    replay.run(job(SQLITE, REVISIONS))
    storage = pipeline({"cls": "blocking", "db": block_list.uri()}, SQLITE)
    config = {"storage": storage, "replayer": {"error_reporter": {"host": "127.0.0.1", "port": free_port()}}}

    said = replay.run(config, "show", "https://a.example/b", expect=1).stdout

    assert "A layer refuses it" in said and "Not asked, the failure records" in said


def test_the_message_that_an_error_names_is_decoded(config, journal, replay):
    journal.publish([WRONG_ID, Message("directory", b"\xc1", b"k"), tombstone(WRONG_ID)], partition=3)
    journal.publish(of_type(MESSAGES, "directory")[:1], partition=3)
    topic = journal.topic("directory")

    found = [show(replay, config, "--at", f"{topic}:3:{offset}") for offset in range(4)]

    assert [it["failure"] and it["failure"]["kind"] for it in found] == ["WrongId", "Undecodable", None, None]
    assert (found[1]["value"], found[2]["is_tombstone"], found[3]["id_check"]) == ("c1", True, "right")
    assert "A replay refuses it as WrongId" in replay.run(config, "show", "--at", f"{topic}:3:0").stdout
    for place, said, code in [
        (f"{topic}:3:4", "ends before", 1),
        (f"{topic}:9:0", "list no", 1),
        (topic, "TOPIC:", 2),
    ]:
        assert said in replay.run(config, "show", "--at", place, expect=code).stderr


def test_journal_data_cannot_steer_the_terminal(config, journal, replay):
    origin = as_message(Origin(f"https://a.example/{STEERING}"))
    revision = with_fields(REVISIONS[0], message=STEERING.encode(), id=b"")
    journal.publish([origin, revision], partition=0)
    replay.run(config)

    places = [("--at", f"{journal.topic(it)}:0:0") for it in ("origin", "revision")]
    for args in [*places, (swhid(origin),), (swhid(revision),)]:
        for form in ((), ("--json",)):
            assert not set("\x1b\x9b\u202e") & set(replay.run(config, "show", *args, *form).output)
    assert show(replay, config, swhid(origin))["objects"][0]["object"]["url"].endswith(STEERING)
