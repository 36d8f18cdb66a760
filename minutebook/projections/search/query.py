"""The search query. The index ranks candidates, and each is checked against its text in the log."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from minutebook.api.search import Fragment, Search, SearchHit, SearchPage
from minutebook.domain import errors
from minutebook.domain.events import Claim, Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session import description
from minutebook.domain.session.events import MessageFacts, OutputClosed, OutputContinued
from minutebook.domain.session.lifecycle import DELETED
from minutebook.projections.engine.projection import Reader
from minutebook.projections.inventory.current_sessions import current_sessions
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.search import ranking, tokenizer, words
from minutebook.projections.search.index import FORMER_TEXT, FORMER_TITLE, Candidate, Index, Wanted
from minutebook.projections.search.projection import is_copy, sequence_place, text_of
from minutebook.projections.search.ranking import Place, Ranked, Statistics
from minutebook.projections.search.terms import Digests, sequence_of
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams
from minutebook.store.lookups.kept import kept_or_held

_FORMER = (FORMER_TITLE, FORMER_TEXT)
_InMessage = MessageFacts | OutputContinued | OutputClosed


class _Match(NamedTuple):
    place: Place
    statistics: Statistics
    kind: str
    event: Event
    fragments: list[Fragment]


def search(
    model: Reader, inventory: Reader, log: Log, scope: OwnerScope, query: Search
) -> SearchPage:
    """Return a page of hits. Symbols alone, such as `=>`, are matched literally, newest first."""
    if not words.indexable(query.text).strip():
        raise errors.InvalidArgument("text: give something to search for.", field="text")
    finder = _Finder(log, scope, query)
    with model.read() as tx:
        found = list(islice(finder.matches(Index(tx, model.dialect)), query.page_size + 1))
    more = _token(query, found.pop()) if len(found) > query.page_size else ""
    return SearchPage(hits=list(_hits(inventory, log, found)), next_page_token=more)


def _token(query: Search, first: _Match) -> str:
    """Return the token of the page that begins with this match."""
    documents, size, frequencies = first.statistics
    return page_token(query, *first.place, documents, size, *frequencies)


def _parse_token(query: Search, weighed_phrases: int) -> tuple[Place, Statistics]:
    numbers = parse_page_token(query, query.page_token, len(Place._fields) + 2 + weighed_phrases)
    if min(numbers) < 0:
        raise errors.CursorMalformed
    newest, oldest, score, position, documents, size, *frequencies = numbers
    return Place(newest, oldest, score, position), Statistics(documents, size, frequencies)


class _Finder:
    def __init__(self, log: Log, scope: OwnerScope, query: Search) -> None:
        self._log = log
        self._scope = scope
        self._query = query
        typed = words.phrases(query.text)
        self._literal = "" if typed else words.indexable(query.text.strip())
        self._phrases = [it for it in dict.fromkeys(tuple(tokenizer.of(p)) for p in typed) if it]
        self._patterns = list(map(tokenizer.pattern, self._phrases))
        weighed = len(ranking.weighed_phrases(self._phrases))
        self._resumed = _parse_token(query, weighed) if query.page_token else None

    def matches(self, index: Index) -> Iterator[_Match]:
        scope, size = self._scope, self._query.page_size + 1
        if not (owners_key := self._log.keys.get(scope.owner)):
            return
        digests = Digests(owners_key)
        phrases = list(map(digests.of_words, self._phrases))
        sequences = [sequence_of(phrase) for phrase in phrases if phrase[1:]]
        terms = [digests.of_symbols(self._literal)] if self._literal else phrases
        if not terms:
            return
        wanted = Wanted(terms, bool(phrases), scope.owner, self._query.session_id, scope.sees_held)
        start, statistics = self._resumed or (None, ranking.statistics(index, wanted))
        for window in ranking.windows(index, wanted, statistics, start):
            likely = _in_order(self._log, window, sequences, size) if sequences else iter(window)
            while some := list(islice(likely, size)):
                yield from self._confirmed(index, self._visible(some), statistics)

    def _visible(self, messages: Sequence[Ranked]) -> list[Ranked]:
        """Drop deleted sessions and old texts. Overseers keep those that are kept or held."""
        log, firsts = self._log, [message.pieces[0] for message in messages]
        deleted = {*log.claims.holders({Claim(DELETED, it.session_id) for it in firsts}).values()}
        hidden = [it for it in firsts if it.session_id in deleted or it.kind in _FORMER]
        asked = {it.session_id for it in hidden} if self._scope.sees_held else set()
        held = kept_or_held(log, self._scope.owner, asked)
        held |= {it.id for it in map(log.load, asked - held - deleted) if it and it.collected}
        left_out = {it.position for it in hidden if it.session_id not in held}
        return [message for message in messages if message.pieces[0].position not in left_out]

    def _is_found_elsewhere(self, index: Index, copy: Candidate) -> bool:
        """Whether this search also finds a copy's original, in a session that is not deleted."""
        originals = index.originals(copy)
        if self._query.session_id:
            return copy.session_id in originals
        deleted = self._log.claims.holders({Claim(DELETED, id_) for id_ in originals})
        return bool(originals.difference(deleted.values()))

    def _confirmed(
        self, index: Index, messages: Sequence[Ranked], statistics: Statistics
    ) -> Iterator[_Match]:
        """Check candidates against their text, so that erased content never matches."""
        firsts = [message.pieces[0] for message in messages]
        self._log.keys.get_many({it.session_id for it in firsts})  # Caches them with one query.
        events = self._log.fetch(
            (it.session_id, version) for it in firsts for version in (it.version, it.last_version)
        )
        for first, (place, pieces) in zip(firsts, messages, strict=True):
            last = events[first.session_id, first.last_version]
            if is_copy(last) and self._is_found_elsewhere(index, first):
                continue
            # Try the best piece first, because it nearly always matches. The message's blob is then
            # read only as far as that piece.
            for numbers in ({max(first.piece - 1, 0)}, {it.piece - 1 for it in pieces[1:]}):
                text = text_of(last, self._log) if numbers else None
                documents = words.some_documents(text.pieces, numbers) if text else ()
                if marked := next(filter(None, map(self._marked, documents)), None):
                    event = events[first.session_id, first.version]
                    yield _Match(place, statistics, first.kind, event, words.snippet(marked))
                    break

    def _marked(self, document: str) -> str | None:
        if not self._literal:
            return tokenizer.marked(document, self._patterns)
        marked = document.replace(self._literal, words.OPEN + self._literal + words.CLOSE)
        return marked if self._literal in document else None


def _in_order(
    log: Log, window: Sequence[Ranked], sequences: Sequence[bytes], size: int
) -> Iterator[Ranked]:
    """Drop the pieces whose stored word order lacks a phrase, without reading their text.

    Keys are loaded in two steps. For a common phrase the first `size` messages fill the page, so
    the keys of the other messages are never needed.
    """

    def has_phrases(it: Candidate) -> bool:
        if not (key := keys.get(it.session_id)):
            return False
        sequence = key.open(it.sequence, sequence_place(it.session_id, it.version, it.piece))
        return all(map(sequence.__contains__, sequences))

    for some in (window[:size], window[size:]):
        keys = log.keys.get_many({message.pieces[0].session_id for message in some})
        for place, candidates in some:
            if pieces := list(filter(has_phrases, candidates)):
                yield Ranked(place, pieces)


def _hits(inventory: Reader, log: Log, matches: Sequence[_Match]) -> Iterator[SearchHit]:
    sessions = current_sessions(inventory, log, {match.event.stream_id for match in matches})
    titles = (it.title for it in sessions.values() if it.title)
    contents = of_many_streams(log, {(title.stream_id, title.version) for title in titles})
    for _, _, kind, event, fragments in matches:
        if session := sessions.get(event.stream_id):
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
                collected=session.collected,
            )
