"""`verify --deep` finds exactly the objects that are damaged, and `--repair` mends them."""

import datetime
import json
import os
import random
import re
import shutil
import sqlite3
from contextlib import ExitStack

import pytest
from swh.journal.serializers import value_to_kafka
from test_verify import MESSAGES, SQLITE, changed, tombstone, verify

from harness.damage import CassandraDamage, PostgresqlDamage, change_sqlite_row, other_value, sqlite_rows
from harness.fresh import KINDS, fresh
from harness.generator import generate
from harness.journal import anonymised
from harness.messages import Message, as_message, of_type
from harness.vectors import vectors
from harness.workers import pipeline, tenacious

SEED = int(os.environ.get("REPLAY_SEED", 0))
FEW = list(generate(110))
COLUMNS_AT_ONCE = 12
# It shows either of two branches with one name, and is asked for a skipped content by `sha1` alone.
UNSEEN_BY_REFERENCE = re.compile("two are named|skipped_content_by_(?!sha1`)")
REVISIONS = of_type(MESSAGES, "revision")


@pytest.fixture
def backend(request, own, servers):
    """Its `storage` block."""
    return SQLITE if request.param == "sqlite" else fresh(request.param, servers, own(ExitStack())).config()


def deep(replay, config, *args, expect):
    return verify(replay, config, "--deep", *args, expect=expect)


def listed(report, messages):
    """The messages of a stream file that a report names."""
    at, by_byte = 0, {}
    for message in messages:
        by_byte[str(at)] = message
        at += 1 + len(value_to_kafka(message.object_type)) + len(message.value)
    return {by_byte[it["place"].rpartition(" ")[2]] for it in report["objects"]}


def fields(report):
    return {it["id"]: it.get("fields") for it in report["objects"]}


def swhid(message):
    return str(message.to_object().swhid())


def with_fields(message, /, **fields):
    return Message.from_fields(message.object_type, message.fields() | fields)


@pytest.mark.parametrize("storage", ["postgresql", "cassandra"], indirect=True)
def test_damage_to_any_column_is_found_where_the_reference_sees_it(storage, job, replay):
    chance, config = random.Random(SEED), job(storage.config(), FEW)
    replay.run(config)
    damage = (PostgresqlDamage if storage.server == "postgres" else CassandraDamage)(storage)
    columns, found = damage.columns(), 0
    chance.shuffle(columns)

    for start in range(0, len(columns), COLUMNS_AT_ONCE):
        hit = [it for it in columns[start : start + COLUMNS_AT_ONCE] if damage.damage(chance, *it)]
        affected = {message: lines for message in FEW if (lines := storage.differences([message]))}
        report = deep(replay, config, expect=None)
        ours = listed(report, FEW)
        unseen = [it for it in report["objects"] if UNSEEN_BY_REFERENCE.search(it.get("problem") or "")]
        assert ours <= affected.keys() | listed({"objects": unseen}, FEW), (hit, report["objects"])
        for message in affected.keys() - ours:
            # The reference reads some objects by lists, which fail whole.
            assert "fails to read" in affected[message][0], (hit, affected[message])
            assert of_type(ours, message.object_type), (hit, affected[message])
        deep(replay, config, "--repair", expect=0)
        assert deep(replay, config, expect=0)["objects"] == [], hit
        damage.delete_other_objects()
        assert storage.differences(affected) == [], hit
        found += report["damaged"]
    assert found > 40


def test_damage_to_any_column_of_sqlite_is_found_in_its_one_object(job, replay, tmp_path):
    chance, config = random.Random(SEED), job(SQLITE, FEW)
    replay.run(config)
    file = tmp_path / SQLITE["db"]
    pristine = shutil.copy(file, tmp_path / "pristine.db")
    tables = sqlite_rows(pristine)
    # The order of entries and branches is no part of an object, and a changed link damages two.
    columns = [(table, it) for table, rows in tables.items() if rows for it in rows[0]]
    columns = [
        it for it in columns if (it[1] != "position" and not it[1].endswith("_id")) or it[1] == "parent_id"
    ]
    tried = 0

    for table, column in chance.sample(columns, 50):
        shutil.copy(pristine, file)
        row = chance.choice(tables[table])
        value = other_value(chance, row[column], [it[column] for it in tables[table]])
        try:
            change_sqlite_row(file, table, row, column, value)
        except sqlite3.IntegrityError:
            continue
        if value == row[column]:
            continue
        (message,) = listed(deep(replay, config, "--repair", expect=0), FEW)
        owner = next((row[it] for it in row if it in ("id", f"{message.object_type}_id")), None)
        assert table.startswith(message.object_type) and owner in (None, message.fields().get("id")), (
            table,
            column,
        )
        mended = sqlite_rows(file)
        assert all(row in mended[name] for name, rows in tables.items() for row in rows), (table, column)
        tried += 1
    assert tried > 30


@pytest.mark.parametrize("backend", [*KINDS, "sqlite"], indirect=True)
def test_a_mirror_of_every_vector_has_no_damage(backend, journal, replay):
    journal.publish([*(it.message for it in vectors() if it.message.value), *MESSAGES], privileged=True)
    config = {"storage": pipeline(tenacious(1000), backend), "journal_client": journal.client()}
    replay.run(config)

    plain, report = verify(replay, config, expect=None), deep(replay, config, expect=None)

    assert fields(report) == fields(plain)
    assert (report["damaged"], report["checked"]) == (0, plain["checked"])
    assert "damaged" not in plain and report["uncompared"] == {}


def test_shared_rows_damage_each_of_their_objects(journal, postgresql, replay):
    journal.partitions = 2
    journal.publish(MESSAGES)
    config = {"storage": postgresql.config(), "journal_client": journal.client()}
    replay.run(config)
    author = REVISIONS[0].fields()["author"]
    ((entry, target),) = postgresql.query(
        "SELECT e.id, target FROM directory, unnest(file_entries) AS listed JOIN directory_entry_file e "
        "ON e.id = listed GROUP BY 1, 2 ORDER BY count(*) DESC LIMIT 1"
    )
    postgresql.query("UPDATE person SET email = 'wrong' WHERE fullname = %s", author["fullname"])
    postgresql.query("DELETE FROM directory_entry_file WHERE id = %s", entry)
    expected = {}
    for message in of_type(MESSAGES, "revision", "release", "directory"):
        sent = message.fields()
        wrong = [f"{role}.email" for role in ("author", "committer") if sent.get(role) == author]
        wrong += ["entries"] * any(it["target"] == target for it in sent.get("entries", ()))
        expected |= {swhid(message): wrong} if wrong else {}

    assert replay.run(config, "verify").stdout.splitlines()[-1].startswith("This checked presence only")
    assert fields(deep(replay, config, expect=1)) == expected and len(expected) > 5
    shown = replay.run(config, "verify", "--deep", expect=1)
    assert f"damaged  {swhid(REVISIONS[0])}: author.email" in shown.stdout
    assert f"{len(expected)} objects damaged" in shown.stderr

    assert "Nothing is missing or damaged" in replay.run(config, "verify", "--deep", "--repair").stdout
    postgresql.assert_holds(MESSAGES)


@pytest.mark.parametrize("backend", ["postgresql", "cassandra", "sqlite"], indirect=True)
def test_either_of_two_with_one_key_may_be_stored(backend, journal, replay):
    revision, release = REVISIONS[0], of_type(MESSAGES, "release")[0]
    split_otherwise = release.fields()["author"] | {"name": b"Other"}
    later = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
    rivals = [changed("content", ctime=later), with_fields(revision, synthetic=True)]
    rivals += [with_fields(release, author=split_otherwise), changed("origin_visit_status", status="failed")]
    config = {"storage": backend, "journal_client": journal.client()}
    journal.partitions = 2
    for messages in (rivals, MESSAGES):
        journal.publish(messages, partition=int(messages is rivals))
        replay.run(config)

    for narrowed in ((), ("-t", "revision"), ("--partitions", "0"), ("--partitions", "1")):
        assert deep(replay, config, *narrowed, expect=0)["objects"] == []


@pytest.mark.parametrize("backend", ["postgresql", "cassandra", "sqlite"], indirect=True)
def test_a_repair_gives_anonymised_people_their_names_and_never_takes_them(backend, job, replay):
    named = [it for it in of_type(MESSAGES, "revision", "release") if it.fields()["author"]]
    hashed, privileged = job(backend, map(anonymised, named), privileged=False), job(backend, named)
    replay.run(hashed)
    assert deep(replay, hashed, expect=0)["damaged"] == 0

    report = deep(replay, privileged, "--repair", expect=0)

    assert (report["damaged"], report["repaired"]) == (len(named), len(named))
    assert deep(replay, hashed, "--repair", expect=0)["objects"] == []
    shown = json.loads(replay.run(privileged, "show", swhid(named[0]), "--json").stdout)["objects"][0]
    assert shown["object"]["author"]["name"] == named[0].fields()["author"]["name"].hex()


@pytest.mark.parametrize("backend", ["postgresql", "cassandra", "sqlite"])
def test_a_broken_row_keeps_its_names_through_an_anonymised_repair(backend, request, job, replay, tmp_path):
    storage = None if backend == "sqlite" else request.getfixturevalue(backend)
    block, revision = storage.config() if storage else SQLITE, REVISIONS[0]
    named = job(block, [revision])
    replay.run(named)
    if backend == "sqlite":
        change_sqlite_row(tmp_path / SQLITE["db"], "revision", {"id": revision.fields()["id"]}, "type", "odd")
    else:
        storage.query("UPDATE revision SET directory = NULL WHERE id = %s", revision.fields()["id"])

    report = deep(replay, job(block, [anonymised(revision)], privileged=False), "--repair", expect=0)

    assert report["repaired"] == 1 and report["objects"][0]["problem"]
    assert deep(replay, named, expect=0)["objects"] == []


def test_names_in_an_unprivileged_journal_may_split_in_two_ways(postgresql, job, replay):
    author = REVISIONS[0].fields()["author"]
    same_person = REVISIONS[0].to_object()
    same_person = same_person.evolve(committer=same_person.author.evolve(name=b"Other"))
    messages = [as_message(same_person), with_fields(REVISIONS[1], author=author | {"name": None}, id=b"")]
    config = job(postgresql.config(), messages, privileged=False)
    replay.run(config)

    report = deep(replay, config, expect=0)

    assert (report["checked"], report["objects"]) == (2, [])


def test_a_withdrawn_object_is_not_repaired(journal, postgresql, replay):
    journal.publish([*REVISIONS, tombstone(REVISIONS[0])])
    config = {"storage": postgresql.config(), "journal_client": journal.client()}
    replay.run(config)
    postgresql.query("UPDATE revision SET message = 'taken down' WHERE id = %s", REVISIONS[0].fields()["id"])

    report = deep(replay, config, "--repair", expect=0)

    assert (report["damaged"], report["withdrawn"]) == (0, 1)
    assert postgresql.query("SELECT count(*) FROM revision WHERE message = 'taken down'") == [(1,)]


@pytest.mark.parametrize("storage", ["postgresql", "cassandra"], indirect=True)
def test_a_kill_during_a_repair_loses_no_object(storage, job, replay):
    right = of_type(generate(1500), "directory", "revision")
    wrong = [
        with_fields(it, entries=[{**entry, "name": entry["name"] + b"~"} for entry in it.fields()["entries"]])
        if it.object_type == "directory"
        else with_fields(it, parents=[bytes(20)] * 3)
        for it in right
    ]
    replay.run(job(storage.config(), wrong, replayer={"validate": False}))
    config = job(storage.config(), right)
    config["journal_client"]["batch_size"] = 10

    for lines in (1, 30, 60):
        repair = replay.start(config, "verify", "--deep", "--repair")
        repair.wait_until(lambda: repair.stdout.count("\n") >= lines, "some repairs")  # noqa: B023
        repair.kill()
        assert verify(replay, config, expect=0)["missing"] == 0

    assert deep(replay, config, "--repair", expect=0)["damaged"] > 0
    storage.assert_holds(right[::5])
    assert deep(replay, config, expect=0)["objects"] == []


def test_what_cannot_be_read_or_replaced_is_named(remote, postgresql, job, replay):
    config = job(remote.config(), MESSAGES)
    replay.run(config)
    postgresql.query("UPDATE revision SET message = 'wrong' WHERE id = %s", REVISIONS[0].fields()["id"])

    (item,) = deep(replay, config, "--repair", expect=1)["objects"]

    assert (item["fields"], item["repaired"]) == (["message"], False) and item["cause"]
    assert (
        "gives its objects back"
        in replay.run(job({"cls": "memory"}, FEW), "verify", "--deep", expect=2).stderr
    )
    piped = config | {"journal_client": {"cls": "stream", "path": "-"}}
    assert "not a pipe" in replay.run(piped, "verify", "--deep", expect=2).stderr
