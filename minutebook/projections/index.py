"""What search needs of a word index, and the one that SQLite's FTS5 provides."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from minutebook.projections import words
from minutebook.store.database import Transaction, insert

_RANKED = """
    SELECT id, session_id, version, kind, min(rank * weight) AS score
    FROM words CROSS JOIN documents ON id = words.rowid
    WHERE words MATCH ? AND owner = ? AND ? IN ('', session_id)
    GROUP BY session_id, version ORDER BY score, position DESC LIMIT ? OFFSET ?
"""
_LITERAL = """
    SELECT id, session_id, version, kind, 0
    FROM documents CROSS JOIN words ON id = words.rowid
    WHERE instr(text, ?) AND owner = ? AND ? IN ('', session_id)
    ORDER BY position DESC, id DESC LIMIT ? OFFSET ?
"""


class Document(NamedTuple):
    """A long message is several, numbered by `piece`."""

    owner: str
    session_id: str
    version: int
    kind: str
    weight: float
    position: int
    piece: int
    text: str


class Wanted(NamedTuple):
    """Documents with every phrase, best first; with no phrase, with `literal`, newest first."""

    phrases: Sequence[str]
    literal: str
    owner: str
    session_id: str
    limit: int
    offset: int


class Match(NamedTuple):
    session_id: str
    version: int
    kind: str
    marked: str
    """The document, with what matched between `words.OPEN` and `words.CLOSE`."""


class Index(Protocol):
    """Lasts for one transaction."""

    def add(self, documents: Sequence[Document]) -> None: ...

    def purge(self, where: str, values: Sequence[object]) -> None: ...

    def finish(self) -> None: ...

    def find(self, wanted: Wanted) -> list[Match]: ...


class Fts5Index:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def add(self, documents: Sequence[Document]) -> None:
        (last_id,) = self._tx.execute("SELECT coalesce(max(id), 0) FROM documents").fetchone()
        numbered = list(enumerate(documents, start=last_id + 1))
        insert(self._tx, "documents", [(id_, *document[:6]) for id_, document in numbered])
        # A statement of several rows would make FTS5 write a segment of its own for it.
        texts = [(id_, document.text) for id_, document in numbered]
        self._tx.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)

    def purge(self, where: str, values: Sequence[object]) -> None:
        for sql in (
            f"DELETE FROM words WHERE rowid IN (SELECT id FROM documents WHERE {where})",
            f"DELETE FROM documents WHERE {where}",
        ):
            self._tx.execute(sql, values)

    def finish(self) -> None:
        """FTS5 keeps its own totals."""

    def find(self, wanted: Wanted) -> list[Match]:
        # Each phrase is quoted, so that nothing is an operator.
        expression = " ".join('"' + phrase.replace('"', '""') + '"' for phrase in wanted.phrases)
        sql, text = (_RANKED, expression) if expression else (_LITERAL, wanted.literal)
        return [
            Match(session_id, version, kind, self._marked(id_, expression, wanted.literal))
            for id_, session_id, version, kind, _ in self._tx.execute(
                sql, [text, *wanted[2:]]
            ).fetchall()
        ]

    def _marked(self, document: int, expression: str, literal: str) -> str:
        if expression:
            sql = "SELECT highlight(words, 0, ?, ?) FROM words WHERE words MATCH ? AND rowid = ?"
            values = [words.OPEN, words.CLOSE, expression, document]
        else:
            sql = "SELECT replace(text, ?, ?) FROM words WHERE rowid = ?"
            values = [literal, words.OPEN + literal + words.CLOSE, document]
        return str(self._tx.execute(sql, values).fetchall()[0][0])
