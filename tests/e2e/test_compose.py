"""The Compose stack's own commands and config files, run without Docker against the local servers."""

import os
import shutil
import subprocess
import uuid

import pytest
import yaml
from swh.storage import get_storage

from harness import CHECKOUT, HOST, PYTHON_BIN
from harness.ports import free_port, listens
from harness.process import Process
from harness.storages.cassandra import login
from harness.streams import read_stream
from harness.workers import replay_binary

SERVICES = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
SAMPLE = list(read_stream(CHECKOUT / "sample/journal.msgpack.zst"))


class Stack:
    """Runs a service's command, with the stack's addresses and paths replaced by local ones."""

    def __init__(self, folder, own, journal, redis, replacements):
        self.own, self.journal, self.rpc_port = own, journal, free_port()
        self.folder = shutil.copytree(CHECKOUT / "deploy/compose", folder / "compose")
        self.replacements = replacements | {
            "/etc/replay": str(self.folder),
            "/sample": str(CHECKOUT / "sample"),
            "kafka:9092": journal.broker,
            "swh.journal.objects": journal.prefix,
            "replay-postgres": journal.group,
            "replay-cassandra": journal.group,
            "host: redis, port: 6379": f"host: {HOST}, port: {redis.port}",
            "0.0.0.0:9100": f"{HOST}:0",
            "0.0.0.0:5002": f"{HOST}:{self.rpc_port}",
        }
        for file in self.folder.glob("*.yml"):
            file.write_text(self.local(file.read_text()))

    def local(self, text):
        for theirs, ours in self.replacements.items():
            text = text.replace(theirs, ours)
        return text

    def start(self, name):
        service = SERVICES[name]
        entrypoint = [replay_binary()] if service["build"] == "." else []
        env = {key: self.local(value) for key, value in service.get("environment", {}).items()}
        env["PATH"] = f"{PYTHON_BIN}:{os.environ['PATH']}"
        return self.own(Process([*entrypoint, *map(self.local, service["command"])], env))

    def replay_the_sample(self, schema, worker):
        for step in (schema, schema, "topics"):  # `up` runs its steps again each time
            self.start(step).wait()
        workers = [self.start(worker) for _ in range(2)]
        read = {topic for topic, _ in self.journal.ends()} - {
            self.journal.topic(name) for name in ("revision", "release")
        }
        workers[0].wait_until(lambda: self.journal.lag(topics=read) == 0, "lag 0")
        for process in workers:
            process.stop()


def assert_serves_the_sample(storage):
    for name in ("revision", "directory", "snapshot"):
        ids = [message.to_object().id for message in SAMPLE if message.object_type == name][:50]
        assert len(ids) > 1
        assert list(getattr(storage, f"{name}_missing")([*ids, bytes(20)])) == [bytes(20)]


def test_the_postgresql_stack_serves_the_sample(tmp_path, own, journal, redis, postgresql):
    postgresql.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    stack = Stack(
        tmp_path, own, journal, redis, {"postgresql://postgres@postgres:5432/mirror": postgresql.uri()}
    )

    stack.replay_the_sample("postgres-schema", "worker")

    stack.start("rpc").wait_until(lambda: listens(stack.rpc_port), "the RPC server")
    assert_serves_the_sample(get_storage("remote", url=f"http://{HOST}:{stack.rpc_port}/"))
    assert redis.records() == []


def test_the_cassandra_profile_holds_the_sample(tmp_path, own, journal, redis, cassandra):
    keyspace = f"compose_{uuid.uuid4().hex[:8]}"
    stack = Stack(tmp_path, own, journal, redis, {})
    local = {"hosts": [HOST], "port": cassandra.port, "keyspace": keyspace, "auth_provider": login()}
    for file in stack.folder.glob("*-cassandra.yml"):
        config = yaml.safe_load(file.read_text())
        config["storage"].get("steps", [config["storage"]])[-1].update(local)
        file.write_text(yaml.safe_dump(config))

    try:
        stack.replay_the_sample("cassandra-schema", "cassandra-worker")
        reader = get_storage(**cassandra.config(keyspace=keyspace))
        assert_serves_the_sample(reader)
        reader._cql_runner._cluster.shutdown()
    finally:
        cassandra.query(f"DROP KEYSPACE IF EXISTS {keyspace}")
    assert redis.records(db=1) == []


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_unprivileged_checked_and_on_loopback(name):
    service = SERVICES[name]
    if "image" in service:
        assert service["image"].partition(":")[2].count(".") >= 1
        assert service["user"] not in ("root", "0")
    assert ("healthcheck" in service) == ("restart" in service)
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "replay@1.service"
    text = (CHECKOUT / "deploy/replay@.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/replay", str(replay_binary())))

    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert (verdict.returncode, [line for line in verdict.stderr.splitlines() if "replay" in line]) == (0, [])
