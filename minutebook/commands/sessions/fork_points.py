"""Finds the session that a resumed file names. Anyone can edit a file, so nothing is trusted."""

from minutebook.api.resume import HistoryStatus
from minutebook.domain import limits
from minutebook.domain.events import Caller, Change
from minutebook.domain.session import events as e
from minutebook.domain.session.commands import CreateSession, ForkPoint
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log


def source_of(log: Log, caller: Caller, command: CreateSession) -> Session | None:
    """The session that a new one is to be a fork of, as it was at the version to fork at."""
    is_main = command.kind in (None, "main") and not (command.parent_id or command.parent_key)
    point = command.resumed_from
    return _forkable(log, caller, point) if point and is_main else None


def late_link(log: Log, caller: Caller, session: Session, command: CreateSession) -> list[Change]:
    """If the agent's telemetry began the session before its file came, it can only be a `copy`."""
    is_linked = session.origin.relation or session.copy_of
    if is_linked or session.sources or session.deleted or session.key_destroyed:
        return []
    if not (source := source_of(log, caller, command)) or source.id == session.id:
        return []
    return [Change(e.SessionUpdated(copy_of=source.id), run_id=session.run_id)]


def _forkable(log: Log, caller: Caller, point: ForkPoint) -> Session | None:
    """The session as it was at the point, if it is the caller's own and can be forked there."""
    parent = log.load(point.id)
    if not (parent and caller.scope.covers(parent)) or parent.deleted or parent.key_destroyed:
        return None
    if not 1 <= point.version <= parent.version or parent.fork_depth >= limits.FORK_DEPTH.value:
        return None
    [event] = log.page(parent.id, point.version - 1, 1)
    return log.as_of(parent, point.version) if event.recorded_at == point.recorded_at else None


def history_at(log: Log, caller: Caller, point: ForkPoint) -> HistoryStatus:
    """Someone else's session is as unknown as a missing one, until some of it has been removed.

    From then on nobody in the tenant may bring it back, such as the admin who resumed it.
    """
    if _forkable(log, caller, point):
        return "inherited"
    named = log.load(point.id)
    if not named or named.tenant != caller.tenant:
        return "unknown"
    ids = [session_id for session_id, _ in log.lineage(named)]
    is_gone = named.deleted or any(it and it.key_destroyed for it in map(log.load, ids))
    return "removed" if is_gone or log.of_type(ids, e.ContentRedacted.type) else "unknown"
