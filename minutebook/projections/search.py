"""Ranked full-text search over messages, tool calls, titles and side files."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.domain.bodies import body_of, pieces
from minutebook.domain.events import Caller, Event, Facts
from minutebook.domain.messages import Blob, MediaPart, OpaquePart, Part, ToolCallPart
from minutebook.domain.session import description
from minutebook.domain.session import events as e
from minutebook.projections import words
from minutebook.projections.index import Document, Fts5Index, Index, Wanted
from minutebook.projections.index_postgres import GinIndex, merge_pending
from minutebook.projections.layouts import Layout, Layouts
from minutebook.projections.messages import message_at
from minutebook.projections.paging import page_token, place_in
from minutebook.projections.projection import Projection, Reader
from minutebook.store.database import Dialect, Transaction
from minutebook.store.log import Log
from minutebook.wire.models import Search, SearchHit, SearchPage

_WEIGHTS = {"title": 4.0, "user": 2.0, "assistant": 1.5, "tool_call": 1.0}
_BACKGROUND_WEIGHT = 0.5
_TEXT_FILES = (".txt", ".md", ".log")
_INSERT_DOCUMENTS = 200
_WITH_TEXT = """(
    SELECT numbered.*, text FROM (
        SELECT *, row_number() OVER (PARTITION BY position ORDER BY id) - 1 AS piece FROM documents
    ) AS numbered LEFT JOIN words ON words.rowid = id
)"""
_STRAY_WORDS = "words WHERE rowid NOT IN (SELECT id FROM documents)"


class _Text(NamedTuple):
    version: int
    kind: str
    pieces: Iterable[str]


def project(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    index, found = _index(tx, log.database.dialect), _documents(events, log)
    while some := list(islice(found, _INSERT_DOCUMENTS)):
        index.add(some)
    for event in events:
        if _ends(event.facts):
            index.purge("session_id = ?", [event.stream_id])
        elif isinstance(event.facts, e.ContentRedacted):
            for version in event.facts.versions:
                index.purge("session_id = ? AND version = ?", [event.stream_id, version])
        elif isinstance(event.facts, e.SessionUpdated) and event.facts.title:
            earlier = "session_id = ? AND kind = 'title' AND version < ?"
            index.purge(earlier, [event.stream_id, event.version])
    index.finish()


def _ends(facts: Facts) -> bool:
    return isinstance(facts, e.SessionDeleted | e.KeyDestroyed)


def _comparable(tables: Layouts, dialect: Dialect) -> Layouts:
    if dialect == "postgres":
        if totals := tables.get("totals"):  # Whoever's words are all gone keeps a row of zeroes.
            return tables | {"totals": totals._replace(source="totals WHERE documents <> 0")}
    elif {"documents", "words"} <= tables.keys():
        # A document's id depends on what was deleted before it came, so its text is joined in.
        columns = [column for column in tables["documents"].columns if column != "id"]
        return tables | {
            "documents": Layout([*columns, "piece", "text"], ["position", "piece"], _WITH_TEXT),
            "words": tables["words"]._replace(source=_STRAY_WORDS),
        }
    return tables


PROJECTION = Projection(
    "search",
    "1",
    project,
    forgets_on=_ends,
    upkeep=merge_pending,
    # FTS5 only notes a deletion. The words stay in its segments until those are merged.
    scrub="INSERT INTO words (words) VALUES ('optimize')",
    comparable=_comparable,
)


def search(model: Reader, log: Log, caller: Caller, query: Search) -> SearchPage:
    """A query with no letter or digit, such as `=>`, is looked for literally, newest first."""
    literal = words.indexable(query.text.strip())
    if not literal.strip():
        raise errors.InvalidArgument("text: give something to search for.", field="text")
    [offset] = place_in(query, query.page_token, 1) if query.page_token else [0]
    phrases, size = words.phrases(query.text), query.page_size
    wanted = Wanted(phrases, literal, caller.owner, query.session_id, size + 1, offset)
    with model.read() as tx:
        found = _index(tx, model.dialect).find(wanted)
    hits = [hit for match in found[:size] if (hit := _hit(log, *match))]
    more = page_token(query, offset + size) if len(found) > size else ""
    return SearchPage(hits=hits, next_page_token=more)


def _index(tx: Transaction, dialect: Dialect) -> Index:
    return Fts5Index(tx) if dialect == "sqlite" else GinIndex(tx)


def _hit(log: Log, session_id: str, version: int, kind: str, marked: str) -> SearchHit | None:
    session = log.load(session_id)
    if session is None or session.deleted:
        return None
    title = [(session.title.stream_id, session.title.version)] if session.title else []
    event = log.fetch([(session_id, version)])[session_id, version]
    if event.sealed is None:  # Erased, and the index has yet to hear of it.
        return None
    return SearchHit(
        session_id=session_id,
        title=description.title(session, log.contents(title)),
        version=version,
        message_id=vars(event.facts).get("message_id"),
        kind=kind,
        fragments=words.snippet(marked),
        occurred_at=event.occurred_at or event.recorded_at,
    )


def _documents(events: Sequence[Event], log: Log) -> Iterator[Document]:
    for event in events:
        if text := _text_of(event, log):
            injected = vars(event.facts).get("injected")
            weight = _BACKGROUND_WEIGHT if injected else _WEIGHTS.get(text.kind, _BACKGROUND_WEIGHT)
            where = (event.owner, event.stream_id, text.version, text.kind, weight, event.position)
            for piece, document in enumerate(words.documents(text.pieces)):
                yield Document(*where, piece, document)


def _text_of(event: Event, log: Log) -> _Text | None:
    facts = event.facts
    if isinstance(facts, e.MessageAppended | e.Compacted) and facts.counts:
        if isinstance(content := log.open(event), e.MessageContent):
            return _Text(event.version, _kind(facts), _read_parts(content.parts, event, log))
    elif isinstance(facts, e.OutputClosed):
        [first] = log.fetch([(event.stream_id, facts.started)]).values()
        parts = message_at(log, first, event.version).parts
        return _Text(facts.started, "assistant", _read_parts(parts, event, log))
    elif isinstance(facts, e.SessionCreated | e.SessionUpdated):
        if isinstance(content := log.open(event), e.Details) and content.title:
            return _Text(event.version, "title", [content.title])
    elif isinstance(facts, e.SourceAdvanced) and facts.side_file:
        file = log.open(event, original=True)
        if isinstance(file, e.SourceContent) and file.original and file.name.endswith(_TEXT_FILES):
            return _Text(event.version, "file", _decode(pieces(file.original), event, log))
    return None


def _kind(facts: e.MessageAppended | e.Compacted) -> str:
    if isinstance(facts, e.Compacted):
        return "summary"
    return "tool_call" if facts.calls and not facts.spoken else facts.role


def _read_parts(parts: Sequence[Part], event: Event, log: Log) -> Iterator[str]:
    for part in parts:
        if isinstance(part, MediaPart | OpaquePart):
            continue
        body = _decode([part.blob], event, log) if part.blob else [str(body_of(part))]
        if isinstance(part, ToolCallPart):
            yield part.name + " "
            body = map(words.without_json_escapes, body)
        yield from body
        yield "\n"


def _decode(body: Iterable[bytes | Blob], event: Event, log: Log) -> Iterable[str]:
    def chunks() -> Iterator[bytes]:
        for piece in body:
            yield from (
                log.blob_chunks(event.stream_id, piece) if isinstance(piece, Blob) else [piece]
            )

    return codecs.iterdecode(chunks(), "utf-8", "replace")
