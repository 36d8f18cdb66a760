"""The tables of calls, of the terms that lead to them, and of the events that bear on them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import orjson

from minutebook.api.actions import ActionKind
from minutebook.projections.actions.terms import Terms
from minutebook.projections.engine import sqlite_purge
from minutebook.projections.query_support.owner_filter import Condition, all_of
from minutebook.store.database import INDEX_LIMIT, Transaction, insert, lookup

CALLS_IN_EVENT = 1024
"""A call's id leaves room for this many in one event, which is more than `message_parts`."""
KIND_BITS: dict[ActionKind, int] = {kind: 1 << n for n, kind in enumerate(get_args(ActionKind))}

MarkKind = Literal["meta", "setting", "prompt", "result", "answer", "decision"]
"""A `setting` may state a mode or a folder. An `answer` is a verdict that Minutebook recorded, and
a `decision` is one in a harness's own record.
"""

_LAST = 2**62
_NEARBY_CALLS = 16
_MARK = "SELECT version FROM marks WHERE session_id = column1 AND kind = '{kind}' AND {where}"
_LATEST = f"({_MARK} ORDER BY place DESC, version DESC LIMIT 1)"
_SAME_ID = "FROM calls WHERE session_id = column1 AND call_id = column2 AND is_former = 0"
# An id may be used again, so a reply belongs to the last call before it, or else to the first call.
_BETWEEN_CALLS = f"""
    call_id = column2
    AND place >= CASE WHEN EXISTS (SELECT 1 {_SAME_ID} AND place < column3) THEN column3 ELSE 0 END
    AND place < coalesce((SELECT min(place) {_SAME_ID} AND place > column3), {_LAST})
"""
_BACKWARDS = f"(at, {{0}}) <= (?, ?) AND at >= ? ORDER BY at DESC, {{0}} DESC {INDEX_LIMIT}"
_OF_CALLS, _OF_TERM = _BACKWARDS.format("id"), _BACKWARDS.format("call")
# Only on PostgreSQL do a tenant's owners have different digests of one term.
_OF_EACH_OWNERS_TERM = f"""
    SELECT at, call FROM json_array_elements_text(CAST(? AS json)) AS wanted, LATERAL (
        SELECT at, call FROM terms WHERE term = CAST(wanted.value AS bigint) AND {_OF_TERM}
    ) AS newest ORDER BY at DESC, call DESC LIMIT ?
"""


class Call(NamedTuple):
    id: int
    session_id: str
    owner: str
    tenant: str
    call_id: str
    version: int
    place: int
    at: int
    is_copy: int
    is_former: int = 0
    kinds: int = 0
    keys: str = ""
    traits: str = ""

    @property
    def number(self) -> int:
        """Which of its message's calls this is, from 0."""
        return self.id % CALLS_IN_EVENT

    def with_terms(self, terms: Terms) -> "Call":
        keys, traits = (" ".join(sorted(it)) for it in terms)
        return Call(*self[:-2], keys, traits)


class Mark(NamedTuple):
    session_id: str
    kind: MarkKind
    call_id: str
    place: int
    version: int


Marks = dict[MarkKind, int]
"""For one call, the version of the event of each kind that bears on it."""


class Scan(NamedTuple):
    whose: Condition
    """Which calls the caller may see. No other call ends a step, since that would reveal it."""
    calls_index: str
    """The index of `calls` that serves `whose`. It is used unless there are `keys`."""
    keys: Sequence[str] | None
    """The digests of one term, under each key that the scope's owners have."""
    since: int
    tests: Sequence[Condition]


Step = tuple[int, int, str | None]
"""A call's time and id. If it passes the tests, also its owner and terms, with spaces between."""

_CALLS = f"SELECT {', '.join(Call._fields)} FROM"


class Index:
    """Reads and writes the tables within one transaction."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def add(self, calls: Sequence[Call]) -> None:
        insert(self._tx, "calls", calls)
        insert(self._tx, "terms", _term_rows(calls))

    def remove(self, calls: Sequence[Call]) -> None:
        self._tx.executemany("DELETE FROM calls WHERE id = ?", [[it.id] for it in calls])
        sql = "DELETE FROM terms WHERE term = ? AND at = ? AND call = ?"
        self._tx.executemany(sql, _term_rows(calls))

    def purge(self, calls: Sequence[Call]) -> None:
        """Like `remove`, for calls whose bytes must also leave a SQLite file."""
        if calls:
            self.remove(calls)
            sqlite_purge.note_removal(self._tx)

    def add_marks(self, marks: Sequence[Mark]) -> None:
        insert(self._tx, "marks", marks, then="ON CONFLICT DO NOTHING")

    def remove_marks(self, marks: Iterable[Mark]) -> None:
        where = " AND ".join(f"{column} = ?" for column in Mark._fields)
        self._tx.executemany(f"DELETE FROM marks WHERE {where}", list(marks))

    def harnesses(self, session_ids: Iterable[str]) -> dict[str, str]:
        sql = "SELECT id, harness FROM {keys} CROSS JOIN sessions WHERE id = column1"
        return dict(lookup(self._tx, sql, zip(session_ids)))

    def calls(self, ids: Collection[int]) -> list[Call]:
        """The calls that exist, in the order of `ids`."""
        rows = lookup(self._tx, _CALLS + " {keys} CROSS JOIN calls WHERE id = column1", zip(ids))
        found = {row[0]: Call(*row) for row in rows}
        return [found[id_] for id_ in ids if id_ in found]

    def calls_of(self, session_id: str, first: int = 0, last: int = _LAST) -> list[Call]:
        """A session's calls between two versions."""
        sql = f"{_CALLS} calls WHERE session_id = ? AND version BETWEEN ? AND ?"
        return [Call(*row) for row in self._tx.execute(sql, [session_id, first, last]).fetchall()]

    def marks_of(self, session_id: str, first: int = 0, last: int = _LAST) -> list[Mark]:
        sql = "SELECT * FROM marks WHERE session_id = ? AND version BETWEEN ? AND ?"
        return [Mark(*row) for row in self._tx.execute(sql, [session_id, first, last]).fetchall()]

    def committing(self, results: Iterable[Mark]) -> list[Call]:
        """Of the calls that these results answer, those that may have made a commit."""
        answered = f"SELECT id {_SAME_ID} AND place <= column3 ORDER BY place DESC LIMIT 1"
        sql = f"SELECT id FROM {{keys}} CROSS JOIN calls WHERE id = ({answered})"
        sql += f" AND kinds & {KIND_BITS['commit']} > 0"
        keys = ((it.session_id, it.call_id, it.place) for it in results)
        return self.calls({id_ for (id_,) in lookup(self._tx, sql, keys)})

    def marks(self, calls: Iterable[Call], *kinds: MarkKind) -> dict[int, Marks]:
        """The marks of these kinds that bear on each call, by its id."""
        before = "call_id = '' AND place < column3"
        columns = [
            _LATEST.format(
                kind=it, where=before if it in ("meta", "setting", "prompt") else _BETWEEN_CALLS
            )
            for it in kinds
        ]
        keys = ((it.session_id, it.call_id, it.place, it.id) for it in calls)
        rows = lookup(self._tx, f"SELECT column4, {', '.join(columns)} FROM {{keys}}", keys)
        return {
            id_: {kind: version for kind, version in zip(kinds, found, strict=True) if version}
            for id_, *found in rows
        }

    def namesakes(self, copy: Call, whose: Condition) -> Iterator[Call]:
        """Yields the calls with a copy's id that are nearest to it in time."""
        for side, order in (("<=", "DESC"), (">", "ASC")):
            sql = (
                f"{_CALLS} calls INDEXED BY calls_by_call_id WHERE call_id = ? AND at {side} ?"
                f" AND id <> ? AND is_former = 0 AND {whose[0]} ORDER BY at {order} {INDEX_LIMIT}"
            )
            values = [copy.call_id, copy.at, copy.id, *whose[1], _NEARBY_CALLS]
            yield from (Call(*row) for row in self._tx.execute(sql, values).fetchall())

    def scan(self, wanted: Scan, start: tuple[int, int], count: int) -> list[Step]:
        """Walks back from a time and an id. Calls that fail count too, to bound the work."""
        tests, values = all_of([wanted.whose, *wanted.tests])
        passing = f"CASE WHEN {tests} THEN owner || ' ' || keys || ' ' || traits END"
        (whose, who), bounds = wanted.whose, [*start, wanted.since, count]
        if wanted.keys is None:
            calls = f"calls INDEXED BY {wanted.calls_index} WHERE {whose} AND {_OF_CALLS}"
            sql, values = f"SELECT at, id, {passing} FROM {calls}", [*values, *who, *bounds]
            return self._tx.execute(sql, values).fetchall()
        terms = [int(key, 16) for key in wanted.keys]
        if len(terms) == 1:
            is_visible = f"(SELECT {whose} FROM calls WHERE id = call)"
            found = f"SELECT at, call FROM terms WHERE term = ? AND {is_visible} AND {_OF_TERM}"
            values += [*terms, *who, *bounds]
        else:
            found = _OF_EACH_OWNERS_TERM
            values += [orjson.dumps(terms).decode(), *bounds, count]
        columns = f"at, call, (SELECT {passing} FROM calls WHERE id = call)"
        sql = f"SELECT {columns} FROM ({found}) AS found ORDER BY at DESC, call DESC"
        return self._tx.execute(sql, values).fetchall() if terms else []


def _term_rows(calls: Iterable[Call]) -> list[tuple[int, int, int]]:
    return sorted((int(key, 16), it.at, it.id) for it in calls for key in it.keys.split())
