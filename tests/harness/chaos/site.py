"""The servers of one run, and the faults that each can have."""

import random
from contextlib import ExitStack
from dataclasses import dataclass

from ..clusters import BROKERS, RING, CassandraRing, PostgresqlPair, ReplicatedJournal
from ..journal import Journal
from ..servers import Servers
from ..storages import Cassandra, Postgresql, Remote, Storage
from .cluster_faults import node_faults, pair_faults
from .faults import Fault, process_faults, service_faults

PARTITIONS = 3


@dataclass(frozen=True)
class Site:
    journal: Journal
    storage: Storage
    faults: list[Fault]
    output: Journal | None = None
    """Where the storage's `journal_writer` publishes."""


def environment(kind: str) -> dict[str, str]:
    """For `private_servers`. The reference's RPC server keeps state in its sessions."""
    return {"CASSANDRA_SYNC": "batch", "PGBOUNCER_MODE": "session" if kind == "remote" else "transaction"}


# The storages have no references, so the reference first connects when the faults are over.
def on_single_nodes(kind: str, servers: Servers, cleanup: ExitStack) -> Site:
    servers.up("kafka", "cassandra" if kind == "cassandra" else "postgres")
    database = (Cassandra if kind == "cassandra" else Postgresql)(servers, references=False)
    cleanup.enter_context(database)
    journal = cleanup.enter_context(Journal(servers, PARTITIONS))
    faults = service_faults("kafka", servers) + service_faults(database.server, servers)
    return (
        _behind_rpc(journal, database, faults, cleanup)
        if kind == "remote"
        else Site(journal, database, faults)
    )


def on_clusters(kind: str, servers: Servers, cleanup: ExitStack, chance: random.Random) -> Site:
    journal = cleanup.enter_context(ReplicatedJournal(servers, PARTITIONS))
    faults = node_faults("kafka", BROKERS, servers, journal.wait_until_whole, chance)
    database: Storage
    if kind == "cassandra":
        database = ring = cleanup.enter_context(CassandraRing(servers, references=False))
        faults += node_faults("cassandra", RING, servers, ring.wait_until_whole, chance)
    else:
        database = pair = cleanup.enter_context(PostgresqlPair(servers, references=False))
        faults += pair_faults(pair)
    if kind == "remote":
        return _behind_rpc(journal, database, faults, cleanup)
    output = cleanup.enter_context(ReplicatedJournal(servers, partitions=1))
    output.create()
    return Site(journal, database, faults, output)


def _behind_rpc(journal: Journal, database: Storage, faults: list[Fault], cleanup: ExitStack) -> Site:
    remote = cleanup.enter_context(Remote(database))
    return Site(journal, remote, faults + process_faults("rpc", remote))
