"""Snapshots of aggregates. They hold facts only, so they need no sealing, and are disposable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from eventsourcing.persistence import AggregateRecorder, JSONTranscoder, Mapper, StoredEvent

from minutebook.domain.session.state import SHAPE, Session
from minutebook.store.database import Database, insert

EVERY_VERSIONS = 200
_SHAPE = f"session/{SHAPE}"


@dataclass(frozen=True, slots=True)
class Snapshot:
    originator_id: str
    originator_version: int
    state: Session

    @classmethod
    def take(cls, aggregate: Session) -> "Snapshot":
        return cls(aggregate.id, aggregate.version, aggregate)


class SnapshotMapper(Mapper[str]):
    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        session: Session = domain_event.state
        state = session.model_dump_json(exclude_defaults=True).encode()
        return StoredEvent(session.id, session.version, _SHAPE, state)

    def to_domain_event(self, stored_event: StoredEvent) -> Snapshot:
        return Snapshot.take(Session.model_validate_json(stored_event.state))


class SnapshotRecorder(AggregateRecorder):
    """Sees only snapshots of this release's shape. All are kept, for reads of old versions."""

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
            " WHERE stream_id = ? AND shape = ? AND version > ? AND version <= ?"
            f" ORDER BY version {'DESC' if desc else ''} LIMIT ?",
            [originator_id, _SHAPE, gt or 0, 2**62 if lte is None else lte, limit or 2**62],
        )
        return [StoredEvent(*row) for row in rows]
