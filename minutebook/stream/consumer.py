"""A worker's place in a consumer group. The topic is trusted only as far as the log agrees."""

import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from kafka import KafkaConsumer

from minutebook.client.kafka_clients import connect
from minutebook.domain.events import Event
from minutebook.store.log import Log
from minutebook.store.mapper import Row
from minutebook.stream.lanes import lane_of
from minutebook.stream.publisher import Topic
from minutebook.wire import cloudevents
from minutebook.wire.cloudevents import Published

_POLL_MS = 200
_POLL_RECORDS = 2000
_FETCH_BYTES = 8 * 1024 * 1024
_COMMIT_EVERY_SECONDS = 1.0
# How long a killed worker's partitions go unread. Brokers allow no less by default.
_SESSION_MS = 6000
_logger = logging.getLogger("minutebook")


class Delivered(NamedTuple):
    """An event, or with none a watermark."""

    lane: int
    lanes: int
    follows: int
    position: int
    leaf_hash: bytes
    event: Event | None


class Member:
    def __init__(self, topic: Topic, group: str, log: Log) -> None:
        self._log = log
        self._group = group
        self._committed_at = time.monotonic()
        self._consumer = connect(
            KafkaConsumer,
            topic.name,
            **topic.options,
            group_id=group,
            metrics_enabled=False,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            max_poll_records=_POLL_RECORDS,
            fetch_max_bytes=_FETCH_BYTES,
            session_timeout_ms=_SESSION_MS,
            heartbeat_interval_ms=_SESSION_MS // 6,
            metadata_max_age_ms=5000,
        )

    def poll(self) -> list[Any]:
        return [record for some in self._consumer.poll(_POLL_MS).values() for record in some]

    def authentic(self, records: Sequence[Any]) -> list[Delivered]:
        """Without what is damaged, foreign or from a lost history. That leaves a hole to fill."""
        intact = [found for record in records if (found := _intact(record))]
        leaves = self._log.recorder.leaves({published.position for _, published, _ in intact})
        delivered = [
            Delivered(
                *(lane, it.partitions, it.follows, it.position, it.leaf_hash),
                self._log.mapper.to_domain_event(row) if row else None,
            )
            for lane, it, row in intact
            if leaves.get(it.position) == it.leaf_hash
        ]
        if ignored := len(records) - len(delivered):
            _logger.warning(
                "records_not_of_this_log", extra={"group": self._group, "count": ignored}
            )
        return delivered

    def commit_now_and_then(self) -> None:
        """Offsets only spare the next member some duplicates, and feed Kafka's own lag tools."""
        if time.monotonic() - self._committed_at > _COMMIT_EVERY_SECONDS:
            self._committed_at = time.monotonic()
            self._consumer.commit_async()

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=2000)


def _intact(record: Any) -> tuple[int, Published, Row | None] | None:
    try:
        published = cloudevents.decode(record.value, record.headers)
        row = _row(published, published.envelope) if published.envelope else None
    except (ValueError, KeyError):
        return None
    lane = lane_of(str(row.originator_id), published.partitions) if row else record.partition
    return (lane, published, row) if lane == record.partition < published.partitions else None


def _row(it: Published, envelope: bytes) -> Row:
    header = orjson.loads(envelope)
    return Row(
        *(header["stream_id"], header["version"], header["type"], envelope, it.position),
        *(it.epoch, it.recorded_micros, it.leaf_hash, it.content_digest, it.sealed),
    )
