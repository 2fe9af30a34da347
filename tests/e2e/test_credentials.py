"""Logging in to Kafka and Redis, and keeping every secret out of the output."""

import base64
import itertools
import shutil
import signal
import subprocess
import uuid

import pytest
from redis import Redis as RedisClient
from redis import RedisError

from harness import HOST
from harness.failures import Redis
from harness.generator import generate
from harness.journal import SASL_PASSWORD, Journal
from harness.messages import Message, of_type
from harness.ports import free_port
from harness.storages.cassandra import login
from harness.workers import pipeline

AT_ONCE = 25
CONTENTS = of_type(generate(100), "content")
FORGED = Message.from_fields("origin", {"url": "https://example.org/a", "id": b"\x22" * 20})
SECRET = "correct-horse-battery"


def assert_no_secret(worker):
    basic = base64.b64encode(f"user:{SECRET}".encode()).decode()
    for secret in (SECRET, SASL_PASSWORD, basic):
        assert secret not in worker.output


@pytest.mark.parametrize(
    ("change", "named"),
    [({"sasl.password": SECRET}, "sasl.password"), ({"ssl.ca.location": None}, "ssl.ca.location")],
    ids=["wrong password", "untrusted certificate"],
)
def test_a_refused_kafka_login_stops_at_once(change, named, journal, redis, replay):
    journal.publish(CONTENTS)
    client = journal.client(**journal.secure() | change)
    config = {"storage": {"cls": "noop"}, "journal_client": client, "replayer": redis.reporter()}

    worker = replay.run(config, "-l", "debug", expect=1, timeout=AT_ONCE)

    assert named in worker.stderr.rpartition("ERROR")[2]
    assert_no_secret(worker)
    assert redis.records() == []
    assert journal.committed() == {}


@pytest.fixture
def guarded_redis(own, servers, tmp_path_factory):
    """A server, and an `error_reporter` block for each way in."""
    tls_port, socket = free_port(), tmp_path_factory.mktemp("redis") / "socket"
    server = Redis(
        *("--user", "reporter", "on", f">{SECRET}-2", "~*", "+@all", "--unixsocket", socket),
        *("--tls-port", str(tls_port), "--tls-auth-clients", "no"),
        *("--tls-cert-file", servers.certificate, "--tls-key-file", servers.folder / "key.pem"),
        *("--user", "open", "on", "nopass", "~*", "+@all"),
        password=SECRET,
    )
    plain = server.reporter()["error_reporter"]
    return own(server), {
        "password": plain,
        "user name": plain | {"username": "reporter", "password": f"{SECRET}-2"},
        "tls": plain | {"port": tls_port, "ssl": True, "ssl_ca_certs": str(servers.certificate)},
        "socket": {"unix_socket_path": str(socket), "password": SECRET},
        "user name alone": plain | {"username": "open", "password": None},
        "empty user name": plain | {"username": ""},
        "missing password": plain | {"username": "reporter", "password": None},
        "needless ssl": plain | {"ssl": True},
        "missing ssl": plain | {"port": tls_port},
        "missing ssl and login": plain | {"port": tls_port, "password": None},
        "wrong password": plain | {"password": f"{SECRET}-3"},
        "untrusted certificate": plain | {"port": tls_port, "ssl": True},
    }


@pytest.mark.parametrize(
    "way", ["password", "user name", "user name alone", "empty user name", "tls", "socket"]
)
def test_records_reach_a_guarded_redis(way, guarded_redis, journal, replay):
    server, reporters = guarded_redis
    journal.publish([FORGED])
    replayer = {"error_reporter": reporters[way] | {"db": 3}}

    worker = replay.run(
        {"storage": {"cls": "noop"}, "journal_client": journal.client(), "replayer": replayer}, "-l", "debug"
    )

    (record,) = server.records(db=3)
    assert record.fields["obj"] == FORGED.fields()
    assert_no_secret(worker)


@pytest.mark.parametrize(
    "way",
    [
        "wrong password",
        "missing password",
        "untrusted certificate",
        "needless ssl",
        "missing ssl",
        "missing ssl and login",
    ],
)
def test_a_refused_redis_login_stops_at_once(way, guarded_redis, journal, replay):
    journal.publish([FORGED])
    replayer = {"error_reporter": guarded_redis[1][way]}
    config = {"storage": {"cls": "noop"}, "journal_client": journal.client(), "replayer": replayer}

    worker = replay.run(config, "-l", "debug", expect=1, timeout=AT_ONCE)

    assert way.split()[1] in worker.stderr.rpartition("ERROR")[2]
    assert journal.lag() == 1
    assert_no_secret(worker)


@pytest.mark.parametrize("requirepass", [None, SECRET])
def test_redis_is_logged_in_to_when_and_as_redis_py_does(requirepass, own, job, replay):
    users = (
        "--user",
        "open",
        "on",
        "nopass",
        "~*",
        "+@all",
        "--user",
        "shut",
        "on",
        f">{SECRET}",
        "~*",
        "+@all",
    )
    server = own(Redis(*users, password=requirepass))
    admin = server.client()
    # With this right gone, the server's log of denials names the user that a client runs as.
    for user in ("default", "open", "shut"):
        admin.execute_command("ACL", "SETUSER", user, "-set")

    def runs_as():
        denials = [entry["username"] for entry in admin.acl_log() if entry["reason"] == "command"]
        admin.acl_log_reset()
        return denials

    seen = set()
    for username, password in itertools.product([None, "", "open", "shut", "nobody"], [None, "", SECRET]):
        keys = {"host": HOST, "port": server.port, "username": username, "password": password}
        with pytest.raises(RedisError), RedisClient(**keys, retry=None) as client:
            client.set("key", "value")
        expected = runs_as()
        replay.run(job({"cls": "noop"}, [], replayer={"error_reporter": keys}), "check", expect=1)
        assert runs_as() == expected, keys
        seen.add(tuple(expected))
    assert seen == {(), ("default",), ("open",), ("shut",)}


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_a_redis_that_wants_a_client_certificate_says_so(version, own, servers, job, replay):
    port, files = free_port(), {"cert": servers.certificate, "key": servers.folder / "key.pem"}
    tls = (
        "--tls-cert-file",
        files["cert"],
        "--tls-key-file",
        files["key"],
        "--tls-ca-cert-file",
        files["cert"],
    )
    server = own(Redis("--tls-port", str(port), "--tls-protocols", version, *tls))
    plain = {"host": HOST, "port": port}
    trusting = plain | {"ssl": True, "ssl_ca_certs": str(files["cert"])}

    def run(keys, expect):
        config = job({"cls": "noop"}, [FORGED], replayer={"error_reporter": keys})
        return replay.run(config, expect=expect, timeout=AT_ONCE).stderr.rpartition("ERROR")[2]

    assert "asks for TLS" in run(plain, 1)
    assert "ssl_certfile" in run(trusting, 1)
    run(trusting | {"ssl_certfile": str(files["cert"]), "ssl_keyfile": str(files["key"])}, 0)
    assert len(server.records()) == 1


def test_a_folder_of_authorities_counts_only_by_its_hashed_names(
    guarded_redis, servers, job, replay, tmp_path
):
    folder = tmp_path / "authorities"
    folder.mkdir()
    shutil.copy(servers.certificate, folder / "ca.pem")
    reporter = guarded_redis[1]["untrusted certificate"] | {"ssl_ca_path": str(folder)}
    config = job({"cls": "noop"}, [FORGED], replayer={"error_reporter": reporter})

    assert "is not trusted" in replay.run(config, expect=1, timeout=AT_ONCE).stderr
    subprocess.run(["openssl", "rehash", folder], check=True)
    replay.run(config)


@pytest.mark.parametrize("way", ["password", "tls"])
def test_a_frozen_redis_is_an_outage_whatever_it_speaks(way, guarded_redis, job, replay):
    server, reporters = guarded_redis
    replayer = {"error_reporter": reporters[way] | {"socket_connect_timeout": 1}}
    server.process.signal(signal.SIGSTOP)

    worker = replay.start(job({"cls": "noop"}, [FORGED], replayer=replayer))
    worker.wait_for_output("outage: waiting for Redis")
    server.process.signal(signal.SIGCONT)

    worker.wait()
    assert len(server.records()) == 1


def postgresql_uri(request):
    database = request.getfixturevalue("postgresql")
    copy = request.getfixturevalue("own")(Journal(database.servers))
    copy.create()
    producer = copy.secure()
    writer = {"cls": "kafka", "brokers": producer.pop("brokers"), "prefix": copy.prefix, "client_id": "test"}
    uri = database.uri().replace("postgres@", f"postgres:{SECRET}@")
    return database.config(db=uri, journal_writer=writer | {"producer_config": producer}), 0


def postgresql_pairs(request):
    database = request.getfixturevalue("postgresql")
    stranger = f"nobody_{uuid.uuid4().hex}"
    return database.config(db=f"host={HOST} port={database.port} user={stranger} password={SECRET}"), 1


def cassandra_login(request):
    return request.getfixturevalue("cassandra").config(auth_provider=login(SECRET)), 1


def remote_url(request):
    remote = request.getfixturevalue("remote")
    headers = {"headers": {"X-Token": SECRET}}
    return remote.config(url=remote.url().replace("//", f"//user:{SECRET}@"), session_kwargs=headers), 0


def misspelt_key(_):
    return {"cls": "postgresql", "bd": f"postgresql://user:{SECRET}@{HOST}/archive"}, 2


@pytest.mark.parametrize(
    "case", [postgresql_uri, postgresql_pairs, cassandra_login, remote_url, misspelt_key]
)
def test_no_secret_is_shown_at_debug_level(case, request, guarded_redis, journal, replay):
    storage, exit_code = case(request)
    server, _ = guarded_redis
    journal.publish([*CONTENTS, FORGED])
    config = {
        "storage": pipeline("tenacious", storage),
        "journal_client": journal.client(**journal.secure()),
        "replayer": server.reporter(),
    }

    worker = replay.run(config, "-l", "debug", expect=exit_code)

    assert_no_secret(worker)
    assert exit_code or "DEBUG" in worker.stderr
    assert len(server.records()) == (0 if exit_code else 1)
    assert SECRET not in str(server.records())
