"""Private servers, fresh storages, and one measured run."""

import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import Config
from harness.fresh import fresh
from harness.generator import generate
from harness.journal import Journal
from harness.messages import Message
from harness.servers import private_servers
from harness.storages import Cassandra, Postgresql, Storage
from harness.streams import read_stream
from harness.workers import Workers

from .meters import server_cpu, watch
from .options import Options
from .results import Figures
from .workload import Workload


class Lab:
    """Wherever a storage is None, it is `noop`."""

    def __init__(self, options: Options, binary: Path, cleanup: ExitStack) -> None:
        self.options = options
        self.postgres_bin = str(options.postgres.resolve()) if options.postgres else ""
        self.servers = cleanup.enter_context(
            private_servers(SERVICES_JAVA_FLAGS="", POSTGRES_BIN=self.postgres_bin)
        )
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="replay-benchmark-")))
        self.ours = cleanup.enter_context(Workers.ours(folder, binary))
        self.reference = cleanup.enter_context(Workers.reference(folder))
        self._cassandra_is_warm = False

    @property
    def real_backends(self) -> list[str]:
        return [backend for backend in self.options.backends if backend != "noop"]

    def messages(self) -> Iterator[Message]:
        options = self.options
        return read_stream(options.stream) if options.stream else generate(options.objects, options.seed)

    def publish(self, messages: Iterable[Message], partition: int = -1) -> Workload:
        journal = Journal(self.servers, self.options.partitions)
        return Workload(journal, messages, self.options.sample, partition)

    @cached_property
    def workload(self) -> Workload:
        """The journal that the options chose."""
        return self.publish(self.messages())

    @contextmanager
    def fresh(self, backend: str) -> Iterator[Storage | None]:
        if backend == "cassandra" and not self._cassandra_is_warm:
            # A Java server is several times slower until its code is compiled.
            self._cassandra_is_warm = True
            self.replay_afresh(backend, self.workload)
        with ExitStack() as cleanup:
            yield None if backend == "noop" else fresh(backend, self.servers, cleanup)

    def config(
        self, journal: Journal, storage: Storage | None, port: int | None = None, **client: Any
    ) -> Config:
        """Each has a group of its own, and so starts at the beginning."""
        return {
            "storage": storage.config(port) if storage else {"cls": "noop"},
            "journal_client": journal.client(group_id=uuid.uuid4().hex, **client),
        }

    def replay(
        self,
        workload: Workload,
        storage: Storage | None,
        workers: int = 1,
        port: int | None = None,
        replayer: Config | None = None,
        **client: Any,
    ) -> Figures:
        config = self.config(workload.journal, storage, port, **client) | {"replayer": replayer or {}}
        figures = self._measure(self.ours, config, workload, storage, workers)
        if lag := workload.journal.lag(config["journal_client"]["group_id"]):
            raise RuntimeError(f"replay ended with a lag of {lag}")
        return figures

    def fill(self, workload: Workload, storage: Storage, memory: int) -> Figures:
        command = ("fill", "--scratch", "scratch", "--memory", str(memory))
        return self._measure(self.ours, self.config(workload.journal, storage), workload, storage, 1, command)

    def verify(self, workload: Workload, storage: Storage | None, *options: str) -> Figures:
        return self.run(self.config(workload.journal, storage), storage, "verify", *options)

    def run(self, config: Config, storage: Storage | None, *command: str) -> Figures:
        """A command that only reads `storage`."""
        with server_cpu(self.servers, storage) as server:
            started = time.monotonic()
            figures = watch([self.ours.start(config, *command)], started)
        return figures | server

    def replay_afresh(self, backend: str, workload: Workload, **client: Any) -> Figures:
        with self.fresh(backend) as storage:
            return self.replay(workload, storage, **client)

    def replay_with_reference(self, workload: Workload, storage: Storage | None) -> Figures:
        """With its fastest settings. It stops on a count, as its `on_eof: stop` may end early or late."""
        config = self.config(
            workload.journal, storage, batch_size=1000, on_eof=None, stop_after_objects=workload.count
        )
        if isinstance(storage, Cassandra):
            config["storage"]["directory_entries_insert_algo"] = "batch"
        return self._measure(self.reference, config, workload, storage, workers=1)

    def _measure(
        self,
        program: Workers,
        config: Config,
        workload: Workload,
        storage: Storage | None,
        workers: int,
        command: Sequence[str] = (),
    ) -> Figures:
        servers = storage.servers if isinstance(storage, Postgresql) else self.servers
        with server_cpu(servers, storage) as server:
            started = time.monotonic()
            figures = watch([program.start(config, *command) for _ in range(workers)], started)
        name = " ".join(["replay", *command[:1]]) if program is self.ours else "the reference"
        backend = config["storage"]["cls"]
        print(
            f"{name}: {workload.count} objects into {backend} in {figures['wall_s']:.1f} s", file=sys.stderr
        )
        if storage and workload.sample:
            storage.assert_holds(workload.sample)
        return figures | server
