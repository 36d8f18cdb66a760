"""Finds the streams under a legal hold, from the log's claims and never from a read model."""

from collections.abc import Collection, Iterable, Sequence

from minutebook.domain.privacy.erasure import holds_below, holds_of_parent, holds_on, label_holds_of
from minutebook.domain.session.events import SessionCreated
from minutebook.domain.session.state import Session
from minutebook.store.database import lookup
from minutebook.store.log.commit_conditions import Guard, ScopeEmpty
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.label_holds import LabelHolds

_OCCUPIED = "SELECT column1, (SELECT 1 FROM claims WHERE scope = column1 LIMIT 1) FROM {keys}"


def occupied(log: Log, scopes: Iterable[str]) -> set[str]:
    """Return the scopes that have at least one claim."""
    with log.database.connection() as tx:
        return {scope for scope, taken in lookup(tx, _OCCUPIED, zip(set(scopes))) if taken}


class HoldCheck:
    """Checks whether sessions are under a legal hold, for one operation on many of them.

    A subagent is held if any session above it is. This remembers what it finds above each session,
    so checking a whole chain of subagents takes time in proportion to the chain's length.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._above: dict[frozenset[str], dict[str, str]] = {}
        """The results so far, kept separately for each set of holds in force.

        Each maps a session's id to the claim scope of the hold on a session above it, or to "" if
        no session above it is held.
        """

    def is_held(self, session: Session) -> bool:
        return self.guards(session) is None

    def guards(self, session: Session) -> list[Guard] | None:
        """Return the guards that make a commit fail if a hold is placed on the session first.

        Returns None if the session is already held.
        """
        own = [holds_on(session.id), holds_on(session.owner)]
        on_labels = label_holds_of(session.tenant)
        taken = occupied(self._log, [*own, on_labels])
        if not taken.isdisjoint(own):
            return None
        guards: list[Guard] | None = [ScopeEmpty(on_labels)]
        if taken:
            guards = LabelHolds(self._log, session.tenant).guards(session)
        if guards is None:
            return None
        guards += map(ScopeEmpty, own)
        if session.origin.relation != "subagent":
            return guards
        # Every hold on one of the owner's sessions has a claim in this scope. So one guard against
        # new claims there does the work of a guard for each session above this one.
        scope = holds_below(session.owner)
        in_force = frozenset(self._log.claims.holders_in(scope))
        if in_force and self._is_held_from_above(session, self._above.setdefault(in_force, {})):
            return None
        return [*guards, ScopeEmpty(scope, but=in_force)]

    def _is_held_from_above(self, session: Session, known: dict[str, str]) -> bool:
        walked: set[str] = set()
        holding = ""
        while session.id not in walked:  # Parent keys can form a cycle.
            walked.add(session.id)
            earlier = known.get(session.id)
            if earlier == "" or not (scopes := holds_of_parent(session)):
                break
            if taken := occupied(self._log, [*scopes, *filter(None, [earlier])]):
                holding = min(taken)
                break
            if (parent := self._log.spawner(session)) is None:
                return False  # Remember nothing, since a parent that is held may still arrive.
            session = parent
        known.update(dict.fromkeys(walked, holding))
        return bool(holding)


def covered(log: Log, owner: str, stream_ids: Collection[str]) -> set[str]:
    """Return which of one owner's sessions, schedules and services are under a legal hold."""
    held = _covered_by_id(log, owner, stream_ids)
    return held | covered_by_label(log, [id_ for id_ in stream_ids if id_ not in held])


def covered_by_label(log: Log, stream_ids: Sequence[str]) -> set[str]:
    """Return which of one tenant's streams are sessions under a legal hold on a label."""
    if not (stream_ids and (one := log.aggregate(stream_ids[0], fresh=False))):
        return set()
    holds = LabelHolds(log, one.tenant)
    sessions = filter(None, map(log.load, stream_ids)) if holds.placed else ()
    return {it.id for it in sessions if holds.covers(it)}


def _covered_by_id(log: Log, owner: str, stream_ids: Collection[str]) -> set[str]:
    of_owner = occupied(log, [holds_on(owner), holds_below(owner)]) if stream_ids else set()
    if not of_owner:
        return set()
    if holds_on(owner) in of_owner:
        return set(stream_ids)
    direct = occupied(log, map(holds_on, stream_ids))
    held = {id_ for id_ in stream_ids if holds_on(id_) in direct}
    # Subagents of the same parent share its holds, so checking one sibling is enough.
    siblings: dict[object, list[str]] = {}
    for first in log.fetch((id_, 1) for id_ in {*stream_ids} - held).values():
        if isinstance(origin := first.facts, SessionCreated) and origin.relation == "subagent":
            parent = (origin.parent_id, origin.parent_key) if origin.parent_id else first.stream_id
            siblings.setdefault(parent, []).append(first.stream_id)
    check = HoldCheck(log)
    for ids in siblings.values():
        if (one := log.load(ids[0], fresh=False)) and check.is_held(one):
            held.update(ids)
    return held
