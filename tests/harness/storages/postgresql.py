"""A database cloned from a template that `swh db init` made once."""

import uuid
from typing import Any

import psycopg
from swh.storage.interface import StorageInterface

from .. import HOST, PYTHON_BIN, Config
from ..judge import Schema
from ..process import Process
from ..servers import Servers
from .base import Storage

# The reference gives some reads half a second, which a busy machine can exceed.
NO_TIMEOUTS = {method: {"statement_timeout": 0} for method in dir(StorageInterface) if method[0] != "_"}


class Postgresql(Storage):
    schema = Schema.POSTGRESQL
    server = "postgres"

    def __init__(self, servers: Servers, flavor: str = "mirror", references: bool = True) -> None:
        super().__init__()
        self.servers = servers
        self.port = servers.port(self.server)
        self.name = f"test_{uuid.uuid4().hex[:12]}"
        self._flavor = flavor
        self._references = references

    def uri(self, port: int | None = None, name: str | None = None) -> str:
        return f"postgresql://postgres@{HOST}:{port or self.port}/{name or self.name}"

    def config(self, port: int | None = None, **settings: Any) -> Config:
        return {"cls": "postgresql", "db": self.uri(port), **settings}

    def reference_config(self) -> Config:
        return self.config(query_options=NO_TIMEOUTS, objstorage={"cls": "noop"})

    def connect(self, name: str | None = None) -> psycopg.Connection[tuple[Any, ...]]:
        # Tests poll through thousands of connections, whose handshakes would add up.
        return psycopg.connect(self.uri(name=name), autocommit=True, sslmode="disable")

    def query(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters or None)
            return [] if cursor.description is None else cursor.fetchall()

    def count(self, table: str) -> int:
        return int(self.query(f"SELECT count(*) FROM {table}")[0][0])

    def disconnect_reference(self) -> None:
        """Its next use connects anew, as it must after a restart of the server."""
        if reference := self.__dict__.pop("reference", None):
            reference._pool.close()

    def _create(self) -> None:
        with self.connect("postgres") as admin:
            admin.execute(f"CREATE DATABASE {self.name} TEMPLATE {self._template(admin)}")
        self._cleanup.callback(self._drop)
        if self._references:
            self._create_references_partitions()
            self.disconnect_reference()

    def _template(self, admin: psycopg.Connection[tuple[Any, ...]]) -> str:
        template = f"replay_template_{self._flavor}"
        draft = f"{template}_draft"  # renamed when whole, so that an interrupted run leaves no half schema
        admin.execute("SELECT pg_advisory_lock(hashtext(%s))", [template])
        if not admin.execute("SELECT FROM pg_database WHERE datname = %s", [template]).rowcount:
            admin.execute(f"DROP DATABASE IF EXISTS {draft} WITH (FORCE)")
            admin.execute(f"CREATE DATABASE {draft}")
            for step in (["init-admin"], ["init", "--flavor", self._flavor]):
                with Process([PYTHON_BIN / "swh", "db", *step, "-d", self.uri(name=draft), "storage"]) as swh:
                    swh.wait()
            admin.execute(f"ALTER DATABASE {draft} RENAME TO {template}")
        admin.execute("SELECT pg_advisory_unlock_all()")
        return template

    def _drop(self) -> None:
        self.disconnect_reference()
        try:
            with self.connect("postgres") as admin:
                admin.execute(f"DROP DATABASE IF EXISTS {self.name} WITH (FORCE)")
        except psycopg.OperationalError:
            if not self.servers.is_private:  # a private one may be left down, and is wiped anyway
                raise
