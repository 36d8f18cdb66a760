"""The search index's tables: which documents have which terms, and how they rank.

Ranking is BM25 over one owner's documents, in SQL that both databases share. Only the inverted
index that finds the documents with every term differs: FTS5 on SQLite, GIN on PostgreSQL.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minutebook.projections.engine import sqlite_purge
from minutebook.projections.search.terms import TERM_BYTES
from minutebook.store.database import Dialect, Transaction, insert, lookup

FORMER_TITLE = "former_title"

_K1, _B = 1.2, 0.75
_RANKED_PHRASES, _RANKED_WORDS = 32, 8
"""Only this many phrases, and words in each, count for ranking. All must still match."""
_STRIDE = 2 * TERM_BYTES + 1

_HAVING: dict[Dialect, str] = {
    "sqlite": "words CROSS JOIN documents ON id = words.rowid WHERE words MATCH ?",
    "postgres": "documents WHERE string_to_array(terms, ' ') @> string_to_array(?, ' ')",
}
_COUNT: dict[Dialect, str] = {
    "sqlite": f"unicode(substr(counts, instr(documents.terms, ?) / {_STRIDE} + 1, 1))",
    "postgres": f"ascii(substr(counts, strpos(terms, ?) / {_STRIDE} + 1, 1))",
}
_DETAILS = """
    SELECT position, piece, session_id, version, last_version, kind, sequence
    FROM {keys} CROSS JOIN documents WHERE position = column1 AND piece = column2
"""
_MOST_RANKED = 20_000
"""The most ranked rows that are held in memory at once."""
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


class Wanted(NamedTuple):
    """A search for documents with every term: best first if `ranked`, otherwise newest first."""

    phrases: Sequence[Sequence[str]]
    ranked: bool
    owner: str
    session_id: str
    former_titles: bool


class Candidate(NamedTuple):
    """A document that has all the terms, though perhaps not in the order that a phrase needs."""

    position: int
    piece: int
    session_id: str
    version: int
    last_version: int
    kind: str
    sequence: bytes


class Ranked(NamedTuple):
    """A message, with the pieces that have the terms, best first."""

    offset: int
    """Its place in the ranking, from which a later page can resume."""
    position: int
    pieces: Sequence[int]


class Index:
    """Reads and writes the index within one transaction."""

    def __init__(self, tx: Transaction, dialect: Dialect) -> None:
        self._tx = tx
        self._dialect: Dialect = dialect
        self._added: dict[str, list[int]] = defaultdict(lambda: [0, 0])

    def add(self, documents: Sequence[Document]) -> None:
        for document in documents:
            self._count(document.owner, 1, document.size)
        if self._dialect == "postgres":
            return insert(self._tx, "documents", documents)
        (last_id,) = self._tx.execute("SELECT coalesce(max(id), 0) FROM documents").fetchone()
        numbered = list(enumerate(documents, start=last_id + 1))
        insert(self._tx, "documents", [(id_, *document) for id_, document in numbered])
        # A multi-row statement would make FTS5 write a separate segment for each statement.
        terms = [(id_, document.terms) for id_, document in numbered]
        self._tx.executemany("INSERT INTO words (rowid, terms) VALUES (?, ?)", terms)
        return None

    def purge(self, where: str, values: Sequence[object]) -> None:
        if self._dialect == "sqlite":
            gone = f"SELECT 'delete', id, terms FROM documents WHERE {where} ORDER BY id"
            self._tx.execute(f"INSERT INTO words (words, rowid, terms) {gone}", values)
        sql = f"DELETE FROM documents WHERE {where} RETURNING owner, size"
        if removed := self._tx.execute(sql, values).fetchall():
            sqlite_purge.note_removal(self._tx)
        for owner, size in removed:
            self._count(owner, -1, -size)

    def retire_titles(self, session_id: str, before_version: int) -> None:
        sql = (
            "UPDATE documents SET kind = ? WHERE session_id = ? AND kind = 'title' AND version < ?"
        )
        self._tx.execute(sql, [FORMER_TITLE, session_id, before_version])

    def finish(self) -> None:
        """Write the owners' totals. Workers share these rows, so lock them last and in order."""
        rows = sorted((owner, *added) for owner, added in self._added.items())
        insert(self._tx, "totals", rows, then=_ADD_TO_TOTALS)

    def ranked(self, wanted: Wanted, offset: int, expected: int) -> Iterator[Ranked]:
        """Yield messages, ranked by their best piece. Reading past `expected` reruns the query."""
        score, scoring = self._score(wanted) if wanted.ranked else ("0", [])
        values = [*scoring, _together(*wanted.phrases), wanted.owner, wanted.session_id]
        values.append("" if wanted.former_titles else FORMER_TITLE)
        select = (
            f"SELECT position, piece, {score} AS score FROM {_HAVING[self._dialect]}"
            " AND owner = ? AND ? IN ('', session_id) AND kind <> ?"
        )
        order = "ORDER BY score DESC, position DESC, piece"
        # GROUP BY message would double the query's time, and only the few long messages need it.
        long: dict[int, list[int]] = {}
        limit = min(expected, _MOST_RANKED)
        while True:
            sql = f"{select} {order} LIMIT ? OFFSET ?"
            rows = self._tx.execute(sql, [*values, limit, offset]).fetchall()
            for at, (position, piece, _) in enumerate(rows, start=offset):
                if piece and not long:
                    for row in self._tx.execute(f"{select} AND piece > 0 {order}", values):
                        long.setdefault(row[0], []).append(row[1])
                if not piece or long[position][0] == piece:
                    yield Ranked(at, position, long[position] if piece else [0])
            if len(rows) < limit:
                return
            offset, limit = offset + limit, _MOST_RANKED

    def details(self, messages: Sequence[Ranked]) -> dict[tuple[int, int], Candidate]:
        """Return the messages' documents, keyed by (position, piece)."""
        keys = ((it.position, piece) for it in messages for piece in it.pieces)
        return {row[:2]: Candidate(*row) for row in lookup(self._tx, _DETAILS, keys)}

    def _score(self, wanted: Wanted) -> tuple[str, list[object]]:
        """Build the BM25 SQL. SQL cannot see word order, so a phrase counts as its rarest word."""
        sql = "SELECT documents, size FROM totals WHERE owner = ? AND size > 0"
        documents, size = self._tx.execute(sql, [wanted.owner]).fetchone() or (1, 1)
        phrases = wanted.phrases[:_RANKED_PHRASES]
        least = "min" if self._dialect == "sqlite" else "least"
        scores: list[str] = []
        values: list[object] = []
        for phrase in phrases:
            # With one phrase, its rarity scales every score alike.
            rarity = self._rarity(phrase, wanted.owner, documents) if phrases[1:] else 1.0
            words = list(dict.fromkeys(phrase))[:_RANKED_WORDS]
            counts = ", ".join([_COUNT[self._dialect]] * len(words))
            scores.append(f"? / (1 + (? + ? * size) / {least * bool(words[1:])}({counts}))")
            values += [rarity, _K1 * (1 - _B), _K1 * _B * documents / size, *words]
        return f"weight * ({' + '.join(scores)})", values

    def _rarity(self, phrase: Sequence[str], owner: str, documents: int) -> float:
        sql = f"SELECT count(*) FROM {_HAVING[self._dialect]} AND owner = ?"
        (having,) = self._tx.execute(sql, [_together(phrase), owner]).fetchone()
        return max(math.log((documents - having + 0.5) / (having + 0.5)), 1e-6)

    def _count(self, owner: str, documents: int, size: int) -> None:
        self._added[owner][0] += documents
        self._added[owner][1] += size


def merge_pending(tx: Transaction) -> None:
    tx.execute("SELECT gin_clean_pending_list('documents_by_term')")


def _together(*phrases: Sequence[str]) -> str:
    return " ".join(sorted({term for phrase in phrases for term in phrase}))
