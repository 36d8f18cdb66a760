"""A projection worker's membership of a Kafka consumer group."""

import time
from typing import Any

from kafka import KafkaConsumer

from minutebook.kafka.clients import connect, poll
from minutebook.stream.publisher import Topic

_POLL_MS, _LINGER_MS = 200, 15
# Each read model has a consumer of its own, and each consumer holds this much while it lags.
_POLL_RECORDS = 500
_FETCH_BYTES = 1024 * 1024
_COMMIT_EVERY_SECONDS = 1.0
# How long a killed worker's partitions go unread. Brokers allow no less by default.
_SESSION_SECONDS = 6
_LONGEST_HEARTBEAT_MS = 3000


def group_of(topic: Topic, log_origin: str, model: str, shape: object) -> str:
    """The consumer group's name. It includes the log's id, so another log's workers stay out."""
    return f"{topic.name}.{log_origin[:8]}.{model}.{shape}"


class Member:
    def __init__(self, topic: Topic, group: str) -> None:
        self._committed_at = time.monotonic()
        session_ms = (topic.session_timeout_seconds or _SESSION_SECONDS) * 1000
        self._consumer = connect(
            KafkaConsumer,
            topic.name,
            **topic.options | {"metadata_max_age_ms": 5000},
            group_id=group,
            metrics_enabled=False,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            check_crcs=False,  # Each record is checked against its leaf hash instead.
            max_poll_records=_POLL_RECORDS,
            fetch_max_bytes=_FETCH_BYTES,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 6, _LONGEST_HEARTBEAT_MS),
        )

    def poll(self) -> list[Any]:
        """Poll twice, so that a batch and the watermarks that follow it are applied together."""
        records = poll(self._consumer, _POLL_MS)
        return records and records + poll(self._consumer, _LINGER_MS)

    def commit_now_and_then(self) -> None:
        """Commit offsets now and then, only to reduce duplicates and to show lag in Kafka."""
        if time.monotonic() - self._committed_at > _COMMIT_EVERY_SECONDS:
            self._committed_at = time.monotonic()
            self._consumer.commit_async()

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=2000)
