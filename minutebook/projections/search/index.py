"""The search index's tables, which say which documents have which terms.

The inverted index is FTS5 on SQLite and GIN on PostgreSQL. Both can return the newest documents
that have some terms without reading the older ones. FTS5 walks backwards through its row ids, which
are positions. GIN has no order, so each document is also indexed under the ranges of positions that
it lies in, and a query asks for a few ranges at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from heapq import merge
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, get_args

from minutebook.api.search import Within
from minutebook.projections.engine import sqlite_purge
from minutebook.projections.query_support.owner_filter import Condition, all_of, one_of
from minutebook.projections.search.texts import FILE, TITLE, Replaced
from minutebook.store.database import INDEX_LIMIT, Dialect, Transaction, insert

_PIECE_BITS, _FIRST_PIECE_ID = 20, 2**61
"""On SQLite, the pieces of long messages take row ids of their own, above every position."""
_RANGE_BITS = (26, 22, 18, 14, 10)
"""On PostgreSQL, the sizes of the indexed ranges of positions, as powers of two."""
_FIRST_SPAN, _SPAN_GROWTH = 2048, 8
_WITHIN_BITS = {name: 1 << bit for bit, name in enumerate(get_args(Within))}
_MOST_ORIGINALS = 100
_ALWAYS = range(-(2**62), 2**62)

# This must be the expression that the index `documents_by_term` is defined on.
_GIN_TERMS = "(string_to_array(terms, ' ') || ARRAY['s' || left(session_id, 8), {}])".format(
    ", ".join(f"'{bits}:' || CAST(position >> {bits} AS text)" for bits in _RANGE_BITS)
)
_DOCUMENTS: dict[Dialect, str] = {
    "sqlite": "words CROSS JOIN documents ON id = words.rowid",
    "postgres": "documents",
}
# `+ 0` here, and `|| ''` elsewhere, keep PostgreSQL from using another index instead of GIN.
_IN_RANGES = f"""
    AND {_GIN_TERMS} && string_to_array(?, ' ') AND position + 0 BETWEEN ? AND ?
    ORDER BY position + 0 DESC FETCH FIRST (?) ROWS WITH TIES
"""
_IN_ROW_IDS = " AND words.rowid BETWEEN ? AND ? ORDER BY words.rowid DESC"
_HAS_TERM: dict[Dialect, str] = {
    "sqlite": "instr(terms, ?) > 0",
    "postgres": "strpos(terms, ?) > 0",
}
_ORIGINALS = """
    SELECT other.session_id FROM documents AS own CROSS JOIN documents AS other
    WHERE own.position = ? AND own.piece = ? AND other.likeness = own.likeness
    AND other.owner || '' = own.owner AND (other.is_copy = 0 OR other.position < own.position)
    AND other.kind = own.kind AND other.replaced_at = 0
"""
_ADD_TO_TOTALS = """
    ON CONFLICT (owner) DO UPDATE
    SET documents = totals.documents + excluded.documents, size = totals.size + excluded.size
"""


class Document(NamedTuple):
    """One indexed text. A short message is `piece` 0, and a long one is split into pieces from 1.

    `last_version` is the version of the event that completed its text.
    """

    owner: str
    session_id: str
    version: int
    last_version: int
    kind: str
    weight: float
    position: int
    piece: int
    size: int
    terms: str
    counts: str
    sequence: bytes
    likeness: int | None = None
    is_copy: int = 0
    said_at: int = 0
    parts: int = 0
    """The `within_bits` of the whole message."""
    replaced_at: int = 0


class Wanted(NamedTuple):
    """A search for the documents that have a term from each clause, and pass every filter."""

    clauses: Sequence[Sequence[str]]
    ranked: Sequence[Sequence[str]] = ()
    """The terms of each phrase that counts for the score. With none, all get the same score."""
    owner: str = ""
    session_ids: Sequence[str] = ()
    micros: range = _ALWAYS
    within: int = 0
    needs_sequences: bool = False


class Candidate(NamedTuple):
    """A document that has all the terms, though perhaps not in the order that a phrase needs."""

    position: int
    piece: int
    score: float
    session_id: str
    version: int
    last_version: int
    kind: str
    owner: str
    replaced_at: int
    sequence: bytes
    """The order of its words, sealed. It is read only if the search `needs_sequences`."""


class Index:
    """Reads and writes the index within one transaction."""

    def __init__(self, tx: Transaction, dialect: Dialect) -> None:
        self._tx = tx
        self.dialect: Dialect = dialect
        self._added: dict[str, list[int]] = defaultdict(lambda: [0, 0])

    def add(self, documents: Sequence[Document]) -> None:
        for document in documents:
            self._count(document.owner, 1, document.size)
        if self.dialect == "postgres":
            return insert(self._tx, "documents", documents)
        numbered = sorted((_row_id(it.position, it.piece), it) for it in documents)
        insert(self._tx, "documents", [(id_, *document) for id_, document in numbered])
        # A multi-row statement would make FTS5 write a separate segment for each statement.
        terms = [
            (id_, f"{it.terms} {_session_term(it.session_id)} {_owner_term(it.owner)}")
            for id_, it in numbered
        ]
        self._tx.executemany("INSERT INTO words (rowid, indexed_terms) VALUES (?, ?)", terms)
        return None

    def purge(self, where: str, values: Sequence[object]) -> None:
        if self.dialect == "sqlite":
            gone = f"SELECT 'delete', id, indexed_terms FROM documents WHERE {where} ORDER BY id"
            self._tx.execute(f"INSERT INTO words (words, rowid, indexed_terms) {gone}", values)
        sql = f"DELETE FROM documents WHERE {where} RETURNING owner, size"
        if removed := self._tx.execute(sql, values).fetchall():
            sqlite_purge.note_removal(self._tx)
        for owner, size in removed:
            self._count(owner, -1, -size)

    def retire(self, session_id: str, replaced: Replaced, version: int) -> None:
        """Notes that the event at `version` replaced some texts. A fork or a hold may need them."""
        index = "INDEXED BY current_titles" if replaced.are_titles else ""
        kinds = f"kind = '{TITLE}'" if replaced.are_titles else f"kind NOT IN ('{TITLE}', '{FILE}')"
        self._tx.execute(
            f"UPDATE documents {index} SET replaced_at = ? WHERE session_id = ? AND {kinds}"
            " AND replaced_at = 0 AND version BETWEEN ? AND ? AND last_version < ?",
            [version, session_id, replaced.first, replaced.last, version],
        )

    def finish(self) -> None:
        """Write the owners' totals. Workers share these rows, so lock them last and in order."""
        rows = sorted((owner, *added) for owner, added in self._added.items())
        insert(self._tx, "totals", rows, then=_ADD_TO_TOTALS)

    def originals(self, copy: Candidate, *, same_time: bool) -> set[str]:
        """Some sessions that have the original of a copied message, or an earlier copy of it."""
        sql = f"{_ORIGINALS} {'AND other.said_at = own.said_at' * same_time} {INDEX_LIMIT}"
        rows = self._tx.execute(sql, [copy.position, copy.piece, _MOST_ORIGINALS])
        return {id_ for (id_,) in rows.fetchall()}

    def totals(self, owner: str) -> tuple[int, int]:
        """Return how many documents the owner has, and how many words they hold together."""
        sql = "SELECT documents, size FROM totals WHERE owner = ? AND size > 0"
        documents, words = self._tx.execute(sql, [owner]).fetchone() or (1, 1)
        return documents, words

    def count_among_newest(
        self, owner: str, phrases: Sequence[Sequence[str]], newest: int
    ) -> list[int]:
        """For each phrase, count how many of the owner's `newest` documents have all its terms."""
        tests = (" AND ".join([_HAS_TERM[self.dialect]] * len(phrase)) for phrase in phrases)
        counts = ", ".join(f"count(*) FILTER (WHERE {test})" for test in tests)
        sample = "SELECT terms FROM documents WHERE owner = ? ORDER BY position DESC, piece DESC"
        sql = f"SELECT {counts} FROM ({sample} {INDEX_LIMIT}) AS sample"
        terms = [term for phrase in phrases for term in phrase]
        return list(self._tx.execute(sql, [*terms, owner, newest]).fetchone())

    def count_up_to(self, owner: str, terms: Sequence[str], most: int) -> int:
        """Count the owner's documents that have all the terms, stopping at `most`."""
        source, values = self._matching(Wanted([[term] for term in terms], owner=owner))
        sql = f"SELECT count(*) FROM (SELECT 1 FROM {source} LIMIT ?) AS found"
        return int(self._tx.execute(sql, [*values, most]).fetchone()[0])

    def newest(
        self,
        wanted: Wanted,
        score: tuple[str, Sequence[object]],
        newest: int,
        oldest: int,
        most: int,
    ) -> list[list[Candidate]]:
        """Return the `most` newest messages that have the terms, between two positions inclusive.

        Each message is a list of its pieces that have the terms. `score` is SQL and its values.
        """
        source, values = self._matching(wanted)
        select = (
            f"SELECT position, piece, {score[0]}, session_id, version, last_version, kind, owner,"
            f" replaced_at, {'sequence' if wanted.needs_sequences else 'NULL'} FROM {source}"
        )
        values = [*score[1], *values]
        (last,) = self._tx.execute("SELECT coalesce(max(position), 0) FROM documents").fetchone()
        if (newest := min(newest, last)) < oldest:
            return []
        if self.dialect == "postgres":
            return self._newest_by_ranges(select + _IN_RANGES, values, newest, oldest, most)
        sql, piece_ids = select + _IN_ROW_IDS, (_row_id(oldest, 1), _row_id(newest + 1, 1) - 1)
        with (
            closing(self._tx.execute(sql, [*values, oldest, newest])) as short,
            closing(self._tx.execute(sql, [*values, *piece_ids])) as long,
        ):
            return _messages(merge(short, long, key=itemgetter(0), reverse=True), most)

    def _matching(self, wanted: Wanted) -> tuple[str, list[object]]:
        """Return what follows `FROM` in a query for the wanted documents, with its parameters."""
        clauses = {tuple(sorted({*clause})) for clause in wanted.clauses}
        filters: list[Condition] = []
        if wanted.owner:
            filters.append(("owner || '' = ?", [wanted.owner]))
            if self.dialect == "sqlite":
                clauses.add((_owner_term(wanted.owner),))
        if wanted.session_ids:
            filters.append(one_of("session_id || ''", wanted.session_ids, self.dialect))
            clauses.add(tuple(map(_session_term, wanted.session_ids)))
        if wanted.micros != _ALWAYS:
            filters.append(
                ("said_at >= ? AND said_at < ?", [wanted.micros.start, wanted.micros.stop])
            )
        if wanted.within:
            filters.append(("parts & ? <> 0", [wanted.within]))
        where, values = all_of([*_with_terms(sorted(clauses), self.dialect), *filters])
        return f"{_DOCUMENTS[self.dialect]} WHERE {where}", values

    def _newest_by_ranges(
        self, sql: str, values: Sequence[object], newest: int, oldest: int, most: int
    ) -> list[list[Candidate]]:
        """Search backwards in spans of growing length, so that a rare word needs few queries."""
        found: list[list[Candidate]] = []
        span = newest if oldest else _FIRST_SPAN
        while newest >= oldest and (needed := most - len(found)):
            first = max(newest - span, oldest)
            ranges = " ".join(_range_terms(first, newest))
            rows = self._tx.execute(sql, [*values, ranges, first, newest, needed]).fetchall()
            found += _messages(iter(rows), needed)
            if len(rows) >= needed:  # The span may have more, if some messages had several pieces.
                newest = rows[-1][0] - 1
            else:
                newest, span = first - 1, span * _SPAN_GROWTH
        return found

    def _count(self, owner: str, documents: int, size: int) -> None:
        self._added[owner][0] += documents
        self._added[owner][1] += size


def within_bits(kinds: Iterable[Within | None]) -> int:
    return sum({_WITHIN_BITS[kind] for kind in kinds if kind})


def merge_pending(tx: Transaction) -> None:
    tx.execute("SELECT gin_clean_pending_list('documents_by_term')")


def _messages(rows: Iterator[Any], most: int) -> list[list[Candidate]]:
    by_position = islice(groupby(rows, itemgetter(0)), most)
    return [list(map(Candidate._make, pieces)) for _, pieces in by_position]


def _row_id(position: int, piece: int) -> int:
    return _FIRST_PIECE_ID + (position << _PIECE_BITS) + piece if piece else position


def _session_term(session_id: str) -> str:
    """Return the term under which all of a session's documents are indexed.

    It is made from a prefix of the id, so in rare cases another session has the same term.
    """
    return "s" + session_id[:8]


def _owner_term(owner: str) -> str:
    """On SQLite, where owners share their digests, the term of all of an owner's documents."""
    return "o" + owner[:8]


def _range_terms(first: int, last: int) -> Iterator[str]:
    """Yield the terms of the fewest indexed ranges that cover these positions closely."""
    smallest = _RANGE_BITS[-1]
    at, end = first >> smallest << smallest, ((last >> smallest) + 1) << smallest
    while at < end:
        bits = next(it for it in _RANGE_BITS if at % 2**it == 0 and at + 2**it <= end)
        yield f"{bits}:{at >> bits}"
        at += 2**bits


def _with_terms(clauses: Sequence[Sequence[str]], dialect: Dialect) -> Iterator[Condition]:
    if dialect == "sqlite":
        yield "words MATCH ?", [" AND ".join(f"({' OR '.join(clause)})" for clause in clauses)]
        return
    if required := [clause[0] for clause in clauses if not clause[1:]]:
        yield f"{_GIN_TERMS} @> string_to_array(?, ' ')", [" ".join(required)]
    for clause in (clause for clause in clauses if clause[1:]):
        # If the planner saw hundreds of terms, it would expect most rows to match, and scan.
        yield f"{_GIN_TERMS} && (SELECT string_to_array(?, ' '))", [" ".join(clause)]
