"""Servers of several nodes, which fail in part. They belong in a `private_servers()` set."""

from contextlib import closing, suppress
from typing import Any

import psycopg
from cassandra import ConsistencyLevel, DriverException
from cassandra.cluster import NoHostAvailable
from cassandra.query import SimpleStatement
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from . import Config
from .journal import Journal, Offsets
from .servers import Servers
from .storages import Cassandra, Postgresql
from .waiting import DEADLINE, wait_until

BROKERS = ("kafka_a", "kafka_b", "kafka_c")
"""With the ids 1, 2 and 3."""
QUICK_FAILOVER = "broker.session.timeout.ms=5000 broker.heartbeat.interval.ms=500"
"""For `BROKER_SETTINGS`."""
RING = ("cassandra_a", "cassandra_b", "cassandra_c")
PAIR = ("postgres_a", "postgres_b")


class ReplicatedJournal(Journal):
    """On three brokers. Each partition has three replicas, and takes writes while two are in sync."""

    def __init__(self, servers: Servers, partitions: int = 3) -> None:
        super().__init__(servers, partitions, BROKERS)
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        """Until every broker is listed and every replica is in sync, so that any broker may go."""
        wait_until(self._is_whole, "every replica to be in sync", interval=0.5)

    def committed(self, group: str | None = None) -> Offsets:
        """Through a consumer, as the admin client may crash while the coordinator is down."""
        settings = self._client_settings | {"group.id": group or self.group, "enable.auto.commit": False}
        asked = [TopicPartition(topic, index) for topic in self._created for index in range(self.partitions)]

        def ask() -> list[TopicPartition]:
            with suppress(KafkaException), closing(Consumer(settings)) as consumer:
                return consumer.committed(asked, timeout=3)
            return []

        answer = wait_until(ask, "the group's coordinator")
        return {(at.topic, at.partition): at.offset for at in answer if at.offset >= 0}

    def _is_whole(self) -> bool:
        with suppress(KafkaException):
            cluster = AdminClient(self._client_settings).list_topics(timeout=5)
            partitions = [it for topic in cluster.topics.values() for it in topic.partitions.values()]
            in_sync = all(len(it.isrs) == len(it.replicas) for it in partitions)
            return len(cluster.brokers) == len(BROKERS) and in_sync
        return False


class CassandraRing(Cassandra):
    """On three nodes. It is read and written at `QUORUM`, unless a config says otherwise."""

    server = RING[0]
    hosts = ("127.0.0.1", "127.0.0.2", "127.0.0.3")
    consistency = "QUORUM"

    def __init__(self, servers: Servers, references: bool = True, replicas: int = 3) -> None:
        servers.ensure(*RING)
        super().__init__(servers, references)
        self._replicas = replicas

    def config(self, port: int | None = None, **settings: Any) -> Config:
        return super().config(port, **{"consistency_level": self.consistency} | settings)

    def wait_until_whole(self) -> None:
        """Until each node sees every other, so that any node may go."""

        def is_whole() -> bool:
            question = SimpleStatement(
                f"SELECT * FROM {self.keyspace}.migration", consistency_level=ConsistencyLevel.ALL
            )
            session = self._runner._session
            with suppress(DriverException, NoHostAvailable):
                return all(session.execute(question, host=it) for it in session.cluster.metadata.all_hosts())
            return False

        wait_until(is_whole, "every node to answer", interval=0.5)

    def _create_keyspace(self) -> None:
        # After 10 s the driver would send the next statement to a node that has not heard of the last.
        self._runner._session.cluster.max_schema_agreement_wait = DEADLINE
        self.query(
            f"CREATE KEYSPACE IF NOT EXISTS {self.keyspace} "
            f"WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': {self._replicas}}}"
        )
        super()._create_keyspace()


class PostgresqlPair(Postgresql):
    """A primary and a standby. `config()` goes through PgBouncer, and all else straight to the primary.

    The servers' `POSTGRES_STANDBY` is `synchronous` or `asynchronous`, and `PGBOUNCER_MODE` is `transaction`
    or `session`. The first of each is the default.
    """

    def __init__(self, servers: Servers, flavor: str = "mirror", references: bool = True) -> None:
        servers.ensure(*PAIR, "pgbouncer")
        self.server = self.primary = servers.services("primary").strip()
        self.pooler_port = servers.port("pgbouncer")
        super().__init__(servers, flavor, references)

    @property
    def standby(self) -> str:
        return PAIR[self.primary == PAIR[0]]

    def config(self, port: int | None = None, **settings: Any) -> Config:
        return super().config(port or self.pooler_port, **settings)

    def reference_config(self) -> Config:
        return super().reference_config() | {"db": self.uri()}

    def rpc_server_config(self) -> Config:
        """The server loses a place in its pool for each connection that it finds dead."""
        return super().reference_config() | {"max_pool_conns": 1000}

    def wait_for_standby(self) -> None:
        """Until it has all that the primary has now."""
        ((written,),) = self.query("SELECT pg_current_wal_flush_lsn()")
        question = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming' AND flush_lsn >= %s"

        def has_caught_up() -> bool:
            with suppress(psycopg.OperationalError):
                return bool(self.query(question, written))
            return False

        wait_until(has_caught_up, "the standby to catch up")

    def fail_over(self) -> None:
        """Kills and wipes the primary, and promotes the standby. One that was down lacks what came since.

        With synchronous standbys, commits then wait for `servers.up(pair.standby)`.
        """
        self.disconnect_reference()
        self.servers.wipe(self.primary)
        self.primary = self.standby
        self.servers.up(self.primary)
        self.servers.promote(self.primary)
        self.port = self.servers.port(self.primary)
