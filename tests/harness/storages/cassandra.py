"""A keyspace that the reference made. Making one is slow, so tests take turns at a few and empty them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cassandra.cluster import NoHostAvailable
from swh.storage.cassandra.cql import CqlRunner, create_keyspace, mark_all_migrations_completed

from .. import HOST, Config
from ..judge import Schema
from ..leases import lease
from ..servers import Servers
from ..waiting import DEADLINE, wait_until
from .base import Storage


def login(password: str = "cassandra", username: str = "cassandra") -> Config:
    """An `auth_provider` block."""
    return {"cls": "cassandra.auth.PlainTextAuthProvider", "username": username, "password": password}


class Cassandra(Storage):
    """A test may change rows and drop tables, but must not alter a table: the next test would inherit it."""

    schema = Schema.CASSANDRA
    server = "cassandra"
    hosts: Sequence[str] = (HOST,)
    consistency = "ONE"

    def __init__(self, servers: Servers, references: bool = True) -> None:
        super().__init__()
        self.servers = servers
        self.port = servers.port(self.server)
        self._references = references

    def config(self, port: int | None = None, **settings: Any) -> Config:
        return {
            "cls": "cassandra",
            "hosts": list(self.hosts),
            "port": port or self.port,
            "keyspace": self.keyspace,
            "auth_provider": login(),
            "objstorage": {"cls": "noop"},
            **settings,
        }

    def query(self, statement: str, *parameters: Any) -> list[dict[str, Any]]:
        """Table names need no keyspace."""
        return list(self._runner._session.execute(statement, parameters, timeout=DEADLINE))

    def count(self, table: str) -> int:
        return int(self.query(f"SELECT count(*) FROM {table}")[0]["count"])

    def _create(self) -> None:
        self.keyspace = f"replay_test_{self._cleanup.enter_context(lease(self.servers.folder, 'keyspace'))}"
        self._runner = wait_until(self._connect, "Cassandra to accept its superuser", interval=0.5)
        self._cleanup.callback(self._disconnect)
        self._create_keyspace()
        tables = self.query(
            "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s", self.keyspace
        )
        for table in (row["table_name"] for row in tables):
            if table != "migration" and self.query(f"SELECT * FROM {table} LIMIT 1"):
                self.query(f"TRUNCATE {table}")
        for row in self.query("SELECT id FROM migration"):
            self.query("DELETE FROM migration WHERE id = %s", row["id"])
        mark_all_migrations_completed(self._runner)
        if self._references:
            self._create_references_partitions()

    def _create_keyspace(self) -> None:
        create_keyspace(self._runner)

    def _connect(self) -> CqlRunner | None:
        with suppress(NoHostAvailable):  # the port opens a moment before the superuser exists
            return CqlRunner(
                list(self.hosts),
                self.keyspace,
                self.port,
                self.consistency,
                login(),
                register_user_types=False,
            )
        return None

    def _disconnect(self) -> None:
        self._runner._cluster.shutdown()
        if reference := self.__dict__.pop("reference", None):
            reference._cql_runner._cluster.shutdown()
