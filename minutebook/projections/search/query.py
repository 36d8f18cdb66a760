"""Searches for words. The index gives candidates, and each is checked against its text."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from minutebook.api.search import Search, SearchPage
from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import MessageFacts
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.search import identifiers, ranking, terms, texts
from minutebook.projections.search.index import Candidate, Index, Wanted, within_bits
from minutebook.projections.search.matching import Words
from minutebook.projections.search.projection import sequence_place
from minutebook.projections.search.ranking import Place, Ranked, Statistics
from minutebook.projections.search.selection import Match, Selection, Shown, Stored
from minutebook.projections.search.terms import Digests
from minutebook.store.log.event_log import Log

_CLAUSES_ACROSS_KEYS = 8
"""With a digest for each owner, only this many words are looked up. The text must have them all."""


class _Found(NamedTuple):
    place: Place
    statistics: Statistics
    match: Match


def search(
    model: Reader, inventory: Reader, log: Log, scope: OwnerScope, query: Search
) -> SearchPage:
    """Returns a page of hits. One owner's words are ranked, and other hits come newest first."""
    selection = Selection(inventory, log, scope, query)
    finder = _Finder(log, scope, query, selection)
    with model.read() as tx:
        found = list(islice(finder.matches(Index(tx, model.dialect)), query.page_size + 1))
    more = _token(query, found.pop()) if len(found) > query.page_size else ""
    return SearchPage(hits=list(selection.hits([it.match for it in found])), next_page_token=more)


def _token(query: Search, first: _Found) -> str:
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
    def __init__(self, log: Log, scope: OwnerScope, query: Search, selection: Selection) -> None:
        self._log = log
        self._scope = scope
        self._query = query
        self._selection = selection
        self._words = Words(query.text)
        # Ranking across owners would let one owner's words decide the order of another's.
        self._ranked = self._words.phrases if selection.owner else []
        weighed = len(ranking.weighed_phrases(self._ranked))
        self._resumed = _parse_token(query, weighed) if query.page_token else None
        self._orders = cache(self._orders_of)

    def matches(self, index: Index) -> Iterator[_Found]:
        if not (wanted := self._wanted()):
            return
        size, has_order = self._query.page_size + 1, wanted.needs_sequences
        start, statistics = self._resumed or (None, ranking.statistics(index, wanted))
        for window in ranking.windows(index, wanted, statistics, start):
            likely = self._in_order(window, size) if has_order else iter(window)
            while some := list(islice(likely, size)):
                for place, match in self._confirmed(index, some):
                    yield _Found(place, statistics, match)

    def _wanted(self) -> Wanted | None:
        selection, words = self._selection, self._words
        if words.literal:
            clauses = [[gram] for gram in terms.grams_of(words.literal)]
        else:
            clauses = [it for parts in words.parts for it in identifiers.wanted_forms(parts)]
        keys = terms.keys_for(self._log, self._scope, selection.owner)
        if selection.is_empty or not (keys and clauses):
            return None
        if keys[1:]:  # A longer word is usually a rarer one.
            clauses = sorted(clauses, key=lambda it: -len(it[-1]))[:_CLAUSES_ACROSS_KEYS]
        digests = list(map(Digests, keys))
        return Wanted(
            clauses=[[it for each in digests for it in each.of_words(forms)] for forms in clauses],
            ranked=list(map(digests[0].of_words, self._ranked)),
            owner=selection.owner or "",
            session_ids=list(selection.lineage),
            micros=selection.micros,
            within=within_bits(self._query.within),
            needs_sequences=any(phrase[1:] for phrase in words.phrases),
        )

    def _in_order(self, window: Sequence[Ranked], size: int) -> Iterator[Ranked]:
        """Drop the pieces whose stored word order lacks a phrase, without reading their text.

        Keys are loaded in two steps. For a common phrase the first `size` messages fill the page,
        so the keys of the other messages are never needed.
        """

        def has_phrases(it: Candidate) -> bool:
            if not (key := keys.get(it.session_id)):
                return False
            sequence = key.open(it.sequence, sequence_place(it.session_id, it.version, it.piece))
            return all(order.search(sequence) for order in self._orders(it.owner))

        for some in (window[:size], window[size:]):
            keys = self._log.keys.get_many({message.pieces[0].session_id for message in some})
            for place, candidates in some:
                if pieces := list(filter(has_phrases, candidates)):
                    yield Ranked(place, pieces)

    def _orders_of(self, owner: str) -> list[re.Pattern[bytes]]:
        if not (key := terms.key_for(self._log, self._scope.tenant, owner)):
            return []
        digests = Digests(key)
        return [terms.order_of(digests.of_words(it)) for it in self._words.phrases if it[1:]]

    def _confirmed(self, index: Index, messages: Sequence[Ranked]) -> Iterator[tuple[Place, Match]]:
        """Check candidates against their text, so that erased content never matches."""
        firsts = [message.pieces[0] for message in messages]
        stored = [
            Stored(it.owner, it.session_id, it.version, it.kind, it.replaced_at) for it in firsts
        ]
        kept = [
            (message, first, shown)
            for message, first, shown in zip(
                messages, firsts, self._selection.shown(stored), strict=True
            )
            if shown
        ]
        self._log.keys.get_many({it.session_id for _, it, _ in kept})  # Caches them with one query.
        events = self._log.fetch(
            (it.session_id, version)
            for _, it, _ in kept
            for version in (it.version, it.last_version)
        )
        for (place, pieces), first, shown in kept:
            last = events[first.session_id, first.last_version]
            # Another tenant's word can share a digest with the one that is wanted.
            if not self._scope.covers(last) or self._is_found_elsewhere(index, first, last):
                continue
            if found := self._first_match(last, shown, pieces):
                yield place, Match(shown, events[first.session_id, first.version], *found)

    def _first_match(
        self, event: Event, shown: Shown, pieces: Sequence[Candidate]
    ) -> tuple[texts.Text, str] | None:
        # Try the best piece first, because it nearly always matches. The message's blob is then
        # read only as far as that piece.
        for numbers in ({max(pieces[0].piece - 1, 0)}, {it.piece - 1 for it in pieces[1:]}):
            if not (numbers and (text := texts.text_of(event, self._log, shown.up_to))):
                return None
            passages = text.within(self._query.within)
            sections = self._words.sections(passages)
            # The index's pieces are those of the whole text, so they do not apply to a part of it.
            is_whole = len(passages) == len(text.passages) and event.version <= shown.up_to
            if is_whole:
                reached = enumerate(islice(sections, max(numbers) + 1))
                sections = (section for number, section in reached if number in numbers)
            if marked := next(filter(None, (section() for section in sections)), None):
                return text, marked
            if not is_whole:
                break
        return None

    def _is_found_elsewhere(self, index: Index, found: Candidate, event: Event) -> bool:
        """Whether the message is a copy, and this search also finds its original."""
        facts, query = event.facts, self._query
        if query.copies or not (isinstance(facts, MessageFacts) and facts.inherited):
            return False
        # An agent that marks its own copies, as Codex does in a fork, may give them new times.
        same_time = facts.describes_session or bool(query.since or query.until)
        originals = index.originals(found, same_time=same_time)
        if query.session_id or query.labels:
            return same_time and found.session_id in originals
        return bool(originals - self._selection.deleted(originals))
