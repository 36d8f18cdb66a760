"""Finds the session that a resumed file names. Anyone can edit a file, so nothing is trusted."""

from minutebook.api.resume import HistoryStatus
from minutebook.domain import limits
from minutebook.domain.events import Caller, Change
from minutebook.domain.identity.owner import OwnerRegistered
from minutebook.domain.session import events as e
from minutebook.domain.session import resumed_ids, telemetry
from minutebook.domain.session.commands import CreateSession, ForkPoint
from minutebook.domain.session.state import Session
from minutebook.domain.values import from_micros
from minutebook.store.log.event_log import Log


def may_be_resumed(command: CreateSession) -> bool:
    return bool(command.resumed_from or _position_in_id(command))


def source_of(log: Log, caller: Caller, command: CreateSession) -> Session | None:
    """The session that a new one is to be a fork of, as it was at the version to fork at."""
    if command.kind not in (None, "main") or command.parent_id or command.parent_key:
        return None
    point = command.resumed_from or _point_in_id(log, command)
    return _forkable(log, caller, point) if point else None


def late_link(log: Log, caller: Caller, session: Session, command: CreateSession) -> list[Change]:
    """Links a session that exists before its file comes, and so can only be a `copy`.

    That happens if an agent that sends telemetry copies a resumed file to a new id.
    """
    is_linked = session.origin.relation or session.copy_of
    if is_linked or session.sources or session.deleted or session.key_destroyed:
        return []
    if not (source := source_of(log, caller, command)) or source.id == session.id:
        return []
    return [Change(e.SessionUpdated(copy_of=source.id), run_id=session.run_id)]


def history_at(log: Log, caller: Caller, point: ForkPoint) -> HistoryStatus:
    """Unless the session is the caller's own, the answer goes only by whose the file says it is.

    So it reveals nothing about that session, not even that it exists. A colleague's history is
    never stored again, since their erasure would not reach the copy.
    """
    if _forkable(log, caller, point):
        return "inherited"
    if not (own := _own(log, caller, point)):
        return "not_owned" if _is_colleague(log, caller, point.owned_by) else "unknown"
    ids = [session_id for session_id, _ in log.lineage(own)]
    is_gone = own.deleted or any(it and it.key_destroyed for it in map(log.load, ids))
    return "removed" if is_gone or log.of_type(ids, e.ContentRedacted.type) else "unknown"


def _position_in_id(command: CreateSession) -> int | None:
    """Telemetry whose harness is just `otlp` is left alone, since it may repeat the history."""
    is_agents = command.runtime == telemetry.RUNTIME != command.harness
    return resumed_ids.position_in(command.harness_session_id) if is_agents else None


def _point_in_id(log: Log, command: CreateSession) -> ForkPoint | None:
    given, position = command.harness_session_id, _position_in_id(command)
    for row in log.rows.headers_at([position]) if position else ():
        recorded_at = from_micros(row.recorded_micros)
        point = ForkPoint(
            id=row.originator_id, version=row.originator_version, recorded_at=recorded_at
        )
        if resumed_ids.minted(point, row.id, given) == given:
            return point
    return None


def _own(log: Log, caller: Caller, point: ForkPoint) -> Session | None:
    session = log.load(point.id)
    return session if session and caller.scope.covers(session) else None


def _forkable(log: Log, caller: Caller, point: ForkPoint) -> Session | None:
    """The session as it was at the point, if it is the caller's own and can be forked there."""
    if not (parent := _own(log, caller, point)) or parent.deleted or parent.key_destroyed:
        return None
    if not 1 <= point.version <= parent.version or parent.fork_depth >= limits.FORK_DEPTH.value:
        return None
    [event] = log.page(parent.id, point.version - 1, 1)
    return log.as_of(parent, point.version) if event.recorded_at == point.recorded_at else None


def _is_colleague(log: Log, caller: Caller, owner: str) -> bool:
    """Asks the log, since the directory forgets a person who is erased."""
    registrations = log.page(owner, 0, 1, [OwnerRegistered.type])
    return owner != caller.owner and any(it.tenant == caller.tenant for it in registrations)
