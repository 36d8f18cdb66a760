"""Decides what a bundle holds: the session, what it inherits, and its subagents."""

from collections.abc import Iterator
from datetime import datetime

from minutebook.api.audit import BeginBundle
from minutebook.api.bundle_file import LeftOut, StatedStream, Statement
from minutebook.commands.audit.outside_dates import outside
from minutebook.commands.audit.withheld_events import withheld
from minutebook.domain import errors, limits
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.privacy.matters import Period
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log


def statement_for(log: Log, scope: OwnerScope, query: BeginBundle) -> Statement:
    """Reads the log and no read model, so a subagent that was just created is never missed."""
    period, session = Period.checked(query.since, query.until), log.session(scope, query.session_id)
    last = existing_version(session.version, query.at_version)
    _, *ancestors = log.lineage(session)
    streams = [
        StatedStream(stream_id=session.id, version=last, later_versions=session.version - last),
        *(StatedStream(stream_id=id_, version=version) for id_, version in ancestors),
    ]
    # Files are imported in any order, so nothing says how far a subagent was at an earlier version.
    wants_subagents = query.subagents is not False and last == session.version
    left_out: list[LeftOut] = []
    for child, parent_id, is_later in _with_inherited(log, session, at_any_depth=wants_subagents):
        limits.BUNDLE_SESSIONS.check(len(streams) + len(left_out) + 1)
        about = {"stream_id": child.id, "subagent_of": parent_id}
        if not _may_read(log, scope, child):
            left_out.append(LeftOut(**about, reason="deleted"))
        elif not wants_subagents:
            left_out.append(LeftOut(**about, reason="not_asked"))
        elif is_later:
            left_out.append(LeftOut(**about, reason="after_fork"))
        else:
            streams.append(StatedStream.model_validate({**about, "version": child.version}))
    hidden = withheld(log, streams, query.withhold)
    if period.is_bounded:
        lasts = {it.stream_id: it.version for it in streams}
        for stream_id, versions in outside(log, lasts, period).items():
            hidden[stream_id] |= versions
    for erased in log.keys.destroyed(list(hidden)):
        hidden[erased].clear()
    streams = [it.changed({"withheld": sorted(hidden[it.stream_id])}) for it in streams]
    return Statement(session_id=session.id, streams=streams, left_out=left_out)


def _with_inherited(
    log: Log, session: Session, *, at_any_depth: bool
) -> Iterator[tuple[Session, str, bool]]:
    """Yields the session's subagents, and then those that its ancestors began before the fork.

    Each comes with its parent's id, and with whether it went on after the fork.
    """
    for child, parent_id in _subagents(log, session, at_any_depth=at_any_depth):
        yield child, parent_id, False
    while (point := session.forked_from) and (ancestor := log.load(point.stream_id)):
        forked_at = _time_of_fork(log, session, log.as_of(ancestor, point.version))
        for child, parent_id in _subagents(log, ancestor, at_any_depth=at_any_depth):
            if child.created_at <= forked_at:
                yield child, parent_id, child.updated_at > forked_at
        session = ancestor


def _time_of_fork(log: Log, fork: Session, parent_then: Session) -> datetime:
    """Where the inherited history ends. Only times relate sessions that are imported separately."""
    [created] = log.rows.of_stream(fork.id, limit=1)
    took_all = log.rows.version_at(parent_then.id, position=created.id) == parent_then.version
    return max(fork.created_at, parent_then.updated_at) if took_all else parent_then.updated_at


def _subagents(log: Log, root: Session, *, at_any_depth: bool) -> Iterator[tuple[Session, str]]:
    """Yields each subagent with its parent's id, depth first and oldest first."""
    seen = {root.id}  # Parent keys can form a cycle.

    def children(parent: Session) -> list[tuple[Session, str]]:
        ids = set(log.spawned(parent.id, parent.origin.key)) - seen
        seen.update(ids)
        found = sorted(filter(None, map(log.load, ids)), key=lambda it: (it.created_at, it.id))
        return [(child, parent.id) for child in reversed(found)]

    waiting = children(root)
    while waiting:
        child, parent_id = waiting.pop()
        yield child, parent_id
        if at_any_depth:
            waiting += children(child)


def _may_read(log: Log, scope: OwnerScope, subagent: Session) -> bool:
    """A subagent has its parent's owner, so only a delete can put it out of the caller's reach."""
    try:
        log.session(scope, subagent.id, fresh=False)
    except errors.SessionNotFound:
        return False
    return True
