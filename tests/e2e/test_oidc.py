"""OAUTHBEARER with OIDC, on a broker that checks each token and ends a session when its token expires."""

import signal
import time

import pytest

from harness import HOST
from harness.generator import generate, origins
from harness.journal import Journal
from harness.relay import Relay
from harness.sites import Site, link, numbered, unique_name
from harness.streams import write_stream
from harness.tokens import BASIC, CLIENT_ID, CLIENT_SECRET, TokenServer

AT_ONCE = 30
LIFE = 8
NOOP = {"cls": "noop"}


@pytest.fixture
def tokens(own, servers):
    return own(TokenServer(servers))


def client(journal, tokens, settings=None):
    return journal.client(**{"brokers": [tokens.broker]} | tokens.login() | (settings or {}))


def assert_no_secret(tokens, *processes):
    secrets = [CLIENT_SECRET, BASIC, *(token.rpartition(".")[2] for token in tokens.issued)]
    assert [secret for secret in secrets for process in processes if secret in process.output] == []


def test_one_config_logs_both_programs_in_alike(journal, tokens, own, servers, replay, reference):
    journal.publish(origins(5))
    settings = {
        "sasl.mechanism": None,
        "sasl.mechanisms": "OAUTHBEARER",
        "sasl.oauthbearer.client.id": None,
        "sasl.oauthbearer.client.credentials.client.id": CLIENT_ID,
        "sasl.oauthbearer.client.secret": None,
        "consumer_settings": {"sasl.oauthbearer.client.credentials.client.secret": CLIENT_SECRET},
        "sasl.oauthbearer.grant.type": "client_credentials",
        "sasl.oauthbearer.sub.claim.name": "sub",
        "sasl.oauthbearer.scope": "kafka api://read%2Fall",
        "sasl.oauthbearer.extensions": r"logicalCluster=lkc-1, pools=a\,b",
        "https.ca.location": None,
        "https.ca.pem": servers.certificate.read_text(),
    }

    for name, program in [("reference", reference), ("ours", replay)]:
        relay = own(Relay(servers.port("kafka_oidc")))
        apart = {"brokers": [f"{HOST}:{relay.port}"], "group_id": f"{journal.group}.{name}"}
        program.run(
            {"storage": {"cls": "memory"}, "journal_client": client(journal, tokens, settings | apart)}
        )

        assert journal.lag(apart["group_id"]) == 0
        assert b"\x01logicalCluster=lkc-1\x01pools=a,b\x01\x01" in relay.first_bytes_to_server

    body = "grant_type=client_credentials&scope=kafka api://read%2Fall"
    assert tokens.requests == [("/token", f"Basic {BASIC}", body)] * 2


def test_every_command_logs_in_and_shows_no_secret(journal, tokens, replay, tmp_path):
    file = write_stream(tmp_path / "in.msgpack", generate(100))
    config = {
        "storage": {"cls": "sqlite", "db": "archive.sqlite"},
        "journal_client": client(journal, tokens, {"debug": "security,conf"}),
    }

    for line in [
        f"publish {file} --create-topics",
        "check",
        "",
        "status",
        "verify",
        "dump -o out.msgpack",
        "offsets reset --to earliest",
    ]:
        replay.run(config, "-l", "debug", *line.split())

    assert "The group goes back over 100 messages" in replay.started[-1].stdout
    assert (
        len(tokens.requests) == len(replay.started) + 1
    )  # `publish` closes one client before it opens the next
    assert_no_secret(tokens, *replay.started)


def test_workers_outlast_their_tokens_and_the_token_server(journal, tokens, own, servers, replay):
    tokens.life = LIFE
    copy, mark = own(Journal(servers)), unique_name()
    site = own(Site(servers, "kafka", mark))
    journal.create(["origin"])
    copy.create(["origin"])
    writer = {
        "cls": "kafka",
        "brokers": tokens.broker,
        "prefix": copy.prefix,
        "producer_config": tokens.login(),
    }
    storage = {"cls": "sqlite", "db": "archive.sqlite", "journal_writer": writer}
    # Two logins, as the two ends of a link have.
    end = {"brokers": tokens.broker} | tokens.login()
    clusters = {mark: end, "b": end | {"sasl.oauthbearer.scope": "write"}}
    links = [link(mark, "b", mark, topics=f"{mark}-[0-9]")]
    messages, rounds = iter(origins(4)), iter(range(4))

    def assert_both_work():
        """The mirror gets a new topic, for which it needs an admin client and a producer of claims."""
        number = next(rounds)
        topic = f"{mark}-{number}"
        journal.publish([next(messages)])
        site.create(topic)
        site.write(topic, numbered("record", 3))
        if number:
            mirror.signal(signal.SIGHUP)  # spares the wait for the next listing
        worker.wait_until(lambda: journal.lag() == 0, "the replay")
        assert sum(copy.ends().values()) > number
        mirror.wait_until(lambda: len(site.values(f"{topic}.{mark}")) == 3, "the copy")

    tokens.down()
    worker = replay.start({"storage": storage, "journal_client": client(journal, tokens, {"on_eof": None})})
    mirror = replay.start({"mirror": {"clusters": clusters, "links": links}}, "mirror")
    worker.wait_for_output("outage: waiting for Kafka's token server")
    mirror.wait_for_output("no token for Kafka: the token server at")
    tokens.up()
    assert_both_work()

    time.sleep(LIFE)
    assert_both_work()

    # The broker ends the sessions, and refuses the expired tokens.
    tokens.status = 503
    for process in (worker, mirror):
        process.wait_for_output(
            f"no token for Kafka: the token server at https://{HOST}:{tokens.port}: it answers 503"
        )
    tokens.status = 200
    assert_both_work()

    for sent in (signal.SIGSTOP, signal.SIGCONT):
        worker.signal(sent)
        mirror.signal(sent)
        time.sleep(LIFE if sent == signal.SIGSTOP else 0)
    assert_both_work()

    tokens.status = 401
    for process in (worker, mirror):
        process.wait(expect=1)
        assert "sasl.oauthbearer.client.secret" in process.stderr.rpartition("ERROR")[2]
    assert_no_secret(tokens, worker, mirror)


def test_a_first_token_that_runs_out_under_load_is_an_outage(journal, tokens, replay):
    """Commits are under way while the broker refuses ever shorter sessions, and then the token."""
    tokens.life = LIFE
    journal.publish(origins(LIFE * 75))
    config = {"storage": NOOP, "journal_client": client(journal, tokens, {"batch_size": 5})}
    worker = replay.start(config | {"replayer": {"rate_limit": 50}})
    worker.wait_until(lambda: tokens.issued, "the first token")
    tokens.status = 503

    worker.wait_for_output("no token for Kafka")
    tokens.status = 200

    worker.wait()
    assert journal.lag() == 0


@pytest.mark.parametrize(
    ("settings", "server", "named"),
    [
        ({"sasl.oauthbearer.client.secret": f"{CLIENT_SECRET}-2"}, {}, "sasl.oauthbearer.client.secret"),
        ({"https.ca.location": None}, {}, "https.ca.location"),
        ({}, {"status": 307}, "a redirect is never followed"),
        ({}, {"audience": "another"}, "The brokers refuse the token"),
        ({}, {"digest": "sha512"}, "The brokers refuse the token"),
    ],
    ids=["wrong secret", "untrusted certificate", "redirect", "wrong audience", "wrong signature"],
)
def test_a_login_that_cannot_succeed_stops_at_once(settings, server, named, journal, tokens, replay):
    vars(tokens).update(server)
    config = {"storage": NOOP, "journal_client": client(journal, tokens, settings)}

    worker = replay.run(config, "-l", "debug", expect=1, timeout=AT_ONCE)

    assert named in worker.stderr.rpartition("ERROR")[2]
    assert [path for path, *_ in tokens.requests] in ([], ["/token"])
    assert_no_secret(tokens, worker)


def test_another_grant_is_a_mistake_in_the_config(journal, tokens, replay):
    grant = {
        "sasl.oauthbearer.grant.type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "sasl.oauthbearer.assertion.private.key.pem": CLIENT_SECRET,
    }

    worker = replay.run({"storage": NOOP, "journal_client": client(journal, tokens, grant)}, expect=2)

    assert "journal_client.sasl.oauthbearer.grant.type: only the grant `client_credentials`" in worker.stderr
    assert_no_secret(tokens, worker)
