"""Finds whether a legal hold on a label covers a session.

Such a hold lists no sessions, since it also covers those that get the label later. So each check
reads the labels of the session and its relatives from the log, and a write pays nothing for it.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from minutebook.domain.events import Event
from minutebook.domain.identity.events import HOME_ISSUER, HOME_SUBJECT
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.privacy.erasure import HoldDetails, HoldPlaced, label_holds_of
from minutebook.domain.session import events as e
from minutebook.domain.session.lifecycle import forks_of
from minutebook.domain.session.state import Session
from minutebook.store.log.commit_conditions import Guard, ScopeEmpty, StreamAt

if TYPE_CHECKING:
    from minutebook.store.log.event_log import Log

_HOME_OWNER = "SELECT id FROM directory WHERE tenant = 'default' AND issuer = ? AND subject = ?"
_FOREVER = 2**62


def digests(log: "Log", tenant: str, labels: Mapping[str, str]) -> list[str]:
    """The digests by which a hold's facts name its labels."""
    hasher = _hasher(log, tenant)
    return sorted(hasher.label(key, value) for key, value in labels.items())


def labellings(log: "Log", session: Session) -> list[Event]:
    """The events that set the session's labels, newest first."""
    if session.labels_version == 1:
        return log.page(session.id, 0, 1) if session.origin.labels else []
    types = [e.SessionCreated.type, e.SessionUpdated.type]
    events = log.stream(session.id, up_to=session.labels_version, types=types)
    return [it for it in events if vars(it.facts).get("labels") is not None][::-1]


def _hasher(log: "Log", tenant: str) -> OwnerNameHasher:
    # A restore places a hold again from its facts alone, so their key must be in every backup. The
    # key of the home's owner is the only such key: it is made first, and is never destroyed.
    [(owner,)] = log.database.rows(_HOME_OWNER, [HOME_ISSUER, HOME_SUBJECT])
    key = log.key(owner)
    return OwnerNameHasher(lambda _, label: key.digest("held label", f"{tenant}\n{label}"))


class LabelHolds:
    """The holds on labels that are in force in a tenant when this is made."""

    def __init__(self, log: "Log", tenant: str) -> None:
        self._log = log
        self._tenant = tenant
        ids = log.claims.holders_in(label_holds_of(tenant))
        self._unchanged = ScopeEmpty(label_holds_of(tenant), but=frozenset(ids))
        self.placed = list(log.fetch((id_, 1) for id_ in ids).values())

    def covers(self, session: Session) -> bool:
        return self.guards(session) is None

    def would_cover(self, owner: str, labels: Mapping[str, str]) -> bool:
        """Whether a new session of the owner's with these labels would be held."""
        return any(self._names(hold, labels) for hold in self._on(owner))

    def may_cover_any_of(self, owner: str) -> bool:
        return bool(self._on(owner))

    def held_labels_replaced_at(self, session: Session, position: int) -> bool:
        """Whether the labels that the event at `position` replaced were under a hold by then."""
        return position in self._ends_of_held_labels(session)

    def guards(self, session: Session) -> list[Guard] | None:
        """The guards that fail a commit if the session comes under such a hold first.

        Returns None if it is under one already. That is so if the session has had the label since
        the hold was placed, or a session has that it was spawned or forked from, or a fork of it.
        """
        guards: list[Guard] = [self._unchanged]
        if not self.placed:
            return guards
        related = [*self._above(session)]
        for each in (below := [session]):
            forks = self._log.claims.holders_in(forks_of(each.id))
            guards.append(ScopeEmpty(forks_of(each.id), but=frozenset(forks)))
            below += filter(None, map(self._log.load, forks))
        related += (it for it in below if not it.key_destroyed)
        if any(any(self._ends_of_held_labels(it)) for it in related):
            return None
        return guards + [StreamAt(it.id, it.version) for it in related]

    def _above(self, session: Session) -> Iterator[Session]:
        seen = {session.id}  # Parent keys can form a cycle.
        while (parent_id := self._parent_of(session)) and parent_id not in seen:
            seen.add(parent_id)
            if (parent := self._log.load(parent_id)) is None:
                return
            yield (session := parent)

    def _parent_of(self, session: Session) -> str | None:
        if session.forked_from:
            return session.forked_from.stream_id
        spawner = self._log.spawner(session)
        return spawner.id if spawner else None

    def _on(self, owner: str) -> list[Event]:
        return [
            it for it in self.placed if it.facts_as(HoldPlaced).whole_tenant or it.owner == owner
        ]

    def _ends_of_held_labels(self, session: Session) -> Iterator[int]:
        """Yields the position at which each held set of the session's labels was replaced."""
        holds, replaced_at = self._on(session.owner), _FOREVER
        for event in labellings(self._log, session) if holds else ():
            if any(hold.position < replaced_at and self._matches(hold, event) for hold in holds):
                yield replaced_at
            replaced_at = event.position

    def _matches(self, hold: Event, labelling: Event) -> bool:
        """Goes by the session's digests, as a matter does, since its text may have been removed."""
        stored, details = {*vars(labelling.facts)["labels"]}, self._log.open(hold)
        if isinstance(details, HoldDetails) and details.labels:
            key = self._log.keys.get(labelling.owner)
            return key is not None and all(
                OwnerNameHasher(key.digest).label(*it) in stored for it in details.labels.items()
            )
        # A restore has lost the hold's text. Its facts have the digests of the owners of that
        # time, and the labels of a later owner are compared by the session's own text.
        facts = hold.facts_as(HoldPlaced)
        if len(stored.intersection(facts.owners_labels)) == len(facts.labels):
            return True
        own = self._log.open(labelling)
        return isinstance(own, e.Details) and self._names(hold, own.labels or {})

    def _names(self, hold: Event, labels: Mapping[str, str]) -> bool:
        return {*hold.facts_as(HoldPlaced).labels} <= {*self._hasher.labels(labels)}

    @cached_property
    def _hasher(self) -> OwnerNameHasher:
        return _hasher(self._log, self._tenant)
