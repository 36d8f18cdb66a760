"""Finds whether a legal hold on a label covers a session.

Such a hold lists no sessions, since it also covers those that get the label later. So each check
reads the labels of the session and its relatives from the log, and a write pays nothing for it.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from minutebook.domain.events import Event
from minutebook.domain.identity.events import HOME_ISSUER, HOME_SUBJECT
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.privacy.erasure import HoldPlaced, label_holds_of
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
        ids = log.claims.holders_in(label_holds_of(tenant))
        self._unchanged = ScopeEmpty(label_holds_of(tenant), but=frozenset(ids))
        self.placed = list(log.fetch((id_, 1) for id_ in ids).values())
        self._hasher = _hasher(log, tenant) if ids else None

    def covers(self, session: Session) -> bool:
        return self.guards(session) is None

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
        related += below
        if any(map(self._has_held_label, related)):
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

    def _has_held_label(self, session: Session) -> bool:
        holds = [
            (it.position, {*facts.labels})
            for it in self.placed
            if (facts := it.facts_as(HoldPlaced)).whole_tenant or it.owner == session.owner
        ]
        replaced_at = _FOREVER
        for event in self._labellings(session) if holds else ():
            content = self._log.open(event)
            if self._hasher and isinstance(content, e.Details) and content.labels:
                had = {*self._hasher.labels(content.labels)}
                if any(placed < replaced_at and wanted <= had for placed, wanted in holds):
                    return True
            replaced_at = event.position
        return False

    def _labellings(self, session: Session) -> list[Event]:
        """The events that set the session's labels, newest first."""
        if session.labels_version == 1:
            return self._log.page(session.id, 0, 1) if session.origin.labels else []
        types = [e.SessionCreated.type, e.SessionUpdated.type]
        events = self._log.stream(session.id, up_to=session.labels_version, types=types)
        return [it for it in events if vars(it.facts).get("labels") is not None][::-1]
