"""Reads from the databases how far the relay and the read models lag behind the log."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from minutebook.projections.engine import checkpoints
from minutebook.projections.engine.checkpoints import Parked
from minutebook.projections.engine.projection import Reader
from minutebook.store.database import Database

LISTED_PARKED = 100


class Lag(NamedTuple):
    position: int
    lag_events: int
    lag_seconds: float
    """The age of the oldest event that has not been processed yet."""


class ModelProgress(NamedTuple):
    lag: Lag
    lanes: int
    parked_count: int
    parked: Sequence[Parked]
    """The first `LISTED_PARKED` parked streams."""


class RelayProgress(NamedTuple):
    lag: Lag
    partitions: int
    """How many partitions the relay uses; 0 if no relay has published to the topic."""


def of_model(log: Database, model: Reader) -> ModelProgress:
    with model.read() as tx:
        marks = checkpoints.all_marks(tx)
        parked = checkpoints.parked_count(tx), checkpoints.parked_after(tx, "", LISTED_PARKED)
    return ModelProgress(_lag(log, min(marks).position), len(marks), *parked)


def of_relay(log: Database, topic: str) -> RelayProgress:
    rows = log.rows("SELECT position, partitions FROM relays WHERE topic = ?", [topic])
    position, partitions = rows[0] if rows else (0, 0)
    return RelayProgress(_lag(log, position), partitions)


def _lag(log: Database, position: int) -> Lag:
    [(head, oldest_micros)] = log.rows(
        "SELECT (SELECT coalesce(max(position), 0) FROM events),"
        " (SELECT recorded_at FROM events WHERE position = ?)",
        [position + 1],
    )
    seconds = max(time.time() - oldest_micros / 1e6, 0.0) if oldest_micros else 0.0
    return Lag(position, head - position, round(seconds, 3))
