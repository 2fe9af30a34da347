"""`replay contents` with a bucket or a container at one end, and the reference at the other."""

import gzip
import json
import re
import threading
import time
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from harness import HOST
from harness.objstorages import file_of, names, some_files, without_bytes
from harness.objstorages.cloud import S3, SECRET, WRONG_SECRET, Azure
from harness.objstorages.front import Answer, Front
from harness.objstorages.local import Pathslicing
from harness.relay import Relay
from harness.takedowns import withdraw

COMPRESSIONS = ("none", "gzip", "zlib", "bz2", "lzma")
PART = 8 << 20


def is_part(request):
    return "partNumber=" in request.target or "comp=block&" in request.target


def writes(front):
    return [it for it in front.requests if it.method in ("PUT", "POST") and "replay-check" not in it.target]


def assert_no_upload_is_left(cloud, files):
    """Azure has no way to abort one, and drops its blocks after a week."""
    assert isinstance(cloud, Azure) or not any(map(cloud.has_unfinished_upload, names(files)))


@pytest.fixture(params=[S3, Azure], ids=["s3", "azure"])
def kind(request):
    return request.param


@pytest.fixture
def cloud(kind, own, servers):
    return own(kind(servers))


@pytest.fixture
def bucket(own, servers):
    return own(S3(servers))


@pytest.fixture
def folder(own):
    return own(Pathslicing(compression="none"))


@pytest.fixture
def copying(job):
    """Makes a config that copies `files`, as a stream file names them."""

    def config(source, destination, files, **sections):
        client = job({}, without_bytes(files))["journal_client"]
        return {"objstorage": source, "objstorage_dst": destination, "journal_client": client, **sections}

    return config


@pytest.fixture
def follow(folder, journal, redis, replay):
    """Starts a worker on the journal, and waits until it has joined. Each side is the folder by default."""

    def start(**sides):
        journal.create(["content"])
        config = {
            "objstorage": folder.config(),
            "objstorage_dst": folder.config(),
            "journal_client": journal.client(on_eof=None),
            "replayer": redis.reporter() | {"not_found_after": 0},
        }
        worker = replay.start(config | sides, "contents")
        worker.wait_until(journal.members, "the worker to join")
        return worker

    return start


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_side_reads_what_the_other_wrote(kind, compression, own, servers, copying, replay):
    source, destination = (own(kind(servers, compression=compression)) for _ in range(2))
    files = some_files()
    source.add(files)
    replay.run(copying(source.config(), destination.config(), files), "contents")
    destination.assert_holds(files)
    assert destination.names() == names(files)


@pytest.mark.parametrize(("prefix", "folder_name"), [("content", "content/"), ("/a b//é+/", "a b/é+/")])
def test_a_prefix_and_a_hash_name_the_files(prefix, folder_name, own, servers, copying, replay):
    source, destination = (own(S3(servers, path_prefix=prefix, primary_hash="sha256")) for _ in range(2))
    files = some_files(3)
    source.add(files)
    replay.run(copying(source.config(), destination.config(), files), "contents")
    assert destination.names() == source.names() == {folder_name + file.sha256.hex() for file in files}


def test_a_small_file_takes_one_write_and_is_never_sent_again(cloud, folder, own, copying, replay):
    files, front = [*some_files(), file_of(3 << 20)], own(Front(cloud.port))
    folder.add(files)
    config = copying(folder.config(), cloud.config(front.port), files)
    for _ in range(2):
        replay.run(config, "contents")
        assert [request.method for request in writes(front)] == ["PUT"] * len(files)
    cloud.assert_holds(files)


def test_a_large_file_goes_in_parts_and_comes_back(kind, folder, own, servers, copying, replay):
    cloud, back = own(kind(servers, compression="none")), own(Pathslicing(compression="none"))
    files, front = [file_of(2 * PART + 1000)], own(Front(cloud.port))
    folder.add(files)
    replay.run(copying(folder.config(), cloud.config(front.port), files), "contents")
    assert [request.length for request in front.requests if is_part(request)] == [PART, PART, 1000]
    cloud.assert_holds(files)
    assert_no_upload_is_left(cloud, files)
    replay.run(copying(cloud.config(), back.config(), files), "contents")
    back.assert_holds(files)


def test_a_file_that_is_there_stays(kind, folder, own, servers, copying, replay):
    cloud, files = own(kind(servers, compression="none")), [file_of(10), file_of(3 << 20), file_of(PART + 1)]
    folder.add(files)
    for name in names(files):
        cloud.overwrite(name, b"earlier")
    replay.run(copying(folder.config(), cloud.config(), files), "contents", "--no-check-dst")
    assert [cloud.reference.get(file.hashes()) for file in files] == [b"earlier"] * len(files)
    assert_no_upload_is_left(cloud, files)


def test_a_request_lost_on_a_pooled_connection_goes_on_a_new_one(own, servers, folder, copying, replay):
    bucket, files = own(S3(servers, compression="none")), [file_of(10), file_of(PART + 3)]
    front, connection, passed = own(Front(bucket.port)), threading.local(), []

    def hang_up_on_the_second_request(request):
        if hasattr(connection, "is_used"):
            raise ConnectionResetError
        connection.is_used = True
        passed.append(request)

    front.fault = hang_up_on_the_second_request
    folder.add(files)
    for name in names(files):
        bucket.overwrite(name, b"earlier")
    config = copying(folder.config(), bucket.config(front.port), files)
    replay.run(config, "contents", "--no-check-dst", timeout=30)
    assert len(passed) < len(front.requests)
    assert sum(request.target.endswith("?uploads=") for request in passed) == 1
    assert [bucket.reference.get(file.hashes()) for file in files] == [b"earlier"] * len(files)
    assert_no_upload_is_left(bucket, files)


def test_an_abort_that_fails_is_sent_again(own, servers, folder, copying, replay):
    bucket, files = own(S3(servers, compression="none")), [file_of(PART + 2)]
    front, faults = own(Front(bucket.port)), [Answer.error(500, "InternalError")]
    front.fault = lambda it: faults.pop() if faults and it.method == "DELETE" else None
    folder.add(files)
    bucket.overwrite(files[0].sha1.hex(), b"earlier")
    replay.run(copying(folder.config(), bucket.config(front.port), files), "contents", "--no-check-dst")
    assert not faults
    assert_no_upload_is_left(bucket, files)


def test_a_leased_blob_stays_and_stops_nothing(own, servers, folder, redis, copying, replay):
    container, (leased, *others) = own(Azure(servers, compression="none")), some_files(3)[::-1]
    front, name = own(Front(container.port)), leased.sha1.hex()
    front.fault = lambda it: (
        Answer.error(412, "LeaseIdMissing") if it.method == "PUT" and name in it.target else None
    )
    folder.add([leased, *others])
    container.overwrite(name, b"earlier")
    config = copying(folder.config(), container.config(front.port), [leased, *others])
    replay.run(config | {"replayer": redis.reporter()}, "contents", "--no-check-dst")
    assert redis.client().dbsize() == 0
    verified = replay.run(config, "contents", "verify", "--deep", "--repair", "--json", expect=1)
    report = json.loads(verified.stdout)
    assert (report["missing"], report["corrupt"], report["repaired"]) == (0, 1, 0)


def test_a_server_without_conditional_writes_is_asked_first(bucket, folder, own, copying, replay):
    (kept, *new), front = some_files(), own(Front(bucket.port))
    front.fault = lambda it: Answer.error(501, "NotImplemented") if "if-none-match" in it.headers else None
    folder.add([kept, *new])
    bucket.overwrite(kept.sha1.hex(), gzip.compress(b"earlier"))
    replay.run(
        copying(folder.config(), bucket.config(front.port), [kept, *new]), "contents", "--no-check-dst"
    )
    bucket.assert_holds(new)
    assert bucket.reference.get(kept.hashes()) == b"earlier"


def test_a_wrong_file_never_appears(kind, folder, own, servers, redis, copying, replay):
    cloud, good, wrong = (
        own(kind(servers, compression="none")),
        some_files(2),
        [file_of(99), file_of(3 * PART)],
    )
    front = own(Front(cloud.port))
    folder.add(good)
    for file in wrong:
        folder.reference.add(file_of(file.length, seed=1).data, file.hashes())
    config = copying(folder.config(), cloud.config(front.port), good + wrong, replayer=redis.reporter())
    replay.run(config, "contents")
    assert any(map(is_part, front.requests))
    assert cloud.names() == names(good)
    assert redis.client().dbsize() == len(wrong)
    assert_no_upload_is_left(cloud, wrong)


def test_a_killed_worker_leaves_no_partial_file(kind, folder, own, servers, copying, replay):
    cloud, files = own(kind(servers, compression="none")), [file_of(PART + 1000)]
    front, released = own(Front(cloud.port)), threading.Event()

    def hold_the_last_part(request):
        if is_part(request) and request.length < PART:
            released.wait()

    front.fault = hold_the_last_part
    folder.add(files)
    worker = replay.start(copying(folder.config(), cloud.config(front.port), files), "contents")
    worker.wait_until(lambda: sum(map(is_part, front.requests)) == 2, "the last part")
    worker.kill()
    released.set()
    assert cloud.names() == set()
    assert isinstance(cloud, Azure) or cloud.has_unfinished_upload(files[0].sha1.hex())
    replay.run(copying(folder.config(), cloud.config(), files), "contents")
    cloud.assert_holds(files)


def test_a_failure_in_the_body_of_a_success_is_a_failure(own, servers, folder, copying, replay):
    bucket, files = own(S3(servers, compression="none")), [file_of(PART + 1)]
    front, faults = own(Front(bucket.port)), [Answer.error(200, "InternalError")]
    front.fault = lambda it: (
        faults.pop() if faults and it.method == "POST" and "uploadId" in it.target else None
    )
    folder.add(files)
    replay.run(copying(folder.config(), bucket.config(front.port), files), "contents")
    assert not faults
    bucket.assert_holds(files)
    assert_no_upload_is_left(bucket, files)


def test_an_outage_of_either_side_is_waited_out(kind, own, servers, journal, redis, follow):
    source, destination = own(kind(servers)), own(kind(servers))
    relays, files = [own(Relay(source.port)), own(Relay(destination.port))], some_files(15)
    source.add(files)
    journal.publish(without_bytes(files[:5]))
    worker = follow(
        objstorage=source.config(relays[0].port), objstorage_dst=destination.config(relays[1].port)
    )
    worker.wait_until(lambda: journal.lag() == 0, "the first files")
    for relay, later in zip(relays, (files[5:10], files[10:]), strict=True):
        relay.cut()
        journal.publish(without_bytes(later))
        outage = re.compile(rf"outage: .*:{relay.port}/")
        worker.wait_until(lambda outage=outage: outage.search(worker.stderr), "the outage")
        time.sleep(1)
        assert journal.lag() == len(later)
        relay.resume()
        worker.wait_until(lambda: journal.lag() == 0, "the later files")
    worker.stop()
    destination.assert_holds(files)
    assert redis.client().dbsize() == 0


@pytest.mark.parametrize("side", ["objstorage", "objstorage_dst"])
@pytest.mark.parametrize(
    "headers",
    [{"content-type": "text/html", "etag": '"page"'}, {"content-type": "text/plain"}],
    ids=["page", "text"],
)
def test_a_gateways_own_success_is_an_outage(cloud, folder, side, headers, journal, redis, own, follow):
    files, front = some_files(3), own(Front(cloud.port))
    source, destination = (cloud, folder) if side == "objstorage" else (folder, cloud)
    source.add(files)
    worker = follow(**{side: cloud.config(front.port)})
    front.fault = lambda _: Answer(200, b"Back soon", headers)
    journal.publish(without_bytes(files))
    worker.wait_for_output("answered 200 OK")
    assert journal.lag() == len(files)
    front.fault = lambda _: None
    worker.wait_until(lambda: journal.lag() == 0, "the files")
    destination.assert_holds(files)
    assert redis.client().dbsize() == 0


def test_a_server_gets_the_pause_that_it_asks_for(cloud, folder, own, copying, replay):
    files, front, times = [file_of(10)], own(Front(cloud.port)), []

    def slow_down_once(request):
        if files[0].sha1.hex() in request.target:
            times.append(time.monotonic())
        return Answer.error(503, "SlowDown", **{"retry-after": "3"}) if len(times) == 1 else None

    front.fault = slow_down_once
    cloud.add(files)
    replay.run(copying(cloud.config(front.port), folder.config(), files), "contents")
    folder.assert_holds(files)
    assert times[1] - times[0] >= 3


def test_the_timeout_ends_a_silent_request(bucket, folder, own, copying, replay):
    files, front, released = [file_of(10)], own(Front(bucket.port)), threading.Event()

    def ignore_the_first_write(request):
        if writes(front) == [request]:
            released.wait()

    front.fault = ignore_the_first_write
    folder.add(files)
    replay.run(copying(folder.config(), bucket.config(front.port, timeout=2), files), "contents", timeout=30)
    released.set()
    assert len(writes(front)) >= 2
    bucket.assert_holds(files)


@pytest.mark.parametrize("side", ["objstorage", "objstorage_dst"])
@pytest.mark.parametrize("mistake", ["secret", "container"])
def test_a_mistake_stops_the_worker_with_a_remedy(cloud, folder, side, mistake, copying, replay):
    keys = cloud.wrong_secret() if mistake == "secret" else {"container_name": "absent"}
    config = copying(folder.config(), folder.config(), some_files()) | {side: cloud.config(**keys)}
    code, remedy = {
        ("s3", "secret"): ("SignatureDoesNotMatch", "Check `key`, `secret`"),
        ("s3", "container"): ("NoSuchBucket", "Create the bucket"),
        ("azurite", "secret"): ("AuthorizationFailure", "Check the account's name and key"),
        ("azurite", "container"): ("ContainerNotFound", "Create the container"),
    }[cloud.server, mistake]
    output = replay.run(config, "contents", expect=1).output
    assert code in output and remedy in output


@pytest.mark.parametrize("side", ["objstorage", "objstorage_dst"])
def test_a_container_that_goes_away_is_no_missing_file(cloud, side, journal, redis, own, follow):
    files, front = [file_of(10)], own(Front(cloud.port))
    worker = follow(**{side: cloud.config(front.port)})
    cloud.remove_container()
    journal.publish(without_bytes(files))
    worker.wait(expect=1)
    assert "Create the" in worker.output and any(files[0].sha1.hex() in it.target for it in front.requests)
    assert journal.lag() == len(files) and redis.client().dbsize() == 0


def test_limited_users_read_and_write_and_a_check_leaves_nothing(kind, own, servers, copying, replay):
    source, destination = (own(kind(servers, compression="none")) for _ in range(2))
    files = [*some_files(), file_of(PART + 1)]
    source.add(files)
    config = copying(source.limited(may_write=False), destination.limited(may_write=True), files)
    replay.run(config, "check")
    assert destination.names() == set()
    refused = replay.run(config | {"objstorage_dst": destination.limited(may_write=False)}, "check", expect=1)
    assert "403 Forbidden" in refused.output
    replay.run(config, "contents")
    destination.assert_holds(files)


def test_a_bucket_without_a_key_is_read_anonymously(bucket, folder, own, copying, replay):
    files, front, elsewhere = some_files(), own(Front(bucket.port)), own(Front(bucket.port))
    bucket.add(files)
    config = copying(bucket.config(front.port, key=None, secret=None), folder.config(), files)
    url = f"http://{HOST}:{elsewhere.port}"
    env = {"AWS_ACCESS_KEY_ID": "replay", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": url}
    env |= {"http_proxy": url, "AWS_EC2_METADATA_SERVICE_ENDPOINT": url}
    assert "AccessDenied" in replay.run(config, "contents", env=env, expect=1).output
    bucket.make_public()
    replay.run(config, "contents", env=env)
    folder.assert_holds(files)
    assert not any("authorization" in request.headers for request in front.requests)
    assert elsewhere.requests == []


def test_a_proxy_is_used_and_a_redirect_is_not_followed(bucket, folder, own, copying, replay):
    files, front, elsewhere = some_files(2), own(Front(bucket.port)), own(Front(bucket.port))
    folder.add(files)
    config = copying(folder.config(), bucket.config(proxy_url=f"http://{HOST}:{front.port}"), files)
    replay.run(config, "contents")
    bucket.assert_holds(files)
    assert len(writes(front)) == len(files)
    moved = {"location": f"http://{HOST}:{elsewhere.port}/", "x-amz-bucket-region": "eu-west-3"}
    front.fault = lambda _: Answer.error(307, "TemporaryRedirect", **moved)
    assert "the bucket is in eu-west-3" in replay.run(config, "contents", expect=1).output
    assert elsewhere.requests == []


def test_tls_is_the_default_and_is_verified(bucket, folder, own, servers, copying, replay):
    files, front = some_files(2), own(Front(bucket.port, servers.certificate))
    folder.add(files)
    config = copying(folder.config(), bucket.config(front.port, secure=None), files)
    assert "SSL_CERT_FILE" in replay.run(config, "contents", expect=1).output
    replay.run(config, "contents", env={"SSL_CERT_FILE": str(servers.certificate)})
    bucket.assert_holds(files)


def test_the_connection_limit_is_kept(own, servers, folder, copying, replay):
    container, files = own(Azure(servers)), some_files(12)
    front, places, crowded = own(Front(container.port)), threading.Semaphore(2), []

    def take_a_place(request):
        if not places.acquire(blocking=False):
            crowded.append(request)
            return
        time.sleep(0.05)
        places.release()

    front.fault = take_a_place
    folder.add(files)
    replay.run(copying(folder.config(), container.config(front.port, connection_limit=2), files), "contents")
    container.assert_holds(files)
    assert crowded == []


def test_no_secret_is_shown(bucket, own, servers, copying, replay):
    container, files = own(Azure(servers)), some_files(2)
    bucket.add(files)
    user, signed = bucket.limited(may_write=False), container.limited(may_write=True)
    expired = signed | {
        "container_url": f"{signed['container_url'].partition('?')[0]}?{container.signature('rw', -1)}"
    }
    keyed, wrong = container.config(), container.config(**container.wrong_secret())
    secrets = [SECRET, WRONG_SECRET, user["secret"], user["token"]]
    secrets += [parse_qs(urlsplit(block["container_url"]).query)["sig"][0] for block in (signed, expired)]
    secrets += [block["connection_string"].partition("AccountKey=")[2] for block in (keyed, wrong)]
    output = ""
    for source, destination, code in [
        (user, signed, 0),
        (bucket.config(), keyed, 0),
        (bucket.config(**bucket.wrong_secret()), wrong, 1),
        (user, expired, 1),
    ]:
        for command in ("check", "contents"):
            config = copying(source, destination, files)
            output += replay.run(config, "-l", "debug", command, expect=code).output
    relay = own(Relay(container.port))
    relay.cut()
    away = signed | {
        "container_url": signed["container_url"].replace(f":{container.port}/", f":{relay.port}/")
    }
    output += replay.run(copying(user, away, files), "-l", "debug", "check", expect=None).output
    assert container.name in output and "onnection refused" in output
    assert [it for it in secrets if it in output or quote(it) in output or quote(it, safe="") in output] == []


def test_verify_mends_what_is_missing_or_corrupt(kind, folder, own, servers, copying, replay):
    cloud = own(kind(servers, compression="none"))
    (missing, cut, *good), large = some_files(5)[::-1], file_of(PART + 1)
    files = [missing, cut, large, *good]
    folder.add(files)
    cloud.add(good)
    cloud.overwrite(cut.sha1.hex(), cut.data[:-1])
    cloud.overwrite(large.sha1.hex(), file_of(large.length, seed=1).data)
    config = copying(folder.config(), cloud.config(), files)

    def verify(*flags, expect=0):
        report = json.loads(replay.run(config, "contents", "verify", "--json", *flags, expect=expect).stdout)
        return report["missing"], report["corrupt"], report["repaired"]

    assert verify(expect=1) == (1, 0, 0)
    assert verify("--deep", "--repair") == (1, 2, 3)
    cloud.assert_holds(files)
    assert verify("--deep") == (0, 0, 0)


def test_a_repair_leaves_a_file_in_an_archive_tier(cloud, folder, own, copying, replay):
    files, front = [file_of(10)], own(Front(cloud.port))
    archived = (
        Answer.error(409, "BlobArchived")
        if isinstance(cloud, Azure)
        else Answer.error(403, "InvalidObjectState")
    )
    front.fault = lambda it: archived if it.method == "GET" and files[0].sha1.hex() in it.target else None
    folder.add(files)
    cloud.add(files)
    config = copying(folder.config(), cloud.config(front.port), files)
    report = replay.run(config, "contents", "verify", "--deep", "--repair", "--json", expect=1).stdout
    (listed,) = json.loads(report)["files"]
    assert "archive tier" in listed["cause"] and writes(front) == []


@pytest.mark.parametrize("who", ["allowed", "not allowed", "refused by the server"])
def test_a_takedown_deletes_only_where_it_may(cloud, folder, who, journal, redis, replay):
    removed, *others = files = some_files(3)[::-1]
    folder.add(files)
    journal.publish(without_bytes(files))
    block = cloud.limited(may_write=True) if who == "refused by the server" else cloud.config()
    reporter = redis.reporter()
    config = {
        "objstorage": folder.config(),
        "objstorage_dst": block | {"allow_delete": who != "not allowed"},
        "journal_client": journal.client(),
        "replayer": reporter | {"takedowns": reporter["error_reporter"]},
    }
    replay.run(config, "contents")
    withdraw(journal, without_bytes([removed]))
    replay.run(config, "contents")
    done = replay.run(config, "takedowns", "remove", str(removed.swhid()), "--save", "saved", "--yes")
    replay.run(config | {"journal_client": journal.client(group_id=f"{journal.group}.again")}, "contents")
    assert cloud.names() == names(others if who == "allowed" else files)
    assert ("may not delete: 1 file" in done.output) == (who != "allowed")
