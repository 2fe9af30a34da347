"""A storage as a journal: a copy, a backfill, a dump, a fill, a comparison and a scrub."""

import datetime
import json
import random
import re
from collections import Counter
from itertools import pairwise

import pytest
import yaml
from swh.model.model import Directory, DirectoryEntry, Person
from swh.model.tests.swh_model_data import TEST_OBJECTS
from test_verify import MESSAGES, SQLITE, verify

from harness import CHECKOUT
from harness.clusters import PostgresqlPair
from harness.damage import lose_long_values
from harness.filling import SHOW_PHASES, assert_same_rows, phases
from harness.generator import archive_shaped
from harness.journal import anonymised
from harness.messages import OBJECT_TYPES, Message, as_message, of_type
from harness.storages import Postgresql, Remote
from harness.streams import read_stream
from harness.waiting import wait_until
from harness.workers import pipeline

MANY = list(archive_shaped(6000))
LISTED_BY_RPC = ["content", "directory", "revision", "release", "snapshot", "origin"]


def source(storage, **keys):
    return {"cls": "storage", "storage": storage, "privileged": True, **keys}


def copy(origin, target, replayer=None, **keys):
    return {"journal_client": source(origin, **keys), "storage": target, "replayer": replayer or {}}


def stored(process):
    return int(re.search(r"([\d,]+) objects? stored", process.stdout)[1].replace(",", ""))


def dumped(replay, client):
    replay.run({"journal_client": client}, "dump", "-o", "dump.msgpack")
    return list(read_stream(replay.folder / "dump.msgpack"))


def in_milliseconds(message):
    def cut(value):
        is_date = isinstance(value, datetime.datetime)
        return value.replace(microsecond=value.microsecond // 1000 * 1000) if is_date else value

    return Message.from_fields(message.object_type, {k: cut(v) for k, v in message.fields().items()})


@pytest.fixture
def filled(postgresql, job, replay):
    replay.run(job(postgresql.config(), MESSAGES))
    return postgresql


@pytest.fixture
def second(own, servers):
    return own(Postgresql(servers))


def test_what_the_reference_stored_is_copied_through_every_backend(
    journal, postgresql, cassandra, second, replay, reference
):
    theirs = [obj for objects in TEST_OBJECTS.values() for obj in objects]
    ctime = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    messages = [
        as_message(it.evolve(ctime=ctime) if hasattr(it, "ctime") else it) for it in theirs
    ] + MESSAGES
    journal.publish(messages)
    for types in (["origin", "origin_visit", "metadata_authority", "metadata_fetcher"], OBJECT_TYPES):
        count = len(of_type(messages, *types))
        client = journal.client(group_id=f"{journal.group}{count}", on_eof=None, stop_after_objects=count)
        client |= {"object_types": list(types)}
        reference.run({"storage": postgresql.reference_config(), "journal_client": client})
    postgresql.assert_holds(messages)

    way = [postgresql.config(), cassandra.config(), SQLITE, second.config()]
    for origin, target in pairwise(way):
        assert ", 0 failed" in replay.run(copy(origin, target)).stdout
        assert verify(replay, copy(origin, target), "--deep", expect=0)["checked"] > len(MESSAGES)

    # The reference's readers give neither the origin of a skipped content in PostgreSQL, nor an empty name.
    cassandra.assert_holds(it for it in messages if it.object_type != "skipped_content")
    assert cassandra.count("skipped_content") == postgresql.count("skipped_content")
    second.assert_holds(map(in_milliseconds, messages))


def test_the_move_of_the_manual_misses_nothing(journal, postgresql, cassandra, replay):
    old = {"storage": postgresql.config(), "journal_client": journal.client()}
    new = {"storage": cassandra.config(), "journal_client": journal.client(group_id=f"{journal.group}.new")}
    copying, third = copy(postgresql.config(), cassandra.config()), len(MESSAGES) // 3

    def grow(messages):
        journal.publish(messages)
        replay.run(old)

    journal.create()
    grow(MESSAGES[:third])
    replay.run(old, "offsets", "export", "-o", "start.tsv")
    grow(MESSAGES[third:-third])
    for n in (1, 2):
        options = (f"journal_client.share={n}/2", f"journal_client.checkpoint=copy-{n}.json")
        replay.run(copying, "-o", options[0], "-o", options[1])
    grow(MESSAGES[-third:])
    assert verify(replay, copying, expect=1)["missing"] > 0
    replay.run(new, "offsets", "import", "start.tsv", "--rewind-others")

    assert stored(replay.run(new)) == len(MESSAGES) - third
    assert verify(replay, copying, "--deep", expect=0)["checked"] == len(MESSAGES)


def test_rows_of_older_schemas_come_back_with_their_ids(postgresql, job, replay):
    revision = of_type(MESSAGES, "revision")[0].to_object().evolve(extra_headers=((b"key", b"a\\\xff"),))
    twins = [
        DirectoryEntry(b"a", "file", bytes(20), 0o100644),
        DirectoryEntry(b"b", "dir", bytes(20), 0o40000),
    ]
    _, mended = Directory.from_possibly_duplicated_entries(
        entries=tuple(it.evolve(name=b"a") for it in twins)
    )
    replay.run(job(postgresql.config(), [revision, Directory(tuple(twins))]))
    postgresql.query("UPDATE directory_entry_dir SET name = 'a'")
    postgresql.query("UPDATE directory SET id = %s", mended.id)
    postgresql.query(
        "UPDATE revision SET extra_headers = '{}', metadata = %s",
        json.dumps({"extra_headers": [["key", r"a\\\xff"]]}),
    )

    found = {it.object_type: it.to_object() for it in dumped(replay, source(postgresql.config()))}

    assert found["revision"] == revision
    assert (found["directory"].raw_manifest, set(found["directory"].entries)) == (
        mended.raw_manifest,
        set(mended.entries),
    )


def test_a_backfilled_topic_replays_with_the_reference(filled, second, journal, replay, reference):
    config = yaml.safe_load((CHECKOUT / "config-examples/backfill.yml").read_text())
    config["journal_client"] |= {"storage": filled.config()}
    config["storage"]["journal_writer"] |= {"brokers": [journal.broker], "prefix": journal.prefix}
    journal.create()
    journal.create(["revision", "release"], privileged=True)

    assert stored(replay.run(config)) == len(MESSAGES)

    published = {(it.object_type, it.key) for it in journal.read()}
    assert published == {(it.object_type, it.key) for it in MESSAGES}
    for types in (["origin", "origin_visit", "metadata_authority", "metadata_fetcher"], OBJECT_TYPES):
        topics = {journal.topic(it, privileged=it in ("revision", "release")) for it in types}
        count = sum(end for (topic, _), end in journal.ends().items() if topic in topics)
        client = journal.client(group_id=f"{journal.group}{count}", on_eof=None, stop_after_objects=count)
        reference.run(
            {"storage": second.reference_config(), "journal_client": client | {"object_types": list(types)}}
        )
    second.assert_holds(MESSAGES)


@pytest.mark.parametrize("kind", ["postgresql", "cassandra", "sqlite"])
def test_shares_have_no_gap_and_no_overlap(kind, request, job, replay):
    storage = SQLITE if kind == "sqlite" else request.getfixturevalue(kind).config()
    replay.run(job(storage, MESSAGES))

    shares = [dumped(replay, source(storage, share=f"{number}/3")) for number in (1, 2, 3)]

    assert Counter(it for share in shares for it in share) == Counter(dumped(replay, source(storage)))
    assert sum(map(len, shares)) == len(MESSAGES) and all(len(share) > 50 for share in shares)


def test_a_checkpoint_goes_on_after_a_kill(postgresql, second, job, replay, tmp_path):
    replay.run(job(postgresql.config(), MANY))
    config = copy(postgresql.config(), second.config(), checkpoint="copy.json")
    file = tmp_path / "copy.json"

    def is_past_contents():
        parts = json.loads(file.read_text())["parts"] if file.exists() else []
        return parts and all(it["is_done"] for it in parts if it["type"] == "content")

    braked = replay.start(config | {"replayer": {"rate_limit": {"directory": 20}}})
    braked.wait_until(is_past_contents, "the contents")
    assert "another process uses the checkpoint" in replay.run(config, expect=1).stderr
    braked.kill()
    assert second.count("directory") < postgresql.count("directory")
    for other in ({"storage": SQLITE}, {"journal_client": config["journal_client"] | {"share": "1/2"}}):
        assert "Name another file" in replay.run(config | other, expect=1).stderr

    config["storage"] |= {"max_pool_conns": 3}
    assert 0 < stored(replay.run(config)) <= len(of_type(MANY, "directory", "revision"))
    assert_same_rows(second, postgresql)
    again = replay.run(config)
    assert stored(again) == 0 and "delete it to read all again" in again.stderr


def test_it_reads_a_standby_through_its_restart(own, private_servers, job, second, replay):
    pair = own(PostgresqlPair(private_servers, references=False))
    replay.run(job(pair.config(), MANY))
    pair.wait_for_standby()
    standby = {"cls": "postgresql", "db": pair.uri(private_servers.port(pair.standby))}
    slow = {"rate_limit": {"content": 1000}, "memory_limit": "100 kB"}

    copying = replay.start(copy(standby, second.config(), slow))
    copying.wait_until(lambda: second.count("content"), "the first contents")
    private_servers.kill(pair.standby)
    copying.wait_until(lambda: "waiting for the source" in copying.stderr, "the outage")
    private_servers.up(pair.standby)
    copying.wait()

    assert_same_rows(second, pair)


def test_people_are_hashed_once_and_given_no_name(postgresql, job, replay):
    named, hashed = (of_type(MESSAGES, "revision")[start:][:3] for start in (0, 3))
    manifest = named[0].to_object().evolve(message=b"odd", raw_manifest=b"commit 0\0")
    hashed += [as_message(manifest)]
    like_a_hash = Person(fullname=b"A name of exactly 32 characters.", name=None, email=None)
    lookalike = named[1].to_object().evolve(author=like_a_hash, committer=like_a_hash)
    named += [as_message(lookalike)]
    wrong_id = lookalike.to_dict() | {"id": bytes(20)}
    replay.run(job(postgresql.config(), [*named, *map(anonymised, hashed)], privileged=False))
    replay.run(
        job(SQLITE | {"db": "other.db"}, [Message.from_fields("revision", wrong_id)], privileged=False)
    )
    (left,) = dumped(replay, source(SQLITE | {"db": "other.db"}, privileged=False))
    assert like_a_hash.fullname not in left.value

    def people(messages):
        return {it.fields()["id"]: (it.fields()["author"], it.fields()["committer"]) for it in messages}

    public = dumped(replay, source(postgresql.config(), privileged=False))
    assert people(public) == people(map(anonymised, named + hashed))
    assert people(dumped(replay, source(postgresql.config()))) == people([*named, *map(anonymised, hashed)])
    assert stored(replay.run(copy(postgresql.config(), SQLITE))) == len(named + hashed)


def test_a_scrub_records_each_wrong_id_and_broken_row(filled, redis, replay):
    ((revision,),) = filled.query("UPDATE revision SET message = 'x' WHERE object_id = 1 RETURNING id")
    ((directory,),) = filled.query(
        "UPDATE directory SET file_entries = '{-7}' WHERE object_id = 1 RETURNING id"
    )
    ((release,),) = filled.query("UPDATE release SET target = NULL WHERE object_id = 1 RETURNING id")
    config = copy(filled.config(), {"cls": "noop"}, redis.reporter())

    assert stored(replay.run(config)) == len(MESSAGES) - 3

    records = json.loads(replay.run(config, "errors", "list", "--json").stdout)
    kinds = {revision: "WrongId", directory: "BrokenRow", release: "BrokenRow"}
    assert {bytes.fromhex(it["id"]): it["kind"] for it in records} == kinds
    assert any("entries" in it["cause"] and "-7" in it["cause"] for it in records)
    dump = replay.run(config, "dump", "-o", "dump.msgpack")
    assert "The file is not whole" in dump.stdout and directory.hex() in dump.stderr
    replay.run(copy(filled.config(), SQLITE))
    said = replay.run(copy(filled.config(), SQLITE), "verify", expect=1).stderr
    assert "the source has 3 objects" in said and all(it.hex() in said for it in kinds)


def test_a_row_that_the_server_cannot_read_is_one_failure(postgresql, redis, job, replay):
    noise = random.Random(0).randbytes(100_000)
    long = as_message(of_type(MANY, "revision")[0].to_object().evolve(message=noise))
    journal = job(postgresql.config(), [long, *of_type(MANY, "revision")])
    replay.run(journal)
    lose_long_values(postgresql, "revision")
    config = copy(postgresql.config(), {"cls": "noop"}, redis.reporter())

    assert stored(replay.run(config)) == postgresql.count("revision") - 1

    (record,) = json.loads(replay.run(config, "errors", "list", "--json").stdout)
    assert (record["id"], record["kind"]) == (long.fields()["id"].hex(), "BrokenRow")
    assert "XX001" in record["cause"]
    assert verify(replay, journal, "--deep", "--repair", expect=0)["repaired"] == 1
    postgresql.assert_holds([long])


def test_a_status_from_cassandra_is_not_added_beside_its_whole_date(filled, cassandra, job, replay):
    statuses = of_type(MESSAGES, "origin_visit_status")
    replay.run(job(cassandra.config(), statuses))

    report = verify(replay, copy(cassandra.config(), filled.config()), "--repair", expect=1)

    assert report["missing"] and all("milliseconds" in it["cause"] for it in report["objects"])
    assert filled.count("origin_visit_status") == len(statuses)


def test_the_rpc_server_lists_past_an_absent_content(cassandra, own, job, replay):
    contents = of_type(MANY, "content")[:1100]
    replay.run(job(cassandra.config(), contents))
    rows = cassandra.query("SELECT sha256, sha1, sha1_git, blake2s256 FROM content")
    for row in (rows[0], rows[1000]):
        where = " AND ".join(f"{name} = %s" for name in row)
        cassandra.query(f"UPDATE content SET status = 'absent' WHERE {where}", *row.values())

    config = copy(own(Remote(cassandra)).config(), {"cls": "noop"}, object_types=["content"])

    assert stored(replay.run(config)) == len(contents) - 2


def test_a_fill_reads_a_storage_and_goes_on_after_a_kill(postgresql, second, job, replay):
    replay.run(job(postgresql.config(), MANY + MESSAGES))
    config = copy(postgresql.config(), second.config())
    command = ("fill", "--scratch", "scratch", "--memory", "1MB", "--window", "200kB", *SHOW_PHASES)

    first = replay.start(config, *command)
    wait_until(lambda: phases(first).count("reading") > 5, "some windows", interval=0.002)
    first.kill()
    assert "Fill: " in replay.run(config, "status").stdout

    assert stored(replay.run(config, *command)) < len(MANY)
    assert_same_rows(second, postgresql)


def test_one_storage_is_verified_and_repaired_against_another(filled, second, replay):
    config = copy(filled.config(), second.config())
    replay.run(config)
    second.query("DELETE FROM content WHERE object_id = 1; UPDATE release SET name = 'x' WHERE object_id = 1")

    plain, deep = verify(replay, config, expect=1), verify(replay, config, "--deep", "--repair", expect=0)

    assert (plain["missing"], deep["missing"], deep["damaged"], deep["repaired"]) == (1, 1, 1, 2)
    second.assert_holds(MESSAGES)
    assert "`share`" in replay.run(config, "verify", "--since", "1h", expect=2).stderr


@pytest.mark.parametrize("storage", ["postgresql", "cassandra"], indirect=True)
def test_the_rpc_server_gives_what_it_can_list_and_names_the_rest(storage, own, job, second, replay):
    replay.run(job(storage.config(), MESSAGES))
    remote = own(Remote(storage)).config()

    said = replay.run(copy(remote, second.config()), expect=2).stderr
    assert "cannot list" in said and "extid" in said and "object_types" in said

    wanted = of_type(MESSAGES, *LISTED_BY_RPC)
    assert stored(replay.run(copy(remote, second.config(), object_types=LISTED_BY_RPC))) == len(wanted)
    second.assert_holds(map(in_milliseconds, wanted) if storage.server == "cassandra" else wanted)


def test_check_tries_the_source_and_mistakes_name_their_key(filled, replay, tmp_path):
    config = yaml.safe_load((CHECKOUT / "config-examples/copy.yml").read_text())
    replay.run(config, "check", "--offline")
    layered = pipeline("tenacious", filled.config())
    assert "it can be read" in replay.run(copy(layered, SQLITE), "check").stdout

    for keys, said, code in [
        ({"share": "0/4"}, "journal_client.share", 2),
        ({"storage": {"cls": "postgres"}}, "journal_client.storage.cls", 2),
        ({"storage": {"cls": "memory"}}, "cannot give its objects back", 2),
        ({"storage": {"cls": "sqlite", "db": "absent.db"}}, "absent.db", 1),
        ({"checkpoint": "no/such/folder"}, "cannot use the checkpoint", 1),
    ]:
        config = {"journal_client": source(filled.config()) | keys, "storage": {"cls": "noop"}}
        assert said in replay.run(config, expect=code).stderr
    assert not (tmp_path / "absent.db").exists()
