"""Finds the streams under a legal hold, from the log's claims and never from a read model."""

from collections.abc import Collection, Iterable

from minutebook.domain.privacy.erasure import holds_below, holds_on
from minutebook.domain.session.events import SessionCreated
from minutebook.store.database import lookup
from minutebook.store.log.event_log import Log

_OCCUPIED = "SELECT column1, (SELECT 1 FROM claims WHERE scope = column1 LIMIT 1) FROM {keys}"


def occupied(log: Log, scopes: Iterable[str]) -> set[str]:
    """Return the scopes that have at least one claim."""
    with log.database.connection() as tx:
        return {scope for scope, taken in lookup(tx, _OCCUPIED, zip(set(scopes))) if taken}


def covered(log: Log, owner: str, stream_ids: Collection[str]) -> set[str]:
    """Return which of one owner's sessions, schedules and services are under a legal hold."""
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
    for ids in siblings.values():
        if (one := log.load(ids[0], fresh=False)) and log.is_held(log.hold_scopes(one)):
            held.update(ids)
    return held
