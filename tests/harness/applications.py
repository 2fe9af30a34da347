"""A producer and a consumer that run in the background, and can be stopped and started on another cluster."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from .sites import Site
from .waiting import DEADLINE, wait_until


class Application:
    def __init__(self, topic: str, work: Callable[[dict[str, Any]], None]) -> None:
        self.topic = topic
        self.values: dict[int, list[bytes]] = defaultdict(list)
        """What it has written or read, by partition."""
        self._work = work
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._run: Future[None] | None = None

    def start(self, site: Site, wait: bool = True) -> None:
        """With `wait`, it returns once it has handled some records there."""
        self._stopping.clear()
        settings = {"bootstrap.servers": site.broker, "log_level": 0}
        self._run = self._thread.submit(self._work, settings)
        if wait:
            self.wait_for_more()

    def wait_for_more(self) -> None:
        before = self._count()
        wait_until(lambda: self._count() > before + 20, f"more records of {self.topic}")

    def _count(self) -> int:
        if self._run and self._run.done():
            self._run.result()
        return sum(map(len, list(self.values.values())))

    def stop(self) -> None:
        self._stopping.set()
        if self._run:
            self._run.result(DEADLINE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()


class Writer(Application):
    def __init__(self, topic: str, partitions: int) -> None:
        super().__init__(topic, self._write)
        self._partitions = partitions

    def _write(self, settings: dict[str, Any]) -> None:
        errors: list[object] = []
        reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: errors.append(error)}
        producer = Producer(settings | reports | {"enable.idempotence": True})
        while not self._stopping.is_set():
            for partition in range(self._partitions):
                value = b"%d-%d" % (partition, len(self.values[partition]))
                producer.produce(self.topic, value, value, partition)
                self.values[partition].append(value)
            producer.poll(0)
            time.sleep(0.02)
        if producer.flush(DEADLINE) or errors:
            raise RuntimeError(f"Kafka did not take every record: {errors[:3]}")


class Reader(Application):
    """The only member of its group. On one cluster it would see each record once."""

    def __init__(self, topic: str, group: str) -> None:
        super().__init__(topic, self._read)
        self.group = group

    def _read(self, settings: dict[str, Any]) -> None:
        positions: dict[int, int] = {}

        def go_on(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            """A commit may have been lost with its broker."""
            for it in partitions:
                it.offset = positions.get(it.partition, it.offset)
            consumer.assign(partitions)

        def commit(asynchronous: Any) -> bool:
            with suppress(KafkaException):
                offsets = [TopicPartition(self.topic, *at) for at in positions.items()]
                consumer.commit(offsets=offsets, asynchronous=asynchronous)
                return True
            return False

        settings |= {"group.id": self.group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        with closing(Consumer(settings)) as consumer:
            consumer.subscribe([self.topic], on_assign=go_on)
            while not self._stopping.is_set():
                messages: list[Any] = [it for it in consumer.consume(500, 0.3) if not it.error()]
                for message in messages:
                    self.values[message.partition()].append(message.value())
                    positions[message.partition()] = message.offset() + 1
                if messages:
                    commit(asynchronous=True)
            wait_until(lambda: commit(asynchronous=False), f"the last commit of {self.group}")
