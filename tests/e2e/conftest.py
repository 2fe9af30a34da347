"""Each fixture is the test's own, but for `servers`, and is removed afterwards."""

import gc
import itertools
from contextlib import ExitStack

import pytest

from harness import servers as server_sets
from harness.failures import Redis
from harness.fresh import fresh
from harness.journal import Journal
from harness.objstorages.mirror import FileMirror
from harness.sites import Site, unique_name
from harness.storages import Cassandra, Postgresql, Remote
from harness.streams import write_stream
from harness.workers import Workers


def pytest_collection_modifyitems(items):
    """One process runs the long tests first, so that none holds up the end and their servers take turns."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the reference has imported
    gc.set_threshold(50_000)  # and reading a journal makes a million objects


@pytest.fixture(scope="session")
def servers():
    return server_sets.Servers()


@pytest.fixture
def own():
    """Keeps any of the harness's things until the test ends: `own(Postgresql(servers, "default"))`."""
    with ExitStack() as cleanup:
        yield cleanup.enter_context


@pytest.fixture
def private_servers(own):
    """Servers that the test may stop, kill or stall. Each starts at first use."""
    return own(server_sets.private_servers())


@pytest.fixture
def journal(own, servers):
    return own(Journal(servers))


@pytest.fixture
def redis(own):
    return own(Redis())


@pytest.fixture
def postgresql(own, servers):
    return own(Postgresql(servers))


@pytest.fixture
def cassandra(own, servers):
    return own(Cassandra(servers))


@pytest.fixture
def remote(own, postgresql):
    return own(Remote(postgresql))


@pytest.fixture
def storage(request, own, servers):
    """For `parametrize("storage", ["postgresql", "cassandra", "remote"], indirect=True)`."""
    return fresh(request.param, servers, own(ExitStack()))


@pytest.fixture
def job(tmp_path):
    """Makes a config that replays `items` from a stream file: `job(storage, items, replayer={...})`."""
    numbers = itertools.count()

    def config(storage, items, *, privileged=True, **sections):
        path = write_stream(tmp_path / f"job-{next(numbers)}.msgpack", items)
        client = {"cls": "stream", "path": str(path), "privileged": privileged}
        return {"storage": storage, "journal_client": client, **sections}

    return config


@pytest.fixture
def m():
    """In the name of each topic and group, and the source's alias: the link's group is the test's own."""
    return unique_name()


@pytest.fixture
def a(own, servers, m):
    """The source of a link, whose target is `b`."""
    return own(Site(servers, "kafka", m))


@pytest.fixture
def b(own, servers, m):
    return own(Site(servers, "kafka2", m))


def _showing_output(workers):
    """pytest shows what is printed here if the test fails."""
    with workers:
        yield workers
        for process in workers.started:
            print(f"--- {' '.join(process.command)}\n{process.output[-4000:]}")


# Both depend on `own` so that workers end before their storages and topics go.
@pytest.fixture
def replay(own, tmp_path):
    yield from _showing_output(Workers.ours(tmp_path))


@pytest.fixture
def reference(own, tmp_path):
    """The reference's replayer, run as `replay` is."""
    yield from _showing_output(Workers.reference(tmp_path))


@pytest.fixture
def reference_for_files(own, tmp_path):
    """`swh objstorage replay`."""
    yield from _showing_output(Workers.reference(tmp_path, "objstorage"))


@pytest.fixture
def file_mirror(replay, journal, redis, own):
    return FileMirror(replay, journal, redis, own(ExitStack()))
