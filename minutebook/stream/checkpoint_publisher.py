"""Publishes checkpoints to their own Kafka topic, from a thread so that signing never waits."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from kafka.errors import KafkaError

from minutebook.domain import errors
from minutebook.domain.failures import failure_log_fields
from minutebook.stream.publisher import Publisher, Topic
from minutebook.stream.relay import kafka_failure

_LOOK_SECONDS, _RETRY_SECONDS = 0.25, 2.0
_logger = logging.getLogger("minutebook")


class CheckpointPublisher:
    """Publishes at least once. After an outage it sends only the newest checkpoint.

    That is enough, because a checkpoint covers every earlier one.
    """

    def __init__(self, events: Topic, latest: Callable[[], str | None]) -> None:
        self.failure: errors.MinutebookError | None = None
        self._topic = events.of_checkpoints()
        self._latest = latest
        self._sent: str | None = None

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_RETRY_SECONDS if self.failure else _LOOK_SECONDS):
            if (note := self._latest()) is None or note == self._sent:
                continue
            try:
                self._topic.ensure(expires=False)
                if self._sent is None:
                    self._stop_expiry()
                with closing(Publisher(self._topic, lanes=1, after=0, stop=stop)) as publisher:
                    publisher.publish_text(note.partition("\n")[0], note)
                self._sent, self.failure = note, None
            except (KafkaError, OSError, errors.Misconfigured) as error:
                if self.failure is None:
                    why = {"reason": str(kafka_failure(error)), **failure_log_fields(error)}
                    _logger.error("checkpoints_unpublished", extra=why)
                self.failure = kafka_failure(error)

    def _stop_expiry(self) -> None:
        """A topic that someone else created may have the brokers' default retention."""
        if (advice := self._topic.why_records_expire()) and not self._topic.stop_expiry():
            _logger.warning("checkpoints_expire", extra={"reason": advice})
