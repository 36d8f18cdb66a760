"""Sends the log's rows to a topic in batches, and waits for Kafka to acknowledge each batch."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import (
    ClusterAuthorizationFailedError,
    IncompatibleBrokerVersion,
    InvalidConfigurationError,
    InvalidRequestError,
    KafkaError,
    KafkaTimeoutError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    UnsupportedVersionError,
    for_code,
)

from minutebook.domain import limits
from minutebook.domain.errors import Misconfigured
from minutebook.kafka.clients import awaits_answer, connect
from minutebook.kafka.settings import MESSAGE_BYTES
from minutebook.store.log.mapper import Row
from minutebook.stream.lanes import lane_of
from minutebook.wire import cloudevents

_BATCH_BYTES = 256 * limits.KIB
_POLL_MS = 200
_NO_EXPIRY = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_CREATION_REFUSED = (
    ClusterAuthorizationFailedError,
    TopicAuthorizationFailedError,
    PolicyViolationError,
    InvalidConfigurationError,
    InvalidRequestError,
    UnsupportedVersionError,
    IncompatibleBrokerVersion,
)


@dataclass(frozen=True)
class Topic:
    """A Kafka topic. `partitions` and `replication` are for creating it; -1 is Kafka's default."""

    name: str
    options: dict[str, Any] = field(repr=False)
    partitions: int
    replication: int
    message_bytes: int = MESSAGE_BYTES
    session_timeout_seconds: int | None = None

    def of_checkpoints(self) -> "Topic":
        return replace(self, name=f"{self.name}.checkpoints", partitions=1)

    def configuration(self) -> dict[str, str | None]:
        """The topic's configuration, or as much of it as Kafka shows to this account.

        Some hosted services refuse this request by disconnecting, so it gets its own connection.
        """
        with suppress(KafkaError), closing(connect(KafkaAdminClient, **self.options)) as admin:
            asked = [ConfigResource("topic", self.name)]
            found = admin.describe_configs(asked, config_filter="all").get("topic", {})
            return {key: entry["value"] for key, entry in found.get(self.name, {}).items()}
        return {}

    def why_records_expire(self) -> str | None:
        """Says what to change, unless Kafka shows that the topic keeps every record for ever."""
        if _NO_EXPIRY.items() <= self.configuration().items():
            return None
        wanted = ", ".join(f"{key}={value}" for key, value in _NO_EXPIRY.items())
        return f"The records of {self.name} may expire. Configure that topic with {wanted}."

    def stop_expiry(self) -> bool:
        """Asks Kafka to keep every record for ever. Returns whether Kafka agreed."""
        with suppress(KafkaError), closing(connect(KafkaAdminClient, **self.options)) as admin:
            asked = [ConfigResource("topic", self.name, dict(_NO_EXPIRY))]
            answer = admin.alter_configs(asked, raise_on_unknown=False)
            return bool(answer["topic"][self.name] == "OK")
        return False

    def existing_partitions(self) -> int:
        """The number of partitions, or 0 if the topic does not exist."""
        with closing(connect(KafkaAdminClient, **self.options)) as admin:
            [found] = admin.describe_topics([self.name])
        if found["error_code"] not in (0, UnknownTopicOrPartitionError.errno):
            raise for_code(found["error_code"])(self.name)
        return len(found["partitions"])

    def has_records(self) -> bool:
        with closing(connect(KafkaConsumer, **self.options, allow_auto_create_topics=False)) as it:
            partitions = [TopicPartition(self.name, n) for n in it.partitions_for_topic(self.name)]
            ends = it.end_offsets(partitions, limits.PUBLISH_SECONDS.value * 1000)
        return any(ends.values())

    def last_records(self, partitions: int) -> list[Any]:
        """Read the last record of each of the first `partitions` partitions, joining no group."""
        every = [TopicPartition(self.name, number) for number in range(partitions)]
        found: dict[Any, Any] = {}
        with closing(connect(KafkaConsumer, **self.options, allow_auto_create_topics=False)) as it:
            wait_ms = limits.PUBLISH_SECONDS.value * 1000
            starts, ends = it.beginning_offsets(every, wait_ms), it.end_offsets(every, wait_ms)
            wanted = {partition for partition in every if starts[partition] < ends[partition]}
            it.assign(every)
            for partition in every:
                it.seek(partition, ends[partition] - (partition in wanted))
            deadline = time.monotonic() + limits.PUBLISH_SECONDS.value
            while unread := wanted - found.keys():
                if time.monotonic() > deadline:
                    raise KafkaTimeoutError(
                        f"no record came from partition {min(unread).partition}"
                    )
                found |= {where: records[-1] for where, records in it.poll(_POLL_MS).items()}
        return list(found.values())

    def ensure(self, *, expires: bool = True) -> int:
        """Create the topic unless it exists, and return its number of partitions."""
        if existing := self.existing_partitions():
            return existing
        configs = {"cleanup.policy": "delete", "max.message.bytes": str(self.message_bytes)}
        wanted = {
            "num_partitions": self.partitions,
            "replication_factor": self.replication,
            "configs": configs if expires else configs | _NO_EXPIRY,
        }
        with (
            closing(connect(KafkaAdminClient, **self.options)) as admin,
            suppress(TopicAlreadyExistsError),
        ):
            try:
                admin.create_topics({self.name: wanted}, wait_for_metadata=True)
            except _CREATION_REFUSED as refusal:
                raise Misconfigured(
                    f"Kafka refused to create the topic ({type(refusal).__name__}). Create "
                    f"{self.name} with the service's own tools: partitions {self.partitions}, "
                    f"no compaction, {'' if expires else 'no expiry, '}and messages of up to "
                    f"{self.message_bytes} bytes."
                ) from None
            return self.partitions
        if not (existing := self.existing_partitions()):
            # This broker does not know the new topic yet.
            raise UnknownTopicOrPartitionError(self.name)
        return existing


class Publisher:
    """Publishes rows in order. After a failure, close it and start a new one from `position`."""

    def __init__(
        self, topic: Topic, lanes: int, after: int, stop: threading.Event | None = None
    ) -> None:
        self.position = after
        """Every partition has acknowledged an event or a watermark for this position.

        A new publisher must resume here, or consumers would see a gap in its `follows` headers.
        """
        self._topic = topic.name
        self._last_sent = [after] * lanes
        wait_ms = limits.PUBLISH_SECONDS.value * 1000
        self._stop = stop or threading.Event()
        self._delivery_ms = wait_ms + topic.options["request_timeout_ms"]
        self._producer = connect(
            KafkaProducer,
            **topic.options,
            enable_idempotence=True,
            acks="all",
            metrics_enabled=False,
            allow_auto_create_topics=False,
            max_request_size=topic.message_bytes,
            batch_size=_BATCH_BYTES,
            linger_ms=100,  # It causes no delay, since `flush` ends the wait.
            max_block_ms=wait_ms,
            delivery_timeout_ms=self._delivery_ms,
        )

    def publish(self, rows: Sequence[Row]) -> None:
        """Send the next rows. Once they are acknowledged, send watermarks to lagging partitions."""
        lanes = len(self._last_sent)
        self._confirm([self._send(lane_of(str(row.originator_id), lanes), row) for row in rows])
        behind = [lane for lane in range(lanes) if self._last_sent[lane] < rows[-1].id]
        self._confirm([self._send(lane, rows[-1], watermark=True) for lane in behind])
        self.position = rows[-1].id

    def repeat_watermarks(self, at: Row) -> None:
        """Send the watermarks again, so that consumers notice any gap. `at` is the last event."""
        self._confirm(
            [self._send(lane, at, watermark=True) for lane in range(len(self._last_sent))]
        )

    def publish_text(self, key: str, text: str) -> None:
        """Send one plain text record, for a topic that carries no events."""
        self._confirm([self._producer.send(self._topic, text.encode(), key.encode(), partition=0)])

    def close(self) -> None:
        try:
            self._producer.close(timeout=0)
        except KafkaTimeoutError:
            # If records are unsent, `close` returns without stopping the sender thread.
            self._producer._sender.force_close()

    def _send(self, lane: int, row: Row, *, watermark: bool = False) -> Any:
        place = (row.epoch, row.id, row.recorded_micros, row.leaf_hash)
        record = cloudevents.Published(len(self._last_sent), self._last_sent[lane], *place)
        if not watermark:
            record = record._replace(
                envelope=row.state, content_digest=row.content_digest, sealed=row.sealed
            )
        value, headers = cloudevents.encode(record, lane)
        key = None if watermark else str(row.originator_id).encode()
        self._last_sent[lane] = row.id
        return self._producer.send(self._topic, value, key, headers, partition=lane)

    def _confirm(self, sent: Sequence[Any]) -> None:
        """Wait for acknowledgements: `publish_seconds`, or longer while a request is pending.

        A hosted service throttles a producer by delaying its replies, for up to the request
        timeout. Giving up earlier would only make the relay resend the same batch.
        """
        deadline = time.monotonic() + self._delivery_ms / 1000
        while True:
            try:
                self._producer.flush(timeout=limits.PUBLISH_SECONDS.value)
                break
            except KafkaTimeoutError:
                is_late = self._stop.is_set() or time.monotonic() >= deadline
                if is_late or not awaits_answer(self._producer):
                    raise
        for record in sent:
            record.get(timeout=limits.PUBLISH_SECONDS.value)
