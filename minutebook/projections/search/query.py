"""The search query. The index ranks candidates, and each is checked against its text in the log."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from minutebook.api.sessions import Fragment, Search, SearchHit, SearchPage
from minutebook.domain import errors
from minutebook.domain.events import Claim, Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session import description
from minutebook.domain.session.events import MessageFacts, OutputClosed, OutputContinued
from minutebook.domain.session.lifecycle import DELETED
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.search import tokenizer, words
from minutebook.projections.search.index import FORMER_TITLE, Candidate, Index, Ranked, Wanted
from minutebook.projections.search.projection import sequence_place, text_of
from minutebook.projections.search.terms import Digests, sequence_of
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import holds

_EXPECTED_PER_HIT, _EXPECTED_PER_PHRASE_HIT = 2, 32
"""How many candidates to fetch for each hit wanted. If they run out, the ranking is rerun."""
_MOST_DETAILS = 512


class _Message(NamedTuple):
    offset: int
    pieces: list[Candidate]


_InMessage = MessageFacts | OutputContinued | OutputClosed


class _Match(NamedTuple):
    offset: int
    kind: str
    event: Event
    fragments: list[Fragment]


def search(model: Reader, log: Log, scope: OwnerScope, query: Search) -> SearchPage:
    """Return a page of hits. Symbols alone, such as `=>`, are matched literally, newest first."""
    if not words.indexable(query.text).strip():
        raise errors.InvalidArgument("text: give something to search for.", field="text")
    [offset] = parse_page_token(query, query.page_token, 1) if query.page_token else [0]
    if offset < 0:
        raise errors.CursorMalformed
    with model.read() as tx:
        matches = _Finder(log, scope, query).matches(Index(tx, model.dialect), offset)
        found = list(islice(matches, query.page_size + 1))
    more = page_token(query, found.pop().offset) if len(found) > query.page_size else ""
    return SearchPage(hits=list(_hits(log, found)), next_page_token=more)


class _Finder:
    def __init__(self, log: Log, scope: OwnerScope, query: Search) -> None:
        self._log = log
        self._scope = scope
        self._query = query
        typed = words.phrases(query.text)
        self._literal = "" if typed else words.indexable(query.text.strip())
        self._phrases = [it for it in dict.fromkeys(tuple(tokenizer.of(p)) for p in typed) if it]
        self._patterns = list(map(tokenizer.pattern, self._phrases))

    def matches(self, index: Index, offset: int) -> Iterator[_Match]:
        scope, size = self._scope, self._query.page_size + 1
        if not (owners_key := self._log.keys.get(scope.owner)):
            return
        digests = Digests(owners_key)
        phrases = list(map(digests.of_words, self._phrases))
        sequences = [sequence_of(phrase) for phrase in phrases if phrase[1:]]
        terms = [digests.of_symbols(self._literal)] if self._literal else phrases
        wanted = Wanted(terms, bool(phrases), scope.owner, self._query.session_id, scope.sees_held)
        expected = size * (_EXPECTED_PER_PHRASE_HIT if sequences else _EXPECTED_PER_HIT)
        ranked = index.ranked(wanted, offset, expected) if terms else iter(())
        likely = _in_order(self._log, index, ranked, sequences, size)
        while some := list(islice(likely, size)):
            yield from self._confirmed(self._visible(some))

    def _visible(self, messages: Sequence[_Message]) -> list[_Message]:
        """Drop deleted sessions and old titles. Keep held ones if the scope includes held data."""
        log, firsts = self._log, [message.pieces[0] for message in messages]
        deleted = {*log.claims.holders({Claim(DELETED, it.session_id) for it in firsts}).values()}
        hidden = [it for it in firsts if it.session_id in deleted or it.kind == FORMER_TITLE]
        asked = {it.session_id for it in hidden} if self._scope.sees_held else set()
        held = holds.covered(log, self._scope.owner, asked)
        left_out = {it.position for it in hidden if it.session_id not in held}
        return [message for message in messages if message.pieces[0].position not in left_out]

    def _confirmed(self, messages: Sequence[_Message]) -> Iterator[_Match]:
        """Check candidates against their text, so that erased content never matches."""
        firsts = [message.pieces[0] for message in messages]
        events = self._log.fetch(
            (it.session_id, version) for it in firsts for version in (it.version, it.last_version)
        )
        for first, (offset, pieces) in zip(firsts, messages, strict=True):
            last = events[first.session_id, first.last_version]
            # Try the best piece first: it nearly always matches, and a blob is read only that far.
            for numbers in ({max(first.piece - 1, 0)}, {it.piece - 1 for it in pieces[1:]}):
                text = text_of(last, self._log) if numbers else None
                documents = words.some_documents(text.pieces, numbers) if text else ()
                if marked := next(filter(None, map(self._marked, documents)), None):
                    event = events[first.session_id, first.version]
                    yield _Match(offset, first.kind, event, words.snippet(marked))
                    break

    def _marked(self, document: str) -> str | None:
        if not self._literal:
            return tokenizer.marked(document, self._patterns)
        marked = document.replace(self._literal, words.OPEN + self._literal + words.CLOSE)
        return marked if self._literal in document else None


def _in_order(
    log: Log, index: Index, ranked: Iterator[Ranked], sequences: Sequence[bytes], size: int
) -> Iterator[_Message]:
    """Drop pieces whose word sequence lacks a phrase. This is far cheaper than reading text."""
    key_of = lru_cache(_MOST_DETAILS)(log.keys.get)

    def has_phrases(it: Candidate) -> bool:
        if not (key := key_of(it.session_id)):
            return False
        sequence = key.open(it.sequence, sequence_place(it.session_id, it.version, it.piece))
        return all(map(sequence.__contains__, sequences))

    while some := list(islice(ranked, size)):
        details = index.details(some)
        for offset, position, numbers in some:
            pieces = [details[position, number] for number in numbers]
            if pieces := list(filter(has_phrases, pieces)) if sequences else pieces:
                yield _Message(offset, pieces)
        size = min(2 * size, _MOST_DETAILS)


def _hits(log: Log, matches: Sequence[_Match]) -> Iterator[SearchHit]:
    sessions = {id_: log.load(id_) for id_ in {match.event.stream_id for match in matches}}
    titles = (it.title for it in sessions.values() if it and it.title)
    contents = log.contents((title.stream_id, title.version) for title in titles)
    for _, kind, event, fragments in matches:
        if session := sessions[event.stream_id]:
            yield SearchHit(
                session_id=session.id,
                title=description.title(session, contents),
                version=event.version,
                message_id=facts.message_id
                if isinstance(facts := event.facts, _InMessage)
                else None,
                kind=kind,
                fragments=fragments,
                occurred_at=event.occurred_at or event.recorded_at,
                deleted=session.deleted,
            )
