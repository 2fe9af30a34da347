"""The commands and config files of the Compose stack and the systemd unit, run against the local servers."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tomllib
import uuid

import pytest
import yaml
from swh.storage import get_storage

from harness import CHECKOUT, HOST, PYTHON_BIN
from harness.generator.files import files, write_sample
from harness.objstorages.local import Pathslicing
from harness.objstorages.web import Web
from harness.ports import free_port, listens
from harness.process import Process
from harness.storages.cassandra import login
from harness.streams import read_stream
from harness.waiting import DEADLINE, wait_until
from harness.workers import replay_binary

SERVICES = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
SAMPLE = list(read_stream(CHECKOUT / "sample/journal.msgpack.zst"))
FILES = CHECKOUT / "sample/files"
UNIT = (CHECKOUT / "deploy/replay@.service").read_text()


class Stack:
    """Runs a service's command, with the stack's addresses and paths replaced by local ones."""

    def __init__(self, folder, own, journal, redis, replacements):
        self.own, self.journal, self.rpc_port = own, journal, free_port()
        self.folder = shutil.copytree(CHECKOUT / "deploy/compose", folder / "compose")
        self.files_group = f"{journal.group}.files"
        (folder / "objects").mkdir()
        self.replacements = replacements | {
            "/etc/replay": str(self.folder),
            "/sample": str(CHECKOUT / "sample"),
            "/srv/objects": str(folder / "objects"),
            "kafka:9092": journal.broker,
            "swh.journal.objects": journal.prefix,
            "replay-postgres": journal.group,
            "replay-cassandra": journal.group,
            "replay-contents": self.files_group,
            "host: redis, port: 6379": f"host: {HOST}, port: {redis.port}",
            "0.0.0.0:9100": f"{HOST}:0",
            "0.0.0.0:5002": f"{HOST}:{self.rpc_port}",
        }
        for file in self.folder.glob("*.yml"):
            file.write_text(self.local(file.read_text()))

    def local(self, text):
        return re.sub("|".join(map(re.escape, self.replacements)), lambda it: self.replacements[it[0]], text)

    def start(self, name, *more):
        service = SERVICES[name]
        entrypoint = [replay_binary()] if service["build"] == "." else []
        env = {key: self.local(value) for key, value in service.get("environment", {}).items()}
        env["PATH"] = f"{PYTHON_BIN}:{os.environ['PATH']}"
        return self.own(Process([*entrypoint, *map(self.local, service["command"]), *more], env))

    def replay_the_sample(self, schema, worker):
        for step in (schema, schema, "topics", "sample-files"):  # `up` runs its steps again each time
            self.start(step).wait()
        workers = [self.start(worker) for _ in range(2)]
        read = {topic for topic, _ in self.journal.ends()} - {
            self.journal.topic(name) for name in ("revision", "release")
        }
        workers[0].wait_until(lambda: self.journal.lag(topics=read) == 0, "lag 0")
        for process in workers:
            process.stop()

    def copy_the_files(self):
        worker, topics = self.start("contents-worker"), [self.journal.topic("content")]
        worker.wait_until(lambda: self.journal.lag(self.files_group, topics) == 0, "lag 0")
        worker.stop()
        self.start("contents-worker", "verify", "--deep").wait()


def assert_serves_the_sample(storage):
    for name in ("revision", "directory", "snapshot"):
        ids = [message.to_object().id for message in SAMPLE if message.object_type == name][:50]
        assert len(ids) > 1
        assert list(getattr(storage, f"{name}_missing")([*ids, bytes(20)])) == [bytes(20)]


def assert_serves_the_files(storage):
    *_, directory = read_stream(FILES / "journal.msgpack")
    listed = storage.directory_ls(directory.to_object().id)
    served = {it["sha1"].hex(): storage.content_get_data({"sha1_git": it["target"]}) for it in listed}
    assert len(served) == 32
    assert served == {file.name: file.read_bytes() for file in (FILES / "objects").iterdir()}


def test_the_postgresql_stack_serves_the_sample_and_its_files(tmp_path, own, journal, redis, postgresql):
    postgresql.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    stack = Stack(
        tmp_path, own, journal, redis, {"postgresql://postgres@postgres:5432/mirror": postgresql.uri()}
    )

    stack.replay_the_sample("postgres-schema", "worker")
    stack.copy_the_files()

    stack.start("rpc").wait_until(lambda: listens(stack.rpc_port), "the RPC server")
    storage = get_storage("remote", url=f"http://{HOST}:{stack.rpc_port}/")
    assert_serves_the_sample(storage)
    assert_serves_the_files(storage)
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


@pytest.mark.parametrize("name", [name for name, service in SERVICES.items() if "build" in service])
def test_a_service_mounts_the_paths_that_it_names(name):
    service = SERVICES[name]
    named = json.dumps([service["command"], service.get("environment")])
    for config in re.findall(r"/etc/replay/(\S+?\.yml)", named):
        named += (CHECKOUT / "deploy/compose" / config).read_text()
    mounts = {volume.split(":")[1]: volume for volume in service["volumes"]}

    assert set(re.findall("/etc/replay|/sample|/srv/objects", named)) <= mounts.keys()
    objects = {"contents-worker": "objects:/srv/objects", "rpc": "objects:/srv/objects:ro"}
    assert mounts.get("/srv/objects") == objects.get(name)


def test_the_image_is_built_from_every_crate():
    crates = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["workspace"]["members"]
    assert {f"!{crate}" for crate in crates} <= set((CHECKOUT / ".dockerignore").read_text().split())


def test_the_sample_files_are_what_their_script_makes(tmp_path):
    def tree(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    write_sample(tmp_path)

    assert tree(tmp_path) == tree(FILES)


def arguments_of_the_unit(**environment_file):
    """As systemd expands them: `${NAME}` is one word, and `$NAME` is split into any number."""
    defaults, command = (re.search(f"^{key}=(.*)", UNIT, re.M)[1] for key in ("Environment", "ExecStart"))
    values = dict(pair.split("=") for pair in defaults.split()) | environment_file
    expansions = {f"${{{name}}}": [value] for name, value in values.items()}
    expansions |= {f"${name}": value.split() for name, value in values.items()}
    return [part for word in command.split()[1:] for part in expansions.get(word, [word])]


def test_the_unit_runs_a_graph_worker_by_default():
    assert arguments_of_the_unit() == ["-C", "/etc/replay/config.yml", "--wait-for-topics"]


def test_the_unit_runs_the_contents_example(tmp_path, own, journal, redis, replay):
    source, destination, contents = own(Web()), own(Pathslicing()), files(20)
    source.add(contents)
    journal.publish(contents)
    config = yaml.safe_load((CHECKOUT / "config-examples/contents.yml").read_text())
    config["journal_client"] |= {key: journal.client()[key] for key in ("brokers", "prefix", "group_id")}
    config["objstorage"]["url"] = source.config()["url"]
    config["objstorage_dst"]["root"] = str(destination.root)
    config["replayer"]["error_reporter"] |= {"host": HOST, "port": redis.port}
    file = tmp_path / "contents.yml"
    file.write_text(yaml.safe_dump(config))
    assert "example.org" not in file.read_text()
    systemd = own(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(tmp_path / "notify"))
    systemd.settimeout(DEADLINE)

    def hear(word):
        return wait_until(lambda: systemd.recv(100).strip() == word, str(word), interval=0)

    arguments = arguments_of_the_unit(REPLAY_CONFIG=str(file), REPLAY_COMMAND="contents")
    env = {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "600000"}
    worker = replay.start(None, *arguments, env=env)
    hear(b"READY=1")
    worker.signal(signal.SIGHUP)  # `systemctl reload`
    worker.wait_until(lambda: hear(b"WATCHDOG=1") and journal.lag() == 0, "lag 0")
    worker.signal(signal.SIGTERM)
    hear(b"STOPPING=1")
    worker.wait()

    destination.assert_holds(contents)
    assert redis.records() == []


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "replay@1.service"
    unit.write_text(UNIT.replace("/usr/local/bin/replay", str(replay_binary())))

    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert (verdict.returncode, [line for line in verdict.stderr.splitlines() if "replay" in line]) == (0, [])
