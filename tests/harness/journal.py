"""Topics under a prefix of their own on a real Kafka, and what a group has committed there."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from typing import Any, Self

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from . import Config
from .messages import OBJECT_TYPES, Item, Message, as_message, as_object
from .servers import Servers
from .waiting import DEADLINE, wait_until

SASL_USER = "replay"
SASL_PASSWORD = "replay-secret"
LARGEST_MESSAGE = 100 << 20
BROKERS_DEFAULT = -1
COORDINATOR_NOT_READY = (
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)

Offsets = dict[tuple[str, int], int]
"""By topic and partition."""


class Journal:
    """Publishing creates the topics that are missing, each with `partitions` partitions.

    On three brokers, `server` is `BROKERS`, and each partition has three replicas.
    """

    def __init__(
        self, servers: Servers, partitions: int = 1, server: str | Sequence[str] = "kafka", **producer: Any
    ) -> None:
        self.servers = servers
        names = [server] if isinstance(server, str) else server
        servers.ensure(*names)
        self.broker = ",".join(map(servers.address, names))
        self.partitions = partitions
        self.prefix = f"test-{uuid.uuid4().hex[:12]}.objects"
        self.group = f"{self.prefix}.group"
        self._client_settings: dict[str, Any] = {"bootstrap.servers": self.broker, "log_level": 2}
        if len(names) > 1:  # so that the tests' own clients do not wait long for a frozen broker
            self._client_settings |= {"socket.timeout.ms": 5000, "topic.metadata.refresh.interval.ms": 2000}
        self.admin = AdminClient(self._client_settings)
        defaults = {"message.max.bytes": LARGEST_MESSAGE, "enable.idempotence": True}
        defaults |= {"request.timeout.ms": 4000} if len(names) > 1 else {}
        self._producer_settings = self._client_settings | defaults | producer
        self._producer = Producer(self._producer_settings)
        self._created: set[str] = set()
        self.acknowledged: Offsets = {}
        """Where what `publish` sent ends."""

    def client(self, **settings: Any) -> Config:
        """A `journal_client` block that checks ids and stops at the end. A None removes its key."""
        block = {
            "cls": "kafka",
            "brokers": self.broker.split(","),
            "prefix": self.prefix,
            "group_id": self.group,
            "privileged": True,
            "on_eof": "stop",
        } | settings
        return {key: value for key, value in block.items() if value is not None}

    def secure(self) -> Config:
        """The settings that move a client to the SASL_SSL listener."""
        return {
            "brokers": [self.servers.address("kafka_secure")],
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": SASL_USER,
            "sasl.password": SASL_PASSWORD,
            "ssl.ca.location": str(self.servers.certificate),
        }

    def topic(self, object_type: str, privileged: bool = False) -> str:
        return f"{self.prefix}{'_privileged' if privileged else ''}.{object_type}"

    def create(
        self,
        object_types: Iterable[str] = OBJECT_TYPES,
        privileged: bool = False,
        config: dict[str, str] | None = None,
    ) -> None:
        topics = {self.topic(object_type, privileged) for object_type in object_types} - self._created
        if not topics:
            return
        new = [NewTopic(topic, self.partitions, BROKERS_DEFAULT, config=config or {}) for topic in topics]
        for creation in self.admin.create_topics(new).values():
            creation.result()
        self._created |= topics
        wait_until(lambda: self._have_leaders(topics), "the new topics", interval=0.02)

    def delete(self, object_type: str) -> None:
        topic = self.topic(object_type)
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self.admin.list_topics(timeout=DEADLINE).topics, "the deletion")
        self._created.remove(topic)
        self._producer = Producer(self._producer_settings)  # the old one would go on with its sequence

    def _have_leaders(self, topics: set[str]) -> bool:
        with suppress(KafkaException):
            return topics <= {topic for topic, _ in self.ends()}
        return False

    def publish(self, items: Iterable[Item], privileged: bool = False, partition: int = -1) -> None:
        """Returns once all are acknowledged. Without `partition`, each message's key decides."""
        errors: list[KafkaError] = []

        def note(error: KafkaError | None, sent: Any) -> None:
            if error:
                errors.append(error)
            else:
                self.acknowledged[sent.topic(), sent.partition()] = sent.offset() + 1

        for message in map(as_message, items):
            topic = self.topic(message.object_type, privileged)
            if topic not in self._created:
                self.create([message.object_type], privileged)
            while True:
                try:
                    self._producer.produce(topic, message.value, message.key, partition, on_delivery=note)
                    break
                except BufferError:
                    self._producer.poll(0.1)
        if self._producer.flush(DEADLINE) or errors:
            raise RuntimeError(f"Kafka did not take every message: {errors[:3]}")

    def publish_anonymising(self, items: Iterable[Item]) -> None:
        """As the archive does: revisions and releases intact to the privileged topics, else anonymised."""
        ordinary, intact = [], []
        for message in map(as_message, items):
            if message.object_type in ("revision", "release"):
                intact.append(message)
                message = anonymised(message)
            ordinary.append(message)
        self.publish(ordinary)
        self.publish(intact, privileged=True)

    def _partitions(self) -> list[TopicPartition]:
        """Of every topic under the prefix, whoever created it."""
        topics = self.admin.list_topics(timeout=DEADLINE).topics
        return [
            TopicPartition(name, partition)
            for name, topic in topics.items()
            if name.startswith(self.prefix)
            for partition in topic.partitions
        ]

    def ends(self) -> Offsets:
        wanted = {partition: OffsetSpec.latest() for partition in self._partitions()}
        answers = self.admin.list_offsets(wanted, request_timeout=DEADLINE) if wanted else {}
        return {(at.topic, at.partition): answer.result().offset for at, answer in answers.items()}

    def read(self) -> list[Message]:
        """All that the topics hold, which have no gaps."""
        ends = {at: end for at, end in self.ends().items() if end}
        settings = self._client_settings | {"group.id": "unused", "enable.auto.commit": False}
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(*at, 0) for at in ends])
            records = consumer.consume(sum(ends.values()), DEADLINE)
        return [Message(str(it.topic()).rpartition(".")[2], it.value(), it.key()) for it in records]

    def committed(self, group: str | None = None) -> Offsets:
        """Partitions with no commit are left out."""
        self.members(group)  # waits for the coordinator: asked for offsets too early, the client crashes
        request = ConsumerGroupTopicPartitions(group or self.group)
        answer = self._ask_coordinator(AdminClient.list_consumer_group_offsets, request)
        return {(at.topic, at.partition): at.offset for at in answer.topic_partitions if at.offset >= 0}

    def lag(self, group: str | None = None, topics: Iterable[str] | None = None) -> int:
        """Over `topics`, or all under the prefix: a group reads only one of a type's two topics."""
        committed = self.committed(group)
        wanted = None if topics is None else set(topics)
        return sum(
            end - committed.get(at, 0) for at, end in self.ends().items() if wanted is None or at[0] in wanted
        )

    def members(self, group: str | None = None) -> list[Any]:
        """The members that hold partitions, as confluent-kafka's `MemberDescription`s."""
        try:
            members = self._ask_coordinator(AdminClient.describe_consumer_groups, group or self.group).members
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            raise
        return [member for member in members if member.assignment.topic_partitions]

    def _ask_coordinator(self, method: Callable[..., Any], request: Any) -> Any:
        def ask() -> Any:
            admin = self.admin
            (answer,) = method(admin, [request], request_timeout=5).values()
            try:
                return answer.result()
            except KafkaException as error:
                if error.args[0].code() not in COORDINATOR_NOT_READY:
                    raise
            # A client may never send to the coordinator again, most often after a restart of the broker.
            self.admin = AdminClient(self._client_settings)
            return None

        return wait_until(ask, "the group's coordinator")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.servers.is_private:  # they may be down, and are wiped anyway
            return
        if topics := list({partition.topic for partition in self._partitions()}):
            for deletion in self.admin.delete_topics(topics).values():
                deletion.result()


def anonymised(item: Item) -> Message:
    obj = as_object(item)
    return as_message(obj.anonymize() or obj)
