"""The log's tables, and the one transaction that writes to them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, NoReturn, assert_never
from uuid import UUID

from eventsourcing.persistence import ApplicationRecorder

from minutebook.domain import limits
from minutebook.domain.events import Claim
from minutebook.store import terms as t
from minutebook.store.database import Database, Transaction, insert, marks
from minutebook.store.leaves import leaf_hash
from minutebook.store.mapper import NewRow, Row

_LAST = 2**62
_IDEMPOTENCY_MICROS = limits.IDEMPOTENCY_HOURS.value * 3600 * 10**6
_SELECT = """
    SELECT stream_id, version, type, envelope, position, epoch, recorded_at, leaf_hash,
           content_digest, {sealed}
    FROM events JOIN epochs ON number = epoch_number
    WHERE {where} ORDER BY {order} LIMIT ?
"""
_SEALED = "(SELECT sealed FROM contents WHERE contents.position = events.position)"


class Write(NamedTuple):
    rows: Sequence[NewRow]
    terms: t.Terms


class Head(NamedTuple):
    epoch_number: int
    epoch: str
    position: int
    recorded_micros: int


class Placed(NamedTuple):
    """Where a write's rows went."""

    epoch: str
    positions: range
    recorded_micros: int
    leaf_hashes: list[bytes]


class Recorder(ApplicationRecorder):
    def __init__(self, database: Database, clock_micros: Callable[[], int]) -> None:
        self._database = database
        self._clock_micros = clock_micros

    def insert_group(self, writes: Sequence[Write]) -> list[Placed | t.Overtaken]:
        """Commit the writes in one transaction, each whole or not at all.

        Each is checked under the lock against the log and the writes before it, before any of it
        is stored, so a stale one fails alone and leaves no gap in the positions.
        """
        outcomes: list[Placed | t.Overtaken] = []
        with self._database.write() as tx:
            head = _head(tx)
            head = head._replace(recorded_micros=max(head.recorded_micros, self._clock_micros()))
            for write in writes:
                if self._still_true(tx, write):
                    outcomes.append(_store(tx, write, head))
                    head = head._replace(position=head.position + len(write.rows))
                else:
                    outcomes.append(t.Overtaken())
        return outcomes

    def insert_events(self, stored_events: Sequence[Any], **kwargs: Any) -> Sequence[int]:
        [outcome] = self.insert_group([Write(stored_events, kwargs.get("terms", t.Terms()))])
        if isinstance(outcome, t.Overtaken):
            raise outcome
        return outcome.positions

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
        sealed: bool = False,
        topics: Sequence[str] = (),
    ) -> list[Row]:
        return self._select(
            "stream_id = ? AND version > ? AND version <= ?",
            [originator_id, gt or 0, _LAST if lte is None else lte],
            order="version DESC" if desc else "version",
            limit=limit,
            sealed=sealed,
            topics=topics,
        )

    def select_versions(self, stream_id: str, versions: Collection[int]) -> list[Row]:
        """Exactly these versions, however much content they hold."""
        where = f"stream_id = ? AND version IN ({marks(len(versions))})"
        return self._select(where, [stream_id, *versions], order="version", sealed=True)

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
        owner: str | None = None,
    ) -> list[Row]:
        after = (start or 0) - (1 if inclusive_of_start else 0)
        return self._select(
            "position > ? AND position <= ?" + (" AND owner = ?" if owner else ""),
            [after, _LAST if stop is None else stop, *([owner] if owner else [])],
            order="position",
            limit=limit,
            sealed=True,
            topics=topics,
        )

    def max_notification_id(self) -> int:
        return self.head().position

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> NoReturn:
        raise NotImplementedError("minutebook.stream follows the log once for all its readers")

    def head(self) -> Head:
        with self._database.connection() as tx:
            return _head(tx)

    def leaf_at(self, position: int) -> tuple[str, bytes] | None:
        """The epoch and the leaf hash of a position, if the log has reached it."""
        rows = self._select("position = ?", [position], order="position")
        return (rows[0].epoch, rows[0].leaf_hash) if rows else None

    def version_at(self, stream_id: str, *, position: int = _LAST, micros: int = _LAST) -> int:
        """The stream's version at a position or a recorded time; 0 before its first event."""
        where = "stream_id = ? AND +position <= ? AND recorded_at <= ?"
        rows = self._select(where, [stream_id, position, micros], order="version DESC", limit=1)
        return rows[0].originator_version if rows else 0

    def holders(self, claims: Collection[Claim]) -> dict[Claim, str]:
        with self._database.connection() as tx:
            return _holders(tx, claims)

    def holders_in(self, scope: str, limit: int = _LAST) -> list[str]:
        sql = "SELECT holder FROM claims WHERE scope = ? LIMIT ?"
        return [holder for (holder,) in self._database.rows(sql, [scope, limit])]

    def remembered(self, digest: bytes) -> t.Remembered | None:
        with self._database.connection() as tx:
            return self._remembered(tx, digest)

    def forget_expired_keys(self) -> None:
        with self._database.write() as tx:
            expiry = self._clock_micros() - _IDEMPOTENCY_MICROS
            tx.execute("DELETE FROM idempotency WHERE recorded_at < ?", [expiry])

    def _remembered(self, tx: Transaction, digest: bytes) -> t.Remembered | None:
        row = tx.execute(
            "SELECT fingerprint, stream_id, first_version, version, position FROM idempotency"
            " WHERE digest = ? AND recorded_at >= ?",
            [digest, self._clock_micros() - _IDEMPOTENCY_MICROS],
        ).fetchone()
        return t.Remembered(*row) if row else None

    def _still_true(self, tx: Transaction, write: Write) -> bool:
        terms = write.terms
        if terms.idempotency and self._remembered(tx, terms.idempotency.digest):
            return False
        before = {row.originator_id: row.originator_version - 1 for row in reversed(write.rows)}
        guards = [
            *(t.StreamAt(str(id_), version) for id_, version in before.items()),
            *terms.guards,
        ]
        return all(_holds(tx, guard) for guard in guards) and not _holders(
            tx, [claim for claim, _ in terms.claims]
        )

    def _select(
        self,
        where: str,
        parameters: list[object],
        *,
        order: str,
        limit: int | None = None,
        sealed: bool = False,
        topics: Sequence[str] = (),
    ) -> list[Row]:
        """A page with content also ends, short of its limit, once it holds PAGE_BYTES."""
        if topics:
            where += f" AND type IN ({marks(len(topics))})"
        sql = _SELECT.format(sealed=_SEALED if sealed else "NULL", where=where, order=order)
        rows, size = [], 0
        with self._database.connection() as tx:
            cursor = tx.execute(sql, [*parameters, *topics, limit or _LAST])
            for values in cursor:
                rows.append(row := Row(*values))
                size += len(row.sealed or b"")
                if limit and size > limits.PAGE_BYTES.value:
                    break
            cursor.close()
        return rows


def _head(tx: Transaction) -> Head:
    row = tx.execute(
        "SELECT number, epoch, coalesce(position, 0), coalesce(recorded_at, 0) FROM epochs"
        " LEFT JOIN events ON position = (SELECT max(position) FROM events)"
        " ORDER BY number DESC LIMIT 1"
    ).fetchone()
    return Head(*row)


def _holders(tx: Transaction, claims: Collection[Claim]) -> dict[Claim, str]:
    by_scope = defaultdict(list)
    for claim in claims:
        by_scope[claim.scope].append(claim.digest)
    return {
        Claim(scope, digest): holder or scope
        for scope, digests in by_scope.items()
        for digest, holder in tx.execute(
            "SELECT digest, holder FROM claims"
            f" WHERE scope = ? AND digest IN ({marks(len(digests))})",
            [scope, *digests],
        )
    }


def _holds(tx: Transaction, guard: t.Guard) -> bool:
    match guard:
        case t.StreamAt():
            sql = "SELECT coalesce(max(version), 0) = ?2 FROM events WHERE stream_id = ?1"
        case t.KeyAlive():
            sql = "SELECT count(wrapped) FROM keys WHERE key_id = ?"
        case t.ScopeEmpty():
            sql = "SELECT NOT EXISTS (SELECT 1 FROM claims WHERE scope = ?)"
        case t.BlobStored():
            sql = (
                "SELECT count(*) FROM blobs"
                " WHERE stream_id = ? AND blob_id = ? AND size = ? AND state != 'uploading'"
            )
        case _:
            assert_never(guard)
    return bool(tx.execute(sql, guard).fetchone()[0])


def _store(tx: Transaction, write: Write, head: Head) -> Placed:
    positions = range(head.position + 1, head.position + 1 + len(write.rows))
    events, contents, hashes = [], [], []
    for position, row in zip(positions, write.rows, strict=True):
        leaf = leaf_hash(
            head.epoch, position, head.recorded_micros, row.envelope_digest, row.content_digest
        )
        place = (position, head.epoch_number, head.recorded_micros)
        stream = (row.originator_id, row.originator_version, row.topic, row.owner)
        events.append((*place, *stream, row.state, row.content_digest, leaf))
        hashes.append(leaf)
        if row.sealed:
            contents.append((position, row.sealed))
    insert(tx, "events", events)
    insert(tx, "contents", contents)
    _apply(tx, write.terms)
    if idempotency := write.terms.idempotency:
        if idempotency.unchanged:
            stream_id, version, position = idempotency.unchanged
        else:
            last = write.rows[-1]
            stream_id, version, position = (
                str(last.originator_id),
                last.originator_version,
                positions[-1],
            )
        first = version + 1 - sum(row.originator_id == stream_id for row in write.rows)
        tx.execute(
            "INSERT OR REPLACE INTO idempotency VALUES (?, ?, ?, ?, ?, ?, ?)",
            [*idempotency[:2], stream_id, first, version, position, head.recorded_micros],
        )
    return Placed(head.epoch, positions, head.recorded_micros, hashes)


def _apply(tx: Transaction, terms: t.Terms) -> None:
    insert(tx, "keys", terms.new_keys)
    claims = [(*claim, None if holder == claim.scope else holder) for claim, holder in terms.claims]
    insert(tx, "claims", claims)
    for release in terms.releases:
        tx.execute(
            "DELETE FROM claims INDEXED BY claims_by_holder WHERE scope = ? AND holder = ?", release
        )
    for guard in terms.guards:
        if isinstance(guard, t.BlobStored):
            sql = "UPDATE blobs SET state = 'referenced' WHERE stream_id = ? AND blob_id = ?"
            tx.execute(sql, guard[:2])
    for stream_id in terms.destroys:
        for sql in (
            "UPDATE keys SET wrapped = NULL WHERE key_id = ?",
            "DELETE FROM contents"
            " WHERE position IN (SELECT position FROM events WHERE stream_id = ?)",
            "DELETE FROM blob_chunks WHERE stream_id = ?",
            "DELETE FROM blobs WHERE stream_id = ?",
            "DELETE FROM claims WHERE scope = ?",
            "DELETE FROM claims WHERE holder = ?",
        ):
            tx.execute(sql, [stream_id])
