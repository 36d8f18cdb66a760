"""The tables in which OTLP records wait to be assembled into sessions. They are not in the log.

Everything here is sealed under its owner's key. So a rotation of the master key and a backup cover
it, and erasing the person makes it unreadable.

An assembled record stays for a few minutes, because a late record may complete it. A request's
history is a chain of messages that it shares with the other requests in its *scope*, so a burst of
long requests takes no more room than their conversation.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from minutebook.domain import limits
from minutebook.domain.events import Caller
from minutebook.store.database import Database, Transaction, insert, lookup
from minutebook.store.keys.sealing import Key

SECOND = 10**6
SETTLE = SECOND
"""A group is assembled once nothing has arrived for this long, or at most three times as long."""

_PROBED_MESSAGES = 16
_SWEPT_ROWS = 2000
# Owners take turns, so that one owner's backlog does not delay the others.
_DUE_GROUPS = """
    SELECT group_id, tenant, owner, role FROM otlp_records WHERE due_at <= ?
    GROUP BY group_id, tenant, owner, role
    HAVING max(due_at) <= ? OR min(due_at) <= ?
    ORDER BY row_number() OVER (PARTITION BY owner ORDER BY min(due_at)), min(due_at) LIMIT ?
"""
_OF_GROUP = """
    SELECT id, size FROM otlp_records WHERE group_id = ?
    ORDER BY due_at IS NULL, due_at, arrived_at DESC LIMIT ?
"""
_RECORDS = """
    SELECT id, scope, arrived_at, due_at IS NULL, size, sealed FROM {keys} CROSS JOIN otlp_records
    WHERE group_id = column1 AND id = column2
"""
_KNOWN_GROUPS = """
    SELECT column1 FROM {keys} WHERE EXISTS (SELECT 1 FROM otlp_records WHERE group_id = column1)
"""
_KNOWN_RECORDS = """
    SELECT group_id, id FROM {keys} CROSS JOIN otlp_records
    WHERE group_id = column1 AND id = column2
"""
_KNOWN_MESSAGES = """
    SELECT id FROM {keys} CROSS JOIN otlp_messages WHERE scope = column1 AND id = column2
"""
_UNUSED_MESSAGES = """
    DELETE FROM otlp_messages
    WHERE scope = ? AND NOT EXISTS (SELECT 1 FROM otlp_records WHERE scope = ?)
"""
_ROUTED = "group_id IN (SELECT id FROM otlp_routes WHERE session_id = ?)"
_RENEW_ROUTE = "ON CONFLICT (id, session_id) DO UPDATE SET expires_at = excluded.expires_at"

Chain = Sequence[tuple[str, bytes]]
"""The id and the bytes of each message, the oldest first. An id depends on all before it."""


class NewRecord(NamedTuple):
    group_id: str
    id: str
    scope: str
    data: bytes
    chains: Sequence[Chain] = ()
    is_work: bool = True
    """False for a span that matters only if its group has other records."""
    may_precede: bool = True
    """Whether it must be stored even if its group has no other records yet."""


class Group(NamedTuple):
    id: str
    caller: Caller


class StagedRecord(NamedTuple):
    group_id: str
    id: str
    scope: str
    arrived_at: int
    is_done: bool
    size: int
    data: bytes


class Progress(NamedTuple):
    """What assembling some groups has changed. Each record is named by its group and its id."""

    due: dict[tuple[str, str], int | None]
    discarded: list[tuple[str, str]]
    routes: set[tuple[str, str]]
    used_routes: set[tuple[str, str]]


class Waiting(NamedTuple):
    records: int
    oldest_seconds: float


class OtlpStaging:
    def __init__(self, database: Database, clock_micros: Callable[[], int]) -> None:
        self._database = database
        self.now = clock_micros

    def add(self, caller: Caller, key: Key, records: Sequence[NewRecord]) -> None:
        """Commits the records, except those that are staged already. They fall due in order."""
        sealed = [key.seal(it.data, _place(it.group_id, it.id)) for it in records]
        groups = {it.group_id for it in records if it.is_work}
        others = {it.group_id for it in records} - groups
        if not groups and not any(it.may_precede for it in records):
            with self._database.connection() as tx:  # Ordinary traffic must not take the lock.
                if not list(lookup(tx, _KNOWN_GROUPS, zip(others))):
                    return
        with self._database.write() as tx:
            groups.update(id_ for (id_,) in lookup(tx, _KNOWN_GROUPS, zip(others)))
            rows: list[tuple[object, ...]] = []
            now, messages = self.now(), dict[tuple[str, str], bytes]()
            known = set(lookup(tx, _KNOWN_RECORDS, {it[:2] for it in records}))
            for record, body in zip(records, sealed, strict=True):
                if record[:2] not in known and (record.group_id in groups or record.may_precede):
                    known.add(record[:2])
                    size = len(record.data) + _add_messages(tx, record, messages)
                    due_at = now + SETTLE + len(rows) if record.group_id in groups else None
                    whose = (caller.tenant, caller.owner, caller.role)
                    rows.append((*record[:2], *whose, record.scope, now, due_at, size, body))
            new = [(*at, key.seal(data, _place(*at))) for at, data in messages.items()]
            insert(tx, "otlp_messages", new)
            insert(tx, "otlp_records", rows)

    def waiting_bytes(self, owner: str) -> int:
        sql = "SELECT coalesce(sum(size), 0) FROM otlp_records WHERE owner = ? AND due_at >= 0"
        return int(self._database.rows(sql, [owner])[0][0])

    def waiting(self) -> Waiting:
        sql = "SELECT count(*), min(arrived_at) FROM otlp_records WHERE due_at IS NOT NULL"
        [(count, oldest)] = self._database.rows(sql)
        return Waiting(count, max(self.now() - oldest, 0) / SECOND if count else 0.0)

    def due(self, most: int) -> list[Group]:
        now = self.now()
        rows = self._database.rows(_DUE_GROUPS, [now + SETTLE, now, now - 2 * SETTLE, most])
        return [
            Group(id_, Caller(tenant, owner, owner, role=role)) for id_, tenant, owner, role in rows
        ]

    def read(
        self, key: Key, group_id: str, known_scopes: Collection[str]
    ) -> tuple[list[StagedRecord], dict[tuple[str, str], bytes]]:
        """Returns a group's records, and the messages of those scopes that the caller lacks.

        Of a group that is past its limits, the records that are due come first.
        """
        with self._database.read() as tx:
            listed = tx.execute(_OF_GROUP, [group_id, limits.OTLP_GROUP_RECORDS.value]).fetchall()
            wanted, room = [], limits.OTLP_GROUP_BYTES.value
            for id_, size in listed:
                if room > 0:
                    wanted.append((group_id, id_))
                room -= size
            records = [
                StagedRecord._make((group_id, *row, key.open(sealed, _place(group_id, row[0]))))
                for *row, sealed in list(lookup(tx, _RECORDS, wanted))
            ]
            sql = "SELECT id, sealed FROM otlp_messages WHERE scope = ?"
            messages = {
                (scope, id_): key.open(sealed, _place(scope, id_))
                for scope in {it.scope for it in records}.difference(known_scopes)
                for id_, sealed in tx.execute(sql, [scope]).fetchall()
            }
        return records, messages

    def routes(self, route_id: str, *, most: int) -> list[str]:
        sql = "SELECT session_id FROM otlp_routes WHERE id = ? ORDER BY expires_at LIMIT ?"
        return [session_id for (session_id,) in self._database.rows(sql, [route_id, most])]

    def save(self, progress: Progress) -> None:
        expires_at = self.now() + limits.SILENT_RUN_HOURS.value * 3600 * SECOND
        with self._database.write() as tx:
            tx.executemany(
                "UPDATE otlp_records SET due_at = ? WHERE group_id = ? AND id = ?"
                " AND due_at IS NOT NULL",
                [(due_at, *record) for record, due_at in progress.due.items()],
            )
            _remove(tx, "group_id = ? AND id = ?", progress.discarded)
            sql = "DELETE FROM otlp_routes WHERE id = ? AND session_id = ?"
            tx.executemany(sql, list(progress.used_routes))
            routes = [(*route, expires_at) for route in progress.routes - progress.used_routes]
            insert(tx, "otlp_routes", routes, then=_RENEW_ROUTE)

    def postpone(self, group_id: str, seconds: int) -> None:
        sql = "UPDATE otlp_records SET due_at = ? WHERE group_id = ? AND due_at IS NOT NULL"
        with self._database.write() as tx:
            tx.execute(sql, [self.now() + seconds * SECOND, group_id])

    def forget(self, *, session_id: str = "", owner: str = "") -> None:
        with self._database.write() as tx:
            (forget_session if session_id else forget_owner)(tx, session_id or owner)

    def owners(self, tenant: str) -> list[str]:
        sql = "SELECT DISTINCT owner FROM otlp_records WHERE tenant = ?"
        return [owner for (owner,) in self._database.rows(sql, [tenant])]

    def rewrite(self, key: Key, change: Callable[[bytes], bytes], *, but_role: str) -> None:
        """Passes each of the records and messages of the key's owner through `change`."""
        for table, within in (("otlp_records", "group_id"), ("otlp_messages", "scope")):
            sql = f"SELECT DISTINCT {within} FROM otlp_records WHERE owner = ? AND role <> ?"
            for (name,) in self._database.rows(sql, [key.id, but_role]):
                changed, sql = [], f"SELECT id, sealed FROM {table} WHERE {within} = ?"
                for id_, sealed in self._database.rows(sql, [name]):
                    data = key.open(sealed, place := _place(name, id_))
                    if (new := change(data)) != data:
                        changed.append((key.seal(new, place), name, id_))
                if changed:
                    sql = f"UPDATE {table} SET sealed = ? WHERE {within} = ? AND id = ?"
                    with self._database.write() as tx:
                        tx.executemany(sql, changed)

    def sweep(self) -> bool:
        """Removes some of the records that were assembled long ago. Returns whether any remain."""
        sql = (
            "SELECT group_id, id FROM otlp_records WHERE due_at IS NULL AND arrived_at < ? LIMIT ?"
        )
        before = self.now() - 2 * limits.OTLP_WAIT_SECONDS.value * SECOND
        if old := self._database.rows(sql, [before, _SWEPT_ROWS]):
            with self._database.write() as tx:
                _remove(tx, "group_id = ? AND id = ?", old)
        return len(old) == _SWEPT_ROWS

    def expired_routes(self) -> list[tuple[str, str]]:
        sql = "SELECT id, session_id FROM otlp_routes WHERE expires_at < ? LIMIT ?"
        return [(*it,) for it in self._database.rows(sql, [self.now(), _SWEPT_ROWS])]


def forget_session(tx: Transaction, session_id: str) -> None:
    """Removes the staged copies of what a session holds, as part of an erasure or a redaction.

    Records that are not assembled yet become due. Assembly drops those of an erased session.
    """
    _remove(tx, f"{_ROUTED} AND due_at IS NULL", [(session_id,)])
    tx.execute(f"UPDATE otlp_records SET due_at = 0 WHERE {_ROUTED}", [session_id])


def forget_owner(tx: Transaction, owner: str) -> None:
    _remove(tx, "owner = ?", [(owner,)])


def _remove(tx: Transaction, where: str, each: Iterable[Sequence[str]]) -> None:
    sql = f"DELETE FROM otlp_records WHERE {where} RETURNING scope"
    scopes = {scope for values in each for (scope,) in tx.execute(sql, values).fetchall()}
    tx.executemany(_UNUSED_MESSAGES, [(scope, scope) for scope in scopes])


def _add_messages(tx: Transaction, record: NewRecord, added: dict[tuple[str, str], bytes]) -> int:
    """Adds the record's messages that are not staged to `added`, and returns their size."""
    size = 0
    for chain in record.chains:
        for id_, data in _unknown_end(tx, record.scope, chain, added):
            added[record.scope, id_] = data
            size += len(data)
    return size


def _unknown_end(
    tx: Transaction, scope: str, chain: Chain, added: Mapping[tuple[str, str], bytes]
) -> Iterator[tuple[str, bytes]]:
    """Yields a chain's messages from its end, up to a known one. All before that one are known."""
    end, count = len(chain), _PROBED_MESSAGES
    while end > 0 and (scope, chain[end - 1][0]) not in added:
        some = chain[max(end - count, 0) : end]
        stored = {id_ for (id_,) in lookup(tx, _KNOWN_MESSAGES, ((scope, it) for it, _ in some))}
        for id_, data in reversed(some):
            if id_ in stored or (scope, id_) in added:
                return
            yield id_, data
        end, count = end - count, 4 * count


def _place(within: str, id_: str) -> str:
    return f"otlp/{within}/{id_}"
