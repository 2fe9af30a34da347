"""The commands around `replay contents`: `errors`, `verify`, `takedowns`, `check`, `status` and `offsets`."""

import gzip
import json
import threading

import pytest
import yaml
from test_verify import SQLITE

from harness.messages import Message, as_message
from harness.objstorages import file_of, names, some_files, without_bytes
from harness.objstorages.local import RpcServer
from harness.takedowns import takedown_counts, withdraw
from harness.workers import pipeline


@pytest.fixture
def mirror(file_mirror):
    return file_mirror


@pytest.fixture
def registered(mirror):
    replayer = mirror.config["replayer"]
    replayer["takedowns"] = dict(replayer["error_reporter"])
    mirror.config["objstorage_dst"]["allow_delete"] = True
    return mirror


def retry_with_the_graphs_config(mirror):
    graph = {
        "storage": SQLITE,
        "journal_client": mirror.journal.client(),
        "replayer": mirror.redis.reporter(),
    }
    mirror.replay.run(graph, "errors", "retry")


def test_retry_gets_what_either_program_recorded(mirror, reference_for_files):
    theirs, ours, never = file_of(10), file_of(11), file_of(12)
    mirror.announce([theirs])
    mirror.source.stored[theirs.sha1.hex()] = gzip.compress(theirs.data[::-1])
    config = mirror.config | {"journal_client": mirror.journal.client(on_eof=None)}
    reference_for_files.run(config | {"replayer": mirror.redis.reporter()}, "-n", "1", "--check-src-hashes")
    mirror.announce([ours, never])
    mirror.run("contents")
    records = mirror.records()
    assert set(records) == names([theirs, ours, never])
    assert set(records[theirs.sha1.hex()]) < set(records[ours.sha1.hex()])

    listed = mirror.run("errors", "list").stdout
    assert listed.count("NotFound") == 2 and listed.count("HashMismatch") == 1
    assert mirror.json("status")["failures"]["total"] == 3
    retry_with_the_graphs_config(mirror)
    assert mirror.records() == records

    mirror.source.add([theirs, ours])
    mirror.run("errors", "retry")
    mirror.folder.assert_holds([theirs, ours])
    assert mirror.kinds() == {never.sha1.hex(): "NotFound"}


def test_retry_keeps_the_record_of_a_file_whose_name_another_has(mirror):
    first, late = file_of(10), file_of(11)
    twin = file_of(10, seed=1).evolve(sha1=first.sha1)
    mirror.announce([twin, late])
    mirror.run("contents")
    mirror.folder.add([first, late])
    assert mirror.json("errors", "retry")["stored"] == 1
    assert mirror.kinds() == {twin.sha1.hex(): "NotFound"}


def test_the_graphs_retry_leaves_the_record_of_a_message_that_names_no_file(mirror):
    fields = as_message(file_of(10).evolve(data=None)).fields()
    del fields["status"]  # the content's row needs none
    mirror.journal.publish([Message.from_fields("content", fields)])
    mirror.run("contents")
    retry_with_the_graphs_config(mirror)
    assert [it["type"] for it in mirror.json("errors", "list")] == ["file"]


def test_each_config_purges_only_its_own_records(mirror):
    mirror.announce([file_of(10)])
    mirror.journal.publish([Message("directory", b"\xc1", b"key")])
    mirror.run("contents")
    client = mirror.journal.client(group_id=f"{mirror.journal.group}.graph")
    graph = {
        "storage": pipeline("tenacious", SQLITE),
        "journal_client": client,
        "replayer": mirror.redis.reporter(),
    }
    for config, left in [(graph, 1), (mirror.config, 0)]:
        mirror.replay.run(graph)
        mirror.replay.run(graph, "offsets", "reset", "--to", "earliest")
        before = mirror.redis.client().dbsize()
        assert (
            json.loads(mirror.replay.run(config, "errors", "purge", "--yes", "--json").stdout)["deleted"] == 1
        )
        assert (before, len(mirror.records())) == (2, left)


def test_verify_finds_and_mends_what_is_missing_or_corrupt(mirror):
    missing, lost, cut, swapped, withdrawn, *good = some_files(9)[::-1]
    mirror.offer([missing, lost, cut, swapped, withdrawn, *good, file_of(5).evolve(status="hidden")])
    withdraw(mirror.journal, without_bytes([withdrawn]))
    mirror.folder.add([cut, swapped, *good])
    mirror.folder.path_of(cut).write_bytes(mirror.folder.path_of(cut).read_bytes()[:-9])
    mirror.folder.path_of(swapped).write_bytes(gzip.compress(swapped.data[::-1]))
    del mirror.source.stored[lost.sha1.hex()]

    def listed(*flags, expect=1):
        report = mirror.json("contents", "verify", *flags, expect=expect)
        assert (report["checked"], report["skipped"], report["withdrawn"]) == (8, 1, 1)
        return {it["id"]: (bool(it["problem"]), it["repaired"]) for it in report["files"]}

    def expected(files, is_corrupt, repaired=False):
        return {str(file.swhid()): (is_corrupt, repaired) for file in files}

    assert listed() == expected([missing, lost], False)
    assert listed("--deep") == expected([missing, lost], False) | expected([cut, swapped], True)
    assert listed("--deep", "--repair") == (
        expected([lost], False) | expected([missing], False, True) | expected([cut, swapped], True, True)
    )
    mirror.source.add([lost])
    assert f"repaired {lost.swhid()}" in mirror.run("contents", "verify", "--repair").stdout
    assert listed("--deep", expect=0) == {}
    mirror.folder.assert_holds([missing, lost, cut, swapped, *good])
    assert not mirror.folder.holds(withdrawn) and mirror.journal.committed() == {}


def test_a_repair_never_replaces_another_file_of_that_name(mirror):
    first = file_of(10)
    mirror.offer([first])
    mirror.announce([twin := file_of(10, seed=1).evolve(sha1=first.sha1)])
    mirror.run("contents", "-n", "1")
    (listed,) = mirror.json("contents", "verify", "--deep", "--repair", expect=1)["files"]
    assert listed["id"] == str(twin.swhid()) and "primary_hash" in listed["cause"]
    mirror.folder.assert_holds([first])


def test_a_removed_file_is_deleted_never_copied_again_and_can_be_restored(registered):
    mirror, (removed, recorded, *others) = registered, some_files(5)[::-1]
    mirror.offer([removed, *others])
    mirror.announce([recorded])
    withdraw(mirror.journal, without_bytes([removed]))
    mirror.run("contents")
    assert takedown_counts(mirror.replay, mirror.config) == (1, 0)
    assert mirror.run("takedowns", "list", "--swhids").stdout.split() == [str(removed.swhid())]

    mirror.run("takedowns", "remove", str(removed.swhid()), str(recorded.swhid()), "--save", "saved", "--yes")
    assert mirror.folder.names() == names(others) and mirror.records() == {}
    assert takedown_counts(mirror.replay, mirror.config) == (0, 0)

    mirror.source.add([recorded])
    mirror.run("offsets", "reset", "--to", "earliest")
    assert "2 removed" in mirror.run("contents").stdout
    mirror.run("contents", "verify", "--deep", "--repair")
    assert mirror.folder.names() == names(others)

    mirror.run("takedowns", "restore", "saved")
    mirror.folder.assert_holds([removed])
    assert set(mirror.records()) == names([recorded])


def test_a_file_that_is_removed_during_its_last_try_gets_no_record(registered):
    mirror, removed, released = registered, file_of(10), threading.Event()

    def hold(name):
        if name == removed.sha1.hex():
            released.wait()

    mirror.source.fault = hold
    mirror.announce([removed])
    worker = mirror.follow()
    worker.wait_until(lambda: removed.sha1.hex() in mirror.source.asked, "the try")
    mirror.run("takedowns", "remove", str(removed.swhid()), "--save", "saved", "--yes")
    released.set()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the verdict")
    assert mirror.records() == {}


@pytest.mark.parametrize("is_allowed", [True, False], ids=["allowed", "not allowed"])
def test_a_file_that_was_copied_before_the_register_is_found_through_the_graph(registered, is_allowed, own):
    mirror, (removed, *others) = registered, some_files(3)[::-1]
    mirror.offer([removed, *others])
    mirror.folder.add([removed, *others])
    mirror.config["objstorage_dst"] = own(RpcServer(mirror.folder, allow_delete=is_allowed)).config()
    client = mirror.journal.client(group_id=f"{mirror.journal.group}.graph")
    graph = {"storage": SQLITE, "journal_client": client, "replayer": mirror.config["replayer"]}
    mirror.replay.run(graph)
    command = ("takedowns", "remove", str(removed.swhid()), "--save", "saved", "--yes")
    too_early = mirror.run(*command).stdout
    assert "Not looked for" in too_early and "not stored" not in too_early
    assert "objstorage_dst" in mirror.replay.run(graph, *command).stdout
    assert takedown_counts(mirror.replay, mirror.config) == (0, 1)
    mirror.run(*command)
    assert mirror.folder.holds(removed) != is_allowed
    assert takedown_counts(mirror.replay, mirror.config) == (0, 0 if is_allowed else 1)

    for config in (graph, mirror.config):
        mirror.replay.run(config, "takedowns", "restore", "saved")
    mirror.folder.assert_holds([removed, *others])
    mirror.replay.run(graph, "verify")


def test_check_tries_both_sides_and_status_reads_only_contents(mirror):
    mirror.journal.create()
    mirror.offer(files := some_files())
    report = mirror.run("check").stdout
    assert "the source can be read" in report and "the destination can be written" in report
    assert mirror.folder.names() == set()
    mirror.run("contents", "-n", "3")
    types = mirror.json("status")["types"]
    assert {name: it["lag"] for name, it in types.items()} == {"content": len(files) - 3}
    mirror.config["objstorage_dst"]["root"] += "/absent"
    assert "is no folder" in mirror.run("check", expect=1).stdout
    assert "is no folder" in mirror.run("contents", expect=1).stderr


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"objstorage_dst": {"cls": "winery"}}, [], "cls: remote"),
        ({"objstorage_dst": {"cls": "http", "url": "http://127.0.0.1:1/"}}, [], "can only be read"),
        (
            {"objstorage_dst": {"cls": "pathslicing", "root": ".", "slicing": "0-2"}},
            [],
            "objstorage_dst.slicing",
        ),
        (
            {"objstorage": {"cls": "pathslicing", "root": ".", "compression": "zip"}},
            [],
            "objstorage.compression",
        ),
        ({"objstorage": {"cls": "multiplexer", "objstorages": []}}, [], "objstorage.objstorages"),
        ({"objstorage": None}, [], "objstorage"),
        ({"storage": SQLITE}, [], "a group of its own"),
        ({}, ["--exclude-sha1-file", "cut"], "20"),
        ({}, ["--exclude-sha1-file", "unsorted"], "sorted"),
    ],
)
def test_a_mistake_is_named(change, flags, message, job, replay, tmp_path):
    (tmp_path / "cut").write_bytes(bytes(30))
    (tmp_path / "unsorted").write_bytes(b"b" * 20 + b"a" * 20)
    folder, client = {"cls": "pathslicing", "root": "."}, job({}, [])["journal_client"]
    config = {"objstorage": folder, "objstorage_dst": folder, "journal_client": client} | change
    assert message in replay.run(config, "contents", *flags, expect=2).stderr


def test_a_deployed_config_works_as_an_editor_saved_it(mirror, tmp_path):
    mirror.offer(files := some_files())
    source = mirror.source.config(timeout=10, retry={"total": 5, "status_forcelist": [404, 429]})
    source["url"] = source["url"].replace("//", "//mirror:a-secret@")
    multiplexer = {"cls": "multiplexer", "readonly": True, "objstorages": [source]}
    text = yaml.safe_dump(mirror.config | {"objstorage": multiplexer}).replace("true", "yes")
    (tmp_path / "saved.yml").write_text(
        "\ufeff" + text.replace("timeout: 10", 'timeout: "10"'), newline="\r\n"
    )
    (tmp_path / "empty").touch()
    flags = ("--stall-report-filename", "stall", "--exclude-sha1-file", "empty")
    output = mirror.replay.run(tmp_path / "saved.yml", "-l", "debug", "contents", *flags).output
    mirror.folder.assert_holds(files)
    assert (tmp_path / "stall").read_text() == "0\n"
    assert "a-secret" not in output and "WARN" not in output
