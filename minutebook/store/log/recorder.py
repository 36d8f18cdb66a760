"""The log's tables, as the `eventsourcing` library's recorder."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence, Set
from typing import Any, LiteralString, NoReturn
from uuid import UUID

from eventsourcing.persistence import ApplicationRecorder

from minutebook.domain import limits
from minutebook.domain.events import Claim
from minutebook.store.database import Database, Transaction, lookup, marks
from minutebook.store.log import commit_batch
from minutebook.store.log import commit_conditions as t
from minutebook.store.log.commit_batch import Head, Placed, Write
from minutebook.store.log.mapper import Row

WAIT_FOR_STANDBY = Write((), t.Terms())
"""Stores nothing, but commits only once a synchronous standby has everything before it."""

# PostgreSQL waits for the standby only in a commit that has changed a row.
_CHANGE_NOTHING = "UPDATE confirmed_server SET server = server WHERE id = 1"
_LAST = 2**62
_IDEMPOTENCY_MICROS = limits.IDEMPOTENCY_HOURS.value * 3600 * 10**6
_FORGET_KEYS = 2000
_COLUMNS = """
    SELECT stream_id, version, type, envelope, position,
           (SELECT epoch FROM epochs WHERE number = epoch_number) AS epoch,
           recorded_at, leaf_hash, content_digest, {sealed} AS sealed
"""
_SELECT = _COLUMNS + "FROM events WHERE {where} ORDER BY {order} LIMIT ?"
_SEALED = "(SELECT sealed FROM contents WHERE contents.position = events.position)"
# SQLite makes rows as they are read. PostgreSQL sends them all, so it is told where to stop.
_WITHIN_BYTES = """
    SELECT stream_id, version, type, envelope, position,
           epoch, recorded_at, leaf_hash, content_digest, sealed
    FROM (
        SELECT *, sum(length(sealed)) OVER (
            ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS before
        FROM ({page}) AS page
    ) AS sized
    WHERE coalesce(before, 0) <= {size} ORDER BY {order}
"""


class Recorder(ApplicationRecorder):
    def __init__(self, database: Database, clock_micros: Callable[[], int]) -> None:
        self._database = database
        self._clock_micros = clock_micros

    @property
    def has_synchronous_standby(self) -> bool:
        return self._database.has_synchronous_standby

    def insert_group(self, writes: Sequence[Write]) -> list[Placed | commit_batch.Refusal]:
        """Commit the writes in one transaction, each whole or not at all."""
        with self._database.write() as tx:
            outcomes = self._store(tx, writes)
            if any(write is WAIT_FOR_STANDBY for write in writes):
                tx.execute(_CHANGE_NOTHING)
        for placed in outcomes:
            if isinstance(placed, Placed) and placed.positions:
                last = placed.positions[-1], placed.leaf_hashes[-1], placed.recorded_micros
                self._database.sightings.saw(*last)
        return outcomes

    def begin_epoch(self, epoch: str, write: Write) -> None:
        """The epoch and its first event commit together."""
        with self._database.write() as tx:
            sql = "INSERT INTO epochs VALUES ((SELECT max(number) + 1 FROM epochs), ?)"
            tx.execute(sql, [epoch])
            if not isinstance(outcome := self._store(tx, [write])[0], Placed):
                raise outcome

    def _store(
        self, tx: Transaction, writes: Sequence[Write]
    ) -> list[Placed | commit_batch.Refusal]:
        keys_since = self._clock_micros() - _IDEMPOTENCY_MICROS
        return commit_batch.store_group(tx, writes, keys_since, self._clock_micros)

    def insert_events(self, stored_events: Sequence[Any], **kwargs: Any) -> Sequence[int]:
        [outcome] = self.insert_group([Write(stored_events, kwargs.get("terms", t.Terms()))])
        if not isinstance(outcome, Placed):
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

    def select_versions(self, stream_id: str, versions: Set[int]) -> list[Row]:
        """Exactly these versions, however much content they hold."""
        # Given only the list, PostgreSQL may read the whole stream to find them.
        first, last = min(versions), max(versions)
        listed = [] if last - first < len(versions) else list(versions)
        where = "stream_id = ? AND version BETWEEN ? AND ?"
        where += f" AND version IN ({marks(len(listed))})" if listed else ""
        return self._select(where, [stream_id, first, last, *listed], order="version", sealed=True)

    def select_scattered(self, refs: Collection[tuple[str, int]]) -> list[Row]:
        """These versions of many streams, in one query and in no order."""
        sql = _COLUMNS.format(sealed=_SEALED)
        sql += "FROM {keys} CROSS JOIN events WHERE stream_id = column1 AND version = column2"
        with self._database.connection() as tx:
            return [Row(*values) for values in lookup(tx, sql, refs)]

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
        owner: str | None = None,
        sealed: bool = True,
    ) -> list[Row]:
        after = (start or 0) - (1 if inclusive_of_start else 0)
        return self._select(
            "position > ? AND position <= ?" + (" AND owner = ?" if owner else ""),
            [after, _LAST if stop is None else stop, *([owner] if owner else [])],
            order="position",
            limit=limit,
            sealed=sealed,
            topics=topics,
        )

    def select_headers(
        self,
        after: int,
        stop: int,
        limit: int,
        owner: str | None,
        types: Sequence[str],
        containing: Sequence[str],
    ) -> list[Row]:
        """Without content, and only those whose envelope has each of the texts somewhere."""
        sqlite = self._database.dialect == "sqlite"
        has = "instr(envelope, ?) > 0" if sqlite else "position(? IN envelope) > 0"
        where = ["position > ?", "position <= ?", *["owner = ?"] * bool(owner)]
        return self._select(
            " AND ".join(where + [has] * len(containing)),
            [after, stop, *([owner] if owner else []), *(text.encode() for text in containing)],
            order="position",
            limit=limit,
            topics=types,
        )

    def with_content(self, positions: Collection[int]) -> set[int]:
        sql = "SELECT position FROM {keys} CROSS JOIN contents WHERE position = column1"
        with self._database.connection() as tx:
            return {position for (position,) in lookup(tx, sql, zip(positions))}

    def recorded_at(self, position: int) -> int:
        sql = "SELECT recorded_at FROM events WHERE position = ?"
        return int(self._database.rows(sql, [position])[0][0])

    def last_before(self, micros: int, head: int) -> int:
        """The last position recorded before a time. Time never goes back, so halving finds it."""
        return bisect_left(range(1, head + 1), micros, key=self.recorded_at)

    def max_notification_id(self) -> int:
        return self.head().position

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> NoReturn:
        raise NotImplementedError("minutebook.stream follows the log once for all its readers")

    def head(self) -> Head:
        head = Head(*self._database.rows(commit_batch.HEAD)[0])
        self._database.sightings.saw(head.position, head.leaf_hash, head.recorded_micros)
        return head

    def leaf_at(self, position: int) -> tuple[str, bytes] | None:
        """The epoch and the leaf hash of a position, if the log has reached it."""
        rows = self._select("position = ?", [position], order="position")
        return (rows[0].epoch, rows[0].leaf_hash) if rows else None

    def leaves(self, positions: Collection[int]) -> dict[int, bytes]:
        sql = "SELECT position, leaf_hash FROM {keys} CROSS JOIN events WHERE position = column1"
        with self._database.connection() as tx:
            return dict(lookup(tx, sql, ([position] for position in positions)))

    def version_at(self, stream_id: str, *, position: int = _LAST, micros: int = _LAST) -> int:
        """The stream's version at a position or a recorded time; 0 before its first event."""
        where = "stream_id = ? AND +position <= ? AND recorded_at <= ?"
        rows = self._select(where, [stream_id, position, micros], order="version DESC", limit=1)
        return rows[0].originator_version if rows else 0

    def holders(self, claims: Collection[Claim]) -> dict[Claim, str]:
        with self._database.connection() as tx:
            return dict(commit_batch.holders(tx, claims))

    def holders_in(self, scope: str, limit: int = _LAST, after: str = "") -> list[str]:
        """In the order of their digests."""
        sql = "SELECT holder FROM claims WHERE scope = ? AND digest > ? ORDER BY digest LIMIT ?"
        return [holder for (holder,) in self._database.rows(sql, [scope, after, limit])]

    def claims_in(
        self, scope: str, limit: int = _LAST, after: str = "", *, before: str = "~"
    ) -> list[tuple[Claim, str]]:
        """With their holders, in the order of their digests."""
        return self._claims(
            "scope = ? AND digest > ? AND digest < ?", [scope, after, before], limit
        )

    def first_claims(
        self, scopes: Sequence[str], limit: int, holder: str = ""
    ) -> list[tuple[Claim, str]]:
        """Those with the lowest digests in any of the scopes; of one holder, if that is given."""
        if not scopes:
            return []
        where = f"scope IN ({marks(len(scopes))})" + " AND holder = ?" * bool(holder)
        return self._claims(where, [*scopes, *[holder] * bool(holder)], limit)

    def unmatched_claims(self, scope: LiteralString, other: LiteralString) -> list[tuple[str, str]]:
        """The digest and the holder of those whose digest nobody holds in the other scope."""
        # With parameters, PostgreSQL plans this anew each time once the table is large. With NOT
        # EXISTS, it may expect both scopes to be empty, and compare every pair.
        twin = f"SELECT 1 FROM claims AS t WHERE t.scope = '{other}' AND t.digest = claims.digest"
        rows = self._database.rows(
            f"SELECT digest, holder FROM claims WHERE scope = '{scope}' AND ({twin}) IS NULL"
        )
        return [(digest, holder) for digest, holder in rows]

    def _claims(self, where: str, values: list[object], limit: int) -> list[tuple[Claim, str]]:
        sql = f"SELECT scope, digest, holder FROM claims WHERE {where} ORDER BY digest LIMIT ?"
        rows = self._database.rows(sql, [*values, limit])
        return [(Claim(scope, digest), holder) for scope, digest, holder in rows]

    def remembered(self, digest: bytes) -> t.Remembered | None:
        with self._database.connection() as tx:
            since = self._clock_micros() - _IDEMPOTENCY_MICROS
            return dict(commit_batch.remembered(tx, [digest], since)).get(digest)

    def forget_expired_keys(self) -> None:
        """A few at a time, since every writer waits meanwhile."""
        expiry, forgotten = self._clock_micros() - _IDEMPOTENCY_MICROS, _FORGET_KEYS
        while forgotten == _FORGET_KEYS:
            with self._database.write() as tx:
                forgotten = tx.execute(
                    "DELETE FROM idempotency WHERE digest IN"
                    " (SELECT digest FROM idempotency WHERE recorded_at < ? LIMIT ?)",
                    [expiry, _FORGET_KEYS],
                ).rowcount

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
        if sealed and limit and self._database.dialect == "postgres":
            sql = _WITHIN_BYTES.format(page=sql, order=order, size=limits.PAGE_BYTES.value)
        rows, size = [], 0
        with self._database.connection() as tx:
            cursor = tx.execute(sql, [*parameters, *topics, limit or _LAST])
            for values in cursor:
                rows.append(row := Row(*values))
                size += len(row.sealed or b"")
                if limit and size > limits.PAGE_BYTES.value:
                    break
            cursor.close()
        for row in rows[:1] + rows[-1:]:
            self._database.sightings.saw(row.id, row.leaf_hash, row.recorded_micros)
        return rows
