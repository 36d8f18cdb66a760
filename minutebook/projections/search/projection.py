"""The search read model: indexes messages, tool calls, titles and side files.

A deleted session's documents stay until its key is destroyed, since a legal hold may need them.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice

from minutebook.domain.events import Event, Facts
from minutebook.domain.session import events as e
from minutebook.projections.engine.projection import Projection
from minutebook.projections.engine.purged_sessions import reading_purged_sessions_again
from minutebook.projections.engine.table_layouts import Layouts
from minutebook.projections.search import texts, words
from minutebook.projections.search.index import Document, Index, merge_pending, within_bits
from minutebook.projections.search.terms import Digests, key_for
from minutebook.store.database import Dialect, Transaction
from minutebook.store.log.event_log import Log

_WEIGHTS = {"title": 4.0, "user": 2.0, "assistant": 1.5, "tool_call": 1.0}
_BACKGROUND_WEIGHT = 0.5
_INSERT_DOCUMENTS = 200


def project(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    log.keys.get_many({it.stream_id for it in events if it.sealed})  # Caches them with one query.
    index, found = Index(tx, log.database.dialect), _documents(events, log)
    while some := list(islice(found, _INSERT_DOCUMENTS)):
        index.add(some)
    for event in events:
        if _ends(event.facts):
            index.purge("session_id = ?", [event.stream_id])
        elif isinstance(event.facts, e.ContentRedacted):
            for version in event.facts.versions:
                index.purge("session_id = ? AND version = ?", [event.stream_id, version])
        elif event.type in texts.REPLACING_TYPES:
            for replaced in texts.replaced_by(event):
                index.retire(event.stream_id, replaced, event.version)
    index.finish()


def _ends(facts: Facts) -> bool:
    return isinstance(facts, e.KeyDestroyed)


def _comparable(tables: Layouts, _dialect: Dialect) -> Layouts:
    """Leave out what differs between builds: document ids, and randomly sealed sequences."""
    found = {name: layout for name, layout in tables.items() if name != "words"}
    if totals := found.get("totals"):  # An owner with no documents left keeps a row of zeroes.
        found["totals"] = totals._replace(source="totals WHERE documents <> 0")
    if (documents := found.get("documents")) and "piece" in documents.columns:
        columns = [column for column in documents.columns if column not in ("id", "sequence")]
        found["documents"] = documents._replace(columns=columns, key=["position", "piece"])
    return found


PROJECTION = Projection(
    "search",
    "5",
    reading_purged_sessions_again(project),
    forgets_on=_ends,
    upkeep=merge_pending,
    # FTS5 only marks rows as deleted. Their terms stay in its segments until those are merged.
    scrub="INSERT INTO words (words) VALUES ('optimize')",
    comparable=_comparable,
)


def sequence_place(session_id: str, version: int, piece: int) -> str:
    return f"{session_id}/search/{version}/{piece}"


def _documents(events: Sequence[Event], log: Log) -> Iterator[Document]:
    key_of, of_key = cache(log.keys.get), cache(Digests)

    @cache
    def digests_of(tenant: str, owner: str) -> Digests | None:
        return of_key(key) if (key := key_for(log, tenant, owner)) else None

    for event in events:
        # A streamed message is indexed once, when it is closed.
        if isinstance(event.facts, e.OutputStarted) or not (text := texts.text_of(event, log)):
            continue
        key = key_of(event.stream_id)
        if not (key and (digests := digests_of(event.tenant, event.owner))):
            continue  # It is erased already, and the event that says so comes later.
        # A copy is indexed all the same, since its original may go or may never have come.
        is_copy = isinstance(event.facts, e.MessageFacts) and event.facts.inherited
        injected = isinstance(event.facts, e.MessageAppended) and event.facts.injected
        weight = _BACKGROUND_WEIGHT if injected else _WEIGHTS.get(text.kind, _BACKGROUND_WEIGHT)
        where = (event.owner, event.stream_id, text.version, event.version, text.kind, weight)
        filters = (text.said_micros, within_bits(it.within for it in text.passages))
        documents = words.documents(texts.joined(text.passages))
        first_two = list(islice(documents, 2))
        for piece, document in enumerate(chain(first_two, documents), start=len(first_two) - 1):
            size, terms, counts, sequence = digests.of_text(document)
            place = sequence_place(event.stream_id, text.version, piece)
            sealed = key.seal(sequence, place, compress=False)
            indexed = (size, terms, counts, sealed, _likeness(event, terms), int(is_copy))
            yield Document(*where, event.position, piece, *indexed, *filters)


def _likeness(event: Event, terms: str) -> int | None:
    facts = event.facts
    if not (isinstance(facts, e.MessageAppended) and facts.source):
        return None
    same = f"{event.owner} {facts.role} {terms}"
    return int.from_bytes(hashlib.blake2b(same.encode(), digest_size=7).digest())
