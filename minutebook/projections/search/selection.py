"""Decides which of the texts that a search finds its caller is shown, and builds their hits.

The index and the scan of the log both go through it, so both follow the same rules for deleted
sessions, forks, holds and replaced text. It reads the log, so no rule depends on a read model.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from minutebook.api.search import Search, SearchHit
from minutebook.domain import errors
from minutebook.domain.events import Claim, Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session import description
from minutebook.domain.session import events as e
from minutebook.domain.session.lifecycle import DELETED
from minutebook.domain.session.state import Session
from minutebook.domain.values import from_micros, to_micros
from minutebook.projections.engine.projection import Reader
from minutebook.projections.inventory.current_sessions import current_sessions
from minutebook.projections.query_support.heirs import Heirs, readable
from minutebook.projections.search import words
from minutebook.projections.search.texts import TITLE, Text
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams
from minutebook.store.lookups.kept import kept_or_held

END = 2**62
_InMessage = e.MessageFacts | e.OutputContinued | e.OutputClosed


class Stored(NamedTuple):
    """Where a text is. `replaced_at` is the version of the event that replaced it, or 0."""

    owner: str
    session_id: str
    version: int
    kind: str
    replaced_at: int


class Shown(NamedTuple):
    """How the caller sees a text."""

    session_id: str
    """The session that shows it, which is a fork if the text is inherited."""
    up_to: int
    """The last version of the text's own session that this session has."""
    kind: str


class Match(NamedTuple):
    shown: Shown
    event: Event
    """The event at which a transcript shows the text."""
    text: Text
    marked: str


class Selection:
    def __init__(self, inventory: Reader, log: Log, scope: OwnerScope, query: Search) -> None:
        if query.since and query.until and query.since > query.until:
            raise errors.InvalidArgument("since: this is later than until.", field="since")
        self._inventory = inventory
        self._log = log
        self._scope = scope
        self._labels = query.labels
        self._heirs = Heirs(log, scope)
        self.micros = range(
            to_micros(query.since) if query.since else -END,
            to_micros(query.until) if query.until else END,
        )
        self.session = readable(log, scope, query.session_id) if query.session_id else None
        self.is_empty = bool(query.session_id) and self.session is None
        self.lineage = dict(log.lineage(self.session)) if self.session else {}
        """For a search of one session, the last version that it has of itself and each ancestor."""
        self.owner = self.session.owner if self.session else scope.only_owner
        # Deleting a session takes it out of its owner's everyday search at once. A search that is
        # meant to find everything still finds what a fork keeps readable.
        self._follows_forks = query.reads_the_log or self.owner is None

    def shown(self, texts: Sequence[Stored]) -> list[Shown | None]:
        """Returns how each text is shown, or None for one that is left out."""
        deleted = set() if self.session else self.deleted({it.session_id for it in texts})
        hidden = [it for it in texts if it.session_id in deleted or it.replaced_at]
        held = self._held(hidden, deleted) if self._scope.sees_held else set()
        gone = deleted - held
        found = [self._shown(it, it.session_id in gone, it.session_id in held) for it in texts]
        if not self._labels:
            return found
        labelled = self._labelled({it.session_id for it in found if it})
        return [it if it and it.session_id in labelled else None for it in found]

    def deleted(self, session_ids: Collection[str]) -> set[str]:
        return {*self._log.claims.holders({Claim(DELETED, it) for it in session_ids}).values()}

    def hits(self, matches: Sequence[Match]) -> Iterator[SearchHit]:
        ids = {match.shown.session_id for match in matches}
        sessions = current_sessions(self._inventory, self._log, ids)
        titles = (it.title for it in sessions.values() if it.title)
        contents = of_many_streams(self._log, {(it.stream_id, it.version) for it in titles})
        for shown, event, text, marked in matches:
            if session := sessions.get(shown.session_id):
                facts = event.facts
                yield SearchHit(
                    session_id=event.stream_id,
                    title=description.title(session, contents),
                    version=event.version,
                    position=event.position,
                    message_id=facts.message_id if isinstance(facts, _InMessage) else None,
                    kind=shown.kind,
                    fragments=words.snippet(marked),
                    occurred_at=from_micros(text.said_micros),
                    deleted=session.deleted,
                    collected=session.collected,
                    owner=session.owner,
                    inherited_by=None if session.id == event.stream_id else session.id,
                )

    def _shown(self, text: Stored, is_deleted: bool, is_held: bool) -> Shown | None:
        seen_in: tuple[str, int] | None = (text.session_id, END)
        if self.session and text.session_id != self.session.id:
            seen_in = (self.session.id, self.lineage.get(text.session_id, 0))
        elif is_deleted:
            seen_in = self._heirs.of(text.session_id) if self._follows_forks else None
        if seen_in is None or text.version > (up_to := seen_in[1]):
            return None
        if text.kind == TITLE and up_to != END and not self._has_title(seen_in[0], text):
            return None
        if not 0 < text.replaced_at <= up_to:
            return Shown(*seen_in, text.kind)
        former = "former_title" if text.kind == TITLE else "former_text"
        return Shown(*seen_in, former) if is_held else None

    def _held(self, texts: Sequence[Stored], deleted: set[str]) -> set[str]:
        """The sessions of these texts whose owners can hide nothing from an overseer."""
        by_owner: dict[str, set[str]] = defaultdict(set)
        for text in texts:
            by_owner[text.owner].add(text.session_id)
        held = {
            id_ for owner, ids in by_owner.items() for id_ in kept_or_held(self._log, owner, ids)
        }
        others = {it.session_id for it in texts} - held - deleted
        return held | {it.id for it in map(self._log.load, others) if it and it.collected}

    def _has_title(self, fork_id: str, title: Stored) -> bool:
        ref = fork.title if (fork := self._log.load(fork_id)) else None
        return ref == e.EventRef(stream_id=title.session_id, version=title.version)

    def _labelled(self, session_ids: set[str]) -> set[str]:
        sessions = current_sessions(self._inventory, self._log, session_ids).values()
        contents = of_many_streams(self._log, {(it.id, it.labels_version) for it in sessions})

        def has_labels(session: Session) -> bool:
            own = description.details(session, session.labels_version, contents).labels or {}
            return all(key in own and it in ("", own[key]) for key, it in self._labels.items())

        return {session.id for session in sessions if has_labels(session)}
