"""Snapshots of aggregates. They hold facts only, so they need no sealing, and are disposable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from eventsourcing.persistence import AggregateRecorder, JSONTranscoder, Mapper, StoredEvent

from minutebook.domain.aggregate import Aggregate
from minutebook.domain.aggregate_types import AGGREGATES
from minutebook.store.database import Database, insert, marks

EVERY_VERSIONS = 200
_MODELS = {kind.shape: kind for kind in AGGREGATES}


@dataclass(frozen=True, slots=True)
class Snapshot:
    originator_id: str
    originator_version: int
    state: Aggregate

    @classmethod
    def take(cls, aggregate: Aggregate) -> "Snapshot":
        return cls(aggregate.id, aggregate.version, aggregate)


class SnapshotMapper(Mapper[str]):
    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        aggregate: Aggregate = domain_event.state
        state = aggregate.model_dump_json(exclude_defaults=True).encode()
        return StoredEvent(aggregate.id, aggregate.version, aggregate.shape, state)

    def to_domain_event(self, stored_event: StoredEvent) -> Snapshot:
        return Snapshot.take(_MODELS[stored_event.topic].model_validate_json(stored_event.state))


class SnapshotRecorder(AggregateRecorder):
    """Stores snapshots, and keeps old ones for past versions. Skips other releases' formats."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def insert_events(self, stored_events: Sequence[StoredEvent], **_: Any) -> None:
        rows = [(s.originator_id, s.topic, s.originator_version, s.state) for s in stored_events]
        with self._database.write() as tx:
            insert(tx, "snapshots", rows, then="ON CONFLICT DO NOTHING")

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> list[StoredEvent]:
        rows = self._database.rows(
            "SELECT stream_id, version, shape, state FROM snapshots"
            f" WHERE stream_id = ? AND shape IN ({marks(len(_MODELS))})"
            " AND version > ? AND version <= ?"
            f" ORDER BY version {'DESC' if desc else ''} LIMIT ?",
            [originator_id, *_MODELS, gt or 0, 2**62 if lte is None else lte, limit or 2**62],
        )
        return [StoredEvent(*row) for row in rows]
