"""Topics, producers and a reader that owes nothing to Penstock."""

import contextlib
import functools
import itertools
import json
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import confluent_kafka as ck
from confluent_kafka import admin

from harness.waiting import PATIENCE, wait_until

# Keeps the clients quiet while a test has the broker down.
_LOGGER = logging.getLogger("librdkafka")
_LOGGER.addHandler(logging.NullHandler())

_Answer = TypeVar("_Answer")
_NO_COORDINATOR_YET = {
    ck.KafkaError.NOT_COORDINATOR,
    ck.KafkaError.COORDINATOR_NOT_AVAILABLE,
    ck.KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
}


@dataclass(frozen=True)
class Record:
    """A value or key is bytes, text, None, or anything else as JSON. The timestamp is in milliseconds."""

    value: Any
    key: Any = None
    headers: list[tuple[str, str | bytes | None]] | None = None
    timestamp: int = 0
    partition: int | None = None


def _encode(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def _once_coordinated(group: str, ask: Callable[[], _Answer]) -> _Answer:
    """Waits for the group's coordinator, which a new cluster makes only when it is first asked for."""

    def answer() -> list[_Answer]:
        try:
            return [ask()]
        except ck.KafkaException as error:
            if error.args[0].code() in _NO_COORDINATOR_YET:
                return []
            raise

    return wait_until(answer, f"the coordinator of {group}")[0]


class Kafka:
    """`options` are librdkafka properties for all its clients."""

    def __init__(self, brokers: str, options: Mapping[str, Any] | None = None) -> None:
        self.brokers = brokers
        self.options = {
            "bootstrap.servers": brokers,
            "reconnect.backoff.max.ms": 500,
            "logger": _LOGGER,
            **(options or {}),
        }

    @functools.cached_property
    def admin(self) -> admin.AdminClient:
        return admin.AdminClient(self.options)

    @functools.cached_property
    def shortest_session_ms(self) -> int:
        broker = admin.ConfigResource(admin.ResourceType.BROKER, str(min(self.admin.list_topics().brokers)))
        return int(self.admin.describe_configs([broker])[broker].result()["group.min.session.timeout.ms"].value)

    def group_members(self, group: str) -> list[int]:
        """How many partitions each member has."""
        members = _once_coordinated(group, lambda: self.admin.describe_consumer_groups([group])[group].result()).members
        return sorted(len(member.assignment.topic_partitions) if member.assignment else 0 for member in members)


class Topic:
    """`config` holds topic properties, such as `cleanup.policy`."""

    def __init__(self, kafka: Kafka, name: str, partitions: int = 1, config: Mapping[str, object] | None = None):
        self.kafka = kafka
        self.name = name
        self.partitions = partitions
        self.config = {key: str(value) for key, value in (config or {}).items()}
        self.event_ids = itertools.count()

    def create(self) -> None:
        new = admin.NewTopic(self.name, self.partitions, config=self.config)
        self.kafka.admin.create_topics([new])[self.name].result()
        self.end_offsets()

    def delete(self) -> None:
        self.kafka.admin.delete_topics([self.name])[self.name].result()
        self.__dict__.pop("_producer", None)

    def grow(self, partitions: int) -> None:
        self.kafka.admin.create_partitions([admin.NewPartitions(self.name, partitions)])[self.name].result()
        self.partitions = partitions
        self.__dict__.pop("_producer", None)
        self.end_offsets()

    def delete_records(self, partition: int, before: int) -> None:
        for done in self.kafka.admin.delete_records([ck.TopicPartition(self.name, partition, before)]).values():
            done.result()

    def produce(self, values: Iterable[Any], partition: int | None = None) -> None:
        """Sends values or `Record`s, to the partitions in turn unless one is named, and waits for the broker."""
        self._producer.produce(values, partition)

    def produce_events(self, count: int, partition: int | None = None) -> None:
        """Sends numbered events that fit `Rig.table`."""
        self._producer.produce_events(count, partition)

    def producer(self, options: Mapping[str, Any] | None = None) -> "Producer":
        """One with its own librdkafka properties. With a `transactional.id`, it has `transaction`."""
        return Producer(self, options or {})

    def transactional_producer(self) -> "Producer":
        return self.producer({"transactional.id": f"{self.name}-{secrets.token_hex(4)}"})

    @contextlib.contextmanager
    def streaming(self, per_second: int = 500) -> Iterator[None]:
        """Sends events in the background for as long as the `with` block lasts."""
        producer, done = self.producer({"enable.idempotence": True}), threading.Event()

        def stream() -> None:
            while not done.wait(0.1):
                producer.produce_events(max(per_second // 10, 1))

        with ThreadPoolExecutor(1) as pool:
            streamed = pool.submit(stream)
            try:
                yield
            finally:
                done.set()
            streamed.result()

    def end_offsets(self) -> dict[int, int]:
        """Each partition's high watermark, once all have leaders."""

        def answer() -> dict[int, int] | None:
            wanted = {ck.TopicPartition(self.name, n): admin.OffsetSpec.latest() for n in range(self.partitions)}
            with contextlib.suppress(ck.KafkaException):
                # The client would otherwise remember that the topic was missing.
                self.kafka.admin.list_topics(self.name, PATIENCE)
                return {at.partition: end.result().offset for at, end in self.kafka.admin.list_offsets(wanted).items()}
            return None

        return wait_until(answer, f"the partitions of {self.name} to have leaders")

    def group_offsets(self, group: str) -> dict[int, int]:
        return _once_coordinated(group, lambda: self._group_offsets(group))

    def _group_offsets(self, group: str) -> dict[int, int]:
        # An admin client would crash the process if the coordinator turned it away. This consumer never joins.
        options = self.kafka.options | {"group.id": group, "enable.auto.commit": False}
        with contextlib.closing(ck.Consumer(options)) as consumer:
            found = consumer.committed([ck.TopicPartition(self.name, n) for n in range(self.partitions)], PATIENCE)
        return {at.partition: at.offset for at in found if at.offset >= 0}

    def set_group_offsets(self, group: str, offsets: Mapping[int, int]) -> None:
        """As `kafka-consumer-groups --reset-offsets` does. Waits until the group has no members."""
        wait_until(lambda: not self.kafka.group_members(group), f"group {group} to be empty")
        wanted = [ck.TopicPartition(self.name, partition, offset) for partition, offset in offsets.items()]
        request = ck.ConsumerGroupTopicPartitions(group, wanted)
        for at in self.kafka.admin.alter_consumer_group_offsets([request])[group].result().topic_partitions:
            if at.error:
                raise ck.KafkaException(at.error)

    def read(self) -> Iterator[Any]:
        """Each committed record that the topic has now, as a confluent_kafka `Message`."""
        options = {
            "group.id": "judge",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        with contextlib.closing(ck.Consumer(self.kafka.options | options)) as consumer:
            unread = set(range(self.partitions))
            consumer.assign([ck.TopicPartition(self.name, partition, ck.OFFSET_BEGINNING) for partition in unread])
            heard_at = time.monotonic()
            while unread:
                if time.monotonic() - heard_at > PATIENCE:
                    raise TimeoutError(f"could not read partitions {sorted(unread)} of {self.name} to their ends")
                for message in consumer.consume(10_000, 0.02):
                    heard_at = time.monotonic()
                    if not (error := message.error()):
                        yield message
                    elif error.code() == ck.KafkaError._PARTITION_EOF:
                        unread.discard(message.partition())
                    else:
                        raise ck.KafkaException(error)

    @functools.cached_property
    def _producer(self) -> "Producer":
        return self.producer()


class Producer:
    def __init__(self, topic: Topic, options: Mapping[str, Any]) -> None:
        self._topic = topic
        self._turns = itertools.count()
        self._errors: list[ck.KafkaError] = []
        defaults = {"message.max.bytes": 64 << 20, "delivery.report.only.error": True, "on_delivery": self._failed}
        self._client = ck.Producer({**topic.kafka.options, **defaults, **options})
        # Without this, it learns of the topic at its next scan, up to a second later.
        self._client.list_topics(topic.name, PATIENCE)
        if "transactional.id" in options:
            self._client.init_transactions(PATIENCE)

    def produce(self, values: Iterable[Any], partition: int | None = None) -> None:
        for value in values:
            self._send(value if isinstance(value, Record) else Record(value), partition)
        if unsent := self._client.flush(PATIENCE):
            raise TimeoutError(f"{unsent} records for {self._topic.name} were not acknowledged")
        if self._errors:
            errors, self._errors = self._errors, []
            raise ck.KafkaException(errors[0])

    def produce_events(self, count: int, partition: int | None = None) -> None:
        ids = itertools.islice(self._topic.event_ids, count)
        self.produce((b'{"id":%d,"amount":%d}' % (n, n % 997 + 1) for n in ids), partition)

    @contextlib.contextmanager
    def transaction(self, abort: bool = False) -> Iterator[None]:
        """What is produced inside reaches the log either way."""
        self._client.begin_transaction()
        yield
        (self._client.abort_transaction if abort else self._client.commit_transaction)(PATIENCE)

    def _send(self, record: Record, partition: int | None) -> None:
        if record.partition is not None:
            partition = record.partition
        elif partition is None:
            partition = next(self._turns) % self._topic.partitions
        value, key = _encode(record.value), _encode(record.key)
        while True:
            try:
                return self._client.produce(
                    self._topic.name, value, key, partition, timestamp=record.timestamp, headers=record.headers
                )
            except BufferError:
                self._client.poll(0.05)

    def _failed(self, error: ck.KafkaError | None, _: object) -> None:
        if error:
            self._errors.append(error)
