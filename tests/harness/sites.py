"""A Kafka cluster as one end of a link: topics of any payload, and any group's commits."""

import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from . import Config
from .journal import LARGEST_MESSAGE
from .servers import Servers
from .waiting import DEADLINE, wait_until

STAMP = "replay.via"


@dataclass(frozen=True)
class Record:
    value: bytes | None
    key: bytes | None = None
    partition: int = 0
    headers: tuple[tuple[str, bytes | None], ...] = ()
    timestamp: int = 0
    offset: int = -1


def unique_name() -> str:
    return f"m{uuid.uuid4().hex[:10]}"


def numbered(label: str, count: int, partitions: int = 1) -> list[Record]:
    return [Record(f"{label}-{n}".encode(), f"{n}".encode(), n % partitions) for n in range(count)]


class Site:
    """On a shared cluster, the topics with `mark` in their names are deleted at the end."""

    def __init__(self, servers: Servers, server: str | tuple[str, ...], mark: str) -> None:
        nodes = (server,) if isinstance(server, str) else server
        servers.ensure(*nodes)
        self.servers = servers
        self.broker = ",".join(map(servers.address, nodes))
        self.mark = mark
        self._client: dict[str, Any] = {"bootstrap.servers": self.broker, "log_level": 0}
        self.admin = AdminClient(self._client)
        self._groups: dict[str, Consumer] = {}

    def config(self, **settings: Any) -> Config:
        """An entry of `mirror.clusters`."""
        return {"brokers": [self.broker], **settings}

    @cached_property
    def id(self) -> str:
        return str(self.admin.list_topics(timeout=DEADLINE).cluster_id)

    def topics(self) -> dict[str, int]:
        """Those with the mark, and the number of their partitions."""
        listed = self.admin.list_topics(timeout=DEADLINE).topics
        return {name: len(topic.partitions) for name, topic in listed.items() if self.mark in name}

    def create(
        self,
        topic: str,
        partitions: int = 1,
        settings: Mapping[str, str] | None = None,
        on: list[int] | None = None,
    ) -> None:
        """`on` are the ids of the brokers that hold each partition. By default the brokers choose."""
        placement: dict[str, Any] = {"replica_assignment": [on] * partitions} if on else {}
        new = NewTopic(topic, partitions, config=dict(settings or {}), **placement)
        self.admin.create_topics([new])[topic].result()
        wait_until(lambda: self._has_leaders(topic), f"the topic {topic}", interval=0.02)

    def _has_leaders(self, topic: str) -> bool:
        with suppress(KafkaException):
            return bool(self.ends(topic))
        return False

    def delete(self, *topics: str) -> None:
        for deletion in self.admin.delete_topics(list(topics)).values():
            deletion.result()

    def trim(self, topic: str, offset: int) -> None:
        """Deletes the records of partition 0 before `offset`."""
        for deletion in self.admin.delete_records([TopicPartition(topic, 0, offset)]).values():
            deletion.result()

    def settings(self, topic: str) -> dict[str, str]:
        (answer,) = self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
        return {name: entry.value for name, entry in answer.result().items()}

    def configure(self, topic: str, name: str, value: str) -> None:
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        change = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([change])[change].result()
        # Brokers learn of a change a moment after their controller has answered.
        wait_until(lambda: self.settings(topic)[name] == value, f"{name} of {topic}", interval=0.02)

    def write(self, topic: str, records: Iterable[Record], commit: bool | None = None, **more: Any) -> None:
        """With `commit`, in a transaction, which False aborts. `more` goes to librdkafka."""
        errors: list[KafkaError] = []
        settings = {
            "message.max.bytes": LARGEST_MESSAGE,
            "enable.idempotence": True,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
            **more,
        }
        producer = Producer(self._client | settings | ({} if commit is None else {"transactional.id": topic}))
        if commit is not None:
            producer.init_transactions(DEADLINE)
            producer.begin_transaction()
        producer.list_topics(topic, DEADLINE)
        for count, it in enumerate(records, 1):
            headers: Any = list(it.headers)
            producer.produce(topic, it.value, it.key, it.partition, timestamp=it.timestamp, headers=headers)
            if count % 50_000 == 0:
                producer.flush(DEADLINE)
        if producer.flush(DEADLINE) or errors:
            raise RuntimeError(f"Kafka did not take every record: {errors[:3]}")
        if commit is not None:
            (producer.commit_transaction if commit else producer.abort_transaction)(DEADLINE)

    def read(self, topic: str, group: str | None = None, isolation: str = "read_committed") -> list[Record]:
        """By partition, then offset. With `group`, from its commits on."""
        commits = self.committed(group, topic) if group else {}
        left = self.topics().get(topic, 0)
        settings = {
            "group.id": "reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "isolation.level": isolation,
        }
        records, deadline = [], time.monotonic() + DEADLINE
        with closing(Consumer(self._client | settings)) as consumer:
            consumer.assign([TopicPartition(topic, n, commits.get(n, OFFSET_BEGINNING)) for n in range(left)])
            while left:
                message: Any = consumer.poll(max(0, deadline - time.monotonic()))
                if message is None:
                    raise TimeoutError(f"{topic} was not read to its end")
                if not (error := message.error()):
                    fields = (
                        message.value(),
                        message.key(),
                        message.partition(),
                        tuple(message.headers() or ()),
                    )
                    records.append(Record(*fields, message.timestamp()[1], message.offset()))
                elif error.code() == KafkaError._PARTITION_EOF:
                    left -= 1
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def values(self, topic: str, group: str | None = None) -> list[bytes | None]:
        return [record.value for record in self.read(topic, group)]

    def expected_copy(self, topic: str) -> list[Record]:
        """What a copy of the topic must hold, but for the offsets."""
        return [
            replace(it, headers=(*it.headers, (STAMP, f"{self.id}:{it.offset}".encode())), offset=-1)
            for it in self.read(topic)
        ]

    def holds_copy(self, name: str, source: "Site", topic: str) -> bool:
        return [replace(it, offset=-1) for it in self.read(name)] == source.expected_copy(topic)

    def ends(self, topic: str) -> dict[int, int]:
        """Open transactions included."""
        wanted = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(self.topics().get(topic, 0))}
        answers = self.admin.list_offsets(wanted, request_timeout=DEADLINE) if wanted else {}
        return {at.partition: answer.result().offset for at, answer in answers.items()}

    def _as_group(self, group: str) -> Consumer:
        """Unlike the admin client, a consumer waits for a coordinator that is starting."""
        if group not in self._groups:
            settings = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
            self._groups[group] = Consumer(self._client | settings)
        return self._groups[group]

    def committed(self, group: str, topic: str) -> dict[int, int]:
        partitions = [TopicPartition(topic, n) for n in range(self.topics().get(topic, 0))]

        def answer() -> list[list[TopicPartition]]:
            with suppress(KafkaException):
                return [self._as_group(group).committed(partitions, DEADLINE) if partitions else []]
            return []

        (commits,) = wait_until(answer, f"the commits of {group}")
        return {at.partition: at.offset for at in commits if at.offset >= 0}

    def metadata(self, group: str, topic: str) -> str:
        """Of the commit for partition 0, without the NUL that this client adds."""
        (commit,) = self._as_group(group).committed([TopicPartition(topic, 0)], DEADLINE)
        return (commit.metadata or "").rstrip("\0")

    def commit(self, group: str, topic: str, offsets: Mapping[int, int], metadata: str = "") -> None:
        def is_done() -> bool:
            with suppress(KafkaException):
                more: dict[str, Any] = {"metadata": metadata} if metadata else {}
                commits = [TopicPartition(topic, *at, **more) for at in offsets.items()]
                self._as_group(group).commit(offsets=commits, asynchronous=False)
            return offsets.items() <= self.committed(group, topic).items()

        wait_until(is_done, f"the commit of {group}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for consumer in self._groups.values():
            consumer.close()
        if not self.servers.is_private and (topics := self.topics()):
            self.delete(*topics)


def link(source: str, target: str, mark: str, **keys: Any) -> Config:
    """Takes the topics and groups with the mark."""
    return {"source": source, "target": target, "topics": f".*{mark}.*", "groups": f".*{mark}.*", **keys}


def mirror(sites: Mapping[str, Site], *links: Config, **settings: Any) -> Config:
    """A whole config. `settings` go to each cluster."""
    clusters = {alias: site.config(**settings) for alias, site in sites.items()}
    return {"mirror": {"clusters": clusters, "links": list(links)}}
