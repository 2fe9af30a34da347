"""`cls: remote`, against the reference's RPC server. A gateway before it adds TLS, a login and faults."""

import datetime
import time
from contextlib import ExitStack

import pytest
from swh.model.model import Content, Origin, OriginVisit, OriginVisitStatus, SkippedContent

from harness.fresh import fresh
from harness.gateway import Gateway, Reply
from harness.generator import generate
from harness.messages import HASHES, as_message, of_type
from harness.storages import Remote
from harness.streams import SAMPLE, read_stream
from harness.workers import pipeline

NOW = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)


@pytest.fixture(scope="module")
def remote(servers):
    """One for all tests, each of which brings objects of its own."""
    with ExitStack() as cleanup:
        yield fresh("remote", servers, cleanup)


@pytest.fixture
def gateway(own, remote):
    return own(Gateway(remote.port))


def origins(name, count=3):
    return [Origin(url=f"https://example.org/{name}/{number}") for number in range(count)]


def test_the_reference_reads_back_the_sample(replay, job, remote, gateway):
    sample = list(read_stream(SAMPLE))

    replay.run(job(pipeline("record_references", remote.config(gateway.port)), sample))

    remote.assert_holds(sample)
    revision = of_type(sample, "revision")[0].to_object()
    assert revision.swhid().to_extended() in remote.reference.object_find_recent_references(
        revision.directory_swhid().to_extended(), limit=100
    )
    assert len({call.connection for call in gateway.calls}) < len(gateway.calls) / 2


def test_the_servers_own_faults_lose_nothing(replay, job, remote):
    [origin] = origins("faults", 1)
    known, *new = (
        SkippedContent.from_data(b"faults %d" % number, reason="too large").evolve(origin=origin.url)
        for number in range(3)
    )
    visit = OriginVisit(origin=origin.url, visit=7, date=NOW, type="git")
    replay.run(job(remote.config(), [visit, known]))
    first_status = OriginVisitStatus(origin=origin.url, visit=7, date=NOW, status="full", snapshot=None)
    twice = of_type(generate(200, seed=31), "directory", "revision") * 2

    replay.run(job(remote.config(), [known, *new, first_status, *twice]))

    remote.assert_holds([known, *new, first_status.evolve(type="git"), *twice])


def test_a_server_that_buffers_is_flushed(replay, job, own, remote):
    buffering = own(Remote(remote.backend, "buffer"))
    objects = of_type(generate(200, seed=32), "directory")

    worker = replay.run(job(buffering.config(), objects, replayer={"concurrency": 1}))

    remote.assert_holds(objects)
    assert worker.stderr.count("buffers writes") == 1


def test_https_with_a_login_a_prefix_and_a_client_certificate(replay, job, own, servers, remote):
    authority = servers.certificate
    gateway = own(Gateway(remote.port, "/rpc/storage/", "me:hush@1", authority, mutual=True))
    tls = {"verify": str(authority), "cert": [str(authority), str(authority.with_name("key.pem"))]}
    with_login = gateway.url.replace("//", "//me:hush%401@").rstrip("/")

    def run(name, url, session, expect=0, **options):
        storage = {
            "cls": "remote",
            "url": url,
            "session_kwargs": session,
            "timeout": [30, 60],
            "max_retries": 5,
        }
        worker = replay.run(job(storage, origins(name)), "-l", "debug", expect=expect, **options)
        assert "hush" not in worker.output
        (remote.assert_lacks if expect else remote.assert_holds)(origins(name))
        return worker.stderr

    run("url", with_login, tls)
    run("environment", with_login, {"cert": tls["cert"]}, env={"REQUESTS_CA_BUNDLE": str(authority)})
    run("unverified", with_login, tls | {"verify": False})
    run("keys", gateway.url, tls | {"auth": ["me", "hush@1"], "headers": {"X-Token": "hush 2"}})
    assert gateway.calls[-1].headers["x-token"] == "hush 2"

    for url, session, cause, remedy in [
        (gateway.url, tls | {"auth": ["me", "hush3"]}, "401", "session_kwargs.auth"),
        (with_login, {"cert": tls["cert"]}, "certificate verify failed", "session_kwargs.verify"),
        (with_login, {"verify": tls["verify"]}, "certificate required", "session_kwargs.cert"),
        (with_login, tls | {"verify": "absent.pem"}, "absent.pem", "PEM file"),
        (with_login.replace("/rpc", ""), tls, "404", "`url`"),
    ]:
        errors = run("stopped", url, session, expect=1)
        assert cause in errors and remedy in errors, errors


def test_a_gateways_faults_and_timeouts_are_waited_out(replay, job, remote, gateway, redis):
    faults = [Reply(502), Reply(503), Reply(504), Reply.exception(500, "NoHostAvailable"), "silence"]

    def fault(call):
        if call.route != "origin/add_multi" or not faults:
            return None
        if (reply := faults.pop()) == "silence":
            time.sleep(3)
            return Reply(400)  # it stops a worker that still listens
        return reply

    gateway.fault = fault
    storage = pipeline("tenacious", remote.config(gateway.port, timeout=2))
    replay.run(job(storage, origins("patient"), replayer=redis.reporter()))

    remote.assert_holds(origins("patient"))
    assert (faults, redis.records()) == ([], [])


@pytest.mark.parametrize(
    ("reply", "said"),
    [(Reply(200), "not msgpack"), (Reply.exception(500, "TypeError", "bad server config"), "server's log")],
)
def test_a_server_that_fails_every_call_stops_the_worker(replay, job, remote, gateway, redis, reply, said):
    gateway.fault = lambda call: None if call.route == "check_config" else reply
    storage = pipeline("tenacious", remote.config(gateway.port))

    worker = replay.run(job(storage, origins("blameless"), replayer=redis.reporter()), expect=1)

    assert said in worker.stderr
    assert redis.records() == []


def test_a_server_that_fails_references_too_blames_no_object(replay, job, remote, gateway, redis):
    broken = Reply.exception(500, "TypeError", "bad server config")
    gateway.fault = lambda call: None if call.route == "check_config" else broken
    storage = pipeline("tenacious", "record_references", remote.config(gateway.port))
    [origin] = origins("referring", 1)
    status = OriginVisitStatus(
        origin=origin.url, visit=1, date=NOW, type="git", status="full", snapshot=b"s" * 20
    )

    worker = replay.run(job(storage, [status], replayer=redis.reporter()), expect=1)

    assert "server's log" in worker.stderr
    assert redis.records() == []


def test_collisions_and_blocked_origins_are_recorded_without_tenacious(replay, job, remote, gateway, redis):
    colliding, innocent = (Content.from_data(data, ctime=NOW) for data in (b"colliding", b"innocent"))
    hashes = {name: colliding.get_hash(name).hex() for name in HASHES}
    blocked, free = (
        OriginVisit(origin=it.url, visit=1, date=NOW, type="git") for it in origins("blocked", 2)
    )
    blocking = {b"swhtype": "blocking_status", b"d": {"state": "BLOCKED", "request": "0" * 32}}

    def fault(call):
        if colliding.sha256 in call.body:
            stored = hashes | {"sha256": "00" * 32}
            return Reply.exception(500, "HashCollision", "sha1", hashes["sha1"], [stored, hashes])
        if blocked.origin.encode() in call.body:
            return Reply.exception(400, "BlockedOriginException", {blocked.origin: blocking})
        return None

    gateway.fault = fault
    objects = [colliding, innocent, blocked, free]
    replay.run(job(remote.config(gateway.port), objects, replayer=redis.reporter()))

    remote.assert_holds([innocent, free])
    why = {record.value: record.explanation for record in redis.records()}
    assert hashes["sha1"] in why.pop(as_message(colliding).value)
    assert "blocks the origin" in why.pop(as_message(blocked).value)
    assert not why


def test_calls_are_halved_to_fit_a_gateways_limit(replay, job, remote, gateway):
    gateway.fault = lambda call: Reply(413) if len(call.body) > 1000 else None

    replay.run(job(remote.config(gateway.port), origins("limited", 40)))

    remote.assert_holds(origins("limited", 40))
