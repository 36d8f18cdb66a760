"""Finds the events that a memory proposal cites, and checks that they are still readable."""

from collections.abc import Sequence

from minutebook.domain import errors
from minutebook.domain.events import Caller, Event
from minutebook.domain.memory.commands import Citation
from minutebook.domain.memory.events import CitedRef, MemoryRevised
from minutebook.domain.session.events import first_version
from minutebook.domain.session.lifecycle import existing_version, forks_of
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories


def cited(log: Log, caller: Caller, given: Citation) -> Event:
    """Find the cited event. Another owner's event is refused as if it did not exist."""
    if given.position is not None:
        found = log.read(given.position - 1, 1, stop=given.position, owner=caller.owner)
        if not (found and found[0].type.startswith("session.")):
            raise _invalid("none of the owner's sessions has an event at that position")
        event = found[0]
        is_same_session = given.session_id in ("", event.stream_id)
        if not (is_same_session and given.version in (None, event.version)):
            raise _invalid("the event at that position has a different session or version")
        log.session(caller.scope, event.stream_id)
    else:
        session = log.session(caller.scope, given.session_id)
        version = given.version if given.version is not None else session.last_spoken
        [event] = log.page(session.id, existing_version(session.version, version) - 1, 1)
        if given.version is None and (started := first_version(event)) != event.version:
            [event] = log.page(session.id, started - 1, 1)
    if given.leaf_hash.lower() not in ("", event.leaf_hash.hex()):
        raise _invalid("the leaf hash does not match the cited event")
    return event


def evidence_of(event: Event) -> CitedRef:
    where = {"stream_id": event.stream_id, "version": event.version, "position": event.position}
    return CitedRef.model_validate(where | {"leaf_hash": event.leaf_hash.hex()})


def is_gone(log: Log, event: Event) -> bool:
    """Whether a cited event's content can no longer be read. Load `event` with its content.

    A deleted session's events remain readable while it has forks.
    """
    if isinstance(event.facts, MemoryRevised):
        return memories.text(log, event.facts.text) is None
    session = log.load(event.stream_id)
    if session is None or session.key_destroyed or (event.has_content and not log.open(event)):
        return True
    return session.deleted and not log.claims.holders_in(forks_of(session.id), limit=1)


def first_gone(log: Log, evidence: Sequence[CitedRef]) -> int | None:
    """The 1-based index of the first citation that can no longer be read, if any."""
    events = log.fetch((it.stream_id, it.version) for it in evidence)
    gone = (n for n, it in enumerate(evidence, 1) if is_gone(log, events[it.stream_id, it.version]))
    return next(gone, None)


def _invalid(problem: str) -> errors.InvalidArgument:
    return errors.InvalidArgument(f"evidence: {problem}.", field="evidence")
