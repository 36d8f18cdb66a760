"""Reads the log's rows as they are stored, without parsing or opening them."""

from bisect import bisect_left
from collections.abc import Collection, Generator, Iterable, Sequence, Set

from minutebook.domain import limits
from minutebook.store.database import INDEX_LIMIT, Database, Query, lookup, marks
from minutebook.store.log import commit_batch
from minutebook.store.log.commit_batch import Head
from minutebook.store.log.mapper import Row

_LAST = 2**62
_COLUMNS = """
    SELECT stream_id, version, type, envelope, position,
           (SELECT epoch FROM epochs WHERE number = epoch_number) AS epoch,
           recorded_at, leaf_hash, content_digest, {sealed} AS sealed
"""
_SELECT = _COLUMNS + "FROM events WHERE {where} ORDER BY {order} LIMIT ?"
_SEALED = "(SELECT sealed FROM contents WHERE contents.position = events.position)"
# SQLite produces rows lazily, but PostgreSQL sends them all, so its query applies the byte limit.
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
_BODIES = f"SELECT version, position, recorded_at, envelope, {_SEALED} FROM events WHERE "

FETCH_BODIES = 100
"""How many bodies to ask for at a time, which bounds the memory that a read needs."""

Body = tuple[int, int, int, bytes, bytes | None]
"""An event's version, position, recorded time in microseconds, envelope and sealed content."""


class LogRows:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of_stream(
        self,
        stream_id: str,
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
            [stream_id, gt or 0, _LAST if lte is None else lte],
            order="version DESC" if desc else "version",
            limit=limit,
            sealed=sealed,
            topics=topics,
        )

    def at_versions(self, stream_id: str, versions: Set[int]) -> list[Row]:
        """The rows at exactly these versions. The `PAGE_BYTES` limit does not apply."""
        where, parameters = _at_versions(stream_id, versions)
        return self._select(where, parameters, order="version", sealed=True)

    def bodies(self, groups: Iterable[tuple[str, Set[int]]]) -> Generator[list[Body], None, None]:
        """Yields the rows of each (stream id, versions) in turn. A group's rows are unordered."""
        wanted = (_at_versions(*group) for group in groups)
        queries = ((_BODIES + where, values) for where, values in wanted)
        return self._database.each_answer(lambda _: next(queries, None))

    def bodies_of_type(
        self, stream_id: str, event_type: str, first: int, last: int, count: int, *, backward: bool
    ) -> Generator[list[Body], None, None]:
        """Yields up to `count` rows between two versions, in order and a few at a time."""
        # The `|| ''` hides the column from the planner, which then walks the stream in order.
        sql = f"{_BODIES}stream_id = ? AND version BETWEEN ? AND ? AND type || '' = ?"
        sql += f" ORDER BY version {'DESC' if backward else ''} {INDEX_LIMIT}"
        asked = 0

        def next_query(rows: list[Body] | None) -> Query | None:
            nonlocal first, last, count, asked
            if rows is not None:
                if len(rows) < asked or not (count := count - asked):
                    return None
                first, last = (first, rows[-1][0] - 1) if backward else (rows[-1][0] + 1, last)
            # Take a last row along with the rest: it only tells whether there is another page.
            asked = count if count <= FETCH_BODIES + 1 else FETCH_BODIES
            return sql, [stream_id, first, last, event_type, asked]

        return self._database.each_answer(next_query)

    def of_many_streams(self, refs: Collection[tuple[str, int]]) -> list[Row]:
        """The rows at these (stream id, version) pairs, from one query and in no order."""
        sql = _COLUMNS.format(sealed=_SEALED)
        sql += "FROM {keys} CROSS JOIN events WHERE stream_id = column1 AND version = column2"
        with self._database.connection() as tx:
            return [Row(*values) for values in lookup(tx, sql, refs)]

    def of_type(self, stream_ids: Iterable[str], event_type: str) -> list[Row]:
        sql = _COLUMNS.format(sealed="NULL")
        sql += "FROM {keys} CROSS JOIN events WHERE stream_id = column1 AND type = column2"
        with self._database.connection() as tx:
            wanted = ((stream_id, event_type) for stream_id in stream_ids)
            return [Row(*values) for values in lookup(tx, sql, wanted)]

    def from_position(
        self,
        start: int,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        owner: str | None = None,
        sealed: bool = True,
    ) -> list[Row]:
        return self._select(
            "position > ? AND position <= ?" + (" AND owner = ?" if owner else ""),
            [start - 1, _LAST if stop is None else stop, *([owner] if owner else [])],
            order="position",
            limit=limit,
            sealed=sealed,
            topics=topics,
        )

    def back_from(self, position: int, limit: int, owner: str | None = None) -> list[Row]:
        """The rows at and before a position, newest first and with their content."""
        return self._select(
            "position <= ?" + (" AND owner = ?" if owner else ""),
            [position, *([owner] if owner else [])],
            order="position DESC",
            limit=limit,
            sealed=True,
        )

    def headers(
        self,
        after: int,
        stop: int,
        limit: int,
        owner: str | None,
        types: Sequence[str],
        containing: Sequence[str],
    ) -> list[Row]:
        """Rows without content, and only those whose envelope has every text in `containing`."""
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

    def headers_at(self, positions: Collection[int]) -> list[Row]:
        """The rows at these positions, in order and without content."""
        sql = _COLUMNS.format(sealed="NULL")
        sql += "FROM {keys} CROSS JOIN events WHERE position = column1"
        with self._database.connection() as tx:
            rows = [Row(*values) for values in lookup(tx, sql, zip(positions))]
        return sorted(rows, key=lambda row: row.id)

    def with_content(self, positions: Collection[int]) -> set[int]:
        sql = "SELECT position FROM {keys} CROSS JOIN contents WHERE position = column1"
        with self._database.connection() as tx:
            return {position for (position,) in lookup(tx, sql, zip(positions))}

    def recorded_at(self, position: int) -> int:
        sql = "SELECT recorded_at FROM events WHERE position = ?"
        return int(self._database.rows(sql, [position])[0][0])

    def last_before(self, micros: int, head: int) -> int:
        """The last position recorded before a time, by binary search (time never goes back)."""
        return bisect_left(range(1, head + 1), micros, key=self.recorded_at)

    def last_position(self) -> int:
        return self.head().position

    def head(self) -> Head:
        head = Head(*self._database.rows(commit_batch.HEAD)[0])
        self._database.seen_events.saw(head.position, head.leaf_hash, head.recorded_micros)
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
        """Select rows. Given a `limit`, it also stops once their content exceeds `PAGE_BYTES`."""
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
            self._database.seen_events.saw(row.id, row.leaf_hash, row.recorded_micros)
        return rows


def _at_versions(stream_id: str, versions: Set[int]) -> tuple[str, list[object]]:
    # Give a range too. With only a list of versions, PostgreSQL may read the whole stream.
    first, last = min(versions), max(versions)
    listed = [] if last - first < len(versions) else list(versions)
    where = "stream_id = ? AND version BETWEEN ? AND ?"
    where += f" AND version IN ({marks(len(listed))})" if listed else ""
    return where, [stream_id, first, last, *listed]
