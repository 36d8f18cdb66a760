"""The word index on PostgreSQL, which finds and ranks what FTS5 would.

`tsvector` is not used: it keeps `main.py` as one word, and forgets where a word is after its 256th
occurrence or the 16,383rd word, so phrases would go unfound.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from minutebook.projections import tokens, words
from minutebook.projections.index import Document, Match, Wanted
from minutebook.store.database import Transaction, insert

_HAS_TOKENS = """string_to_array(btrim(tokens), '  ') @> string_to_array(btrim(?), '  ')"""
# BM25 with FTS5's constants: k1 = 1.2 and b = 0.75.
_RANKED = f"""
    SELECT session_id, version, kind, text FROM (
        SELECT * FROM (
            SELECT DISTINCT ON (session_id, version) position, piece, weight * bm25 AS score
            FROM documents, LATERAL (
                SELECT min(found) AS rarest,
                       sum(idf * found * 2.2 / (found + 1.2 * (0.25 + 0.75 * size / ?))) AS bm25
                FROM unnest(?::text[], ?::text[], ?::float8[]) AS phrases (phrase, pattern, idf),
                LATERAL (
                    SELECT CASE WHEN pattern = '' THEN
                        (octet_length(tokens) - octet_length(replace(tokens, phrase, '')))
                        / octet_length(phrase)
                    ELSE
                        (SELECT count(*) FROM regexp_matches(tokens, pattern, 'g'))
                    END AS found OFFSET 0
                ) AS counted
            ) AS scored
            WHERE {_HAS_TOKENS} AND rarest > 0 AND owner = ? AND ? IN ('', session_id)
            ORDER BY session_id, version, score DESC, piece
        ) AS best
        ORDER BY score DESC, position DESC LIMIT ? OFFSET ?
    ) AS page JOIN documents USING (position, piece)
    ORDER BY score DESC, position DESC
"""
_LITERAL = """
    SELECT session_id, version, kind, text FROM documents
    WHERE strpos(text, ?) > 0 AND owner = ? AND ? IN ('', session_id)
    ORDER BY position DESC, piece DESC LIMIT ? OFFSET ?
"""
_ADD_TO_TOTALS = """
    ON CONFLICT (owner) DO UPDATE
    SET documents = totals.documents + excluded.documents, size = totals.size + excluded.size
"""


class GinIndex:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._added: dict[str, list[int]] = defaultdict(lambda: [0, 0])

    def add(self, documents: Sequence[Document]) -> None:
        rows = []
        for document in documents:
            found = tokens.of(document.text)
            rows.append((*document, _spaced(found), len(found)))
            self._count(document.owner, 1, len(found))
        insert(self._tx, "documents", rows)

    def purge(self, where: str, values: Sequence[object]) -> None:
        sql = f"DELETE FROM documents WHERE {where} RETURNING owner, size"
        for owner, size in self._tx.execute(sql, values).fetchall():
            self._count(owner, -1, -size)

    def finish(self) -> None:
        """These rows are the only ones that workers share, so they come last and in order."""
        rows = sorted((owner, *added) for owner, added in self._added.items())
        insert(self._tx, "totals", rows, then=_ADD_TO_TOTALS)

    def find(self, wanted: Wanted) -> list[Match]:
        if not wanted.phrases:
            marked = words.OPEN + wanted.literal + words.CLOSE
            rows = self._tx.execute(_LITERAL, wanted[1:]).fetchall()
            return [
                Match._make([*row, text.replace(wanted.literal, marked)]) for *row, text in rows
            ]
        phrases = [found for phrase in wanted.phrases if (found := tokens.of(phrase))]
        sql = "SELECT documents, size FROM totals WHERE owner = ? AND size > 0"
        if not (phrases and (totals := self._tx.execute(sql, [wanted.owner]).fetchone())):
            return []
        documents, size = totals
        needles = [_spaced(phrase) for phrase in phrases]
        # With one phrase, its rarity scales every score alike.
        rarity = {
            needle: self._rarity(needle, wanted.owner, documents) if len(needles) > 1 else 1.0
            for needle in set(needles)
        }
        patterns, idfs = list(map(_overlapping, phrases)), [rarity[n] for n in needles]
        parameters = [size / documents, needles, patterns, idfs, "".join(needles)]
        rows = self._tx.execute(_RANKED, [*parameters, *wanted[2:]]).fetchall()
        return [
            Match(session_id, version, kind, tokens.marked(text, phrases))
            for session_id, version, kind, text in rows
        ]

    def _rarity(self, needle: str, owner: str, documents: int) -> float:
        sql = (
            f"SELECT count(*) FROM documents WHERE {_HAS_TOKENS}"
            " AND strpos(tokens, ?) > 0 AND owner = ?"
        )
        (having,) = self._tx.execute(sql, [needle, needle, owner]).fetchone()
        return max(math.log((documents - having + 0.5) / (having + 0.5)), 1e-6)

    def _count(self, owner: str, documents: int, size: int) -> None:
        self._added[owner][0] += documents
        self._added[owner][1] += size


def _overlapping(phrase: Sequence[str]) -> str:
    """A pattern that finds `go.go` twice in "go go go", as FTS5 does and `replace` does not.

    It is slower, so it is empty for a phrase that cannot overlap itself. No token needs escaping.
    """
    if any(phrase[:length] == phrase[-length:] for length in range(1, len(phrase))):
        return f"{_spaced(phrase[:1])}(?={_spaced(phrase[1:])})"
    return ""


def merge_pending(tx: Transaction) -> None:
    tx.execute("SELECT gin_clean_pending_list('documents_by_token')")


def _spaced(found: Sequence[str]) -> str:
    """Each token has a space of its own on both sides, so a phrase is a substring."""
    return f" {'  '.join(found)} "
