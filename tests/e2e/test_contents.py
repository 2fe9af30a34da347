"""`replay contents`: what becomes of each file, whatever either side does."""

import gzip
import itertools
import re
import shutil
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import msgpack
import pytest
from swh.model.model import Content

from harness import HOST
from harness.gateway import MSGPACK, Gateway, Reply
from harness.health import get
from harness.messages import Message, as_message
from harness.objstorages import file_of, names, some_files, without_bytes
from harness.objstorages.local import Pathslicing, RpcServer
from harness.objstorages.web import PAGE, Web
from harness.ports import free_port
from harness.relay import Relay

COMPRESSIONS = ("none", "gzip", "zlib", "bz2", "lzma")
STREAMED = 3 << 20


@pytest.fixture
def mirror(file_mirror):
    return file_mirror


def name(file):
    return file.sha1.hex()


def counters(statsd):
    """The sum of each counter and the number of each timer's samples, by name and tags."""
    totals = Counter()
    for line in statsd.packets():
        metric, kind, *tags = line.split("|")
        metric, value = metric.split(":")
        if metric.startswith(("swh_content_replayer", "swh_objstorage")):
            tags = [tag for part in tags if part.startswith("#") for tag in part[1:].split(",")]
            totals[metric, *sorted(tags)] += int(value) if kind == "c" else 1
    return totals


def test_decisions_and_metrics_are_the_references(mirror, reference_for_files, own, tmp_path):
    present, excluded, missing, short, wrong, *good = some_files(12)[::-1]
    hidden, large = file_of(5).evolve(status="hidden"), file_of(20_001)
    mirror.offer(files := [present, excluded, hidden, large, *good])
    mirror.announce([missing, short, wrong])
    mirror.source.stored[name(short)] = gzip.compress(short.data[1:])
    mirror.source.stored[name(wrong)] = gzip.compress(file_of(wrong.length, seed=1).data)
    (tmp_path / "excluded").write_bytes(b"".join(sorted([bytes(20), excluded.sha1, b"\xff" * 20])))
    flags = ["-n", str(len(files) + 3), "--exclude-sha1-file", "excluded", "--size-limit", "20000"]
    flags += ["--check-dst", "--check-src-hashes", "--concurrency", "2"]

    theirs = own(Pathslicing())
    for folder in (theirs, mirror.folder):
        folder.add([present])
    client = mirror.journal.client(on_eof=None, group_id=f"{mirror.journal.group}.theirs")
    config = {
        "objstorage": mirror.source.config(),
        "objstorage_dst": theirs.config(),
        "journal_client": client,
    }
    reference_for_files.run(config, *flags)
    assert mirror.run("contents", *flags).stdout.endswith("Done.\n")

    assert mirror.folder.names() == theirs.names() == names([present, *good])
    mirror.folder.assert_holds([present, *good])
    ours, expected = counters(mirror.replay.statsd), counters(reference_for_files.statsd)
    exact = ("swh_content_replayer_operations_total", "swh_content_replayer_bytes")
    assert {key: ours[key] for key in ours if key[0] in exact} == {
        key: expected[key] for key in expected if key[0] in exact
    }
    assert ours["swh_content_replayer_operations_total", "decision:hash_mismatch"] == 1
    assert set(expected) - set(ours) == set()
    assert mirror.kinds() == {
        name(missing): "NotFound",
        name(short): "LengthMismatch",
        name(wrong): "HashMismatch",
    }
    assert mirror.journal.lag() == 0


@pytest.mark.parametrize(("source", "destination"), [*itertools.pairwise([*COMPRESSIONS, "none"])])
def test_each_compression_is_read_and_written(source, destination, own, job, replay):
    source = own(Pathslicing(compression=source, slicing="0:1/0:3/5:"))
    destination = own(Pathslicing(compression=destination, slicing="", primary_hash="sha256"))
    files = [*some_files(), Content.from_data(file_of(STREAMED // 3 + 50_000).data.hex().encode())]
    source.add(files)
    config = {"objstorage": source.config(), "objstorage_dst": destination.config()}
    replay.run(config | {"journal_client": job({}, without_bytes(files))["journal_client"]}, "contents")
    destination.assert_holds(files)
    assert {destination.path_of(file).stat().st_mode & 0o777 for file in files} == {0o644}


def test_compressed_bytes_go_as_they_are(mirror):
    mirror.offer(files := [*some_files(), file_of(STREAMED)])
    mirror.run("contents")
    assert {name(it): mirror.folder.path_of(it).read_bytes() for it in files} == mirror.source.stored


@pytest.mark.parametrize("size", [1000, STREAMED], ids=["small", "streamed"])
def test_nothing_wrong_is_stored(mirror, size):
    good = file_of(size)
    damages = [
        ("Corrupt", lambda data: gzip.compress(data, 1)[:-5]),
        ("Corrupt", lambda data: gzip.compress(data, 1) + b"more"),
        ("Corrupt", lambda data: data),
        ("LengthMismatch", lambda data: gzip.compress(data[:-1], 1)),
        ("LengthMismatch", lambda data: gzip.compress(data + bytes(20 << 20), 1)),
        ("HashMismatch", lambda data: gzip.compress(data[::-1], 1)),
    ]
    expected = {}
    for seed, (kind, damage) in enumerate(damages, 1):
        mirror.announce([file := file_of(size, seed)])
        mirror.source.stored[name(file)], expected[name(file)] = damage(file.data), kind
    for seed, other_hash in enumerate(["sha1_git", "sha256", "blake2s256"], 10):
        file = file_of(size, seed)
        mirror.offer([file.evolve(**{other_hash: file.hashes()[other_hash][::-1]})])
        expected[name(file)] = "HashMismatch"
    mirror.offer([good])
    mirror.run("contents")
    assert mirror.folder.names() == names([good])
    assert mirror.kinds() == expected


def test_a_message_that_names_no_file_is_recorded(mirror):
    good = file_of(10)
    fields = as_message(good.evolve(data=None)).fields()
    broken = [{"length": None}, {"length": -1}, {"sha1": b"short"}, {"status": b"hidden"}, {"status": None}]
    values = [Message.from_fields("content", fields | change).value for change in broken] + [b"\xc1", b"\x01"]
    mirror.journal.publish(Message("content", value, b"%d" % n) for n, value in enumerate([*values, None]))
    mirror.offer([good])
    mirror.run("contents")
    mirror.folder.assert_holds([good])
    assert mirror.redis.client().dbsize() == len(values)
    kinds = {it.value: it.fields["exc"][-1].partition(":")[0] for it in mirror.redis.records()}
    assert kinds == dict.fromkeys(values, "Malformed") | {b"\xc1": "Undecodable"}
    assert mirror.journal.lag() == 0
    assert mirror.json("status")["failures"]["types"] == {"file": len(values)}
    assert sorted(it["message"] for it in mirror.json("errors", "show")) == sorted(it.hex() for it in values)
    retried = mirror.json("errors", "retry")
    assert (retried["stored"], retried["left"]) == (0, len(values))
    assert mirror.json("errors", "purge", "--yes")["deleted"] == len(values)


@pytest.mark.parametrize("fault", [503, 429, 500, 200, "reset", "cut short"])
def test_an_outage_of_the_source_is_never_not_found(mirror, own, fault):
    relay, (first, *later) = own(Relay(mirror.source.port)), some_files(20)
    mirror.config["objstorage"] = mirror.source.config(relay.port)
    mirror.offer([first])
    address = f"{HOST}:{free_port()}"
    worker = mirror.follow(poison_after=1, http=address)
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the first file")
    if fault == "reset":
        relay.cut()
    else:
        mirror.source.fault = lambda _: [b"\x1f"] if fault == "cut short" else fault
    mirror.offer(later)
    worker.wait_until(lambda: "\nreplay_outage 1\n" in get(address, "/metrics")[1], "an outage")
    time.sleep(2)
    assert mirror.journal.lag() == len(later)
    relay.resume()
    mirror.source.fault = lambda _: None
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the later files")
    metrics = get(address, "/metrics")[1]
    assert f'replay_file_decisions_total{{decision="copied"}} {1 + len(later)}' in metrics
    sent = re.findall(r'replay_file_requests_allowed\{server="(\w+)",operation="(\w+)"', metrics)
    assert set(sent) == {("source", "read"), ("destination", "lookup"), ("destination", "write")}
    worker.stop()
    mirror.folder.assert_holds(later)
    assert mirror.records() == {}


def test_a_folder_that_is_gone_is_waited_for_and_never_made(mirror, tmp_path):
    first, *later = some_files()
    mirror.offer([first])
    worker = mirror.follow()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the first file")
    shutil.move(mirror.folder.root, tmp_path / "unmounted")
    mirror.offer(later)
    worker.wait_for_output("No such file")
    assert not mirror.folder.root.exists() and mirror.journal.lag() == len(later)
    shutil.move(tmp_path / "unmounted", mirror.folder.root)
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the later files")
    mirror.folder.assert_holds([first, *later])


def test_a_root_that_moves_to_another_file_system_is_waited_for(mirror, own, tmp_path):
    root, underneath = tmp_path / "root", Path(own(tempfile.TemporaryDirectory(dir="/dev/shm")))
    assert underneath.stat().st_dev != mirror.folder.root.stat().st_dev

    def mount(folder):
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").replace(root)

    mount(mirror.folder.root)
    mirror.config["objstorage_dst"]["root"] = str(root)
    worker = mirror.follow()
    worker.wait_until(mirror.journal.members, "the worker to join")
    mount(underneath)
    mirror.offer(files := some_files())
    worker.wait_for_output("another file system")
    mount(mirror.folder.root)
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the files")
    mirror.folder.assert_holds(files)
    assert list(underneath.iterdir()) == []


def test_files_that_the_source_lacks_hold_up_the_offset_and_no_other_file(mirror):
    late, others = [file_of(10, seed) for seed in range(600)], some_files(30)
    mirror.config["journal_client"]["batch_size"] = 10
    mirror.announce(late)
    mirror.offer(others)
    worker = mirror.follow(not_found_after="1h")
    worker.wait_until(lambda: mirror.folder.names() == names(others), "the other files")
    worker.stop()
    assert mirror.journal.lag() == len(late) + len(others) and mirror.records() == {}

    mirror.source.asked.clear()
    worker = mirror.follow()
    worker.wait_until(lambda: set(mirror.source.asked) >= names(late), "a try at each")
    mirror.source.add(late)
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the late files")
    mirror.folder.assert_holds(late)
    assert mirror.records() == {}


def test_a_file_that_stays_missing_is_recorded_only_when_redis_takes_it(mirror):
    worker = mirror.follow(not_found_after=2)
    worker.wait_until(mirror.journal.members, "the worker to join")
    mirror.redis.kill()
    mirror.announce([missing := file_of(10)])
    worker.wait_for_output("NotFound")
    time.sleep(1)
    assert mirror.journal.lag() == 1
    mirror.redis.up()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the record")
    assert mirror.kinds() == {name(missing): "NotFound"}


@pytest.mark.parametrize("status", [500, 403])
def test_a_file_that_alone_keeps_failing_is_recorded(mirror, status):
    poison, refused = file_of(10), file_of(11)
    mirror.source.fault = {name(poison): status, name(refused): 451}.get
    mirror.offer([file_of(12), poison, refused])
    mirror.config["replayer"]["poison_after"] = 1
    mirror.run("contents")
    assert mirror.kinds() == {name(poison): "Poison", name(refused): "Refused"}


def test_a_source_that_lacks_every_file_is_waited_for(mirror):
    absent = [file_of(10, seed) for seed in range(1020)]
    mirror.announce(absent)
    worker = mirror.follow()
    worker.wait_for_output("1000 files in a row")
    worker.wait_until(lambda: len(mirror.records()) == 1000, "the first records")
    time.sleep(1)
    assert len(mirror.records()) == 1000 and mirror.journal.lag() > 0
    mirror.offer([file_of(11)])
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the verdicts")
    assert set(mirror.records()) == names(absent)


def test_a_gateway_that_answers_404_in_an_outage_gets_no_file_recorded(mirror):
    first, absent, *later = some_files(20)
    mirror.offer([first])
    worker = mirror.follow()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the first file")
    mirror.source.fault = lambda _: 404
    mirror.announce([absent])
    mirror.offer(later)
    worker.wait_for_output("no longer gives")
    worker.wait_until(lambda: set(mirror.source.asked) >= names(later), "a try at each")
    time.sleep(1)
    assert mirror.records() == {} and mirror.journal.lag() == 1 + len(later)
    mirror.source.fault = lambda _: None
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the later files")
    mirror.folder.assert_holds(later)
    assert mirror.kinds() == {name(absent): "NotFound"}


def test_the_withdrawal_of_the_last_copied_file_delays_records_only_until_the_next(mirror):
    withdrawn, absent, following = some_files(3)
    mirror.offer([withdrawn])
    worker = mirror.follow()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the first file")
    del mirror.source.stored[name(withdrawn)]
    mirror.announce([absent])
    worker.wait_for_output("no longer gives")
    mirror.offer([following])
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the record")
    assert mirror.kinds() == {name(absent): "NotFound"}


def test_a_web_page_is_a_file_unless_the_server_gives_it_for_every_name(mirror):
    page = Content.from_data(PAGE)
    mirror.config["objstorage"] = mirror.source.config(compression="none")
    mirror.source.stored[name(page)] = PAGE
    mirror.announce([page])
    mirror.run("contents")
    mirror.folder.assert_holds([page])
    mirror.source.fault = lambda _: 200
    assert "a file that does not exist" in mirror.run("check", expect=1).stdout


def test_a_topic_whose_messages_name_no_files_stops_the_worker(mirror):
    mirror.journal.publish(Message("content", b"\x80", b"%d" % n) for n in range(150))
    assert "messages in a row name no file" in mirror.run("contents", expect=1).stderr
    assert 150 - mirror.journal.lag() <= mirror.redis.client().dbsize() <= 100


def test_a_killed_worker_leaves_no_partial_file(mirror):
    large, released = file_of(STREAMED), threading.Event()

    def half_and_no_more():
        yield mirror.source.stored[name(large)][: STREAMED // 2]
        released.wait()

    mirror.source.fault = lambda asked: half_and_no_more() if asked == name(large) else None
    mirror.offer([large])
    worker = mirror.follow()
    worker.wait_until(lambda: any(it.stat().st_size for it in mirror.folder.root.rglob("*.tmp")), "a part")
    worker.kill()
    released.set()
    assert not mirror.folder.path_of(large).exists() and mirror.journal.lag() == 1
    mirror.source.fault = lambda _: None
    mirror.run("contents")
    mirror.folder.assert_holds([large])


def test_a_file_that_is_there_stays_without_the_check_too(mirror):
    kept, lacking = file_of(10), file_of(11)
    mirror.offer([kept])
    mirror.announce([lacking])
    for file in (kept, lacking):
        mirror.folder.reference.add(b"earlier", file.hashes())
    mirror.run("contents", "--no-check-dst")
    assert mirror.folder.reference.get(kept.hashes()) == b"earlier" and mirror.records() == {}
    found = "swh_content_replayer_operations_total", "decision:not_found", "status:found_in_dst"
    assert counters(mirror.replay.statsd)[found] == 1


def test_the_rpc_server_as_destination_through_a_crash_and_as_source(mirror, own):
    server, back = own(RpcServer(mirror.folder)), own(Pathslicing())
    first, *later = files = [*some_files(), file_of(STREAMED)]
    mirror.config["objstorage_dst"] = server.config()
    mirror.offer([first])
    worker = mirror.follow()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the first file")
    server.process.kill()
    mirror.offer(later)
    worker.wait_for_output("onnection refused")
    server.up()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the later files")
    worker.stop()
    mirror.folder.assert_holds(files)

    mirror.announce([missing := file_of(5)])
    mirror.config |= {"objstorage": server.config(), "objstorage_dst": back.config()}
    mirror.config["journal_client"]["group_id"] += ".back"
    mirror.run("contents")
    back.assert_holds(files)
    assert mirror.kinds() == {name(missing): "NotFound"}


def test_a_full_disk_behind_the_rpc_server_is_waited_out(mirror, own):
    gateway, (full, *others) = own(Gateway(own(RpcServer(mirror.folder)).port)), some_files(9)[::-1]
    error = {"type": "OSError", "args": [28], "message": "[Errno 28] No space left on device"}
    reply = Reply(500, msgpack.packb(error), MSGPACK)
    gateway.fault = lambda call: reply if call.route == "content/add" and full.data in call.body else None
    mirror.config["objstorage_dst"] = {"cls": "remote", "url": gateway.url}
    mirror.offer([full])
    worker = mirror.follow(poison_after=0.1)
    for file in others:
        mirror.offer([file])
        worker.wait_until(lambda file=file: mirror.folder.holds(file), "another file")
        time.sleep(0.5)
    gateway.fault = lambda _: None
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the end")
    mirror.folder.assert_holds([full])


def test_a_multiplexer_finds_a_file_missing_only_when_each_member_says_so(mirror, own):
    fallback, (in_first, corrupt, *in_second) = own(Web()), some_files(6)[::-1]
    members = [mirror.source.config(), {"cls": "read-only", "storage": fallback.config()}]
    mirror.config["objstorage"] = {"cls": "multiplexer", "objstorages": members}
    mirror.source.add([in_first])
    mirror.source.stored[name(corrupt)] = b"no gzip"
    fallback.add([corrupt, *in_second])
    mirror.announce([corrupt])
    worker = mirror.follow()
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the corrupt file")

    mirror.source.fault = lambda _: 503
    mirror.announce([in_first, *in_second])
    worker.wait_until(lambda: mirror.folder.names() == names([corrupt, *in_second]), "the fallback's files")
    time.sleep(1)
    assert mirror.journal.lag() > 0
    mirror.source.fault = lambda _: None
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the first member's file")
    mirror.folder.assert_holds([in_first, corrupt, *in_second])
    assert mirror.records() == {}


def test_a_multiplexer_writes_to_each_member_that_lacks_the_file(mirror, own):
    second, old = own(Pathslicing(compression="none")), own(Pathslicing())
    in_old, in_second, *others = files = [*some_files(4), file_of(STREAMED)]
    old.add([in_old])
    second.add([in_second])
    members = [mirror.folder.config(), second.config(), {"cls": "read-only", "storage": old.config()}]
    mirror.config["objstorage_dst"] = {"cls": "multiplexer", "objstorages": members}
    mirror.offer(files)
    mirror.run("contents")
    for folder in (mirror.folder, second):
        folder.assert_holds([in_second, *others])
        assert name(in_old) not in folder.names()
    assert old.names() == names([in_old])
    assert mirror.json("contents", "verify", "--deep")["checked"] == len(files)


def test_a_source_that_is_overloaded_gets_fewer_requests(mirror):
    places, refusals = threading.Semaphore(3), []

    def three_at_once(asked):
        if not places.acquire(blocking=False):
            refusals.append(asked)
            return 429
        time.sleep(0.01)
        return places.release()

    mirror.source.fault = three_at_once
    mirror.offer(files := [file_of(10, seed) for seed in range(200)])
    mirror.run("contents")
    mirror.folder.assert_holds(files)
    assert 0 < len(refusals) < len(files) / 2


def test_the_limit_in_bytes_holds_files_back(mirror):
    mirror.offer(files := [file_of(100_000, seed) for seed in range(10)])
    worker = mirror.follow(rate_limit={"bytes": "1 KiB"})
    worker.wait_until(mirror.journal.members, "the worker to join")
    time.sleep(2)
    assert len(mirror.folder.names()) <= 1
    file = mirror.replay.folder / worker.command[2]
    file.write_text(file.read_text().replace("1 KiB", "1 GiB"))
    worker.signal(1)
    worker.wait_until(lambda: mirror.journal.lag() == 0, "the files")
    mirror.folder.assert_holds(files)
