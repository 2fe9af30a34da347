"""A repository is archived upstream, mirrored under faults, and cooked from the mirror alone into a clone."""

import io
import os
import random
import subprocess
import tarfile
from contextlib import ExitStack

from swh.loader.git.loader import GitLoader
from swh.model.swhids import CoreSWHID, ObjectType
from swh.storage import get_storage
from swh.vault.cookers.git_bare import GitBareCooker
from swh.vault.in_memory_backend import InMemoryVaultBackend

from harness import HOST
from harness.messages import OBJECT_TYPES
from harness.objstorages.cloud import S3
from harness.objstorages.front import Answer, Front
from harness.relay import Relay
from harness.storages import Postgresql

GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Zoë Example" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "zoe@example.org" for role in ("AUTHOR", "COMMITTER")},
}
FILES_PER_COMMIT = 30


def git(folder, *args):
    done = subprocess.run(["git", "-C", folder, *args], env=GIT_ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit(work, topic):
    (work / topic).mkdir()
    for number in range(FILES_PER_COMMIT):
        (work / topic / f"{number}.txt").write_text(f"{topic} {number}\n" * (1 + number * 10))
    git(work, "add", "--all")
    git(work, "commit", "--message", f"Add {topic}")


def begin_history(work):
    work.mkdir()
    git(work, "init", "--initial-branch", "main")
    (work / "empty").touch()
    (work / "naïve name.md").write_text("# A project\n")
    (work / "link").symlink_to("naïve name.md")
    (work / "run").write_text("#!/bin/sh\necho it runs\n")
    (work / "run").chmod(0o755)
    commit(work, "first")
    git(work, "tag", "--annotate", "--message", "The first release", "v1")


def continue_history(work):
    git(work, "switch", "--create", "feature")
    (work / "large.bin").write_bytes(random.Random(1).randbytes(6 << 20))
    commit(work, "feature")
    git(work, "switch", "--create", "unmerged", "main")
    commit(work, "unmerged")
    git(work, "switch", "main")
    git(work, "mv", "first", "moved")
    commit(work, "second")
    git(work, "merge", "--no-ff", "--message", "Merge the feature", "feature")
    git(work, "tag", "--annotate", "--message", "The second release", "v2")
    git(work, "tag", "light", "feature")


def load(archive, work):
    loader = GitLoader(archive, work.as_uri())
    assert loader.load()["status"] == "eventful"
    return CoreSWHID(object_type=ObjectType.SNAPSHOT, object_id=loader.loaded_snapshot_id)


def cook(storage, snapshot, folder):
    vault = InMemoryVaultBackend()
    GitBareCooker(snapshot, vault, storage).cook()
    with tarfile.open(fileobj=io.BytesIO(vault.fetch("git_bare", snapshot))) as bundle:
        bundle.extractall(folder)
    return folder / f"{snapshot}.git"


def checked_out(work):
    """What each file holds or points to, and whether it can be run."""
    paths = [path for path in work.rglob("*") if ".git" not in path.parts and not path.is_dir()]
    return {
        path.relative_to(work): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in paths
    }


def test_a_mirror_alone_serves_a_clone(own, servers, journal, postgresql, redis, replay, tmp_path):
    work, objects = tmp_path / "work", tmp_path / "objects"
    objects.mkdir()
    journal.create()
    journal.create(["revision", "release"], privileged=True)
    graph_topics = [journal.topic(name, privileged=name in ("revision", "release")) for name in OBJECT_TYPES]

    # Upstream is shaped as the archive is: a database, a journal, and a public bucket.
    upstream = own(ExitStack())
    bucket = upstream.enter_context(S3(servers, path_prefix="content"))
    bucket.make_public()
    source = upstream.enter_context(Front(bucket.port))
    source_link = upstream.enter_context(Relay(source.port))
    writer = {"cls": "kafka", "brokers": [journal.broker], "prefix": journal.prefix, "client_id": "archive"}
    archive = get_storage(
        **upstream.enter_context(Postgresql(servers, "default")).reference_config()
        | {"objstorage": bucket.config(), "journal_writer": writer | {"anonymize": True}}
    )
    upstream.callback(archive._pool.close)

    database_link = own(Relay(postgresql.port))
    files = {"cls": "pathslicing", "root": str(objects), "slicing": "0:2/2:4", "compression": "gzip"}
    client = {"on_eof": None, "session.timeout.ms": 3000, "heartbeat.interval.ms": 500}
    files_group = f"{journal.group}.contents"
    graph_config = {
        "storage": postgresql.config(database_link.port),
        "journal_client": journal.client(**client),
        "replayer": redis.reporter(),
    }
    bucket_url = f"http://{HOST}:{source_link.port}/{bucket.name}/content/"
    files_config = {
        "objstorage": {"cls": "http", "url": bucket_url, "compression": "gzip"},
        "objstorage_dst": files,
        "journal_client": journal.client(group_id=files_group, **client),
        "replayer": redis.reporter(),
    }

    def start():
        return replay.start(graph_config), replay.start(files_config, "contents")

    def graph_lag():
        return journal.lag(topics=graph_topics)

    def files_lag():
        return journal.lag(files_group, [journal.topic("content")])

    def stored():
        return sum(len(path.name) == 40 for path in objects.glob("*/*/*"))

    begin_history(work)
    load(archive, work)
    graph, contents = start()
    graph.wait_until(lambda: graph_lag() == 0, "the first visit")
    contents.wait_until(lambda: files_lag() == 0, "the first visit's files")

    # The second visit comes while the database is cut off and the source is overloaded.
    database_link.cut()
    source.fault = lambda _: Answer.error(503, "SlowDown")
    asked, stored_before = len(source.requests), stored()
    continue_history(work)
    snapshot = load(archive, work)
    contents.wait_until(lambda: len(source.requests) >= asked + 3, "the source to refuse some requests")
    assert graph.running and graph_lag() > 0
    assert files_lag() > 0 and stored() == stored_before

    # The source then gives only some files, and both workers die with their work half done.
    source.fault = lambda request: Answer.error(503, "SlowDown") if request.target[-1] in "01" else None
    contents.wait_until(lambda: stored() > stored_before, "some more files")
    graph.kill()
    contents.kill()
    assert graph_lag() > 0 and files_lag() > 0

    # Their successors start while the source is away.
    source_link.cut()
    source.fault = lambda _: None
    database_link.resume()
    graph, contents = start()
    graph.wait_until(lambda: graph_lag() == 0, "the second visit")
    assert contents.running and files_lag() > 0
    source_link.resume()
    contents.wait_until(lambda: files_lag() == 0, "the second visit's files")
    graph.stop()
    contents.stop()
    assert redis.client().dbsize() == 0

    upstream.close()
    mirror = get_storage(**postgresql.reference_config() | {"objstorage": files})
    own(mirror._pool)
    cooked, clone = cook(mirror, snapshot, tmp_path / "cooked"), tmp_path / "clone"
    git(tmp_path, "clone", "--no-local", cooked.absolute(), clone)

    for repository in (cooked, clone):
        assert git(repository, "fsck", "--full", "--strict") == ""
    assert git(cooked, "show-ref", "--head") == git(work, "show-ref", "--head")
    for branch in ("unmerged", "feature", "main"):
        git(work, "switch", branch)
        git(clone, "switch", branch)
        assert checked_out(clone) == checked_out(work), branch
    assert len(checked_out(clone)) == 3 * FILES_PER_COMMIT + 5
    assert subprocess.check_output([clone / "run"]) == b"it runs\n"
