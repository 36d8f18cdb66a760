"""Searches by reading the log, newest event first, for what no index can answer.

That is a regular expression, or a search of original bytes. A call reads for a limited time, and
its page token says where to go on, down to a section of a large blob.
"""

import time
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from minutebook.api.search import Search, SearchPage
from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import SessionFacts
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.search import texts
from minutebook.projections.search.matching import Regex, Section, Words
from minutebook.projections.search.selection import Match, Selection, Stored
from minutebook.projections.search.texts import Text
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import Row

_BATCH_EVENTS = 500


class _Place(NamedTuple):
    """What is left to read: the event at `position` from `section` on, and all that are older."""

    position: int
    section: int = 0


def search(inventory: Reader, log: Log, scope: OwnerScope, query: Search) -> SearchPage:
    """Returns a page of hits. Each call gets further than the last, however short its time."""
    deadline = time.monotonic() + limits.SCAN_SECONDS.value
    selection = Selection(inventory, log, scope, query)
    scan = _Scan(log, scope, query, selection)
    newest, start = _resumed(query) if query.page_token else _begun(log)
    for place in scan.steps(start):
        if place.position and (len(scan.matches) == query.page_size or time.monotonic() > deadline):
            return SearchPage(
                hits=list(selection.hits(scan.matches)),
                next_page_token=page_token(query, newest, *place),
                progress=1 - place.position / newest,
            )
    return SearchPage(hits=list(selection.hits(scan.matches)), progress=1.0)


def _begun(log: Log) -> tuple[int, _Place]:
    return (newest := log.rows.last_position()), _Place(newest)


def _resumed(query: Search) -> tuple[int, _Place]:
    newest, position, section = parse_page_token(query, query.page_token, 3)
    if not 0 < position <= newest or section < 0:
        raise errors.CursorMalformed
    return newest, _Place(position, section)


class _Scan:
    def __init__(self, log: Log, scope: OwnerScope, query: Search, selection: Selection) -> None:
        self.matches: list[Match] = []
        self._log = log
        self._scope = scope
        self._within = query.within
        self._selection = selection
        self._matcher = Regex(query.text) if query.regex else Words(query.text)
        self._reads_originals = "original" in query.within
        self._reads_texts = {*query.within} != {"original"}
        self._replacing = cache(self._replacing_events)

    def steps(self, start: _Place) -> Iterator[_Place]:
        """Adds to `matches`, and after each bounded piece of work yields where to go on from."""
        for rows in self._batches(start.position):
            events = [it for it in self._with_content(rows) if self._is_wanted(it)]
            keys = self._log.keys.get_many({it.stream_id for it in events})
            for event in (it for it in events if it.stream_id in keys):
                done = start.section if event.position == start.position else 0
                for text, section in islice(self._sections(event), done, None):
                    # A text that is not shown, being replaced, may have an original that is.
                    if (marked := section()) and (match := self._if_shown(event, text, marked)):
                        self.matches.append(match)
                        break
                    yield _Place(event.position, done := done + 1)
                yield _Place(event.position - 1)
            yield _Place(rows[-1].id - 1)

    def _batches(self, position: int) -> Iterator[list[Row]]:
        """Yields the rows at and before a position that can be in the search, newest first."""
        stored, selection = self._log.rows, self._selection
        if not (selection.session or selection.is_empty):
            while rows := stored.back_from(position, _BATCH_EVENTS, selection.owner):
                yield rows
                position = rows[-1].id - 1
        # What a fork inherits is older than the fork, so positions fall along its lineage too.
        for id_, last in selection.lineage.items():
            last = min(last, stored.version_at(id_, position=position))
            while rows := stored.of_stream(
                id_, lte=last, desc=True, limit=_BATCH_EVENTS, sealed=True
            ):
                yield rows
                last = rows[-1].originator_version - 1

    def _with_content(self, rows: list[Row]) -> Iterator[Event]:
        for row in rows:
            # A row without sealed bytes may still be read, if a purge has replaced its content.
            if row.content_digest and (self._reads_originals or row.topic in texts.TYPES_WITH_TEXT):
                yield self._log.mapper.to_domain_event(row)

    def _is_wanted(self, event: Event) -> bool:
        return (
            self._scope.covers(event)
            and isinstance(event.facts, SessionFacts)
            and texts.said_micros(event) in self._selection.micros
        )

    def _sections(self, event: Event) -> Iterator[tuple[Text, Section]]:
        log, up_to = self._log, self._selection.lineage.get(event.stream_id)
        if self._reads_texts and (text := texts.text_of(event, log, up_to)):
            for section in self._matcher.sections(text.within(self._within)):
                yield text, section
        if self._reads_originals:
            text = Text(event.version, texts.ORIGINAL, [], texts.said_micros(event))
            for passage in texts.originals_of(event, log):
                for section in self._matcher.sections([passage]):
                    yield text, section

    def _if_shown(self, event: Event, text: Text, marked: str) -> Match | None:
        replaced_at = self._replaced_at(event, text)
        stored = Stored(event.owner, event.stream_id, text.version, text.kind, replaced_at)
        [shown] = self._selection.shown([stored])
        if not shown or event.version > shown.up_to:
            return None
        ref = (event.stream_id, text.version)
        at = event if text.version == event.version else self._log.fetch([ref])[ref]
        return Match(shown, at, text, marked)

    def _replaced_at(self, event: Event, text: Text) -> int:
        """Files and originals are never replaced: every version of them can still be exported."""
        if text.kind in (texts.FILE, texts.ORIGINAL):
            return 0
        versions = (
            later.version
            for later in self._replacing(event.stream_id)
            if later.version > event.version
            for first, last, are_titles in texts.replaced_by(later)
            if first <= text.version <= last and are_titles == (text.kind == texts.TITLE)
        )
        return next(versions, 0)

    def _replacing_events(self, session_id: str) -> list[Event]:
        return list(self._log.stream(session_id, types=texts.REPLACING_TYPES, sealed=False))
